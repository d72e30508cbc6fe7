/* What the supervisor and the worker say to each other. Both come from one release.
 *
 * One worker process loads each tokenizer, and then only forks: each child, a grammar process,
 * compiles one grammar and computes its masks. The children share the tokenizer's memory, and a
 * grammar that crashes or hangs takes nothing else with it. A grammar process can fork a copy of
 * itself, which the worker adopts. */
#ifndef LPSD_GRAMMAR_WIRE_H
#define LPSD_GRAMMAR_WIRE_H

#include <sys/socket.h>

#include "core/base/portable.h"
#include "grammar/grammar.h"

/* lpsd-grammar VERSION MODE MEMORY_MB ENGINE, where an empty ENGINE is searched for. */
#define WORKER_MODE_SERVE "serve"
#define WORKER_MODE_PROBE "probe"

enum {
    WORKER_CONTROL_FD = 3, /* a socket */
    WORKER_SOURCE_FD = 4,  /* a source_header, the EOS ids, the lengths, and the text */
    WORKER_FD_COUNT
};

struct source_header {
    uint32_t eos_count;
    uint32_t len_count; /* 0 for a tokenizer.json */
    uint32_t text_len;
};

/* Sent on the control socket once the tokenizer is loaded, and then once for each byte that
 * brings a grammar process's socket. */
struct worker_report {
    uint32_t value; /* the vocabulary's size, or the new process's pid */
    struct fault fault;
};

union worker_rights {
    char bytes[CMSG_SPACE(sizeof(int))];
    struct cmsghdr header;
};

/* A message with room for one descriptor. */
static inline struct msghdr rights_message(union worker_rights *rights, struct iovec *part)
{
    return (struct msghdr){
        .msg_iov = part, .msg_iovlen = 1, .msg_control = rights, .msg_controllen = sizeof *rights};
}

/* A grammar process reads a stream of queries from its socket, and answers them in order. */

/* The constraints in one process. More start another, and so use more cores. */
#define PROCESS_SLOTS 64

enum query_type {
    QUERY_COMPILE, /* the first; `count` bytes of text follow, and the answer holds the warnings */
    QUERY_SWEEP,   /* frees the slots that `live` lacks, and has no answer */
    QUERY_COPY, /* brings a socket, on which a copy of the process answers; the count is its pid */
    /* The rest cut the slot back to `keep` tokens, and add the `append` tokens that follow. */
    QUERY_MASK,   /* answers with the mask */
    QUERY_FORCED, /* answers with at most `count` tokens */
    QUERY_CHECK,  /* `count` more tokens follow; the answer's count is how many are allowed */
    QUERY_DRAFTS  /* `count` tokens follow, and their parents; answers with the mask after each */
};

struct query {
    uint64_t live;
    uint32_t type;
    uint32_t kind;
    uint32_t slot;
    uint32_t keep;
    uint32_t append;
    uint32_t count;
};

/* A draft's parent is an earlier draft's index, or one of these. */
#define DRAFT_ROOT UINT32_MAX
#define DRAFT_FORBIDDEN (UINT32_MAX - 1) /* the draft cannot be reached */

static inline size_t query_lookahead_words(const struct query *query)
{
    return (size_t)query->count * (query->type == QUERY_DRAFTS ? 2 : query->type == QUERY_CHECK);
}

enum answer_status {
    ANSWER_OK,
    ANSWER_REFUSED, /* the grammar, or an appended token; a message follows */
    ANSWER_FAILED,  /* the engine gave up; a message follows */
    ANSWER_BUSY     /* to a compile: the process could not start; a message follows */
};

struct answer {
    uint32_t status;
    uint32_t count;
    uint32_t size; /* bytes that follow */
};

#define TOKEN_FORBIDDEN_FORMAT "the grammar does not allow token %u at position %u"

#define MASK_WORD_BITS 32

static inline bool mask_allows(const uint32_t *mask, uint32_t words, uint64_t token)
{
    return token / MASK_WORD_BITS < words &&
           (mask[token / MASK_WORD_BITS] >> token % MASK_WORD_BITS & 1) != 0;
}

static inline bool mask_is_empty(const uint32_t *mask, uint32_t words)
{
    while (words > 0 && mask[words - 1] == 0)
        words--;
    return words == 0;
}

/* Whether the mask allows exactly one token. */
static inline bool mask_find_only(const uint32_t *mask, uint32_t words, uint32_t *token)
{
    bool found = false;
    for (uint32_t i = 0; i < words; i++) {
        if (mask[i] == 0)
            continue;
        if (found || (mask[i] & (mask[i] - 1)) != 0)
            return false;
        found = true;
        *token = i * MASK_WORD_BITS + (uint32_t)__builtin_ctz(mask[i]);
    }
    return found;
}

#endif
