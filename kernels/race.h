/* The race draw, a Gumbel-max draw, for all back ends (docs/numerics.md). Frozen, except for
 * race_noise_bound: any other change here changes users' tokens.
 *
 * The winner is the kept token with the greatest race_score, and the lowest id on a tie. A score
 * depends on no other token, and never falls as the value or the noise rises. So the score of a
 * group's greatest value with a bound on its noise is at least the score of each of its tokens. */
#ifndef LPSD_RACE_H
#define LPSD_RACE_H

#include "kernels/arith.h"
#include "kernels/rng.h"

#define RACE_GROUP 128
#define RACE_BLOCK_SHIFT 8 /* a counter's last word holds a block's number above the purpose */

/* Above this, temperature * noise could overflow, so it and the logits are scaled down first. */
#define HUGE_TEMPERATURE 0x1p64F
#define HUGE_SHRINK 0x1p-64F

struct race {
    uint64_t seed;
    uint64_t offset;
    uint32_t stream;
    float temperature; /* times shrink */
    float shrink;      /* a power of two */
    bool probs;
};

/* `temperature` is finite and above 0. */
PORTABLE struct race race_make(uint64_t seed, uint64_t offset, uint32_t stream, float temperature,
                               bool probs)
{
    float shrink = temperature > HUGE_TEMPERATURE ? HUGE_SHRINK : 1;
    struct race race = {seed, offset, stream, temperature * shrink, shrink, probs};
    return race;
}

/* The random words from 4 * block to 4 * block + 3. */
PORTABLE void race_block(const struct race *race, enum rng_purpose purpose, uint32_t block,
                         uint32_t words[4])
{
    words[0] = (uint32_t)race->offset;
    words[1] = (uint32_t)(race->offset >> 32);
    words[2] = race->stream;
    words[3] = block << RACE_BLOCK_SHIFT | (uint32_t)purpose;
    philox4x32(words, (uint32_t)race->seed, (uint32_t)(race->seed >> 32));
}

/* `index` is a token's id for RNG_RACE_TOKEN, and otherwise a group's number. */
PORTABLE uint32_t race_word(const struct race *race, enum rng_purpose purpose, uint32_t index)
{
    uint32_t words[4];
    race_block(race, purpose, index / 4, words);
    /* Indexing the array would move it out of a GPU's registers. */
    return index & 2 ? (index & 1 ? words[3] : words[2]) : (index & 1 ? words[1] : words[0]);
}

/* ln x for a positive x. It never falls as x rises. */
PORTABLE float race_log(float x)
{
    struct split_log log = split_log2(x);
    return ((log.whole - 125) - log.part) * (float)LN_2;
}

/* -ln(1 - u) for u = bits / 2^64, which is not 0. Small results decide the race, so they come from
 * the series in u itself and keep all of their digits. */
PORTABLE float race_exponential(uint64_t bits)
{
    if (bits >> 63)
        return -race_log((float)(0 - bits) * 0x1p-64F);
    float u = (float)bits * 0x1p-64F;
    float s = u / (2 - u);
    return s * log2_series(s * s) * (float)LN_2;
}

/* The token of a group that has the least exponential, and so the greatest noise. */
struct race_leader {
    uint32_t id;
    float exponential;
};

/* `group_word` is the group's word of RNG_RACE_GROUP. */
PORTABLE struct race_leader race_leader_of(const struct race *race, uint32_t group,
                                           uint32_t group_word)
{
    uint32_t word = race_word(race, RNG_RACE_LEADER, group);
    uint32_t place = word % RACE_GROUP;
    uint64_t bits = (uint64_t)group_word << 32 | (word - place + RACE_GROUP / 2);
    struct race_leader leader = {group * RACE_GROUP + place, race_exponential(bits) / RACE_GROUP};
    return leader;
}

/* The Gumbel noise of a group's leader. No other token of the group has more. */
PORTABLE float race_leader_noise(struct race_leader leader)
{
    return -race_log(leader.exponential);
}

/* The noise of any other token of the group, from that token's word of RNG_RACE_TOKEN. */
PORTABLE float race_follower_noise(struct race_leader leader, uint32_t token_word)
{
    uint64_t bits = (uint64_t)token_word << 32 | UINT32_C(1) << 31;
    return -race_log(leader.exponential + race_exponential(bits));
}

PORTABLE float race_noise(const struct race *race, struct race_leader leader, uint32_t id)
{
    return id == leader.id ? race_leader_noise(leader)
                           : race_follower_noise(leader, race_word(race, RNG_RACE_TOKEN, id));
}

/* A bound on noise that takes no logarithm. An exponential is at least its u, and u is at least
 * h / 2^31 for h = word / 2. The bits b of the float h give log2 h >= b / 2^23 - 127, so
 *     follower's noise <= (158 - b / 2^23) ln 2   from its own word, and
 *     group's noise    <= (165 - b / 2^23) ln 2   from the group's, whose exponential is 1/128.
 * The offsets below are those, rounded up by 1e-3 to cover every rounding. */
#define RACE_BOUND_SLOPE (-(float)LN_2 * 0x1p-23F)
#define RACE_FOLLOWER_BOUND 109.5183F
#define RACE_GROUP_BOUND 114.3703F

PORTABLE float race_noise_bound(uint32_t word, float offset)
{
    return fmaf((float)(int32_t)float_bits((float)(int32_t)(word >> 1)), RACE_BOUND_SLOPE, offset);
}

/* The logit with which a value races: -inf if it is banned. */
PORTABLE float race_logit(const struct race *race, float value)
{
    if (race->probs)
        value = value > 0 ? race_log(value) : -INFINITY;
    return value * race->shrink;
}

/* The score to float32's precision. A token whose rounded score is below another's has lost. */
PORTABLE float race_rounded(const struct race *race, float logit, float noise)
{
    return fmaf(race->temperature, noise, logit);
}

/* logit + temperature * noise, as an integer that orders as the scores do: 0 for a banned token.
 * The rounded score comes first. What it rounds away comes second, so that equal logits still race
 * fairly when they are huge or the temperature is tiny. */
PORTABLE uint64_t race_score(const struct race *race, float logit, float noise)
{
    float rounded = race_rounded(race, logit, noise);
    float rest = (logit - rounded) / race->temperature + noise;
    return logit > -INFINITY ? (uint64_t)float_key(rounded) << 32 | float_key(rest) : 0;
}

/* The race_rounded of a score that is not 0. */
PORTABLE float race_score_rounded(uint64_t score)
{
    return float_from_key((uint32_t)(score >> 32));
}

#endif
