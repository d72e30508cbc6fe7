/* The fast path's shared memory, which lies over the general path's. state.cuh's two rules hold
 * here too.
 *
 * A "crew" works on one row: the whole cluster, or a lone block while the cluster's blocks take an
 * output's positions side by side. Its first block is its leader. */
#ifndef LPSD_CUDA_FAST_STATE_CUH
#define LPSD_CUDA_FAST_STATE_CUH

#include "kernels/cuda/device/passes.cuh"

/* The row is read once, for the maximum of each segment: the tokens of one word of a mask. */
constexpr uint32_t SEGMENT = 32;
constexpr uint32_t SEGMENT_LANES = SEGMENT / GROUP;
constexpr uint32_t MAX_SEGMENTS = FAST_MAX_VOCAB / SEGMENT;
/* A warp reads a run of segments at a time, and run i belongs to block i % blocks of the crew. */
constexpr uint32_t RUN = WARP * SEGMENT;
static_assert(FAST_MAX_VOCAB % RUN == 0 && FAST_VOCAB_STEP == GROUP, "rows end on these bounds");
static_assert(RACE_GROUP == 4 * SEGMENT, "one uint4 holds the maxima of a race group");

constexpr uint32_t MAX_CANDIDATES = 1280;
constexpr uint32_t MAX_SOUGHT = 1024;
constexpr uint32_t LIKELY_KEPT = 50; /* so many are sought if there is no top_k */
constexpr uint32_t GAP_BINS = 512;

/* A candidate. An amount holds a weight, and above it a count, so one sum gives both. */
struct alignas(16) Entry {
    uint64_t key, amount;
};

struct alignas(16) WeightPair {
    uint64_t first, second;
};

/* How a position ended: with a token, or with one of these. */
constexpr uint32_t OUTCOME_ACCEPTED = 1U << 31; /* beside a token that equals the draft */
constexpr uint32_t OUTCOME_LEFT = 1U << 30;     /* to the general path */
constexpr uint32_t OUTCOME_WEIGH = 1U << 29;    /* not yet: the crew must weigh the row */

constexpr uint32_t NO_DRAFT = LPSD_MAX_VOCAB; /* equals no outcome */

/* What a leader tells its crew. */
struct Order {
    uint32_t outcome;
    LogitScale scale;
    uint64_t base;  /* the cut whose weight is wanted */
    uint64_t pivot; /* the key above which the weight is wanted too, or KEY_NONE */
};

/* The ids that a row's penalties count, as in struct row. */
struct History {
    id_list ids, drafts;
    uint32_t len, repetition_from, count_from;
};

struct FastShared {
    /* What fast_open leaves. */
    alignas(16) fast_tables tables;
    int64_t columns[FAST_MAX_COLUMNS];
    alignas(16) const char *logits;
    const uint32_t *mask, *grammar_mask; /* or NULL */
    uint32_t *marks; /* a bit for each penalized token, and then a note for each; or NULL */
    uint32_t limit;
    uint32_t blocks, rank;    /* of the crew */
    uint32_t index, position; /* of the launch's outputs, and of this one */
    uint32_t draft;           /* or NO_DRAFT */
    History history;
    filter_plan filters;
    uint32_t sought; /* how many of the best tokens to list */
    struct race race;
    uint64_t random; /* of the cdf draw */

    uint32_t best; /* the highest level in this block's runs */
    uint32_t outcome;
    Order order;

    /* The leader's alone. */
    LogitScale scale; /* at the filters' temperature */
    uint64_t min_p_cut;
    uint32_t threshold, queued, listed, lead;
    uint32_t ranked_at; /* where the sorted candidates begin among the entries */

    union { /* one for each warp */
        WeightPair weights[PLAN_MAX_THREADS / WARP];
        Runner winners[PLAN_MAX_THREADS / WARP];
    };
    union {
        struct {
            alignas(16) uint32_t bins[GAP_BINS];
            uint16_t segments[MAX_CANDIDATES]; /* the queue of those to read again */
        } search;
        uint16_t race_groups[FAST_MAX_VOCAB / RACE_GROUP]; /* likewise */
    };
    union {
        struct {
            uint64_t keys[MAX_CANDIDATES];
            alignas(16) uint32_t maxima[MAX_SEGMENTS]; /* as levels */
        } found;
        Entry
            entries[2 * MAX_CANDIDATES]; /* a sort moves its n entries between [0, n) and [n, 2n) */
    };
};

static_assert(sizeof(FastShared) <= PLAN_SHARED_BYTES, "the plan must ask for more shared memory");

/* Sorting more candidates than this overwrites the segments' maxima. */
constexpr uint32_t FEW_CANDIDATES = MAX_CANDIDATES * sizeof(uint64_t) / (2 * sizeof(Entry));

static INLINE FastShared &fast()
{
    return *static_cast<FastShared *>(dynamic_shared());
}

/* For a column whose range was checked. */
static INLINE int32_t column_integer(uint32_t id)
{
    return (int32_t)fast().columns[id];
}

static INLINE float column_real(uint32_t id)
{
    return float_from_bits((uint32_t)fast().columns[id]);
}

static INLINE bool row_races()
{
    return column_integer(FAST_DRAW) == LPSD_DRAW_RACE;
}

/* The last warps do it, since the first have other work. */
static INLINE void bins_reset()
{
    NO_UNROLL
    for (uint32_t at = blockDim.x - 1 - threadIdx.x; at < GAP_BINS / 4; at += blockDim.x)
        reinterpret_cast<uint4 *>(fast().search.bins)[at] = {};
}

static INLINE FastShared &crew_block(uint32_t rank)
{
    return fast().blocks > 1 ? *Cluster::map_shared_rank(&fast(), rank) : fast();
}

static INLINE void crew_sync()
{
    if (fast().blocks > 1)
        Cluster::sync();
    else
        __syncthreads();
}

#endif
