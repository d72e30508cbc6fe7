#include "tests/kernels/reference_rules.h"

#include <stdlib.h>

#define MOST_TOKENS 131072

/* What the rules say of one id. */
struct ruling {
    bool forbidden;
    bool discouraged; /* banned, unless nothing else is allowed */
    float bias;
    float penalty;
};

/* Whether entries [first, end) of a list are the last ids of history[from:to]. */
static bool ends_with(const struct row *row, uint32_t from, uint32_t to, const struct id_list *list,
                      uint32_t first, uint32_t end)
{
    bool same = end - first <= to - from;
    for (uint32_t i = first; same && i < end; i++)
        same = list_id(list, i) == row_history_id(row, to - (end - i));
    return same;
}

/* Moves [first, end) on to a list's next sequence. */
static bool sequence_next(const struct id_list *list, uint32_t *first, uint32_t *end)
{
    for (*first = *end; *first < list->len && list_id(list, *first) < 0;)
        ++*first;
    for (*end = *first; *end < list->len && list_id(list, *end) >= 0;)
        ++*end;
    return *first < *end;
}

#define EACH_SEQUENCE(list) for (uint32_t first = 0, end = 0; sequence_next(list, &first, &end);)

/* How many ids before `at` agree with those that end the history. */
static uint32_t repetition_before(const struct row *row, uint32_t from, uint32_t at, uint32_t most)
{
    uint32_t length = 0;
    while (length < most && length < at - from &&
           row_history_id(row, at - 1 - length) ==
               row_history_id(row, row->history_len - 1 - length))
        length++;
    return length;
}

static struct ruling *ruling_of(const struct row *row, struct ruling *rulings, int64_t id)
{
    static struct ruling nowhere;
    return id >= 0 && id < row->vocab ? &rulings[id] : &nowhere;
}

static int64_t forced_id(const struct row *row, const struct rules *rules)
{
    const struct id_list *start = &rules->thinking_start;
    const struct id_list *end = &rules->thinking_end;
    bool open = start->len == 0;
    uint32_t opened = 0;
    for (uint32_t to = 1; to <= row->history_len; to++) {
        if (ends_with(row, 0, to, end, 0, end->len)) {
            open = false;
        } else if (start->len > 0 && ends_with(row, 0, to, start, 0, start->len)) {
            open = true;
            opened = to;
        }
    }
    if (!open || row->history_len - opened < rules->thinking_budget)
        return -1;
    uint32_t written = end->len - 1;
    while (!ends_with(row, opened, row->history_len, end, 0, written))
        written--;
    return list_id(end, written);
}

static void rule_dry(const struct row *row, const struct rules *rules, struct ruling *rulings)
{
    const struct id_list *breakers = &rules->dry_breakers;
    uint32_t most = rules->dry_longest;
    for (uint32_t to = rules->dry_from + 1; to <= row->history_len; to++)
        EACH_SEQUENCE (breakers)
            if (ends_with(row, rules->dry_from, to, breakers, first, end))
                most = min_u32(most, row->history_len - to);
    for (uint32_t at = rules->dry_from + 1; at < row->history_len; at++) {
        uint32_t length = repetition_before(row, rules->dry_from, at, most);
        if (length < rules->dry_allowed_length)
            continue;
        struct ruling *ruling = ruling_of(row, rulings, row_history_id(row, at));
        double penalty =
            rules->dry_multiplier * pow(rules->dry_base, length - rules->dry_allowed_length);
        ruling->penalty = fmaxf(ruling->penalty, penalty < FLT_MAX ? (float)penalty : FLT_MAX);
    }
    EACH_SEQUENCE (breakers)
        if (end - first == 1)
            ruling_of(row, rulings, list_id(breakers, first))->penalty = 0;
}

static void rule_all(const struct row *row, const struct rules *rules, struct ruling *rulings)
{
    for (uint32_t id = 0; id < row->vocab; id++)
        rulings[id].forbidden = rules->restricted;
    for (uint32_t i = 0; i < rules->allowed.len; i++)
        ruling_of(row, rulings, list_id(&rules->allowed, i))->forbidden = false;
    int64_t forced = rules->thinking_budget >= 0 ? forced_id(row, rules) : -1;
    for (uint32_t id = 0; forced >= 0 && id < row->vocab; id++)
        rulings[id].forbidden |= id != forced;

    if (rules->ngram_size > 0) {
        uint32_t needed = rules->ngram_size - 1;
        for (uint32_t at = rules->ngram_from; at < row->history_len; at++)
            if (repetition_before(row, rules->ngram_from, at, needed) == needed)
                ruling_of(row, rulings, row_history_id(row, at))->discouraged = true;
        for (uint32_t i = 0; i < rules->ngram_exempt.len; i++)
            ruling_of(row, rulings, list_id(&rules->ngram_exempt, i))->discouraged = false;
    }
    EACH_SEQUENCE (&rules->bad_words)
        if (ends_with(row, rules->sequence_from, row->history_len, &rules->bad_words, first,
                      end - 1))
            ruling_of(row, rulings, list_id(&rules->bad_words, end - 1))->discouraged = true;

    EACH_SEQUENCE (&rules->sequence_ids) {
        if (!ends_with(row, rules->sequence_from, row->history_len, &rules->sequence_ids, first,
                       end - 1))
            continue;
        struct ruling *ruling = ruling_of(row, rulings, list_id(&rules->sequence_ids, end - 1));
        ruling->bias += list_real(&rules->sequence_values, end - 1);
    }
    if (rules->dry_multiplier != 0)
        rule_dry(row, rules, rulings);
}

bool reference_rules(const struct task *task, struct row *row)
{
    static struct ruling rulings[MOST_TOKENS];
    static struct term terms[MOST_TOKENS];
    static uint32_t mask[MOST_TOKENS / 32], termed[MOST_TOKENS / 32];
    static int32_t stop_ids[MOST_TOKENS];
    struct rules rules;
    if (!rules_load(task, row, &rules))
        return false;
    if (row->vocab > MOST_TOKENS)
        abort();
    memset(rulings, 0, row->vocab * sizeof *rulings);
    memset(mask, 0, sizeof mask);
    memset(termed, 0xFF, sizeof termed);
    rule_all(row, &rules, rulings);
    for (uint32_t i = 0; i < row->stop_ids.len; i++)
        ruling_of(row, rulings, list_id(&row->stop_ids, i))->discouraged = true;

    row->stop_ids = (struct id_list){(const char *)stop_ids, 0, 0, LPSD_I32};
    for (uint32_t id = 0; id < row->limit; id++) {
        bool grammatical = !row->grammar_mask || row->grammar_mask[id / 32] >> id % 32 & 1;
        mask[id / 32] |= (uint32_t)(grammatical && !rulings[id].forbidden) << id % 32;
        if (rulings[id].discouraged)
            stop_ids[row->stop_ids.len++] = (int32_t)id;
        terms[id] = (struct term){float_bits(rulings[id].bias), float_bits(rulings[id].penalty)};
    }
    row->grammar_mask = mask;
    row->termed = termed;
    row->terms = terms;
    return true;
}
