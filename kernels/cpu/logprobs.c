#include "kernels/cpu/logprobs.h"

#include "kernels/cpu/compact.h"
#include "kernels/cpu/load.h"
#include "kernels/cpu/ranks.h"
#include "kernels/cpu/tile.h"
#include "kernels/cpu/truncate.h"
#include "kernels/results.h"

/* The tokens that log-probabilities are taken over. */
struct distribution {
    const struct view *view;
    struct weigher weigher;
    double log_of_total;
};

static void store_top(struct position pos, uint32_t index, int64_t id, float logprob)
{
    uint32_t col = pos.depth * pos.task->top_n + index;
    array_store_integer(&pos.task->args.top_ids, pos.output, col, id);
    array_store_real(&pos.task->args.top_logprobs, pos.output, col, logprob);
}

void logprobs_clear(struct position pos)
{
    for (uint32_t which = 0; which < SCORINGS; which++) {
        struct scoring scoring = task_scoring(pos.task, which, pos.depth);
        for (uint32_t i = 0; i < scoring.count; i++)
            scoring_store(&scoring, pos.output, i, -INFINITY, 0);
    }
    array_store_real(&pos.task->args.entropy, pos.output, pos.depth, NAN);
    for (uint32_t i = 0; i < pos.task->top_n; i++)
        store_top(pos, i, -1, -INFINITY);
}

static void write_scored(struct cpu_worker *worker, struct position pos,
                         const struct distribution *d, struct scoring scoring, int32_t token)
{
    uint64_t keys[LPSD_MAX_LOGPROBS];
    uint32_t columns[LPSD_MAX_LOGPROBS], ranks[LPSD_MAX_LOGPROBS];
    uint32_t count = 0;
    for (uint32_t i = 0; i < scoring.count; i++) {
        uint32_t index = view_index(d->view, scoring_id(pos.task, &scoring, pos.output, i, token));
        float value = view_value(d->view, index);
        if (value > -INFINITY) {
            columns[count] = i;
            keys[count++] = rank_key(value, index);
        }
    }
    bool ranked = array_present(scoring.rank);
    if (ranked && count > 0)
        ranks_find(worker, d->view, keys, count, ranks);
    for (uint32_t i = 0; i < count; i++)
        scoring_store(&scoring, pos.output, columns[i],
                      log_probability(&d->weigher, rank_key_value(keys[i]), d->log_of_total),
                      ranked ? ranks[i] : 0);
}

/* The view has been weighed exactly. */
static float entropy_find(const struct distribution *d, uint64_t total)
{
    const struct view *view = d->view;
    uint64_t bits = 0;
    for (uint32_t tile = 0; tile < view->tiles; tile++) {
        if (view->sums[tile] == 0)
            continue;
        float buffer[TILE];
        uint64_t weights[TILE];
        const float *x = view_tile(view, tile, buffer);
        view->ops->weights(x, TILE, &d->weigher, weights);
        for (uint32_t at = 0; at < TILE; at++)
            bits += weighted_bits(weights[at], bits_below_best(&d->weigher, x[at]));
    }
    return (float)entropy_of(total, bits);
}

static void write_top(struct cpu_worker *worker, struct position pos, const struct distribution *d,
                      uint32_t wanted)
{
    const struct view *top = truncate_top_k(worker, d->view, wanted, LOWEST_VALUE);
    uint32_t count = min_u32(list_from(worker, top, LOWEST_VALUE)->len, wanted);
    uint64_t keys[LPSD_MAX_LOGPROBS];
    for (uint32_t i = 0; i < count; i++)
        keys[i] = rank_key(worker->values[i], worker->ids[i]);
    rank_keys_sort(keys, count);
    for (uint32_t i = 0; i < count; i++)
        store_top(pos, i, rank_key_index(keys[i]),
                  log_probability(&d->weigher, rank_key_value(keys[i]), d->log_of_total));
}

void logprobs_write(struct cpu_worker *worker, struct position pos, struct row *row,
                    struct kept *kept, int32_t token)
{
    const struct task *task = pos.task;
    logprobs_clear(pos);
    if (row->logprobs < 0 || open_for_logprobs(worker, task, row) != LPSD_ROW_OK ||
        (row->logprobs_mode == LPSD_LOGPROBS_RAW && load_raw(worker, row) != LPSD_ROW_OK) ||
        (row->logprobs_mode == LPSD_LOGPROBS_MASKED && load_masked(worker, row) != LPSD_ROW_OK))
        return;

    struct distribution d;
    d.view = row->logprobs_mode == LPSD_LOGPROBS_PROCESSED ? truncate_settle(worker, row, kept)
                                                           : &worker->row;
    d.weigher = weigher_make(worker->row.best, row_logprobs_temperature(row), row->probs);
    uint64_t total = total_exact(worker, d.view, &d.weigher);
    d.log_of_total = log_total(total);
    if (array_present(&task->args.entropy))
        array_store_real(&task->args.entropy, pos.output, pos.depth, entropy_find(&d, total));
    for (uint32_t which = 0; which < SCORINGS; which++)
        write_scored(worker, pos, &d, task_scoring(task, which, pos.depth), token);
    if (row->logprobs > 0)
        write_top(worker, pos, &d, (uint32_t)row->logprobs);
}
