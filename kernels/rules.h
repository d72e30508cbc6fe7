/* The parameters of the rules: the bans and edits that follow from lists of ids and from the
 * history. rules_apply.h turns them into a mask and terms, which is all that a back end sees. */
#ifndef LPSD_RULES_H
#define LPSD_RULES_H

#include "kernels/arith.h"
#include "kernels/row.h"

/* ln of the largest float, which bounds the exponent of DRY's penalty. */
#define DRY_LARGEST_LOG 88.7228391F

/* A search for breakers or markers may compare each of their ids at many places of the history, and
 * at each position. This bounds that product, and so an output's time. */
#define RULES_MAX_COMPARISONS (UINT64_C(1) << 28)

struct rules {
    bool restricted; /* `allowed` applies */
    struct id_list allowed;

    struct id_list bad_words;
    struct id_list sequence_ids, sequence_values;
    uint32_t sequence_from;

    uint32_t ngram_size; /* 0 if off */
    uint32_t ngram_from;
    struct id_list ngram_exempt;

    float dry_multiplier; /* 0 if off */
    float dry_base;
    uint32_t dry_allowed_length;
    uint32_t dry_longest; /* a longer repetition counts as this long */
    uint32_t dry_from;
    struct id_list dry_breakers;

    int64_t thinking_budget; /* negative if off */
    struct id_list thinking_start, thinking_end;
};

PORTABLE bool task_has_rules(const struct task *task)
{
    return task->uses & ARGUMENT_RULE;
}

PORTABLE bool task_has_terms(const struct task *task)
{
    return array_present(&task->args.sequence_ids) || array_present(&task->args.dry_multiplier);
}

PORTABLE bool rules_list_load(const lpsd_array *table, const struct row *row, uint32_t longest,
                              struct id_list *list)
{
    int64_t table_row;
    return list_load(table, row->slot, list, &table_row) && list->len <= longest;
}

#define RULES_NEED_LIST(field, longest) \
    ROW_NEEDS(row, field, rules_list_load(&args->field, row, longest, &rules->field))

PORTABLE bool rules_load_lists(const lpsd_batch *args, struct row *row, struct rules *rules)
{
    int64_t table_row;
    if (!list_load(&args->allowed_ids, row->slot, &rules->allowed, &table_row))
        return row_blame(row, ARGUMENT_ID(allowed_ids));
    rules->restricted = table_row != -1;
    if (!list_load(&args->sequence_ids, row->slot, &rules->sequence_ids, &table_row) ||
        rules->sequence_ids.len > LPSD_MAX_SEQUENCES)
        return row_blame(row, ARGUMENT_ID(sequence_ids));
    rules->sequence_values = list_values(&args->sequence_values, rules->sequence_ids, table_row);
    rules->sequence_from = row_slice_start(row, &args->sequence_from);
    for (uint32_t i = 0; i < rules->sequence_ids.len; i++)
        if (sequence_ends_at(&rules->sequence_ids, i) &&
            (!ROW_NEEDS(row, sequence_ids, list_id(&rules->sequence_ids, i) < row->vocab) ||
             !ROW_NEEDS(row, sequence_values, list_real(&rules->sequence_values, i) < INFINITY)))
            return false;
    return RULES_NEED_LIST(bad_words, LPSD_MAX_SEQUENCES) &&
           ROW_NEEDS(row, probs, !(row->probs && rules->sequence_ids.len > 0));
}

PORTABLE bool rules_load_ngrams(const lpsd_batch *args, struct row *row, struct rules *rules)
{
    int64_t size = array_integer(&args->no_repeat_ngram_size, row->slot, 0, 0);
    rules->ngram_from = row_slice_start(row, &args->ngram_from);
    rules->ngram_size = size <= row->history_len - rules->ngram_from ? (uint32_t)size : 0;
    return size == 0 || (ROW_NEEDS(row, no_repeat_ngram_size, size > 0 && size <= LPSD_MAX_MATCH) &&
                         RULES_NEED_LIST(ngram_exempt, LPSD_MAX_LIST));
}

PORTABLE bool rules_load_dry(const lpsd_batch *args, struct row *row, struct rules *rules)
{
    float multiplier = rules->dry_multiplier = array_real(&args->dry_multiplier, row->slot, 0);
    if (multiplier == 0)
        return true;
    float base = rules->dry_base = array_real(&args->dry_base, row->slot, 1.75F);
    int64_t allowed = array_integer(&args->dry_allowed_length, row->slot, 0, 2);
    if (!ROW_NEEDS(row, dry_multiplier, multiplier > 0 && multiplier < INFINITY) ||
        !ROW_NEEDS(row, dry_base, base < INFINITY) ||
        !ROW_NEEDS(row, dry_allowed_length, allowed >= 0 && allowed <= LPSD_MAX_MATCH) ||
        !ROW_NEEDS(row, probs, !row->probs) || !RULES_NEED_LIST(dry_breakers, LPSD_MAX_SEQUENCES))
        return false;
    float exponents = base > 1 ? DRY_LARGEST_LOG / (float)natural_log(base) : 0;
    rules->dry_allowed_length = (uint32_t)allowed;
    rules->dry_longest = min_u32((uint32_t)allowed + (uint32_t)exponents, LPSD_MAX_MATCH);
    rules->dry_from = row_slice_start(row, &args->dry_from);
    if (base < 1 || row->history_len - rules->dry_from <= allowed)
        rules->dry_multiplier = 0;
    return true;
}

/* Drops a marker's padding. False if what is left is no sequence of tokens. */
PORTABLE bool marker_load(const lpsd_array *table, const struct row *row, struct id_list *marker)
{
    bool valid = rules_list_load(table, row, LPSD_MAX_MARKER, marker);
    while (valid && marker->len > 0 && list_id(marker, marker->len - 1) < 0)
        marker->len--;
    for (uint32_t i = 0; valid && i < marker->len; i++)
        valid = (uint64_t)list_id(marker, i) < row->vocab;
    return valid;
}

PORTABLE bool rules_load_thinking(const lpsd_batch *args, struct row *row, struct rules *rules)
{
    rules->thinking_budget = array_integer(&args->thinking_budget, row->slot, 0, -1);
    return rules->thinking_budget < 0 ||
           (ROW_NEEDS(row, thinking_start,
                      marker_load(&args->thinking_start, row, &rules->thinking_start)) &&
            ROW_NEEDS(row, thinking_end,
                      marker_load(&args->thinking_end, row, &rules->thinking_end) &&
                          rules->thinking_end.len > 0));
}

/* The rules match the history's end, which in a padded table lies before the padding. */
PORTABLE void history_unpad(struct row *row)
{
    uint32_t padded = row->history.len;
    while (row->history.len > 0 && list_id(&row->history, row->history.len - 1) < 0)
        row->history.len--;
    uint32_t len = row->history.len;
    row->history_len -= padded - len;
    row->repetition_from -=
        min_u32(row->repetition_from, padded) - min_u32(row->repetition_from, len);
    row->count_from -= min_u32(row->count_from, padded) - min_u32(row->count_from, len);
}

PORTABLE bool rules_check_cost(struct row *row, const struct rules *rules, uint64_t positions)
{
    return ROW_NEEDS(row, dry_breakers,
                     rules->dry_multiplier == 0 ||
                         positions * rules->dry_breakers.len * rules->dry_longest <=
                             RULES_MAX_COMPARISONS) &&
           ROW_NEEDS(row, thinking_end,
                     rules->thinking_budget < 0 ||
                         positions * (rules->thinking_start.len + rules->thinking_end.len) *
                                 row->history_len <=
                             RULES_MAX_COMPARISONS);
}

/* Loads the rules of a row that has loaded. False if the row is BAD_PARAM. */
PORTABLE bool rules_load(const struct task *task, struct row *row, struct rules *rules)
{
    const lpsd_batch *args = &task->args;
    history_unpad(row);
    return rules_load_lists(args, row, rules) && rules_load_ngrams(args, row, rules) &&
           rules_load_dry(args, row, rules) && rules_load_thinking(args, row, rules) &&
           rules_check_cost(row, rules, task->positions);
}

PORTABLE bool rules_may_ban(const struct rules *rules)
{
    return rules->restricted || rules->bad_words.len > 0 || rules->ngram_size > 0 ||
           rules->thinking_budget >= 0;
}

PORTABLE bool rules_may_edit(const struct rules *rules)
{
    return rules->sequence_ids.len > 0 || rules->dry_multiplier != 0;
}

#endif
