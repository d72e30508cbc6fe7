/* Applies a row's rules, over lanes. The bans become one mask, which takes the place of the
 * grammar's, and the edits become terms. A client may rewrite its lists between two steps, so every
 * id is checked where it is used. */
#ifndef LPSD_RULES_APPLY_H
#define LPSD_RULES_APPLY_H

#include "kernels/bits.h"
#include "kernels/matches.h"
#include "kernels/rules.h"

#define RECENT_WORDS 64

/* What the lanes share while they work. The bitmaps and the terms have room for the vocabulary, and
 * must outlive the row. Only a task with terms needs `termed` and `terms`. */
struct rules_work {
    struct rules rules;
    uint32_t *mask, *banned, *termed;
    struct term *terms;

    union lanes_cell cell;
    uint32_t recent[RECENT_WORDS]; /* a Bloom filter of the history's last ids */
    uint16_t known[LPSD_MAX_MATCH];
};

/* ---- Bans that hold ---- */

/* The id that must come next because a thought has used up its budget, or -1. */
LANES_STEP int64_t thinking_forced(const struct row *row, struct rules_work *work)
{
    const struct id_list *start = &work->rules.thinking_start;
    const struct id_list *end = &work->rules.thinking_end;
    /* The latest marker is twice the index that follows it, plus 1 if it ends a thought. */
    uint32_t latest = 0;
    for (uint32_t back = lane_index(); back < row->history_len && !latest; back += lane_count()) {
        uint32_t to = row->history_len - back;
        if (sequence_matches(row, end, end->len, 0, to))
            latest = 2 * to + 1;
        else if (start->len > 0 && sequence_matches(row, start, start->len, 0, to))
            latest = 2 * to;
    }
    latest = lanes_greatest(&work->cell, latest);
    uint32_t thought = row->history_len - latest / 2;
    if (latest % 2 || (latest == 0 && start->len > 0) || thought < work->rules.thinking_budget)
        return -1;
    uint32_t written = min_u32(end->len - 1, thought);
    while (!sequence_matches(row, end, written, 0, row->history_len))
        written--;
    return list_id(end, written);
}

/* Leaves in work->mask what the grammar, allowed_ids and the thinking budget allow. */
LANES_STEP void mask_restrict(const struct row *row, struct rules_work *work)
{
    const struct rules *rules = &work->rules;
    uint32_t *mask = work->mask;
    int64_t forced = rules->thinking_budget >= 0 ? thinking_forced(row, work) : -1;
    bits_fill(row, mask, rules->restricted ? 0 : UINT32_MAX);
    EACH_IN_LANE (i, rules->allowed.len)
        bits_set(row, mask, list_id(&rules->allowed, i));
    lanes_sync();
    uint32_t words = mask_words(row->limit);
    if (forced >= 0)
        EACH_IN_LANE (i, words)
            mask[i] &= i == forced / 32 ? 1U << forced % 32 : 0;
    if (row->grammar_mask)
        EACH_IN_LANE (i, words)
            mask[i] &= row->grammar_mask[i];
}

/* ---- Bans that give way if nothing else is allowed ---- */

LANES_STEP void ngrams_ban(const struct row *row, struct rules_work *work)
{
    const struct rules *rules = &work->rules;
    uint32_t needed = rules->ngram_size - 1;
    struct repeat_scan scan = repeat_scan_start(row, rules->ngram_from, needed, work->known);
    uint32_t length;
    int64_t id;
    while (repeat_scan_next(&scan, needed, &length, &id))
        bits_set(row, work->banned, id);
    /* The window's first id follows nothing, and is an n-gram only by itself. */
    if (needed == 0 && lane_index() == 0)
        bits_set(row, work->banned, row_history_id(row, rules->ngram_from));
    lanes_sync();
    EACH_IN_LANE (i, rules->ngram_exempt.len)
        bits_clear(row, work->banned, list_id(&rules->ngram_exempt, i));
    lanes_sync();
}

/* Whether this lane finds a token that would be allowed despite work->banned. */
LANES_INLINE bool survivor_found(const struct row *row, const struct rules_work *work)
{
    float none = row->probs ? 0 : -INFINITY;
    EACH_IN_LANE (i, mask_words(row->limit)) {
        uint32_t bits = work->mask[i] & ~work->banned[i] & (row->mask ? row->mask[i] : UINT32_MAX);
        for (uint32_t id = i * 32; bits && id < row->limit; id++, bits >>= 1)
            if (bits & 1 && logit_at(row->logits, row->type, id) != none)
                return true;
    }
    return false;
}

LANES_STEP void mask_ban(const struct row *row, struct rules_work *work)
{
    const struct rules *rules = &work->rules;
    const struct id_list *words = &rules->bad_words;
    uint32_t *mask = work->mask;
    uint32_t *banned = work->banned;
    bits_fill(row, banned, 0);
    if (rules->ngram_size > 0)
        ngrams_ban(row, work);
    EACH_IN_LANE (i, words->len)
        if (sequence_ends_at(words, i) &&
            sequence_matches(row, words, i, rules->sequence_from, row->history_len))
            bits_set(row, banned, list_id(words, i));
    EACH_IN_LANE (i, row->stop_ids.len)
        bits_set(row, banned, list_id(&row->stop_ids, i));
    lanes_sync();
    uint32_t count =
        lanes_greatest(&work->cell, survivor_found(row, work)) ? mask_words(row->limit) : 0;
    EACH_IN_LANE (i, count)
        mask[i] &= ~banned[i];
}

/* ---- Terms ---- */

LANES_INLINE void term_open(const struct row *row, struct rules_work *work, int64_t id)
{
    if ((uint64_t)id >= row->limit)
        return;
    bits_set(row, work->termed, id);
    lanes_store(&work->terms[id].bias, 0U);
    lanes_store(&work->terms[id].penalty, 0U);
}

/* How many ids follow the latest breaker, or `longest` if that is fewer. */
LANES_STEP uint32_t dry_unbroken(const struct row *row, struct rules_work *work, uint32_t longest)
{
    const struct id_list *breakers = &work->rules.dry_breakers;
    EACH_IN_LANE (i, RECENT_WORDS)
        work->recent[i] = 0;
    lanes_sync();
    EACH_IN_LANE (back, longest) {
        uint64_t id = (uint64_t)history_back(row, back);
        lanes_or(&work->recent[id / 32 % RECENT_WORDS], 1U << id % 32);
    }
    lanes_sync();
    uint32_t unbroken = longest;
    EACH_IN_LANE (i, breakers->len) {
        uint64_t id = (uint64_t)list_id(breakers, i);
        if (!(work->recent[id / 32 % RECENT_WORDS] >> id % 32 & 1) ||
            !sequence_ends_at(breakers, i))
            continue;
        for (uint32_t back = 0; back < unbroken; back++)
            if (sequence_matches(row, breakers, i + 1, work->rules.dry_from,
                                 row->history_len - back))
                unbroken = back;
    }
    return longest - lanes_greatest(&work->cell, longest - unbroken);
}

/* multiplier * base^exponent, by squaring in doubles, which round alike everywhere. It stays
 * finite, so that DRY cannot ban the one token that a grammar allows. */
LANES_INLINE float dry_penalty(const struct rules *rules, uint32_t exponent)
{
    double penalty = rules->dry_multiplier;
    double power = rules->dry_base;
    for (; exponent; exponent >>= 1) {
        penalty *= exponent & 1 ? power : 1;
        power *= power;
    }
    return penalty < FLT_MAX ? (float)penalty : FLT_MAX;
}

/* Opens a term for each id that would lengthen a repetition, and leaves its penalty there. Until
 * the last step, that word holds the length of the id's longest repetition, plus 1. */
LANES_STEP void dry_penalize(const struct row *row, struct rules_work *work)
{
    const struct rules *rules = &work->rules;
    const struct id_list *breakers = &rules->dry_breakers;
    uint32_t least = rules->dry_allowed_length;
    const struct repeat_scan first =
        repeat_scan_start(row, rules->dry_from, rules->dry_longest, work->known);
    uint32_t length, longest = 0; /* plus 1, so that 0 is none */
    int64_t id;
    for (struct repeat_scan scan = first; repeat_scan_next(&scan, least, &length, &id);) {
        term_open(row, work, id);
        longest = length < longest ? longest : length + 1;
    }
    longest = lanes_greatest(&work->cell, longest);
    if (longest == 0)
        return;
    uint32_t unbroken = dry_unbroken(row, work, longest - 1);
    for (struct repeat_scan scan = first;
         unbroken >= least && repeat_scan_next(&scan, least, &length, &id);)
        if ((uint64_t)id < row->limit)
            lanes_max(&work->terms[id].penalty, min_u32(length, unbroken) + 1);
    lanes_sync();
    /* An id that is a breaker by itself is spared. */
    EACH_IN_LANE (i, breakers->len) {
        id = list_id(breakers, i);
        if ((uint64_t)id < row->limit && work->termed[id / 32] >> id % 32 & 1 &&
            sequence_ends_at(breakers, i) && (i == 0 || list_id(breakers, i - 1) < 0))
            lanes_store(&work->terms[id].penalty, 0U);
    }
    lanes_sync();
    EACH_IN_LANE (i, mask_words(row->limit)) {
        struct term *term = &work->terms[(size_t)i * 32];
        for (uint32_t bits = work->termed[i]; bits; term++, bits >>= 1)
            if (bits & 1 && term->penalty > least)
                term->penalty = float_bits(dry_penalty(rules, term->penalty - 1 - least));
    }
    lanes_sync();
}

/* One lane adds the biases, so that a token's are summed in the list's order. */
LANES_INLINE void sequences_bias(const struct row *row, struct rules_work *work)
{
    const struct rules *rules = &work->rules;
    const struct id_list *ids = &rules->sequence_ids;
    for (uint32_t i = 0; i < ids->len; i++) {
        uint64_t id = (uint64_t)list_id(ids, i);
        if (id >= row->limit || !sequence_ends_at(ids, i) ||
            !sequence_matches(row, ids, i, rules->sequence_from, row->history_len))
            continue;
        if (!(work->termed[id / 32] >> id % 32 & 1))
            term_open(row, work, (int64_t)id);
        uint32_t *sum = &work->terms[id].bias;
        *sum = float_bits(float_from_bits(*sum) + list_real(&rules->sequence_values, i));
    }
}

/* Returns whether any token has a term. */
LANES_STEP bool terms_make(const struct row *row, struct rules_work *work)
{
    bits_fill(row, work->termed, 0);
    if (work->rules.dry_multiplier != 0)
        dry_penalize(row, work);
    if (lane_index() == 0)
        sequences_bias(row, work);
    lanes_sync();
    uint32_t any = 0;
    uint32_t words = mask_words(row->limit);
    EACH_IN_LANE (i, words)
        any |= work->termed[i];
    return lanes_greatest(&work->cell, any) != 0;
}

/* Applies work->rules, which rules_load has filled, to the row that the lanes share. */
LANES_STEP void rules_apply(struct row *row, struct rules_work *work)
{
    const struct rules *rules = &work->rules;
    bool bans = rules_may_ban(rules);
    if (bans)
        mask_restrict(row, work);
    bool gives_way = rules->bad_words.len > 0 || rules->ngram_size > 0;
    if (gives_way)
        mask_ban(row, work);
    bool edits = rules_may_edit(rules) && terms_make(row, work);
    lanes_sync();
    if (lane_index() == 0) {
        row->grammar_mask = bans ? work->mask : row->grammar_mask;
        row->stop_ids.len = gives_way ? 0 : row->stop_ids.len;
        row->termed = edits ? work->termed : NULL;
        row->terms = work->terms;
    }
    lanes_sync();
}

#endif
