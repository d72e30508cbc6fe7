/* Finds the winner of race.h's race in a view, and gives few tokens their noise. Part of passes.c.
 *
 * A score never falls as the logit or the noise rises. So with upper bounds on both, and the best
 * score so far,
 *     race_rounded(logit bound, noise bound) < race_score_rounded(best)
 * proves that a token has lost. That test is made for a tile, which is a group, from its maximum
 * and its group's word; then for each of its tokens, from the same word; then from the token's own.
 */
#ifndef LPSD_CPU_PASSES_RACE_H
#define LPSD_CPU_PASSES_RACE_H

#include "kernels/cpu/passes_gather.h"
#include "kernels/cpu/passes_span.h"

_Static_assert(TILE == RACE_GROUP, "a tile's maximum bounds a group");

/* Tiles whose bound is within this much noise of the highest are opened first. They mostly hold the
 * winner, whose score then rules out most of the others. */
#define FIRST_BAND 2.5F

/* With more contenders than this in a tile, all of its words are computed at once. */
#define CROWDED_TILE 6

/* The TILE words of a purpose from `first` on: race_block, with a block in each lane. */
static void race_words(const struct race *race, enum rng_purpose purpose, uint32_t first,
                       uint32_t words[TILE])
{
    const ivec zero = vec_bits(vec_splat(0));
    uint32_t parts[4][TILE / 4];
    for (uint32_t block = 0; block < TILE / 4; block += LANES) {
        ivec c[4] = {zero + (uint32_t)race->offset, zero + (uint32_t)(race->offset >> 32),
                     zero + race->stream,
                     (vec_bits(vec_indices(0)) << 8) + race_counter(purpose, first / 4 + block)};
        UNROLLED
        for (uint32_t round = 0; round < PHILOX_ROUNDS; round++) {
            ivec left_high, left = ivec_multiply(c[0], PHILOX_LEFT, &left_high);
            ivec right_high, right = ivec_multiply(c[2], PHILOX_RIGHT, &right_high);
            c[0] = right_high ^ (c[1] ^ ((uint32_t)race->seed + round * PHILOX_STEP0));
            c[1] = right;
            c[2] = left_high ^ (c[3] ^ ((uint32_t)(race->seed >> 32) + round * PHILOX_STEP1));
            c[3] = left;
        }
        UNROLLED
        for (int part = 0; part < 4; part++)
            memcpy(&parts[part][block], &c[part], sizeof c[part]);
    }
    for (size_t block = 0; block < TILE / 4; block++) {
        UNROLLED
        for (size_t part = 0; part < 4; part++)
            words[4 * block + part] = parts[part][block];
    }
}

/* The race_logit of a span's values: the span itself, or a copy in `out`. */
static inline const float *race_logits(const struct race *shared, const float *x, uint32_t len,
                                       float *out)
{
    const struct race race = *shared;
    if (!race.probs && race.shrink == 1)
        return x;
    for (size_t block = 0; block < len; block += SPAN_ALIGN) {
        /* The compiler vectorises this. */
        float lanes[SPAN_ALIGN];
        memcpy(lanes, x + block, sizeof lanes);
        for (int lane = 0; lane < SPAN_ALIGN; lane++)
            lanes[lane] = race_logit(&race, lanes[lane]);
        memcpy(out + block, lanes, sizeof lanes);
    }
    return out;
}

/* For a span of at most TILE logits, race_rounded with the race_noise_bound of each one's word. */
static inline void race_bounds(const struct race *race, const float *logits, uint32_t len,
                               const uint32_t *words, float offset, float *out)
{
    const vec temperature = vec_splat(race->temperature);
    EACH_VECTOR (len) {
        vec log =
            vec_from_integers(vec_bits(vec_from_integers(vec_bits(vec_load(words + at)) >> 1)));
        vec noise = vec_fma(log, vec_splat(RACE_BOUND_SLOPE), vec_splat(offset));
        vec_store(out + at, vec_fma(temperature, noise, vec_load(logits + at)));
    }
}

struct standings {
    struct race race;
    struct winner winner;
    uint64_t score; /* the winner's, or 0 */
    float rounded;  /* its race_score_rounded, or LOWEST_VALUE */
};

/* Lets one token of the leader's group run. */
static inline void race_enter(struct standings *s, struct race_leader leader, uint32_t id,
                              struct winner token, float logit)
{
    float noise;
    if (id == leader.id) {
        noise = race_leader_noise(leader);
    } else {
        uint32_t word = race_word(&s->race, RNG_RACE_TOKEN, id);
        if (race_rounded(&s->race, logit, race_noise_bound(word, RACE_FOLLOWER_BOUND)) < s->rounded)
            return;
        noise = race_follower_noise(leader, word);
    }
    uint64_t score = race_score(&s->race, logit, noise);
    if (score > s->score || (score == s->score && score > 0 && token.index < s->winner.index))
        *s = (struct standings){s->race, token, score, race_score_rounded(score)};
}

static void race_tile(struct standings *s, const struct view *view, uint32_t tile)
{
    float buffer[TILE], converted[TILE], bounds[TILE];
    const float *x = view_tile(view, tile, buffer);
    const float *logits = race_logits(&s->race, x, TILE, converted);
    uint32_t word = race_word(&s->race, RNG_RACE_GROUP, tile);
    struct race_leader leader = race_leader_of(&s->race, tile, word);
    vec noise = vec_splat(race_noise_bound(word, RACE_GROUP_BOUND));
    EACH_VECTOR (TILE)
        vec_store(bounds + at,
                  vec_fma(vec_splat(s->race.temperature), noise, vec_load(logits + at)));
    uint64_t hits[HIT_WORDS];
    tile_hits(tile_of_floats(bounds), s->rounded, hits);

    uint32_t first = tile * TILE;
    if (__builtin_popcountll(hits[0]) + __builtin_popcountll(hits[1]) > CROWDED_TILE) {
        uint32_t words[TILE];
        uint32_t at = leader.id - first;
        race_enter(s, leader, leader.id, (struct winner){leader.id, x[at]}, logits[at]);
        race_words(&s->race, RNG_RACE_TOKEN, first, words);
        race_bounds(&s->race, logits, TILE, words, RACE_FOLLOWER_BOUND, bounds);
        uint64_t own[HIT_WORDS];
        tile_hits(tile_of_floats(bounds), s->rounded, own);
        hits[0] &= own[0];
        hits[1] &= own[1];
    }
    for (uint32_t half = 0; half < HIT_WORDS; half++) {
        for (uint64_t bits = hits[half]; bits; bits &= bits - 1) {
            uint32_t at = half * 64 + (uint32_t)__builtin_ctzll(bits);
            race_enter(s, leader, first + at, (struct winner){first + at, x[at]}, logits[at]);
        }
    }
}

/* For a view whose indices are ids. */
static void race_tiles(struct standings *s, const struct view *view, float *bounds, uint32_t *tiles)
{
    const float *logits = race_logits(&s->race, view->maxima, view->tiles, bounds);
    for (uint32_t first = 0; first < view->tiles; first += TILE) {
        uint32_t words[TILE];
        race_words(&s->race, RNG_RACE_GROUP, first, words);
        race_bounds(&s->race, logits + first, min_u32(TILE, view->tiles - first), words,
                    RACE_GROUP_BOUND, bounds + first);
    }
    float high = FLT_MAX;
    float low = span_top(bounds, view->tiles) - FIRST_BAND * s->race.temperature;
    low = low > LOWEST_VALUE ? low : LOWEST_VALUE;
    for (int band = 0; band < 2; band++) {
        uint32_t count = span_locate(bounds, view->tiles, low, high, tiles);
        for (uint32_t i = 0; i < count; i++)
            if (bounds[tiles[i]] >= s->rounded)
                race_tile(s, view, tiles[i]);
        high = float_below(low);
        low = s->rounded;
    }
}

/* For a list, whose tiles are not groups. Neighbours share a block of group words. */
static void race_list(struct standings *s, const struct view *view)
{
    uint32_t words[4] = {0};
    uint32_t block = UINT32_MAX;
    for (uint32_t tile = 0; tile < view->tiles; tile++) {
        float buffer[TILE];
        const float *x = view_tile(view, tile, buffer);
        for (uint32_t at = 0, len = view_tile_len(view, tile); at < len; at++) {
            if (!(x[at] > -INFINITY))
                continue;
            struct winner token = {tile * TILE + at, x[at]};
            uint32_t id = view->ids[token.index];
            uint32_t group = id / RACE_GROUP;
            if (block != group / 4)
                race_block(&s->race, RNG_RACE_GROUP, block = group / 4, words);
            float logit = race_logit(&s->race, token.value);
            float noise = race_noise_bound(words[group % 4], RACE_GROUP_BOUND);
            if (race_rounded(&s->race, logit, noise) >= s->rounded)
                race_enter(s, race_leader_of(&s->race, group, words[group % 4]), id, token, logit);
        }
    }
}

static struct winner view_race(const struct view *view, const struct race *race, float *bounds,
                               uint32_t *tiles)
{
    struct standings standings = {*race, {view->len, -INFINITY}, 0, LOWEST_VALUE};
    if (view->ids)
        race_list(&standings, view);
    else
        race_tiles(&standings, view, bounds, tiles);
    return standings.winner;
}

#endif
