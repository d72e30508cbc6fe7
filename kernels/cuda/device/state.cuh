/* What a block keeps in shared memory, and the keys by which it ranks tokens.
 *
 * Two rules keep the kernel free of races and hangs, whatever a client does to its memory:
 * - Code that writes shared memory first waits at a barrier, so readers need none afterwards.
 * - Only values in shared memory decide whether a barrier is reached, and only the leader's decide
 *   about a cluster's barrier. Two threads that read one global address may see different things.
 */
#ifndef LPSD_CUDA_STATE_CUH
#define LPSD_CUDA_STATE_CUH

#include "kernels/arith.h"
#include "kernels/cuda/device/device.cuh"
#include "kernels/cuda/plan.h"
#include "kernels/filters.h"
#include "kernels/race.h"

/* These two are written in terms of device.cuh. */
#include "kernels/chain_run.h"
#include "kernels/rules_apply.h"

/* ---- Keys ----
 * A token's key is its value's float_key, then its id inverted. The ranking is by key, descending,
 * and no two tokens tie, so every filter comes down to a cutoff, or "cut": the least key it keeps.
 */

constexpr uint32_t ID_BITS = 22;
constexpr uint32_t ID_MASK = (1U << ID_BITS) - 1;
static_assert(LPSD_MAX_VOCAB - 1 <= ID_MASK, "an id must fit in a key");

constexpr uint32_t LEVEL_BANNED = 0x00800000; /* float_key(-INFINITY) */
constexpr uint32_t LEVEL_BAD = UINT32_MAX;    /* stands for NaN and +inf */
constexpr uint64_t KEEP_ALL = (uint64_t)(LEVEL_BANNED + 1) << ID_BITS;
constexpr uint64_t KEY_NONE = UINT64_MAX;

static INLINE uint64_t key_make(float value, uint32_t id)
{
    return (uint64_t)float_key(value) << ID_BITS | (~id & ID_MASK);
}

/* A "level" is a value's float_key. This cut keeps every token of that level. */
static INLINE uint64_t level_cut(uint32_t level)
{
    return (uint64_t)level << ID_BITS;
}

static INLINE uint32_t value_level(float value)
{
    return value < INFINITY ? float_key(value) : LEVEL_BAD;
}

static INLINE uint32_t key_level(uint64_t key)
{
    return (uint32_t)(key >> ID_BITS);
}

static INLINE float key_value(uint64_t key)
{
    return float_from_key(key_level(key));
}

static INLINE uint32_t key_id(uint64_t key)
{
    return ~(uint32_t)key & ID_MASK;
}

/* ---- A row's geometry ----
 * A thread loads a group of tokens, a warp a step of 32 groups, and a tile is one step, or several
 * in a very wide row. Groups are aligned in memory, so the first may begin before id 0. */

constexpr uint32_t GROUP = 8;
constexpr uint32_t STEP = WARP * GROUP;
constexpr uint32_t MAX_TILES = 1280;
constexpr uint32_t BINS = 1280;
constexpr uint32_t LIST_SIZE = 1024;
static_assert(MAX_TILES <= BINS && LIST_SIZE <= BINS, "both are summed in Shared::sums");
static_assert(LPSD_MAX_LOGPROBS <= LIST_SIZE, "the list holds the top or the scored tokens");

/* The values that a pass sees. A banned token's is -inf. */
struct View {
    char *logits;
    const uint32_t *mask, *second_mask; /* or NULL; the second only beside the first */
    uint32_t type;
    uint32_t vocab;
    uint32_t limit; /* ids from here on are banned */
    uint32_t skew;  /* the first group begins at id -skew */
    uint32_t tiles, tile_steps;
    bool probs;
    bool forgiving; /* a bad value counts as banned */
    bool stopped;   /* the stop ids are banned */
    bool penalized; /* bias and penalties apply */
};

/* The drafter's distribution, while a draft is verified against it. */
struct Proposal {
    const char *probs;
    uint32_t type;
    struct weigher weigher;
    uint64_t unit, target_unit; /* share_unit of its total weight, and of the target's */
};

enum PassKind : uint32_t {
    PASS_TILE_MAX,
    PASS_WEIGH,
    PASS_WEIGH_RESIDUAL,
    PASS_COLLECT,
    PASS_COUNT_BY_KEY,
    PASS_WEIGH_BY_KEY,
    PASS_WEIGH_BY_WEIGHT,
    PASS_RANK,
    PASS_RACE,
    PASS_APPLY_MASK,
    PASS_APPLY_CUT,
    PASS_STORE_WEIGHTS,
    PASS_CLEAR_MARKS,
    PASS_MARK,
    PASS_COUNT_HISTORY,
    PASS_PENALIZE,
    PASS_DISMISS
};

/* One piece of work for the whole cluster. The leader writes it, and the others copy it. */
struct Pass {
    PassKind kind;
    uint64_t low, high; /* the keys that it is about, both included */
    View view;
    struct weigher weigher;
    struct row row;
    Proposal proposal;
    struct race race;
    uint32_t *scratch;
    uint64_t *weights; /* the row of the task's hook */
};

/* A search for the shortest prefix of the ranking that amounts to `need` tokens, or weight. */
struct Search {
    uint64_t low, high; /* its last key lies here */
    uint64_t need;
    uint64_t above, inside; /* the amounts above that range, and in it */
};

union Cell {
    uint64_t bits;
    double real;
};

struct Shared {
    Pass pass;
    /* Each block's histogram. A bin is two halves because only 32-bit atomics are native here. */
    uint32_t bins_low[BINS], bins_high[BINS];

    /* The rest is the leader's alone. Passes leave their results in it, and what must outlast a
     * pass is kept here because the pass needs the registers. */
    struct task task;
    Cell cells[ARGUMENT_COUNT]; /* this output's element of each column */
    uint32_t index;             /* of the launch's outputs */
    uint32_t output;
    uint32_t position, depth; /* of the logits and of the results, which differ in a tree */
    uint32_t next_position;   /* or 0 for none */
    uint32_t status;
    filter_plan filters;
    uint32_t token;
    uint32_t lead; /* of a race */
    int64_t draft;
    bool proposal_valid;
    bool accepted;
    uint64_t cut;
    uint64_t bound; /* a cut that keeps about `sought` tokens, or more */
    uint32_t sought;
    Search search;
    double log_total;

    uint32_t best; /* the view's highest level */
    uint32_t tile_max[MAX_TILES];
    union {
        uint64_t sums[BINS]; /* running sums over tiles, bins or tokens */
        rules_work rules;    /* only while a row is opened */
    };
    chain_work chain;
    uint64_t lane_sums[WARP];

    /* Some tokens in rank order, with their running weight. */
    uint64_t list[LIST_SIZE], list_sums[LIST_SIZE];
    uint32_t list_length;
    uint64_t listed_from; /* the list holds exactly what this cut keeps; or KEY_NONE */
};

static_assert(sizeof(Shared) <= PLAN_SHARED_BYTES, "the plan must ask for more shared memory");

static INLINE Shared &shared()
{
    return *static_cast<Shared *>(dynamic_shared());
}

static INLINE Shared &leader()
{
    return *cluster_map(&shared(), 0);
}

/* ---- Scratch in global memory, for a row with stop ids, biases or penalties ---- */

enum Bitmap : uint32_t {
    BITMAP_STOPS,
    BITMAP_PENALIZED,
    BITMAP_BIASED,
    BITMAP_COUNT
};

static_assert(BITMAP_COUNT == PLAN_BITMAPS, "the plan must ask for more scratch");

static INLINE uint32_t *scratch_bitmap(Bitmap which)
{
    const Pass &pass = shared().pass;
    return in_global(pass.scratch) + which * PLAN_BITMAP_WORDS(pass.row.vocab);
}

/* A word for each token in BITMAP_PENALIZED: first its count in the history, then its new logit. */
static INLINE uint32_t *scratch_notes()
{
    return scratch_bitmap(BITMAP_COUNT);
}

#endif
