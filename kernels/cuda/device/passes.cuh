/* The passes that weigh, list and count tokens once the tiles' maxima are known. */
#ifndef LPSD_CUDA_PASSES_CUH
#define LPSD_CUDA_PASSES_CUH

#include "kernels/cuda/device/race.cuh"
#include "kernels/cuda/device/sweep.cuh"

static INLINE bool tile_reaches(uint32_t tile, uint64_t cut)
{
    return leader().tile_max[tile] >= key_level(cut);
}

/* ---- Weights ---- */

NOINLINE float value_weigh_real(float value)
{
    return weigh_real(&shared().pass.weigher, value);
}

static INLINE uint64_t value_weigh(float value)
{
    return weight_round(value_weigh_real(value));
}

/* The drafter's share of a token. */
NOINLINE uint64_t proposal_share(uint32_t id)
{
    const Proposal &proposal = shared().pass.proposal;
    float probability = logit_at(proposal.probs, proposal.type, id);
    struct weigher weigher = proposal.weigher;
    weigher.kind = WEIGH_RATIO;
    return share_of(weigh(&weigher, probability), proposal.unit);
}

/* What a kept token weighs in a draw. */
static INLINE uint64_t token_weigh(float value, uint32_t id, bool residual)
{
    uint64_t weight = value_weigh(value);
    if (!residual)
        return weight;
    return residual_share(share_of(weight, shared().pass.proposal.target_unit), proposal_share(id));
}

/* weigh_real for WEIGH_LOGITS, bit for bit, in two registers and with no slow conversion. */
struct LogitScale {
    float best, scale;

    INLINE float operator()(float value) const
    {
        /* The low bits of this sum's mantissa hold the floor of t, plus WEIGHT_BITS. */
        constexpr float SHIFTER = 0x1.8p23F + WEIGHT_BITS;
        float t = fminf(fmaxf((value - best) * scale, LOWEST_EXPONENT), 0);
        float shifted = floor_add(t, SHIFTER);
        float f = t - (shifted - SHIFTER);
        float power = fmaf(f, fmaf(f, EXP2_C5, EXP2_C4), EXP2_C3);
        power = fmaf(f, fmaf(f, fmaf(f, power, EXP2_C2), EXP2_C1), 1);
        return float_from_bits(float_bits(power) + (float_bits(shifted) << 23));
    }
};

static INLINE LogitScale pass_scale()
{
    return {shared().pass.weigher.best, shared().pass.weigher.scale};
}

/* Calls f(value, key) for each token with a key in the pass's range. */
template <class F> static INLINE void group_each(const float *values, int32_t first, F f)
{
    const Pass &pass = shared().pass;
    NO_UNROLL
    for (uint32_t candidates = group_reaching(values, key_value(pass.low)); candidates;
         candidates &= candidates - 1) {
        float value = group_get(values, lowest_bit(candidates));
        uint64_t key = key_make(value, (uint32_t)first + lowest_bit(candidates));
        if (key >= pass.low && key <= pass.high)
            f(value, key);
    }
}

/* Leaves each tile's weight in the leader's sums. */
template <uint32_t BITS> struct TileAdder {
    using Total = uint64_t;

    INLINE bool wants(uint32_t tile)
    {
        bool wanted = tile_reaches(tile, shared().pass.low);
        if (!wanted)
            leader().sums[tile] = 0;
        return wanted;
    }

    INLINE void finish(uint32_t tile, Total sum)
    {
        sum = warp_add_wide<BITS>(sum);
        if (lane() == 0)
            leader().sums[tile] = sum;
    }
};

constexpr uint32_t LANE_WEIGHT_BITS = WEIGHT_BITS + 8;
static_assert((LPSD_MAX_VOCAB / STEP / MAX_TILES + 1) * GROUP < 1 << 8, "a lane's share of a tile");

struct LogitAdder : TileAdder<LANE_WEIGHT_BITS> {
    LogitScale scale = pass_scale();

    INLINE void visit(float *values, int32_t first, Total &sum)
    {
        if (shared().pass.low != KEEP_ALL)
            group_cut(values, first, shared().pass.low);
        UNROLL
        for (uint32_t i = 0; i < GROUP; i++)
            sum += weight_round(scale(values[i]));
    }
};

struct AnyAdder : TileAdder<64> {
    INLINE void visit(const float *values, int32_t first, Total &sum)
    {
        group_each(values, first, [&](float value, uint64_t key) {
            sum += token_weigh(value, key_id(key), shared().pass.kind == PASS_WEIGH_RESIDUAL);
        });
    }
};

NOINLINE void pass_weigh_logits()
{
    LogitAdder adder;
    sweep_view<2>(adder);
}

NOINLINE void pass_weigh_any()
{
    AnyAdder adder;
    sweep_view<1>(adder);
}

/* ---- Passes that keep nothing for a tile ---- */

template <class F> struct GroupVisitor {
    using Total = bool;
    F f;

    INLINE bool wants(uint32_t tile)
    {
        return tile_reaches(tile, shared().pass.low);
    }

    INLINE void visit(float *values, int32_t first, Total &)
    {
        f(values, first);
    }

    INLINE void finish(uint32_t, Total) {}
};

/* Calls f(values, first) for each group of the tiles that reach the pass's range. */
template <uint32_t VECTORS, class F> static INLINE void sweep_groups(F f)
{
    GroupVisitor<F> visitor = {f};
    sweep_view<VECTORS>(visitor);
}

/* Appends the range's tokens to the leader's list. If they do not fit, its length says so. */
NOINLINE void pass_collect()
{
    bool full = false;
    sweep_groups<2>([&](const float *values, int32_t first) {
        if (full)
            return;
        group_each(values, first, [&](float, uint64_t key) {
            uint32_t index = atomicAdd(&leader().list_length, 1);
            full = index >= LIST_SIZE;
            if (!full)
                leader().list[index] = key;
        });
    });
}

/* ---- The race ---- */

static_assert(PLAN_MAX_CLUSTER * PLAN_MAX_THREADS / WARP * sizeof(Runner) <= sizeof(Shared::sums),
              "each warp leaves its winner in the leader's sums");

static INLINE Runner *warp_winners()
{
    return reinterpret_cast<Runner *>(leader().sums);
}

/* The highest level of the tiles that a race group lies in. */
static INLINE uint32_t race_group_level(uint32_t group)
{
    const View &view = shared().pass.view;
    uint32_t size = view.tile_steps * STEP;
    uint32_t first = group * RACE_GROUP + view.skew;
    return larger(leader().tile_max[first / size],
                  leader().tile_max[smaller((first + RACE_GROUP - 1) / size, view.tiles - 1)]);
}

/* Races the tokens that the pass's `low` keeps. Each lane bounds the scores of one race group, and
 * the warp opens those that may hold the winner. */
NOINLINE void pass_race()
{
    const Pass &pass = shared().pass;
    const uint32_t warps = cluster_threads() / WARP;
    Runner best = {};
    for (uint32_t base = cluster_thread() / WARP; base * RACE_GROUP < pass.view.limit;
         base += warps * WARP) {
        uint32_t own = base + lane() * warps;
        uint32_t level = own * RACE_GROUP < pass.view.limit ? race_group_level(own) : 0;
        float own_bound = race_group_bound(&pass.race, own);
        uint32_t wanted = ALL_LANES;
        while ((wanted &= __ballot_sync(ALL_LANES, level >= key_level(pass.low) &&
                                                       may_lead(&pass.race, float_from_key(level),
                                                                own_bound, &leader().lead)))) {
            uint32_t first = (base + lowest_bit(wanted) * warps) * RACE_GROUP;
            float bound =
                float_from_bits(__shfl_sync(ALL_LANES, float_bits(own_bound), lowest_bit(wanted)));
            wanted &= wanted - 1;
            NO_UNROLL
            for (uint32_t id = first + lane(); id < first + RACE_GROUP; id += WARP) {
                uint64_t key = token_key(id, pass.low);
                if (key != KEY_NONE && may_lead(&pass.race, key_value(key), bound, &leader().lead))
                    best = runner_better(best, {token_race(&pass.race, key, &leader().lead), key});
            }
        }
    }
    best = warp_winner(best);
    if (lane() == 0)
        warp_winners()[cluster_thread() / WARP] = best;
}

/* ---- Histograms. Bin 0 holds the best tokens. ---- */

constexpr uint32_t KEY_BIN_BITS = 10;
/* Weights fall in 32 bins to a factor of two, so 40 such factors fill them. */
constexpr uint32_t WEIGHT_BIN_SHIFT = 18;
static_assert(1U << KEY_BIN_BITS <= BINS, "too few bins");

/* A key's bin is (high - key) >> this. */
static INLINE uint32_t key_bin_shift(uint64_t low, uint64_t high)
{
    uint32_t bits = 64 - (uint32_t)__clzll((long long)(high - low));
    return larger(bits, KEY_BIN_BITS) - KEY_BIN_BITS;
}

static INLINE uint32_t weight_bin(float real)
{
    return smaller((float_bits(WEIGHT_SCALE) - float_bits(real)) >> WEIGHT_BIN_SHIFT, BINS - 1);
}

static INLINE void bins_clear()
{
    for (uint32_t bin = threadIdx.x; bin < BINS; bin += blockDim.x)
        shared().bins_low[bin] = shared().bins_high[bin] = 0;
    __syncthreads();
}

static INLINE void bin_add(uint32_t bin, uint64_t amount)
{
    uint32_t low = (uint32_t)amount;
    uint32_t before = atomicAdd(&shared().bins_low[bin], low);
    uint32_t high = (uint32_t)(amount >> 32) + (before + low < low);
    if (high)
        atomicAdd(&shared().bins_high[bin], high);
}

/* The first histogram of a row of logits, over all keys from the pass's `low` up. */
NOINLINE void pass_bin_logits()
{
    bins_clear();
    const LogitScale scale = pass_scale();
    sweep_groups<2>([&](float *values, int32_t first) {
        if (shared().pass.low != KEEP_ALL)
            group_cut(values, first, shared().pass.low);
        UNROLL
        for (uint32_t i = 0; i < GROUP; i++) {
            float real = scale(values[i]);
            if (uint64_t weight = weight_round(real))
                bin_add(weight_bin(real), weight);
        }
    });
}

NOINLINE void pass_bin_any()
{
    bins_clear();
    const Pass &pass = shared().pass;
    uint32_t shift = key_bin_shift(pass.low, pass.high);
    sweep_groups<1>([&](const float *values, int32_t first) {
        group_each(values, first, [&](float value, uint64_t key) {
            float real = pass.kind == PASS_COUNT_BY_KEY ? 1 : value_weigh_real(value);
            bin_add(pass.kind == PASS_WEIGH_BY_WEIGHT ? weight_bin(real)
                                                      : (uint32_t)((pass.high - key) >> shift),
                    weight_round(real));
        });
    });
}

/* How many of a descending list's keys are above `key`. */
static INLINE uint32_t keys_above(const uint64_t *keys, uint32_t length, uint64_t key)
{
    uint32_t begin = 0;
    while (begin < length) {
        uint32_t middle = (begin + length) / 2;
        if (keys[middle] > key)
            begin = middle + 1;
        else
            length = middle;
    }
    return begin;
}

/* Counts each token in the bin of the first key in the leader's list that it reaches. */
NOINLINE void pass_rank()
{
    bins_clear();
    uint64_t highest = leader().list[0];
    uint32_t ahead_of_all = 0;
    sweep_groups<1>([&](const float *values, int32_t first) {
        group_each(values, first, [&](float, uint64_t key) {
            if (key >= highest)
                ahead_of_all++;
            else
                bin_add(keys_above(leader().list, leader().list_length, key), 1);
        });
    });
    bin_add(0, ahead_of_all);
}

NOINLINE void pass_store_weights()
{
    const Pass &pass = shared().pass;
    for (uint32_t id = cluster_thread(); id < pass.view.vocab; id += cluster_threads()) {
        uint64_t key = token_key(id, pass.low);
        pass.weights[id] = key == KEY_NONE ? 0 : value_weigh(key_value(key));
    }
}

#endif
