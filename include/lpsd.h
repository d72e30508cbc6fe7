/* liblpsd: turns logits into token ids, through the lpsd daemon or inside the calling process.
 *
 *     lpsd_sampler *sampler;
 *     lpsd_connect(NULL, NULL, &sampler);
 *     lpsd_batch batch = LPSD_BATCH_INIT;
 *     batch.logits = lpsd_table(logits, LPSD_F32, rows, vocab);
 *     batch.top_p = lpsd_real(0.9);
 *     batch.tokens = lpsd_results(tokens, LPSD_I32, rows, 1);
 *     if (lpsd_sample(sampler, &batch) != LPSD_OK)
 *         fprintf(stderr, "%s\n", lpsd_error_message());
 *
 * Errors. A function that fails returns a code, leaves the cause in lpsd_error_message(), and
 * changes nothing; docs/c-api.md names the few cases in which a call that is cut short leaves
 * part of its work. The library never prints, exits or raises a signal.
 *
 * Threads. Any number of threads may use one sampler at once. A constraint or a ticket belongs
 * to one thread at a time. No thread may be inside a sampler while lpsd_close runs.
 *
 * Fork. A child cannot use its parent's samplers: calls fail with LPSD_INVALID_ARGUMENT. Closing
 * one there does nothing, and it may open its own.
 *
 * Growth. A struct that starts with `size` gains fields at its end, and zero is each field's
 * default. A program keeps working with every later library. */
#ifndef LPSD_H
#define LPSD_H

#include "lpsd_batch.h"

#ifdef __cplusplus
extern "C" {
#endif

#define LPSD_DEFAULT_SOCKET "/run/lpsd/lpsd.sock"

const char *lpsd_version(void);

/* Why this thread's last failed call failed. Valid until the thread's next call. */
const char *lpsd_error_message(void);

/* Names such as "TIMEOUT" and "BAD_VALUE", and a sentence for a row's status. Never NULL. */
const char *lpsd_code_name(lpsd_code code);
const char *lpsd_status_name(lpsd_status status);
const char *lpsd_status_message(lpsd_status status);

/* The name of the argument that gave an output of a finished call the status BAD_PARAM. NULL if
 * none did, or if the batch has arrays in CUDA memory, which this does not read. */
const char *lpsd_bad_parameter(lpsd_op op, const lpsd_batch *batch, uint32_t output);

/* Fresh entropy, for a caller that wants to record the seed of an unseeded request. */
uint64_t lpsd_random_seed(void);

/* ---- Samplers ---- */

typedef struct lpsd_sampler lpsd_sampler;

typedef enum lpsd_transport {
    LPSD_TRANSPORT_DEFAULT = 0, /* $LPSD_TRANSPORT (ring or socket), or else the ring */
    LPSD_TRANSPORT_RING = 1,
    LPSD_TRANSPORT_SOCKET = 2
} lpsd_transport;

typedef enum lpsd_backend {
    LPSD_BACKEND_AUTO = 0, /* where the data lies */
    LPSD_BACKEND_CPU = 1,
    LPSD_BACKEND_CUDA = 2 /* host rows go to the GPU too */
} lpsd_backend;

typedef struct lpsd_options {
    uint32_t size;       /* sizeof(lpsd_options) */
    uint32_t transport;  /* connected: lpsd_transport */
    uint64_t timeout_ns; /* for calls that name none; 0 waits while the daemon lives */
    const char *name;    /* connected: what lpsctl shows; default: the program's name */
    uint32_t threads;    /* embedded: threads across rows, the caller's included; default 1 */
    uint32_t backend;    /* embedded: lpsd_backend */
    uint32_t fallback;   /* connected: nonzero runs calls embedded while the daemon cannot */
    uint32_t stall_ms;   /* with fallback: silence after which it falls back; 0 is the default */
} lpsd_options;

/* Connects to the daemon at `path`; NULL takes $LPSD_SOCKET, then LPSD_DEFAULT_SOCKET. `options`
 * may be NULL. If the daemon dies, calls fail with LPSD_UNAVAILABLE until it is back; the sampler
 * then reconnects, and its buffers and constraints work as before.
 *
 * With options->fallback it needs no daemon. While that is absent, dead or stalled, calls run as on
 * an embedded sampler with these options, calls in flight too, and they give the same tokens. */
lpsd_code lpsd_connect(const char *path, const lpsd_options *options, lpsd_sampler **sampler);

/* The same API and the same tokens, with the kernels running in this process. */
lpsd_code lpsd_embedded(const lpsd_options *options, lpsd_sampler **sampler);

/* Ends the sampler's work, even while other threads are inside calls: it drops the connection or
 * stops the threads, and cancels every ticket. It waits for a call that is writing to the caller's
 * arrays, so nothing is written once it returns. Later calls fail with LPSD_INVALID_ARGUMENT.
 * Buffers stay mapped, and the functions that free and close things still work. It may be
 * repeated. */
void lpsd_shutdown(lpsd_sampler *sampler);

/* Shuts the sampler down, and frees it with its buffers, tokenizers and constraints.
 * NULL is allowed. */
void lpsd_close(lpsd_sampler *sampler);

/* The sampler's state as a JSON object (docs/protocol.md). Release it with free(). */
lpsd_code lpsd_describe(lpsd_sampler *sampler, char **json);

typedef struct lpsd_fallback_state {
    uint32_t size;    /* set it to sizeof(lpsd_fallback_state) */
    uint32_t active;  /* calls run embedded now */
    uint64_t changes; /* how often `active`, which starts as 0, has changed */
    uint64_t calls;   /* batches that ran embedded */
    char reason[256]; /* why the sampler last fell back */
} lpsd_fallback_state;

/* All but `size` is zero for a sampler without options->fallback. */
lpsd_code lpsd_get_fallback_state(lpsd_sampler *sampler, lpsd_fallback_state *state);

/* That state's `changes`, cheap enough to compare after every call. */
uint64_t lpsd_fallback_changes(const lpsd_sampler *sampler);

/* ---- Buffers ---- */

#define LPSD_DEVICE_HOST (-1)

/* Memory that the sampler reads in place, on the host or on the CUDA device of that index. Any
 * other memory works too, and costs a connected sampler a copy. */
lpsd_code lpsd_alloc(lpsd_sampler *sampler, size_t bytes, int device, void **data);

/* Requests in flight still finish on the memory. CUDA memory goes back to the driver later, so that
 * freeing it neither waits nor disturbs the capture of a graph. NULL is allowed. */
lpsd_code lpsd_free(lpsd_sampler *sampler, void *data);

/* Gives back now the CUDA memory that this process's samplers have freed. It waits for each GPU
 * that has some, so no thread may be capturing a graph there. */
lpsd_code lpsd_empty_cache(void);

/* ---- Before the first step on a GPU ---- */

/* Does now what the first call on that CUDA device would: an embedded sampler loads the kernels and
 * checks them against the CPU, and a connected one makes sure that its daemon serves the device.
 * LPSD_DEVICE_HOST needs nothing. */
lpsd_code lpsd_warm_up(lpsd_sampler *sampler, int device);

/* Gives the most bytes of batch->workspace that this call can use, or 0 if it would use none. A
 * smaller workspace runs fewer outputs at a time, and must have room for at least one. */
lpsd_code lpsd_workspace_size(lpsd_sampler *sampler, lpsd_op op, const lpsd_batch *batch,
                              size_t *bytes);

/* ---- Blocking calls ----
 *
 * They succeed even if rows fail; see batch->status. Once a call has ended, by timeout too, lpsd
 * writes nothing more for it. An embedded sampler whose arrays all lie in CUDA memory only
 * launches on batch->cuda_stream: the results are ready in that stream's order. */

/* Draws a token for each output. */
lpsd_code lpsd_sample(lpsd_sampler *sampler, const lpsd_batch *batch);

/* Writes -inf (0 with `probs`) over the logits that lpsd_sample could not draw. */
lpsd_code lpsd_filter(lpsd_sampler *sampler, const lpsd_batch *batch);

/* Writes -inf over the logits that `bitmask` and `valid_vocab` ban. */
lpsd_code lpsd_apply_token_bitmask(lpsd_sampler *sampler, const lpsd_batch *batch);

/* Gives the log-probabilities and ranks of `token_ids`, and draws nothing. */
lpsd_code lpsd_score(lpsd_sampler *sampler, const lpsd_batch *batch);

/* Accepts or rejects `draft_tokens` by the target model's logits, for speculative decoding. */
lpsd_code lpsd_verify(lpsd_sampler *sampler, const lpsd_batch *batch);

/* Tells the daemon that a call comes in about `in_ns`, so that it is awake by then. It is a hint,
 * which never waits or fails, and only the ring transport uses it. Calls at a regular pace need
 * none, since the daemon learns their pace. */
void lpsd_announce(lpsd_sampler *sampler, uint64_t in_ns);

/* ---- Submit and wait ---- */

typedef uint64_t lpsd_ticket;

/* Starts a call, and gives a ticket for it. The ticket is spent, and no longer valid, once one of
 * the functions below has delivered or cancelled the call. The batch is copied, but the arrays that
 * it names must stay as they are until then. It fails with LPSD_BUSY at the limit on requests in
 * flight, or if the daemon is slow to accept a new connection or new memory. */
lpsd_code lpsd_submit(lpsd_sampler *sampler, lpsd_op op, const lpsd_batch *batch,
                      lpsd_ticket *ticket);

/* Waits for the call's end or its deadline, delivers its results, and spends the ticket. */
lpsd_code lpsd_wait(lpsd_sampler *sampler, lpsd_ticket ticket);

/* As lpsd_wait, but returns LPSD_PENDING, and keeps the ticket, once `patience_ns` has passed. */
lpsd_code lpsd_wait_for(lpsd_sampler *sampler, lpsd_ticket ticket, uint64_t patience_ns);

/* As lpsd_wait, but returns LPSD_PENDING, and keeps the ticket, rather than block. */
lpsd_code lpsd_poll(lpsd_sampler *sampler, lpsd_ticket ticket);

/* Spends a ticket whose results are no longer wanted. Its constraints commit nothing. */
lpsd_code lpsd_cancel(lpsd_sampler *sampler, lpsd_ticket ticket);

/* A descriptor for an event loop, the same for the sampler's life. After lpsd_poll has returned
 * LPSD_PENDING, it turns readable when that call ends, by its deadline or the daemon's death too.
 * It stays readable until the ticket is spent, so poll every open one. Never read or close it. */
lpsd_code lpsd_descriptor(lpsd_sampler *sampler, int *fd);

/* ---- Structured output ---- */

typedef struct lpsd_tokenizer lpsd_tokenizer;
typedef struct lpsd_constraint lpsd_constraint;

/* Give either `json` or the token list. Everything is copied. */
typedef struct lpsd_tokenizer_source {
    uint32_t size;        /* sizeof(lpsd_tokenizer_source) */
    uint32_t token_count; /* entries of token_lens */
    const char *json;     /* the text of a tokenizer.json, tekken.json or tiktoken file */
    size_t json_len;
    const uint8_t *token_bytes; /* every token's bytes, end to end */
    const uint32_t *token_lens; /* a token of no bytes is special: no text produces it */
    const uint32_t *eos;        /* the ids that end an output; at least one */
    size_t eos_count;
} lpsd_tokenizer_source;

lpsd_code lpsd_tokenizer_open(lpsd_sampler *sampler, const lpsd_tokenizer_source *source,
                              lpsd_tokenizer **tokenizer);

/* The tokenizer's number of ids. Logits may be wider: a constraint bans the rest. */
uint32_t lpsd_tokenizer_vocab(const lpsd_tokenizer *tokenizer);

/* Constraints that use the tokenizer keep working. NULL is allowed. */
void lpsd_tokenizer_close(lpsd_tokenizer *tokenizer);

typedef enum lpsd_grammar_kind {
    LPSD_JSON_SCHEMA = 1, /* perhaps inside a response_format or a tool */
    LPSD_REGEX = 2,
    LPSD_LARK = 3,
    LPSD_GBNF = 4,
    LPSD_CHOICE = 5,         /* a JSON array of strings */
    LPSD_STRUCTURAL_TAG = 6, /* XGrammar's JSON */
    /* A JSON array of tools, or a request with "tools", "tool_choice" and "parallel_tool_calls". */
    LPSD_TOOLS = 7
} lpsd_grammar_kind;

/* How a family of models writes its calls of tools. */
typedef enum lpsd_tool_format {
    LPSD_TOOLS_JSON = 0,
    LPSD_TOOLS_HERMES = 1, /* and Qwen */
    LPSD_TOOLS_LLAMA3 = 2,
    LPSD_TOOLS_MISTRAL = 3
} lpsd_tool_format;

/* Leaves out what cannot be enforced, and names it in the warnings. */
#define LPSD_CONSTRAINT_LENIENT 1U

#define LPSD_DEFAULT_WHITESPACE 64
#define LPSD_MAX_WHITESPACE 65536
#define LPSD_NO_WHITESPACE 0xfffffffeU
#define LPSD_ANY_WHITESPACE 0xffffffffU

#define LPSD_MAX_AFTER 256

typedef struct lpsd_constraint_source {
    uint32_t size; /* sizeof(lpsd_constraint_source) */
    uint32_t kind; /* lpsd_grammar_kind */
    const char *text;
    size_t text_len;
    const uint32_t *tokens; /* already produced, to resume a request */
    size_t token_count;
    uint64_t timeout_ns;   /* for the compile; 0 takes the sampler's default */
    const uint32_t *after; /* any token but EOS is allowed until these ids have come, in a row */
    size_t after_count;
    uint32_t flags; /* LPSD_CONSTRAINT_* */
    /* The longest run of optional whitespace in JSON, LPSD_NO_WHITESPACE or LPSD_ANY_WHITESPACE.
     * 0 takes LPSD_DEFAULT_WHITESPACE. */
    uint32_t max_whitespace;
    uint32_t tool_format; /* lpsd_tool_format, for LPSD_TOOLS */
    uint32_t reserved;    /* 0 */
} lpsd_constraint_source;

typedef struct lpsd_constraint_state {
    uint32_t size;      /* set it to sizeof(lpsd_constraint_state) */
    uint32_t position;  /* committed tokens, EOS included */
    uint32_t accepting; /* EOS is allowed */
    uint32_t done;      /* EOS was committed */
} lpsd_constraint_state;

/* Compiles a grammar. A bad or unsupported one is LPSD_GRAMMAR_ERROR, with the reason. */
lpsd_code lpsd_constraint_open(lpsd_tokenizer *tokenizer, const lpsd_constraint_source *source,
                               lpsd_constraint **constraint);

/* The number that stands for the constraint in batch->constraints. Never 0. */
uint64_t lpsd_constraint_id(const lpsd_constraint *constraint);

/* How many tokens the constraint has committed, EOS included. This needs no daemon. */
size_t lpsd_constraint_position(const lpsd_constraint *constraint);

lpsd_code lpsd_constraint_get_state(lpsd_constraint *constraint, lpsd_constraint_state *state);

#define LPSD_MAX_WARNINGS 8192

/* Gives a line, ended by \n, for each keyword of a schema that is not enforced as it is written.
 * The text ends in a NUL, and always fits in LPSD_MAX_WARNINGS bytes. */
lpsd_code lpsd_constraint_warnings(lpsd_constraint *constraint, char *text, size_t size);

/* Fills `words` with the bitmask of the next token; those past the tokenizer's become 0. */
lpsd_code lpsd_constraint_mask(lpsd_constraint *constraint, uint32_t *words, size_t word_count);

/* Advances past all of the tokens, or none. A forbidden one is LPSD_GRAMMAR_ERROR. */
lpsd_code lpsd_constraint_commit(lpsd_constraint *constraint, const uint32_t *tokens, size_t count);

#define LPSD_MAX_FORCED 256

/* The next tokens, where the grammar leaves no choice: at most `capacity` and LPSD_MAX_FORCED.
 * It commits nothing. */
lpsd_code lpsd_constraint_forced(lpsd_constraint *constraint, uint32_t *tokens, size_t capacity,
                                 size_t *count);

/* Takes back the last `count` tokens. */
lpsd_code lpsd_constraint_rollback(lpsd_constraint *constraint, size_t count);

/* Takes back every token. */
lpsd_code lpsd_constraint_reset(lpsd_constraint *constraint);

/* Opens an independent constraint in the same state. */
lpsd_code lpsd_constraint_fork(lpsd_constraint *constraint, lpsd_constraint **copy);

/* Calls in flight that use the constraint still finish. NULL is allowed. */
void lpsd_constraint_close(lpsd_constraint *constraint);

#ifdef __cplusplus
}
#endif

#endif
