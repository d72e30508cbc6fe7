#include "kernels/cpu/logprobs.h"

#include "kernels/cpu/compact.h"
#include "kernels/cpu/load.h"
#include "kernels/cpu/tile.h"
#include "kernels/cpu/truncate.h"

/* The tokens that log-probabilities are taken over. */
struct distribution {
    const struct view *view;
    struct weigher weigher;
    double log_of_total;
};

static uint32_t ids_scored(const struct task *task)
{
    return task->op == LPSD_OP_SCORE ? task->args.token_ids.cols : 1;
}

static void store_token(struct position pos, uint32_t index, float logprob, uint32_t rank)
{
    array_store_real(&pos.task->args.logprob, pos.output, pos.index + index, logprob);
    array_store_integer(&pos.task->args.rank, pos.output, pos.index + index, rank);
}

static void store_top(struct position pos, uint32_t index, int64_t id, float logprob)
{
    uint32_t col = pos.index * pos.task->top_n + index;
    array_store_integer(&pos.task->args.top_ids, pos.output, col, id);
    array_store_real(&pos.task->args.top_logprobs, pos.output, col, logprob);
}

void logprobs_clear(struct position pos)
{
    for (uint32_t i = 0; i < ids_scored(pos.task); i++)
        store_token(pos, i, -INFINITY, 0);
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

static void write_token(struct cpu_worker *worker, struct position pos,
                        const struct distribution *d, uint32_t column, int64_t id)
{
    uint32_t index = view_index(d->view, id);
    float value = view_value(d->view, index);
    if (!(value > -INFINITY))
        return;
    bool ranked = array_present(&pos.task->args.rank);
    store_token(pos, column, log_probability(&d->weigher, value, d->log_of_total),
                ranked ? rank_of(worker, d->view, index, value) : 0);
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

void logprobs_write(struct cpu_worker *worker, struct position pos, const struct row *row,
                    struct kept *kept, int32_t token)
{
    const struct task *task = pos.task;
    logprobs_clear(pos);
    if (row->logprobs < 0 ||
        (row->logprobs_mode == LPSD_LOGPROBS_RAW && load_raw(worker, row) != LPSD_ROW_OK) ||
        (row->logprobs_mode == LPSD_LOGPROBS_MASKED && load_masked(worker, row) != LPSD_ROW_OK))
        return;

    struct distribution d;
    d.view = row->logprobs_mode == LPSD_LOGPROBS_PROCESSED ? truncate_settle(worker, row, kept)
                                                           : &worker->row;
    d.weigher = weigher_make(worker->row.best, row_logprobs_temperature(row), row->probs);
    d.log_of_total = log_total(total_exact(worker, d.view, &d.weigher));
    for (uint32_t i = 0; i < ids_scored(task); i++)
        write_token(worker, pos, &d, i, array_integer(&task->args.token_ids, pos.output, i, token));
    if (row->logprobs > 0)
        write_top(worker, pos, &d, (uint32_t)row->logprobs);
}
