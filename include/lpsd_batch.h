/* The description of a batch: where its logits lie, its parameters, and where its results go.
 * Programs include lpsd.h, which includes this. Every number and layout here is permanent. */
#ifndef LPSD_BATCH_H
#define LPSD_BATCH_H

#include <stddef.h>
#include <stdint.h>

#define LPSD_MAX_VOCAB 4194304 /* logits in a row */
#define LPSD_MAX_ROWS 65536    /* outputs of a call */
#define LPSD_MAX_LOGPROBS 1024 /* top log-probabilities, or scored ids, in a row */
#define LPSD_MAX_DRAFTS 255    /* draft tokens in a row */
#define LPSD_MAX_LIST 4194304  /* a row's history, biases or stop ids */

#define LPSD_MAX_SEQUENCES 262144 /* ids in a row's bad words, sequence biases or breakers */
#define LPSD_MAX_MARKER 256       /* ids in thinking_start or thinking_end */
#define LPSD_MAX_MATCH 1024       /* an n-gram, or the longest repetition that DRY measures */
#define LPSD_MAX_CHAIN 32         /* stages in a row's chain */

#define LPSD_STATE_SIZE 2 /* floats that Mirostat and adaptive-p carry from step to step */

/* The limit on an output's G + 1 positions times V, and times the length of its history. One
 * thread computes a whole output, so this bounds how long it can keep others waiting. */
#define LPSD_MAX_VERIFY_SIZE 67108864

/* How a call ended (docs/errors.md). UNAVAILABLE, BUSY and TIMEOUT may be retried. Later releases
 * may add codes. */
#define LPSD_CODE_MAP(X)                                                   \
    X(OK, 0, "success")                                                    \
    X(PENDING, 1, "the request has not ended yet")                         \
    X(INVALID_ARGUMENT, 2, "an argument is wrong")                         \
    X(UNAVAILABLE, 3, "the daemon, the GPU or the grammar worker is gone") \
    X(BUSY, 4, "a limit on work in progress was reached")                  \
    X(TIMEOUT, 5, "the deadline passed")                                   \
    X(GRAMMAR_ERROR, 6, "a grammar, a tokenizer or a token was refused")   \
    X(UNSUPPORTED, 7, "this build or this machine cannot do that")         \
    X(NO_MEMORY, 8, "out of memory")                                       \
    X(DENIED, 9, "this user may not use the daemon")                       \
    X(PROTOCOL_ERROR, 10, "the other side broke the protocol")             \
    X(INTERNAL_ERROR, 11, "a system call or the GPU driver failed")

typedef enum lpsd_code {
#define LPSD_CODE_ENTRY(name, number, text) LPSD_##name = (number),
    LPSD_CODE_MAP(LPSD_CODE_ENTRY)
#undef LPSD_CODE_ENTRY
} lpsd_code;

/* How a row ended. A failed row gets token -1 and never fails the call. Later releases may add
 * statuses. */
#define LPSD_STATUS_MAP(X)                                                        \
    X(OK, 0, "success")                                                           \
    X(BAD_PARAM, 1, "a parameter is NaN or out of range")                         \
    X(BAD_VALUE, 2, "an allowed token holds NaN, +inf or a negative probability") \
    X(EMPTY, 3, "no token is allowed")                                            \
    X(CONSTRAINT_FAILED, 4, "the grammar could not give a mask")                  \
    X(SKIPPED, 5, "the entry in rows is -1")

typedef enum lpsd_status {
#define LPSD_STATUS_ENTRY(name, number, text) LPSD_ROW_##name = (number),
    LPSD_STATUS_MAP(LPSD_STATUS_ENTRY)
#undef LPSD_STATUS_ENTRY
} lpsd_status;

typedef enum lpsd_op {
    LPSD_OP_SAMPLE = 1,
    LPSD_OP_FILTER = 2,
    LPSD_OP_APPLY_TOKEN_BITMASK = 3,
    LPSD_OP_SCORE = 4,
    LPSD_OP_VERIFY = 5
} lpsd_op;

/* Which weight top_p takes its share of. */
typedef enum lpsd_order {
    LPSD_ORDER_JOINT = 0,   /* all allowed tokens */
    LPSD_ORDER_HF = 1,      /* what top_k kept */
    LPSD_ORDER_VLLM = 2,    /* what min_p and top_k kept */
    LPSD_ORDER_LLAMACPP = 3 /* as HF, but only the draw sees the temperature */
} lpsd_order;

/* Which prefix of the ranking top_p keeps. */
typedef enum lpsd_top_p_rule {
    LPSD_TOP_P_COVER = 0,  /* the shortest with a share >= p */
    LPSD_TOP_P_EXCEED = 1, /* the shortest with a share > p */
    LPSD_TOP_P_WITHIN = 2  /* the longest with a share <= p */
} lpsd_top_p_rule;

/* The stages that `chain` may name. Later releases may add some. */
#define LPSD_STAGE_MAP(X)                  \
    X(TEMPERATURE, 0, "temperature")       \
    X(TOP_K, 1, "top_k")                   \
    X(TOP_P, 2, "top_p")                   \
    X(MIN_P, 3, "min_p")                   \
    X(TOP_N_SIGMA, 4, "top_n_sigma")       \
    X(TOP_H, 5, "top_h")                   \
    X(TYPICAL_P, 6, "typical_p")           \
    X(EPSILON_CUTOFF, 7, "epsilon_cutoff") \
    X(ETA_CUTOFF, 8, "eta_cutoff")         \
    X(XTC, 9, "xtc")

typedef enum lpsd_stage {
#define LPSD_STAGE_ENTRY(name, number, text) LPSD_STAGE_##name = (number),
    LPSD_STAGE_MAP(LPSD_STAGE_ENTRY)
#undef LPSD_STAGE_ENTRY
} lpsd_stage;

/* How a token is drawn from those that are kept. Both give each its exact probability. */
typedef enum lpsd_draw {
    LPSD_DRAW_CDF = 0, /* one random number walks the running sum */
    LPSD_DRAW_RACE = 1 /* Gumbel-max: a small change of the logits seldom changes the token */
} lpsd_draw;

/* What log-probabilities are taken over. */
typedef enum lpsd_logprobs_mode {
    LPSD_LOGPROBS_RAW = 0,      /* the input below valid_vocab, at temperature 1 */
    LPSD_LOGPROBS_MASKED = 1,   /* the allowed tokens, at temperature 1 */
    LPSD_LOGPROBS_SCALED = 2,   /* after bias, penalties and temperature */
    LPSD_LOGPROBS_PROCESSED = 3 /* after the filters too */
} lpsd_logprobs_mode;

typedef enum lpsd_type {
    LPSD_F32 = 1,
    LPSD_F16 = 2,
    LPSD_BF16 = 3,
    LPSD_F64 = 4,
    LPSD_I32 = 5,
    LPSD_I64 = 6,
    LPSD_U32 = 7,
    LPSD_U64 = 8,
    LPSD_U8 = 9 /* also booleans */
} lpsd_type;

typedef enum lpsd_place {
    LPSD_ABSENT = 0, /* the argument takes its default */
    LPSD_VALUE = 1,  /* one number, held in the array itself */
    LPSD_HOST = 2,
    LPSD_CUDA = 3
} lpsd_place;

/* Every argument of a batch: nothing, one number, or a table whose rows are contiguous.
 * `data` and `stride` must be multiples of the element's size. */
typedef struct lpsd_array {
    union {
        void *data;      /* LPSD_HOST, LPSD_CUDA */
        double real;     /* LPSD_VALUE of LPSD_F64 */
        int64_t integer; /* LPSD_VALUE of LPSD_I64 or LPSD_U64 */
    };
    uint64_t stride; /* bytes from one row to the next; 0 repeats the first */
    uint32_t rows;
    uint32_t cols;
    uint16_t type;     /* lpsd_type */
    uint16_t place;    /* lpsd_place */
    uint32_t reserved; /* 0 */
} lpsd_array;

#define LPSD_BATCH_NO_COMMIT 1U /* leave the constraints where they are */

/* Start from LPSD_BATCH_INIT and set what you need. Later releases append arguments, which is why
 * the struct carries its size.
 *
 * A call has N outputs: one for each row of `rows`, or else of `logits`. An output has P
 * positions: G + 1 for lpsd_verify with G drafts, and otherwise 1. A "column" is one value for all
 * outputs, or an array of [N, 1]; it may have any type, except that whole numbers need an integer
 * type. V is the number of logits in a row. docs/sampling.md and docs/samplers.md define what each
 * parameter does. */
typedef struct lpsd_batch {
    uint32_t size;       /* sizeof(lpsd_batch) */
    uint32_t flags;      /* LPSD_BATCH_* */
    uint64_t timeout_ns; /* counted from submission; 0 takes the sampler's default */
    void *cuda_stream;   /* the CUstream that produces and consumes the CUDA arrays */

    lpsd_array logits;    /* [R, V] of F32, F16 or BF16 */
    lpsd_array bitmask;   /* [M, words] of I32 or U32; bit t % 32 of word t / 32 allows token t */
    lpsd_array rows;      /* [N, P]: each position's row of logits; -1 skips the output */
    lpsd_array mask_rows; /* [N, P]: its row of bitmask, or -1 for none; default: its logits row */
    lpsd_array valid_vocab; /* column: ids from here on are banned; default V */
    lpsd_array probs;       /* column: nonzero if the row holds probabilities */

    /* Columns, with their defaults. */
    lpsd_array temperature;        /* 1; at most 0 is greedy */
    lpsd_array top_k;              /* 0, off */
    lpsd_array top_p;              /* 1, off */
    lpsd_array min_p;              /* 0, off */
    lpsd_array order;              /* LPSD_ORDER_JOINT */
    lpsd_array top_p_rule;         /* LPSD_TOP_P_COVER */
    lpsd_array seed;               /* fresh entropy */
    lpsd_array offset;             /* 0: how many tokens the request has produced */
    lpsd_array stream;             /* the output's index, or 0 if each has its own seed */
    lpsd_array repetition_penalty; /* 1 */
    lpsd_array frequency_penalty;  /* 0 */
    lpsd_array presence_penalty;   /* 0 */
    lpsd_array repetition_from;    /* 0; a negative start counts from the history's end */
    lpsd_array count_from;         /* 0; likewise */
    lpsd_array min_tokens;         /* 0 */

    /* Three lists of ids for each output, in tables of I32 or I64. Output i reads
     * table[rows[i]][start[i] .. start[i] + len[i]), so a table may be padded, or one long row.
     * The columns default to: row i, or 0 if the table has one row; start 0; the rest of the row.
     * Row -1 is an empty list. */
    lpsd_array history, history_rows, history_start, history_len;
    lpsd_array bias_ids, bias_rows, bias_start, bias_len;
    lpsd_array bias_values; /* of a float type, shaped like bias_ids */
    lpsd_array stop_ids, stop_rows, stop_start, stop_len;

    lpsd_array constraints;   /* host column: lpsd_constraint_id(), or 0 for none */
    lpsd_array logprobs;      /* column: top entries wanted, by default all that top_ids holds;
                                 a negative number asks for no log-probabilities at all */
    lpsd_array logprobs_mode; /* column: LPSD_LOGPROBS_RAW */
    lpsd_array token_ids;     /* lpsd_score, lpsd_sample: [N, K] ids to score */
    lpsd_array draft_tokens;  /* lpsd_verify: [N, G]; -1 ends a row's drafts */
    lpsd_array draft_probs;   /* lpsd_verify: [N * G, V] of F32, F16 or BF16; optional */

    /* Results. Integers are I32 or I64, and log-probabilities F32. lpsd_sample and lpsd_verify
     * need `tokens`; the others are optional, and cost nothing when absent. */
    lpsd_array tokens;       /* [N, P], padded with -1 */
    lpsd_array status;       /* [N, 1] of lpsd_status */
    lpsd_array accepted;     /* lpsd_verify: [N, 1] drafts accepted */
    lpsd_array logprob;      /* [N, P], or [N, K] for lpsd_score; -inf where there is no token */
    lpsd_array rank;         /* likewise; 1 is the best, and 0 no token */
    lpsd_array top_ids;      /* [N, P * n] in rank order, padded with -1 */
    lpsd_array top_logprobs; /* likewise, padded with -inf; goes with top_ids */

    /* ---- Since 0.2 ---- */

    lpsd_array draw;        /* column: LPSD_DRAW_CDF */
    lpsd_array error_token; /* column: a failed row's first token; default -1. With `constraints`
                               it needs `status`. */

    /* A column that names each output's request. With it, the other columns hold a value for each
     * slot, and a list's default row is the slot. Those that change at every step still hold one
     * for each output: offset, constraints, history_rows, history_start and history_len. */
    lpsd_array slots;

    /* lpsd_verify, in place of `rows`: [N + 1, 1]. Output i owns the rows of logits from cu_rows[i]
     * up to cu_rows[i + 1]. draft_tokens is then a dense [R, 1], the token that the model was fed
     * at each row, and the width of `tokens` is P. */
    lpsd_array cu_rows;

    /* lpsd_verify: [N, G]; each draft's parent, an earlier draft or -1. Position i + 1 follows
     * draft i. Without it, the drafts are a chain. */
    lpsd_array draft_parents;

    /* More lists, laid out as the history is. Only the ids of `allowed_ids` are allowed, so an
     * empty list allows nothing, and row -1 everything. */
    lpsd_array allowed_ids, allowed_rows, allowed_start, allowed_len;

    /* These two hold sequences of ids, parted by -1. When history[sequence_from:] ends in all
     * but the last id of a sequence, bad_words bans that last id, and sequence_ids adds to its
     * logit the entry of sequence_values at the same index. */
    lpsd_array bad_words, bad_words_rows, bad_words_start, bad_words_len;
    lpsd_array sequence_ids, sequence_rows, sequence_start, sequence_len;
    lpsd_array sequence_values; /* of a float type, shaped like sequence_ids */
    lpsd_array sequence_from;   /* column: 0; a negative start counts from the history's end */

    lpsd_array no_repeat_ngram_size; /* column: 0, off */
    lpsd_array ngram_from;           /* column: 0 */
    lpsd_array ngram_exempt, ngram_exempt_rows, ngram_exempt_start, ngram_exempt_len;

    lpsd_array dry_multiplier;     /* column: 0, off */
    lpsd_array dry_base;           /* column: 1.75 */
    lpsd_array dry_allowed_length; /* column: 2 */
    lpsd_array dry_from;           /* column: 0 */
    /* Sequences of ids, parted by -1. */
    lpsd_array dry_breakers, dry_breakers_rows, dry_breakers_start, dry_breakers_len;

    lpsd_array thinking_budget; /* column: -1, off */
    lpsd_array thinking_start, thinking_start_rows, thinking_start_start, thinking_start_len;
    lpsd_array thinking_end, thinking_end_rows, thinking_end_start, thinking_end_len;

    /* More results. */
    lpsd_array token_logprobs; /* lpsd_sample: [N, K], of token_ids */
    lpsd_array token_ranks;    /* likewise */
    lpsd_array kept_ids;       /* [N, P * n]: the first n kept ids, ascending, padded with -1 */
    lpsd_array kept_count;     /* [N, P]: how many were kept, even past n */
    lpsd_array path;           /* lpsd_verify: [N, G] the drafts accepted, padded with -1 */

    /* The rarer samplers: columns, with their defaults. */
    lpsd_array top_n_sigma;       /* 0, off */
    lpsd_array top_h;             /* 0, off */
    lpsd_array typical_p;         /* 1, off */
    lpsd_array epsilon_cutoff;    /* 0, off */
    lpsd_array eta_cutoff;        /* 0, off */
    lpsd_array min_keep;          /* 0, off */
    lpsd_array xtc_probability;   /* 0, off */
    lpsd_array xtc_threshold;     /* 0.1 */
    lpsd_array dynatemp_range;    /* 0, off */
    lpsd_array dynatemp_exponent; /* 1 */
    lpsd_array mirostat;          /* 0, off; or its version, 1 or 2 */
    lpsd_array mirostat_tau;      /* 5 */
    lpsd_array mirostat_eta;      /* 0.1 */
    lpsd_array adaptive_target;   /* -1, off */
    lpsd_array adaptive_decay;    /* 0.9 */

    /* A list of lpsd_stage, which takes the place of `order` unless its row is -1. */
    lpsd_array chain, chain_rows, chain_start, chain_len;

    /* [N, LPSD_STATE_SIZE] of F32: the last step's next_state, or NaN at a request's start. */
    lpsd_array state;

    /* Their results, of F32. */
    lpsd_array next_state; /* shaped like `state`, and it may be the same array */
    lpsd_array entropy;    /* [N, P] in nats, over what logprobs_mode covers; NaN where none is */

    /* [1, bytes] of U8 in CUDA memory, aligned to 16: scratch for a launch in this process, which
     * then allocates nothing. lpsd_workspace_size says how much helps. 0 bytes is none. */
    lpsd_array workspace;
} lpsd_batch;

#ifdef __cplusplus
#define LPSD_BATCH_INIT            \
    [] {                           \
        lpsd_batch empty{};        \
        empty.size = sizeof empty; \
        return empty;              \
    }()
#else
#define LPSD_BATCH_INIT ((lpsd_batch){.size = sizeof(lpsd_batch)})
#endif

/* Bytes in one element, or 0 for an unknown type. */
static inline size_t lpsd_type_size(lpsd_type type)
{
    switch (type) {
    case LPSD_U8:
        return 1;
    case LPSD_F16:
    case LPSD_BF16:
        return 2;
    case LPSD_F32:
    case LPSD_I32:
    case LPSD_U32:
        return 4;
    case LPSD_F64:
    case LPSD_I64:
    case LPSD_U64:
        return 8;
    }
    return 0;
}

/* A dense table in host memory. Set `stride` or `place` afterwards for any other. */
static inline lpsd_array lpsd_table(const void *data, lpsd_type type, uint32_t rows, uint32_t cols)
{
    lpsd_array array = {
        {(void *)data}, cols * lpsd_type_size(type), rows, cols, (uint16_t)type, LPSD_HOST, 0};
    return array;
}

/* One value for each output, in host memory. */
static inline lpsd_array lpsd_column(const void *data, lpsd_type type, uint32_t rows)
{
    return lpsd_table(data, type, rows, 1);
}

/* A dense table that lpsd writes. The pointer is not const, so compilers know that it gets filled.
 */
static inline lpsd_array lpsd_results(void *data, lpsd_type type, uint32_t rows, uint32_t cols)
{
    return lpsd_table(data, type, rows, cols);
}

/* CUDA memory for lpsd_batch.workspace. */
static inline lpsd_array lpsd_workspace(void *data, size_t bytes)
{
    lpsd_array array =
        lpsd_table(data, LPSD_U8, 1, bytes < UINT32_MAX ? (uint32_t)bytes : UINT32_MAX);
    array.place = LPSD_CUDA;
    return array;
}

/* One number for every output. */
static inline lpsd_array lpsd_real(double value)
{
    lpsd_array array = {{NULL}, 0, 1, 1, LPSD_F64, LPSD_VALUE, 0};
    array.real = value;
    return array;
}

static inline lpsd_array lpsd_integer(int64_t value)
{
    lpsd_array array = {{NULL}, 0, 1, 1, LPSD_I64, LPSD_VALUE, 0};
    array.integer = value;
    return array;
}

#endif
