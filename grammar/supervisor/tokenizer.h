/* Tokenizers: each has a source, and a worker process that forks the grammars' processes. */
#ifndef LPSD_GRAMMAR_TOKENIZER_H
#define LPSD_GRAMMAR_TOKENIZER_H

#include "grammar/supervisor/service.h"

struct tokenizer {
    LIST_ENTRY(tokenizer) link;
    size_t users; /* handles, jobs, and processes in use; with none it is cached */
    uint64_t used_at;
    uint64_t bit; /* a bit that no other tokenizer of the service has */
    int source_fd;
    const struct source_header *source;
    size_t source_size;
    uint32_t vocab;       /* 0 until it has loaded */
    struct fault failure; /* why the tokenizer never loaded */
    struct worker_link worker;
    bool wanted;                     /* something waits for the worker */
    struct grammar_process *forking; /* the one that the worker is forking */
};

/* Finds the tokenizer of a call's source, or makes it. Drops the lock meanwhile. */
lpsd_code tokenizer_acquire(struct grammar_owner *owner, const struct grammar_call *call,
                            struct tokenizer **result, struct fault *fault);
void tokenizer_drop(struct grammar_service *service, struct tokenizer *tokenizer);
bool tokenizer_ends_with(const struct tokenizer *tokenizer, uint32_t token);
bool tokenizer_allows_end(const struct tokenizer *tokenizer, const uint32_t *mask);
/* Asks the worker to fork a grammar process. If the worker is busy, ask again at the next poll. */
void tokenizer_fork(struct grammar_service *service, struct grammar_process *process);
/* Ends the worker, and fails all that waits for it. A tokenizer that has loaded before is tried
 * again when it is next wanted. */
void tokenizer_fail(struct grammar_service *service, struct tokenizer *tokenizer,
                    const struct fault *fault);
/* Takes its cached grammars with it. Drops the lock meanwhile. */
void tokenizer_destroy(struct grammar_service *service, struct tokenizer *tokenizer);
void tokenizers_poll(struct grammar_service *service);

#endif
