/* Constraints for the daemon and the embedded client: the supervisor of the grammar workers.
 *
 * The service holds every tokenizer's source, and every constraint's grammar and tokens. What a
 * worker holds is only a cache of those, so a worker that dies or hangs is replaced unseen, and a
 * handle stays good until it is closed. Handles are never 0 and never reused.
 *
 * Every function may be called from any thread. None waits for a worker, except grammar_probe,
 * grammar_service_free, and a job that has no callback. */
#ifndef LPSD_GRAMMAR_H
#define LPSD_GRAMMAR_H

#include "core/batch/limits.h"
#include "core/batch/task.h"
#include "lpsd.h"

#define GRAMMAR_MAX_TEXT_BYTES (UINT32_C(8) << 20) /* `text` of a grammar */
#define GRAMMAR_MAX_EOS 256
#define GRAMMAR_MAX_TOKENS LPSD_MAX_LIST /* committed to one constraint */
#define GRAMMAR_MAX_FORCED 256

/* In a task, it stands for a constraint that could not be opened again, and fails only its row. */
#define GRAMMAR_HANDLE_FAILED (UINT64_C(1) << 63)

/* ---- The service ---- */

/* Zero or NULL takes the default. Strings are copied. */
struct grammar_options {
    const char *worker; /* lpsd-grammar: $LPSD_GRAMMAR_WORKER, or found from this program's place */
    const char *engine; /* llguidance: $LPSD_LLGUIDANCE, or found from the worker's place */
    uint32_t memory_mb; /* for each tokenizer and each grammar; 2048 */
    uint32_t total_mb;  /* for all of them together; no bound */
    uint32_t compile_ms;      /* of CPU time for one compile; 10,000 */
    uint32_t mask_ms;         /* for one mask; 2,000 */
    uint32_t max_constraints; /* open handles of one owner; 65,536 */
    uint32_t max_grammars;    /* different grammars in use by one owner; 1,024 */
    uint32_t cached_grammars; /* kept compiled while unused; 32 */

    /* Told, on the service's thread, when a worker is lost. Never sees a grammar or a token. */
    void (*log)(void *context, const char *message);
    void *log_context;
};

struct grammar_stats {
    uint64_t tokenizers;  /* loaded, in use or cached */
    uint64_t grammars;    /* compiled, in use or cached */
    uint64_t constraints; /* open */
    uint64_t compiles;    /* this and the rest count since the start */
    uint64_t cache_hits;  /* constraints opened without a compile */
    uint64_t masks;       /* computed */
    uint64_t mask_waits;  /* tasks that had to wait for a mask */
    uint64_t restarts;    /* workers that died or were killed */
};

struct grammar_service;

/* Starts no thread and no process until the first tokenizer, so it works without the engine. */
lpsd_code grammar_service_new(const struct grammar_options *options,
                              struct grammar_service **result, struct fault *fault);

/* Free the owners first, and end their jobs. NULL is allowed. In a forked child, this and
 * grammar_owner_free do nothing. */
void grammar_service_free(struct grammar_service *service);

void grammar_service_stats(struct grammar_service *service, struct grammar_stats *stats);

/* Runs the worker once. Gives the engine's version and path, or LPSD_UNSUPPORTED with what is
 * missing and how to get it. `options` may be NULL. */
lpsd_code grammar_probe(const struct grammar_options *options, char *found, size_t size,
                        struct fault *fault);

/* One connection, or one embedded sampler. It can name only its own handles. */
struct grammar_owner;

struct grammar_owner *grammar_owner_new(struct grammar_service *service); /* NULL without memory */

/* Closes its handles and cancels its pending jobs, whose callbacks still come. Its prepared jobs
 * may still be committed and finished. NULL is allowed. */
void grammar_owner_free(struct grammar_owner *owner);

/* ---- Jobs ----
 *
 * A job carries one call or one task at a time. Reused, it keeps its memory and allocates no more.
 * grammar_call and grammar_prepare either end at once, or return LPSD_PENDING; `done` is then
 * called exactly once, on a thread of the service, perhaps before they return. It must not block,
 * and may call anything here but grammar_service_free. Until then, all that was passed in must
 * stay valid, `fault` included. If `done` is NULL they block instead. A job that fails, by its
 * deadline or by grammar_cancel too, has changed nothing. */

typedef void grammar_done(void *context, lpsd_code code);

struct grammar_job;

struct grammar_job *grammar_job_new(struct grammar_service *service, grammar_done *done,
                                    void *context); /* NULL without memory */

/* Not while it is pending. It implies grammar_finish. NULL is allowed. */
void grammar_job_free(struct grammar_job *job);

/* Makes a pending job end soon, with LPSD_UNAVAILABLE. Harmless on any other. */
void grammar_cancel(struct grammar_job *job);

/* ---- Calls ---- */

/* The protocol uses the same numbers. */
enum grammar_op {
    /* text: a tokenizer.json, or with `lens` every token's bytes; tokens: the EOS ids.
     * Gives `opened` and `vocab`. */
    GRAMMAR_TOKENIZER = 1,
    /* handle: a tokenizer; kind, text: the grammar; tokens: already produced. Gives `opened`. */
    GRAMMAR_OPEN = 2,
    /* handle: a tokenizer or a constraint. It ends at once, even while a job uses the handle. */
    GRAMMAR_CLOSE = 3,
    /* In the rest, `handle` is a constraint. */
    GRAMMAR_STATE = 4,    /* gives `accepting` and `done` */
    GRAMMAR_MASK = 5,     /* gives the mask in `output`: (vocab + 31) / 32 words */
    GRAMMAR_COMMIT = 6,   /* tokens: all or none are committed */
    GRAMMAR_FORCED = 7,   /* gives at most `count` tokens in `output` */
    GRAMMAR_ROLLBACK = 8, /* count: tokens to take back; a reset takes back all */
    GRAMMAR_FORK = 9,     /* gives `opened` */
    GRAMMAR_WARNINGS = 10 /* gives lines of text in `output`, and then at least one NUL */
};

#define GRAMMAR_LAST_KIND LPSD_TOOLS

/* Added to a kind whose text starts with settings, and then the ids of `after`. As part of the text
 * they are cached and replayed with it, and a daemon from before them refuses the kind, where it
 * would ignore a new field of the message. */
#define GRAMMAR_WITH_SETTINGS 256

/* Each field but `size` is lpsd_constraint_source's. */
struct grammar_settings {
    uint32_t size; /* of this struct */
    uint32_t flags;
    uint32_t max_whitespace;
    uint32_t tool_format;
    uint32_t after_count;
};

/* Fails with `code` for a value that this release does not know. */
lpsd_code grammar_settings_check(const struct grammar_settings *settings, lpsd_code code,
                                 struct fault *fault);

/* Every value is checked, and every array is copied before it is, so they may lie in a client's
 * memory. The arrays need no alignment. */
struct grammar_call {
    uint32_t op;   /* enum grammar_op */
    uint32_t kind; /* an lpsd_grammar_kind, perhaps with GRAMMAR_WITH_SETTINGS */
    uint64_t handle;
    uint64_t count;
    const void *text;
    size_t text_len;
    const void *tokens; /* of uint32_t */
    size_t token_count;
    const void *lens; /* of uint32_t */
    size_t len_count;

    /* Results. */
    uint64_t opened;
    uint32_t vocab;
    uint32_t position; /* after any call on a constraint */
    bool accepting;
    bool done;
    const uint32_t *output; /* the job's memory, until its next use */
    size_t output_count;
};

/* `deadline` is on clock_now(), or NO_DEADLINE. */
lpsd_code grammar_call(struct grammar_owner *owner, struct grammar_job *job,
                       struct grammar_call *call, uint64_t deadline, struct fault *fault);

/* ---- Tasks ----
 *
 *     grammar_prepare, run the task, grammar_commit, deliver the results, grammar_finish
 *
 * From prepare to commit or finish, a task that commits has its constraints to itself: another
 * task or call that names one fails with LPSD_INVALID_ARGUMENT.
 *
 * A remote client appends to its record each token >= 0 of a committing call that succeeded. Where
 * it cannot know whether the daemon committed (it gave up waiting, or cancelled), it closes those
 * handles and opens new ones from its record, as after a restart. Work still under way can then
 * reach only the old handles, so no position can drift. */

/* For a checked task with args.constraints, a host column of handles: sets task->grammar_masks,
 * which lies in the job's host memory, and task->grammar_rows. It ends at once if the masks are
 * ready. A constraint that cannot give a mask fails only its row; GRAMMAR_MASK then says why.
 * `drafts` is a host copy of args.draft_tokens if that lies on the device, and otherwise NULL. */
lpsd_code grammar_prepare(struct grammar_owner *owner, struct grammar_job *job, struct task *task,
                          const lpsd_array *drafts, uint64_t deadline, struct fault *fault);

/* Commits what the task returned. `tokens` is args.tokens, or a host copy of it. It does nothing
 * for a task that does not commit. If a token is not one that its mask allowed, it fails and
 * commits nothing. For a task that failed or was cancelled, call grammar_finish in its place,
 * before the client hears of the failure. */
lpsd_code grammar_commit(struct grammar_job *job, const lpsd_array *tokens, struct fault *fault);

/* Ends a task, whether or not grammar_prepare succeeded, and starts the next masks. That is a
 * system call, so deliver the results first. Harmless on a job that holds no task, and on NULL. */
void grammar_finish(struct grammar_job *job);

#endif
