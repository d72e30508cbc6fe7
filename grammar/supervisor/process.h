/* Compiled grammars, each in a process (process.c), and the cache of them (cache.c). */
#ifndef LPSD_GRAMMAR_PROCESS_H
#define LPSD_GRAMMAR_PROCESS_H

#include "grammar/supervisor/tokenizer.h"

struct grammar_text {
    size_t users;
    uint64_t hash;
    struct bytes warnings; /* once it has compiled */
    uint32_t kind;
    uint32_t size;
    char bytes[];
};

STAILQ_HEAD(matcher_queue, matcher);

/* A grammar process serves one owner at a time, so that no client's masks wait for another's. */
struct grammar_process {
    LIST_ENTRY(grammar_process) link;
    struct tokenizer *tokenizer;
    struct grammar_text *text;
    struct grammar_owner *owner; /* NULL while the process is only cached */
    bool orphaned;               /* its last owner had closed, and will not ask again */
    bool has_compiled;           /* in this process, or in one that it replaces */
    bool has_masked;             /* likewise */
    uint64_t used_at;
    uint64_t started_at; /* when its compile or copy began; 0 before the first */
    uint64_t cpu_used;   /* by that compile, when its deadline last passed */
    uint64_t live;       /* slots in use */
    uint64_t built;      /* slots that the process holds a state for */
    struct matcher_queue waiting;
    struct matcher_queue sent;
    struct worker_link worker;
};

void grammar_process_compile(struct grammar_service *service, struct grammar_process *process,
                             pid_t pid);
/* Starts the process as a fork of `source`, which has the same grammar. False if that cannot be
 * asked. A copy that fails, or has not answered by `deadline`, gives way to a compile. */
bool grammar_process_copy(struct grammar_service *service, struct grammar_process *process,
                          struct grammar_process *source, uint64_t deadline);
/* Ends the process. Its unanswered queries go to the one that replaces it. */
void grammar_process_stop(struct grammar_service *service, struct grammar_process *process);
/* Ends the process, and fails every matcher that waits for it. */
void grammar_process_fail(struct grammar_service *service, struct grammar_process *process,
                          const struct fault *fault);
void grammar_process_poll(struct grammar_service *service, struct grammar_process *process);

struct grammar_text *grammar_text_new(uint32_t kind, const void *bytes, uint32_t size);
void grammar_text_release(struct grammar_text *text);
/* Gives the matcher a slot, in a process that has this grammar or in a new one. */
lpsd_code grammar_cache_place(struct grammar_owner *owner, struct tokenizer *tokenizer,
                              struct grammar_text *text, struct matcher *matcher,
                              struct fault *fault);
void grammar_cache_vacate(struct grammar_service *service, struct matcher *matcher);
void grammar_cache_destroy(struct grammar_service *service, struct grammar_process *process);
void grammar_cache_poll(struct grammar_service *service);

#endif
