/* One owner of a grammar service that runs the scripted engine. */
#ifndef LPSD_TESTS_GRAMMAR_PEER_H
#define LPSD_TESTS_GRAMMAR_PEER_H

#include "core/base/clock.h"
#include "grammar/grammar.h"
#include "tests/grammar/scripted_engine.h"

#define PEER_MAX_ROWS 8

struct peer {
    struct grammar_owner *owner;
    struct grammar_job *job; /* blocks */
    struct grammar_call call;
    struct fault fault;
    uint64_t tokenizer;
    struct task task;
};

/* These end the process if the service fails. The caller sets only the limits in `options`. */
struct grammar_service *scripted_service(struct grammar_options options);
void peer_init(struct peer *peer, struct grammar_service *service);
void peer_destroy(struct peer *peer);

struct grammar_call tokenizer_call(const uint32_t *eos);
struct grammar_call open_call(const struct peer *peer, const char *script);

/* Leaves the results in peer->call. */
lpsd_code peer_call(struct peer *peer, struct grammar_call call);

/* 0 for a failure. */
uint64_t peer_open(struct peer *peer, const char *script);
uint32_t peer_mask(struct peer *peer, uint64_t handle);

/* Makes peer->task sample a row for each handle. */
void peer_plan(struct peer *peer, const uint64_t *handles, uint32_t count);
lpsd_code peer_prepare(struct peer *peer, const uint64_t *handles, uint32_t count);
/* The first word of a row's mask, or 0 if the row failed. */
uint32_t peer_row_mask(const struct peer *peer, uint32_t row);
/* Commits and finishes. */
lpsd_code peer_commit(struct peer *peer, const int32_t *tokens);

#endif
