/* Finding the worker program, starting it, and collecting it when it ends. */
#ifndef LPSD_GRAMMAR_PROGRAM_H
#define LPSD_GRAMMAR_PROGRAM_H

#include <limits.h>
#include <sys/types.h>

#include "core/base/bytes.h"
#include "grammar/grammar.h"

struct grammar_program {
    char worker[PATH_MAX]; /* empty to search from `home` */
    char home[PATH_MAX];   /* the folder of the program or library that holds this code */
    char engine[PATH_MAX]; /* empty to leave it to the worker */
    uint32_t memory_mb;
    struct bytes exiting; /* processes that were told to end */
};

void grammar_program_init(struct grammar_program *program, const struct grammar_options *options);

/* Starts a worker on a control socket, and a tokenizer's source or -1 to probe. */
lpsd_code grammar_program_start(const struct grammar_program *program, int control, int source,
                                pid_t *pid, struct fault *fault);

/* Call it after closing the worker's socket. The worker is killed now, or if it lingers. */
void grammar_program_dismiss(struct grammar_program *program, pid_t pid, bool kill_now);

/* Reaps the dismissed that have ended, and returns when to look again, or NO_DEADLINE. */
uint64_t grammar_program_reap(struct grammar_program *program);

/* Waits for the dismissed. */
void grammar_program_destroy(struct grammar_program *program);

#endif
