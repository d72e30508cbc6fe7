/* Finds the winner of race.h's race in a view, and gives few tokens their noise. Part of passes.c.
 *
 * A score never falls as the logit or the noise rises. So with upper bounds on both, and the best
 * score so far,
 *     race_rounded(logit bound, noise bound) < race_score_rounded(best)
 * proves that a token has lost. The test is made for a tile, which is a group, from its maximum and
 * its group's word; then for each of its tokens, from the same word. The contenders that remain
 * wait in a heat, where each is tested with its own word, and the last few get their exact scores.
 */
#ifndef LPSD_CPU_PASSES_RACE_H
#define LPSD_CPU_PASSES_RACE_H

#include "kernels/cpu/passes_gather.h"
#include "kernels/cpu/passes_noise.h"
#include "kernels/cpu/passes_span.h"

_Static_assert(TILE == RACE_GROUP, "a tile's maximum bounds a group");

/* The tokens whose bound is within this much noise of the highest run first. The winner is mostly
 * among them, and its score then rules out most of the others. */
#define FIRST_BAND 2.5F

/* A tile with more contenders than this lets its leader run at once, to rule out most of them. */
#define CROWDED_TILE 8

/* A heat is run once it has this many contenders. One tile may bring TILE more. */
#define HEAT 16
#define HEAT_ROOM (HEAT + TILE + SPAN_ALIGN)

struct standings {
    const struct view *view;
    struct race race;
    struct winner winner;
    uint64_t score; /* the winner's, or 0 */
    float rounded;  /* its race_score_rounded, or LOWEST_VALUE */

    uint32_t waiting; /* the heat */
    float values[HEAT_ROOM];
    uint32_t indices[HEAT_ROOM];
    uint32_t ids[HEAT_ROOM];
};

static struct race_leader leader_of(const struct race *race, uint32_t group)
{
    return race_leader_of(race, group, race_word(race, RNG_RACE_GROUP, group));
}

static void standings_update(struct standings *s, struct winner token, float noise)
{
    uint64_t score = race_score(&s->race, race_logit(&s->race, token.value), noise);
    if (score == 0 || score < s->score || (score == s->score && token.index > s->winner.index))
        return;
    s->winner = token;
    s->score = score;
    s->rounded = race_score_rounded(score);
}

static inline void heat_add(struct standings *s, uint32_t index, uint32_t id, float value)
{
    s->values[s->waiting] = value;
    s->indices[s->waiting] = index;
    s->ids[s->waiting++] = id;
}

static void heat_run(struct standings *s)
{
    const struct race race = s->race;
    uint32_t len = s->waiting;
    float bounds[HEAT_ROOM];
    span_pad(s->values, len);
    vec_store(s->ids + len, vec_splat(0));
    const float *logits = race_logits(&race, s->values, len, bounds);
    for (uint32_t at = 0; at < len; at += LANES) {
        ivec ids = vec_bits(vec_load(s->ids + at));
        ivec place = (race_words(&race, RNG_RACE_LEADER, ids / RACE_GROUP) ^ ids) % RACE_GROUP;
        /* A leader takes the word 0, whose bound is above all noise. */
        ivec words = race_words(&race, RNG_RACE_TOKEN, ids) & -(-place >> 31);
        vec noise = noise_bounds(words, RACE_FOLLOWER_BOUND);
        vec_store(bounds + at, vec_fma(vec_splat(race.temperature), noise, vec_load(logits + at)));
    }
    span_pad(bounds, len);
    /* The highest bound goes first, since its exact score mostly beats all the other bounds. */
    for (float top; (top = span_top(bounds, len)) >= s->rounded;) {
        uint32_t at = 0;
        while (bounds[at] != top)
            at++;
        bounds[at] = -INFINITY;
        float noise = race_noise(&race, leader_of(&race, s->ids[at] / RACE_GROUP), s->ids[at]);
        standings_update(s, (struct winner){s->indices[at], s->values[at]}, noise);
    }
    s->waiting = 0;
}

/* Sets a bit for each logit that could reach both the best score and `bar` with this noise. Let b
 * be the float just under the higher of those. Any other logit is below fl(b - temperature *
 * noise), so its exact score is under b. */
SPECIALISED void contenders_in(const struct standings *s, struct tile logits, float noise,
                               float bar, uint64_t hits[HIT_WORDS])
{
    float least =
        fmaf(-s->race.temperature, noise, float_below(bar > s->rounded ? bar : s->rounded));
    tile_hits(logits, least > LOWEST_VALUE ? least : LOWEST_VALUE, hits);
}

/* Adds a tile's contenders to the heat. `x` is its values, and `logits` their race_logit. */
SPECIALISED void race_tile(struct standings *s, uint32_t first, struct tile x, struct tile logits,
                           float noise, float bar)
{
    uint64_t hits[HIT_WORDS];
    contenders_in(s, logits, noise, bar, hits);
    if (__builtin_popcountll(hits[0]) + __builtin_popcountll(hits[1]) > CROWDED_TILE) {
        struct race_leader leader = leader_of(&s->race, first / TILE);
        uint32_t at = leader.id - first;
        noise = race_leader_noise(leader);
        if (hits[at / 64] >> at % 64 & 1)
            standings_update(s, (struct winner){leader.id, logit_at(x.data, x.layout.type, at)},
                             noise);
        contenders_in(s, logits, noise, bar, hits);
    }
    /* One loop for both words, since a branch on each would be mispredicted half of the time. */
    while (hits[0] | hits[1]) {
        uint64_t second = -(uint64_t)(hits[0] == 0);
        uint32_t at =
            (uint32_t)__builtin_ctzll(hits[0] | (hits[1] & second)) + (uint32_t)(second & 64);
        hits[1] &= hits[1] + second;
        hits[0] &= hits[0] - 1;
        heat_add(s, first + at, first + at, logit_at(x.data, x.layout.type, at));
    }
}

SPECIALISED void race_tile_in_place(const struct view *view, struct tile_layout layout,
                                    struct standings *s, uint32_t index, float noise, float bar)
{
    struct tile tile = tile_at(view, layout, index);
    race_tile(s, index * TILE, tile, tile, noise, bar);
}

static void race_any_tile(struct standings *s, uint32_t index, float noise, float bar)
{
    if (tile_in_place(s->view, index) && !s->race.probs && s->race.shrink == 1) {
        BY_LAYOUT(race_tile_in_place, s->view, s, index, noise, bar);
    } else {
        float buffer[TILE], converted[TILE];
        const float *x = view_tile(s->view, index, buffer);
        const float *logits = race_logits(&s->race, x, TILE, converted);
        race_tile(s, index * TILE, tile_of_floats(x), tile_of_floats(logits), noise, bar);
    }
    if (s->waiting >= HEAT)
        heat_run(s);
}

/* Whether a tile could beat the best score. Rounded scores tie when the noise is small beside the
 * logits, and whole ones then decide. */
static inline bool tile_contends(const struct standings *s, uint32_t tile, float noise, float bound)
{
    if (bound != s->rounded)
        return bound > s->rounded;
    return race_score(&s->race, race_logit(&s->race, s->view->maxima[tile]), noise) >= s->score;
}

/* For a view whose indices are ids. */
static void race_tiles(struct standings *s, float *noises, float *bounds, uint32_t *tiles)
{
    uint32_t len = s->view->tiles;
    group_noise_bounds(&s->race, (len + SPAN_ALIGN - 1) / SPAN_ALIGN * SPAN_ALIGN, noises);
    const float *logits = race_logits(&s->race, s->view->maxima, len, bounds);
    const vec temperature = vec_splat(s->race.temperature);
    EACH_VECTOR (len)
        vec_store(bounds + at, vec_fma(temperature, vec_load(noises + at), vec_load(logits + at)));

    /* Every token that can reach the bar runs, so a winner that reaches it has beaten them all. */
    float bar = span_top(bounds, len) - FIRST_BAND * s->race.temperature;
    bar = bar > LOWEST_VALUE ? bar : LOWEST_VALUE;
    for (;;) {
        uint32_t count = span_locate(bounds, len, bar, FLT_MAX, tiles);
        for (uint32_t i = 0; i < count; i++)
            if (tile_contends(s, tiles[i], noises[tiles[i]], bounds[tiles[i]]))
                race_any_tile(s, tiles[i], noises[tiles[i]], bar);
        heat_run(s);
        if (s->rounded >= bar)
            return;
        bar = s->rounded;
    }
}

/* For a list, whose tiles are not groups. Only a long one repays the bounds of all the groups. */
static void race_list(struct standings *s, float *noises)
{
    const struct view *view = s->view;
    bool bounded = view->tiles > 1;
    if (bounded)
        group_noise_bounds(&s->race, view->ids[view->len - 1] / RACE_GROUP + 1, noises);
    for (uint32_t tile = 0; tile < view->tiles; tile++) {
        float buffer[TILE], converted[TILE];
        const float *x = view_tile(view, tile, buffer);
        const float *logits = race_logits(&s->race, x, view_tile_len(view, tile), converted);
        for (uint32_t at = 0, len = view_tile_len(view, tile); at < len; at++) {
            uint32_t id = view->ids[tile * TILE + at];
            float bound =
                bounded ? race_rounded(&s->race, logits[at], noises[id / RACE_GROUP]) : logits[at];
            if (bound >= s->rounded)
                heat_add(s, tile * TILE + at, id, x[at]);
            if (bounded && s->waiting >= HEAT)
                heat_run(s);
        }
    }
    heat_run(s);
}

static struct winner view_race(const struct view *view, const struct race *race, float *noises,
                               float *bounds, uint32_t *tiles)
{
    struct standings s;
    s.view = view;
    s.race = *race;
    s.winner = (struct winner){view->len, -INFINITY};
    s.score = s.waiting = 0;
    s.rounded = LOWEST_VALUE;
    if (view->ids)
        race_list(&s, noises);
    else
        race_tiles(&s, noises, bounds, tiles);
    return s.winner;
}

#endif
