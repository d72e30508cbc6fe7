/* A constraint as the supervisor keeps it: its tokens, and the mask that follows them. */
#ifndef LPSD_GRAMMAR_MATCHER_H
#define LPSD_GRAMMAR_MATCHER_H

#include "grammar/supervisor/process.h"

/* A matcher has at most one query under way: for its own mask, or else for a job's lookahead, which
 * tries tokens on a copy and commits none. */
struct matcher {
    STAILQ_ENTRY(matcher) link;
    size_t users; /* its handle, jobs, and the process's queue */
    struct grammar_process *process;
    uint32_t slot;
    struct bytes tokens;
    uint32_t synced; /* tokens that the process has too, if it has built the slot */

    size_t readers; /* while a job holds it, no other changes its tokens or a fresh mask */
    bool writer;

    bool queued;
    struct query query;
    bool outdated; /* the tokens changed after the query was sent */
    unsigned failure_score;
    struct job_row *lookahead;

    bool fresh;           /* `mask` follows the last token */
    struct fault failure; /* why the mask is not fresh, or LPSD_OK while the mask is on its way */
    bool stuck;           /* the failure is this position's own, so asking again is no use */
    uint32_t words;
    uint32_t mask[];
};

/* The new matcher takes over `tokens`, and has one user. */
lpsd_code matcher_new(struct grammar_owner *owner, struct tokenizer *tokenizer,
                      struct grammar_text *text, struct bytes *tokens, struct matcher **result,
                      struct fault *fault);
void matcher_release(struct grammar_service *service, struct matcher *matcher);
/* Reserves memory, so that matcher_move cannot fail. */
lpsd_code matcher_reserve(struct matcher *matcher, size_t more, struct fault *fault);
/* Cuts back to `keep` tokens, adds others, and starts the next mask. */
void matcher_move(struct grammar_service *service, struct matcher *matcher, uint32_t keep,
                  const uint32_t *tokens, uint32_t count);
/* Whether the matcher lacks its mask or has a lookahead, and whether the query that was sent still
 * matters. */
bool matcher_needs_query(const struct matcher *matcher);
bool matcher_query_is_current(const struct matcher *matcher);
/* Puts the matcher on its process's queue, if it needs a query and is not there yet. */
void matcher_request(struct grammar_service *service, struct matcher *matcher);
/* These end a matcher's query, once the matcher is off the process's queue. */
void matcher_answer(struct grammar_service *service, struct matcher *matcher,
                    const struct answer *answer, const void *payload);
void matcher_fail(struct grammar_service *service, struct matcher *matcher,
                  const struct fault *fault, bool stuck);
void matcher_dequeue(struct grammar_service *service, struct matcher *matcher);

#endif
