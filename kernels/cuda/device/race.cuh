/* The race draw (kernels/race.h) among the tokens that the threads of a block hold.
 *
 * Each thread keeps the best runner that it has seen. All share the "lead": the float_key of the
 * highest rounded score so far. A token whose score is bounded below the lead has lost, so most
 * tokens never get a noise of their own. A stale lead costs time, and never changes the winner. */
#ifndef LPSD_CUDA_RACE_CUH
#define LPSD_CUDA_RACE_CUH

#include "kernels/cuda/device/reader.cuh"
#include "kernels/race.h"

struct Runner {
    uint64_t score; /* 0 if there is no token */
    uint64_t key;
};

static INLINE Runner runner_better(Runner a, Runner b)
{
    bool first = a.score > b.score || (a.score == b.score && key_id(a.key) < key_id(b.key));
    return first ? a : b;
}

/* The best of the lanes' runners, for every lane. */
static INLINE Runner warp_winner(Runner own)
{
    uint32_t high = warp_max((uint32_t)(own.score >> 32));
    uint32_t low = warp_max(own.score >> 32 == high ? (uint32_t)own.score : 0);
    uint64_t score = (uint64_t)high << 32 | low;
    uint32_t inverted_id = own.score == score ? (uint32_t)own.key & ID_MASK : 0;
    uint32_t winner = warp_max(inverted_id);
    uint32_t level = warp_max(own.score == score && inverted_id == winner ? key_level(own.key) : 0);
    return {score, level_cut(level) | winner};
}

/* No token of a race group has more noise than this. */
NOINLINE float race_group_bound(const struct race *race, uint32_t group)
{
    return race_noise_bound(race_word(race, RNG_RACE_GROUP, group), RACE_GROUP_BOUND);
}

/* Whether a token with this value, and noise up to `bound`, could reach the lead. */
static INLINE bool may_lead(const struct race *race, float value, float bound, const uint32_t *lead)
{
    return value > -INFINITY &&
           race_rounded(race, race_logit(race, value), bound) >= float_from_key(load_relaxed(lead));
}

/* A token's score, or 0 if it has surely lost. It raises the lead. */
NOINLINE uint64_t token_race(const struct race *race, uint64_t key, uint32_t *lead)
{
    uint32_t id = key_id(key);
    uint32_t group = id / RACE_GROUP;
    uint32_t word = race_word(race, RNG_RACE_TOKEN, id);
    race_leader first = race_leader_of(race, group, race_word(race, RNG_RACE_GROUP, group));
    if (id != first.id &&
        !may_lead(race, key_value(key), race_noise_bound(word, RACE_FOLLOWER_BOUND), lead))
        return 0;
    float noise = id == first.id ? race_leader_noise(first) : race_follower_noise(first, word);
    uint64_t score = race_score(race, race_logit(race, key_value(key)), noise);
    atomicMax(lead, (uint32_t)(score >> 32));
    return score;
}

#endif
