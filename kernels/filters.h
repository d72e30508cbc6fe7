/* What a row's filters do and in which order, decided once for all back ends. */
#ifndef LPSD_FILTERS_H
#define LPSD_FILTERS_H

#include "kernels/arith.h"
#include "kernels/row.h"

/* Each of these filters keeps a prefix of the ranking, so together they keep the shortest, and
 * their order shows only in top_p's base: the weight of which it takes its share. A stage that
 * keeps anything but a prefix has to follow them, and work on the list of tokens that they keep. */
struct filter_plan {
    uint32_t top_k; /* 0 if off, and 1 for a greedy row */
    float min_p;    /* 0 if off */
    float top_p;    /* 1 if off */
    uint32_t top_p_rule;
    bool top_k_in_base;       /* the base holds only what top_k keeps */
    bool min_p_in_base;       /* and only what min_p keeps */
    float filter_temperature; /* at which min_p and top_p weigh; never 0 */
    float draw_temperature;   /* never 0 */
};

PORTABLE struct filter_plan filter_plan_of(const struct row *row)
{
    struct filter_plan plan = {1, 0, 1, row->top_p_rule, true, true, 1, 1};
    if (row_greedy(row))
        return plan;
    plan.filter_temperature = plan.draw_temperature = row->temperature;
    if (row->top_k == 1)
        return plan;
    plan.top_k = row->top_k;
    plan.min_p = row->min_p;
    plan.top_p = row->top_p;
    if (row->order == LPSD_ORDER_LLAMACPP)
        plan.filter_temperature = 1;
    if (row->top_p < 1) {
        plan.top_k_in_base = row->order != LPSD_ORDER_JOINT;
        plan.min_p_in_base = row->order == LPSD_ORDER_VLLM;
    }
    return plan;
}

PORTABLE uint64_t filter_plan_need(const struct filter_plan *plan, uint64_t base)
{
    return top_p_need(plan->top_p, plan->top_p_rule, base);
}

/* The arguments that needs_whole_row accounts for. Any other gets the whole row whenever it is
 * present, so a new feature that nobody lists here is slow at worst, and never wrong. */
PORTABLE bool argument_accounted_for(size_t id)
{
    return id <= ARGUMENT_ID(entropy);
}

/* False only if every result follows from the best plan->top_k tokens of the adjusted row. */
PORTABLE bool needs_whole_row(const struct task *task, const struct row *row,
                              const struct filter_plan *plan)
{
    const lpsd_array *arguments =
        (const lpsd_array *)((const char *)&task->args + offsetof(lpsd_batch, logits));
    for (size_t id = 0; id < ARGUMENT_COUNT; id++)
        if (!argument_accounted_for(id) && array_present(&arguments[id]))
            return true;
    return plan->top_k == 0 || row->termed || !plan->top_k_in_base ||
           (row->logprobs >= 0 && row->logprobs_mode == LPSD_LOGPROBS_SCALED);
}

#endif
