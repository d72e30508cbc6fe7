/* The tokens that a chain still keeps, in no order, and what its stages ask about them.
 *
 * A lane owns every lane_count()th entry up to an end of its own, so it drops entries without
 * waiting for the others. Every result is a sum of integers or rests on unique keys, so how the
 * tokens are shared out cannot change it. */
#ifndef LPSD_CANDIDATES_H
#define LPSD_CANDIDATES_H

#include "kernels/entropy.h"
#include "kernels/lanes.h"

#define SELECT_BITS 8
#define SELECT_BINS (1U << SELECT_BITS)

struct keyed {
    uint64_t key;
    uint64_t amount;
};

/* What the lanes share. Each array has room for the vocabulary. */
struct candidate_work {
    float *values; /* finite logits */
    uint32_t *ids;
    uint64_t *weights;
    struct keyed *keyed;
    const void *back_end; /* for weights_fill */

    union lanes_cell cell;
    uint64_t *bins; /* SELECT_BINS of them */
};

/* Each lane has its own copy, and they differ only in `end`. */
struct candidates {
    struct candidate_work *work;
    uint32_t end;
    uint32_t count;
    float best;
    float temperature; /* all that has been applied so far */

    /* These hold from candidates_weigh until the next change. */
    struct weigher weigher;
    uint64_t total;
};

/* An order of the tokens, by descending key: the ranking, or by how near they lie to `center`. */
struct ordering {
    bool by_distance;
    float center; /* in bits below the best */
};

/* Each back end defines this: it weighs the lane's values into work->weights. */
LANES_HOOK void weights_fill(const struct candidates *c);

LANES_INLINE uint64_t rank_key(float value, uint32_t id)
{
    return (uint64_t)float_key(value) << 32 | ~id;
}

/* The least key of the tokens with this value. */
LANES_INLINE uint64_t value_key(float value)
{
    return rank_key(value, UINT32_MAX);
}

/* Of two tokens equally far from the center, the better comes first. */
LANES_INLINE uint64_t distance_key(float offset, uint32_t id)
{
    return (uint64_t)~float_bits(fabsf(offset)) << 32 | ~(id | (uint32_t)(offset > 0) << 31);
}

LANES_INLINE uint64_t ordering_key(struct ordering by, const struct weigher *weigher, float value,
                                   uint32_t id)
{
    return by.by_distance ? distance_key(bits_below_best(weigher, value) - by.center, id)
                          : rank_key(value, id);
}

/* Keeps the tokens whose keys lie in [low, high]. */
LANES_STEP void candidates_keep(struct candidates *c, struct ordering by, uint64_t low,
                                uint64_t high)
{
    const struct candidates old = *c;
    float *values = c->work->values;
    uint32_t *ids = c->work->ids;
    uint32_t end = lane_index();
    float best = -INFINITY;
    EACH_IN_LANE (i, old.end) {
        float value = values[i];
        uint64_t key = ordering_key(by, &old.weigher, value, ids[i]);
        if (key < low || key > high)
            continue;
        best = value > best ? value : best;
        values[end] = value;
        ids[end] = ids[i];
        end += lane_count();
    }
    c->end = end;
    c->count = (uint32_t)lanes_sum(&c->work->cell, end / lane_count());
    c->best = float_from_key(lanes_greatest(&c->work->cell, float_key(best)));
}

LANES_STEP void candidates_weigh(struct candidates *c)
{
    const uint64_t *weights = c->work->weights;
    uint64_t total = 0;
    c->weigher = weigher_make(c->best, c->temperature, false);
    weights_fill(c);
    EACH_IN_LANE (i, c->end)
        total += weights[i];
    c->total = lanes_sum(&c->work->cell, total);
}

/* The sum of the weighed tokens' weighted_bits. */
LANES_STEP uint64_t candidates_bits(const struct candidates *c)
{
    const struct candidate_work *work = c->work;
    uint64_t sum = 0;
    EACH_IN_LANE (i, c->end)
        sum += weighted_bits(work->weights[i], bits_below_best(&c->weigher, work->values[i]));
    return lanes_sum(&c->work->cell, sum);
}

/* Radix selection. Each round bins the keys by the highest bits in which they differ, and keeps the
 * bin in which the running amount reaches `need`. The lane's entries of work->keyed end at `end`.
 */
LANES_STEP uint64_t keyed_select(struct candidate_work *work, uint32_t end, uint64_t need)
{
    struct keyed *keyed = work->keyed;
    for (;;) {
        uint64_t ones = 0, zeros = 0;
        EACH_IN_LANE (i, end) {
            ones |= keyed[i].key;
            zeros |= ~keyed[i].key;
        }
        ones = lanes_union(&work->cell, ones);
        uint64_t differing = ones & lanes_union(&work->cell, zeros);
        if (differing == 0)
            return ones;
        uint32_t shift = 64 - SELECT_BITS - min_u32(leading_zeros(differing), 64 - SELECT_BITS);
        EACH_IN_LANE (bin, SELECT_BINS)
            work->bins[bin] = 0;
        lanes_sync();
        EACH_IN_LANE (i, end)
            lanes_add_wide(&work->bins[(keyed[i].key >> shift) % SELECT_BINS], keyed[i].amount);
        lanes_sync();
        uint32_t bin = SELECT_BINS - 1;
        for (; bin > 0 && work->bins[bin] < need; bin--)
            need -= work->bins[bin];
        uint32_t left = lane_index();
        EACH_IN_LANE (i, end) {
            keyed[left] = keyed[i];
            left += (keyed[left].key >> shift) % SELECT_BINS == bin ? lane_count() : 0;
        }
        end = left;
    }
}

/* The last key of the shortest prefix whose `amounts` add up to `need`, or 0 if all the tokens
 * fall short. `need` is at least 1, and without `amounts` each token counts as 1. Keys below
 * `guess` are looked at only if the others fall short. */
LANES_STEP uint64_t candidates_select(const struct candidates *c, struct ordering by,
                                      const uint64_t *amounts, uint64_t need, uint64_t guess)
{
    const struct candidates own = *c;
    const float *values = c->work->values;
    const uint32_t *ids = c->work->ids;
    struct keyed *keyed = c->work->keyed;
    for (;; guess = 0) {
        uint32_t end = lane_index();
        uint64_t sum = 0;
        EACH_IN_LANE (i, own.end) {
            uint64_t key = ordering_key(by, &own.weigher, values[i], ids[i]);
            if (key < guess)
                continue;
            keyed[end].key = key;
            keyed[end].amount = amounts ? amounts[i] : 1;
            sum += keyed[end].amount;
            end += lane_count();
        }
        if (lanes_sum(&c->work->cell, sum) >= need)
            return keyed_select(c->work, end, need);
        if (guess == 0)
            return 0;
    }
}

/* Keeps the tokens from the key `low` up, and at least the first `least`. A caller passes 0 for
 * `least` only if some token reaches `low`. */
LANES_STEP void candidates_cut(struct candidates *c, struct ordering by, uint64_t low,
                               uint32_t least)
{
    uint64_t floor = least > 0 ? candidates_select(c, by, NULL, least, low) : low;
    candidates_keep(c, by, floor < low ? floor : low, UINT64_MAX);
}

#endif
