#include "kernels/cpu/logprobs.h"

#include "kernels/cpu/compact.h"
#include "kernels/cpu/load.h"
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

static uint32_t rank_of(struct cpu_worker *worker, const struct view *view, uint32_t index,
                        float value)
{
    uint32_t rank = 1;
    uint32_t own = index / TILE;
    uint32_t live = view_live_tiles(view, value, worker->indices);
    for (uint32_t i = 0; i < live; i++) {
        uint32_t tile = worker->indices[i];
        float buffer[TILE];
        const float *x = view_tile(view, tile, buffer);
        rank += view->ops->count(x, TILE, tile < own ? value : float_above(value));
        for (uint32_t at = 0; tile == own && at < index % TILE; at++)
            rank += x[at] == value;
    }
    return rank;
}

static void write_scored(struct cpu_worker *worker, struct position pos,
                         const struct distribution *d, struct scoring scoring, int32_t token)
{
    for (uint32_t i = 0; i < scoring.count; i++) {
        uint32_t index = view_index(d->view, scoring_id(pos.task, &scoring, pos.output, i, token));
        float value = view_value(d->view, index);
        if (value > -INFINITY)
            scoring_store(&scoring, pos.output, i,
                          log_probability(&d->weigher, value, d->log_of_total),
                          array_present(scoring.rank) ? rank_of(worker, d->view, index, value) : 0);
    }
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

/* Shell sort, descending: there are at most LPSD_MAX_LOGPROBS, and qsort may allocate. */
static void sort_keys(uint64_t *keys, uint32_t count)
{
    static const uint32_t gaps[] = {301, 132, 57, 23, 10, 4, 1};
    for (size_t g = 0; g < sizeof gaps / sizeof gaps[0]; g++) {
        for (uint32_t i = gaps[g]; i < count; i++) {
            uint64_t key = keys[i];
            uint32_t at = i;
            for (; at >= gaps[g] && keys[at - gaps[g]] < key; at -= gaps[g])
                keys[at] = keys[at - gaps[g]];
            keys[at] = key;
        }
    }
}

static void write_top(struct cpu_worker *worker, struct position pos, const struct distribution *d,
                      uint32_t wanted)
{
    const struct view *top = truncate_top_k(worker, d->view, wanted, LOWEST_VALUE);
    uint32_t count = min_u32(list_from(worker, top, LOWEST_VALUE)->len, wanted);
    uint64_t keys[LPSD_MAX_LOGPROBS];
    for (uint32_t i = 0; i < count; i++)
        keys[i] = (uint64_t)float_key(worker->values[i]) << 32 | ~worker->ids[i];
    sort_keys(keys, count);
    for (uint32_t i = 0; i < count; i++) {
        float value = float_from_key((uint32_t)(keys[i] >> 32));
        store_top(pos, i, ~(uint32_t)keys[i], log_probability(&d->weigher, value, d->log_of_total));
    }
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
