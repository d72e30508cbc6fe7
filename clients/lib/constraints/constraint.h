/* Tokenizers and constraints as the library keeps them: their sources and their tokens. A handle,
 * in the daemon or in this process's grammar service, is only a cache of those. It is made again
 * whenever it was lost, or nobody can say how far it got. */
#ifndef LPSD_CLIENT_GRAMMAR_H
#define LPSD_CLIENT_GRAMMAR_H

#include <stdatomic.h>
#include <sys/queue.h>

#include "core/base/sorted.h"
#include "grammar/grammar.h"
#include "lpsd.h"

/* The epoch of this process's own grammar service. Connections count theirs from 1. */
#define EPOCH_EMBEDDED UINT32_MAX

struct handle {
    uint64_t number;
    uint32_t epoch; /* of the connection on which it means something; 0 for no handle */
};

/* A call to the grammar service, wherever that runs. */
struct grammar_request {
    struct grammar_call call;
    uint32_t epoch; /* of its handle */
    uint64_t deadline;
    uint32_t *output;
    size_t capacity;
    size_t output_count;
};

static inline bool grammar_request_changes(const struct grammar_request *request)
{
    return request->call.op == GRAMMAR_COMMIT || request->call.op == GRAMMAR_ROLLBACK;
}

/* Stores as much of an answer's words as the request has room for. */
void grammar_request_deliver(struct grammar_request *request, const void *words, size_t count);

struct lpsd_tokenizer {
    lpsd_sampler *sampler;
    struct grammar_call source; /* which owns its arrays */
    uint32_t vocab;

    /* Under the sampler's lock. */
    LIST_ENTRY(lpsd_tokenizer) entry;
    size_t users;             /* the caller until it closes it, and its constraints */
    struct handle handles[2]; /* in the daemon, and in this process */
};

struct lpsd_constraint {
    lpsd_sampler *sampler;
    lpsd_tokenizer *tokenizer;
    uint64_t id;
    uint32_t kind;
    char *text;
    size_t text_len;
    uint32_t *tokens; /* committed */
    size_t position;
    size_t capacity;
    struct handle handle;
    bool abandoned; /* a call that was given up may still be reading the handle */

    /* Under the sampler's lock. */
    uint32_t calls;  /* how often calls in flight name it */
    bool committing; /* one of them will commit to it */
    bool closed;     /* so the last of them frees it */
};

struct grammar_table {
    LIST_HEAD(, lpsd_tokenizer) tokenizers;
    struct sorted constraints; /* by id */
};

/* The tokenizer's handle in `epoch`, which may take loading it again. */
lpsd_code tokenizer_restore(lpsd_tokenizer *tokenizer, uint32_t epoch, uint64_t deadline,
                            uint64_t *number, struct fault *fault);
/* Loads the tokenizers and compiles the grammars in `epoch`, before any call needs them there. */
lpsd_code grammars_warm(lpsd_sampler *sampler, uint32_t epoch, struct fault *fault);

void tokenizer_hold(lpsd_tokenizer *tokenizer);
void tokenizer_release(lpsd_tokenizer *tokenizer);
void tokenizers_destroy(lpsd_sampler *sampler);

/* Closes a handle unless it is none, and makes it none. */
void handle_close(lpsd_sampler *sampler, struct handle *handle);

/* A constraint without a handle. It copies the source. */
lpsd_code constraint_new(lpsd_tokenizer *tokenizer, const lpsd_constraint_source *source,
                         lpsd_constraint **constraint, struct fault *fault);
void constraint_free(lpsd_constraint *constraint);
void constraints_destroy(lpsd_sampler *sampler);

/* The open constraint with this id, or NULL. Needs the sampler's lock. */
lpsd_constraint *constraint_find(lpsd_sampler *sampler, uint64_t id);

/* Comes before constraint_restore for a call that will move it. It makes room for `more` tokens, so
 * that recording them cannot fail, and drops a handle that the call could not have to itself. */
lpsd_code constraint_prepare_change(lpsd_constraint *constraint, size_t more, struct fault *fault);

/* Notes that nobody awaits a call on its handle any more, though that may yet run. */
void constraint_abandon(lpsd_constraint *constraint, bool changes);

/* Gives it a handle in `epoch` that has taken exactly its tokens. */
lpsd_code constraint_restore(lpsd_constraint *constraint, uint32_t epoch, uint64_t deadline,
                             struct fault *fault);

/* Restores the constraint in the current epoch, or only the tokenizer if `constraint` is NULL. It
 * then sends `request` about the constraint, unless that is NULL. */
lpsd_code grammar_reach(lpsd_tokenizer *tokenizer, lpsd_constraint *constraint,
                        struct grammar_request *request, uint64_t deadline, struct fault *fault);

#endif
