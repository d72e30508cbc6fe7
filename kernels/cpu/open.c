#include "kernels/cpu/open.h"

#include <stdlib.h>

#include "kernels/cpu/compact.h"
#include "kernels/cpu/load.h"
#include "kernels/cpu/truncate.h"

void weights_fill(const struct candidates *c)
{
    const struct candidate_work *work = c->work;
    const struct cpu_ops *ops = work->back_end;
    span_pad(work->values, c->end);
    for (uint32_t at = 0; at < c->end; at += TILE)
        ops->weights(work->values + at, min_u32(TILE, c->end - at), &c->weigher,
                     work->weights + at);
}

static lpsd_status open_chain(struct cpu_worker *worker, const struct task *task, struct row *row)
{
    struct chain_work *work = &worker->chain;
    work->row = *row;
    chain_head(&work->chain, &work->row, row);
    lpsd_status status = load_adjusted(worker, task, row);
    if (status != LPSD_ROW_OK)
        return status;
    struct kept kept = truncate_estimate(worker, row);
    uint32_t count = list_from(worker, truncate_settle(worker, row, &kept), LOWEST_VALUE)->len;
    work->candidates.values = worker->values;
    work->candidates.ids = worker->ids;
    work->candidates.back_end = worker->ops;
    work->candidates.bins = worker->bins;
    chain_run(work, task->op, count, &(struct candidates){0}, row);
    return load_adjusted(worker, task, row);
}

static lpsd_status parameters_load(struct position pos, struct row *row, struct rules *rules,
                                   struct chain *chain)
{
    chain->on = false;
    lpsd_status status = row_load_at(pos.task, pos.output, pos.index, pos.depth, row);
    if (status != LPSD_ROW_OK)
        return status;
    bool valid = (!task_has_rules(pos.task) || rules_load(pos.task, row, rules)) &&
                 (!task_has_chains(pos.task) || chain_load(pos.task, row, chain));
    return valid ? LPSD_ROW_OK : LPSD_ROW_BAD_PARAM;
}

lpsd_status open_row(struct cpu_worker *worker, struct position pos, struct row *row)
{
    lpsd_status status = parameters_load(pos, row, &worker->rules.rules, &worker->chain.chain);
    if (status != LPSD_ROW_OK)
        return status;
    if (task_has_rules(pos.task))
        rules_apply(row, &worker->rules);
    return worker->chain.chain.on ? open_chain(worker, pos.task, row)
                                  : load_adjusted(worker, pos.task, row);
}

lpsd_status open_for_logprobs(struct cpu_worker *worker, const struct task *task, struct row *row)
{
    if (!chain_needs_original(&worker->chain))
        return LPSD_ROW_OK;
    *row = worker->chain.row;
    return load_adjusted(worker, task, row);
}

static const char *bad_bias(const struct row *row)
{
    uint32_t *seen = calloc(mask_words(row->vocab), sizeof *seen);
    const char *name = NULL;
    for (uint32_t i = 0; seen && !name && i < row->bias_ids.len; i++) {
        struct token_bias bias;
        if (!bias_read(row, i, seen, &bias))
            name = bias.value < INFINITY ? "bias_ids" : "bias_values";
    }
    free(seen);
    return name;
}

const char *cpu_bad_parameter(const struct task *task, uint32_t output)
{
    struct row row;
    struct rules rules;
    struct chain chain;
    chain_state_load(task, output, &chain);
    lpsd_status status =
        parameters_load((struct position){task, output, 0, 0}, &row, &rules, &chain);
    if (status == LPSD_ROW_BAD_PARAM)
        return argument_name(row.bad_argument);
    return status == LPSD_ROW_OK ? bad_bias(&row) : NULL;
}
