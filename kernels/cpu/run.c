/* The five operations, one output at a time. */
#include "kernels/cpu/compact.h"
#include "kernels/cpu/draw.h"
#include "kernels/cpu/float_mode.h"
#include "kernels/cpu/load.h"
#include "kernels/cpu/logprobs.h"
#include "kernels/cpu/race_draw.h"
#include "kernels/cpu/speculate.h"
#include "kernels/cpu/tile.h"
#include "kernels/cpu/truncate.h"
#include "kernels/results.h"

static void clear_trace(const struct task *task, uint32_t output)
{
    const lpsd_array *hooks[] = {&task->trace, &task->weights};
    for (size_t i = 0; i < sizeof hooks / sizeof hooks[0]; i++)
        if (array_present(hooks[i]))
            memset(array_row(hooks[i], output), 0, hooks[i]->cols * sizeof(uint64_t));
}

static void write_trace(struct cpu_worker *worker, struct position pos, const struct view *kept,
                        const struct weigher *weigher)
{
    const struct task *task = pos.task;
    uint32_t count = 0;
    for (uint32_t tile = 0; tile < kept->tiles; tile++) {
        float buffer[TILE];
        uint64_t weights[TILE];
        const float *x = view_tile(kept, tile, buffer);
        count += worker->ops->count(x, TILE, LOWEST_VALUE);
        worker->ops->weights(x, TILE, weigher, weights);
        for (uint32_t at = 0; at < view_tile_len(kept, tile); at++)
            array_store_integer(&task->weights, pos.output, view_id(kept, tile * TILE + at),
                                (int64_t)weights[at]);
    }
    array_store_integer(&task->trace, pos.output, TRACE_KEPT, count);
    array_store_integer(&task->trace, pos.output, TRACE_WEIGHT,
                        (int64_t)total_exact(worker, kept, weigher));
}

/* NULL writes the results of a position that has no token. */
static void write_kept(struct position pos, const struct view *kept)
{
    const struct task *task = pos.task;
    uint32_t count = 0;
    for (uint32_t tile = 0; kept && tile < kept->tiles; tile++) {
        if (kept->maxima[tile] == -INFINITY)
            continue;
        float buffer[TILE];
        const float *x = view_tile(kept, tile, buffer);
        if (count >= task->kept_n)
            count += kept->ops->count(x, TILE, LOWEST_VALUE);
        else
            for (uint32_t at = 0; at < view_tile_len(kept, tile); at++)
                if (x[at] > -INFINITY)
                    kept_store(task, pos.output, pos.depth, count++,
                               view_id(kept, tile * TILE + at));
    }
    array_store_integer(&task->args.kept_count, pos.output, pos.depth, count);
    for (; count < task->kept_n; count++)
        kept_store(task, pos.output, pos.depth, count, -1);
}

/* Draws from what the filters keep, which it finds exactly only if the token depends on that. */
static int32_t draw_row(struct cpu_worker *worker, const struct row *row, struct kept *kept,
                        const struct weigher *weigher)
{
    if (row->draw == LPSD_DRAW_RACE && !row_greedy(row))
        return race_draw(worker, row, kept);
    *kept = truncate_estimate(worker, row);
    uint64_t random = row_random(row, RNG_DRAW);
    int32_t token = draw_kept(worker, *kept, weigher, random);
    if (token != NO_TOKEN || kept->weight.error == 0)
        return token;
    truncate_settle(worker, row, kept);
    return draw_kept(worker, *kept, weigher, random);
}

/* Writes one position's token. `*next` becomes the position that follows it, or 0 for none. */
static lpsd_status sample_position(struct cpu_worker *worker, struct position pos, uint32_t *next)
{
    const struct task *task = pos.task;
    struct row row;
    lpsd_status status = open_row(worker, pos, &row);
    if (status != LPSD_ROW_OK)
        return status;
    struct kept kept = kept_unknown(worker);
    struct weigher weigher =
        weigher_make(worker->row.best, filter_plan_of(&row).draw_temperature, row.probs);

    int64_t draft = task_draft(task, pos.output, pos.index);
    int32_t token = NO_TOKEN;
    if (draft == -1 || !array_present(&task->args.draft_probs)) {
        token = draw_row(worker, &row, &kept, &weigher);
        *next = draft == -1 ? 0 : task_child(task, pos.output, pos.index, token);
    } else if (load_draft(worker, &task->args.draft_probs,
                          (uint64_t)pos.output * (task->positions - 1) + pos.index)) {
        bool accepted;
        token = speculate(worker, &row, truncate_settle(worker, &row, &kept), &weigher, draft,
                          &accepted);
        *next = accepted ? pos.index + 1 : 0;
    }
    if (token == NO_TOKEN)
        return LPSD_ROW_BAD_VALUE;

    array_store_integer(&task->args.tokens, pos.output, pos.depth, token);
    if (worker->chain.chain.on)
        chain_accept(&worker->chain, (uint32_t)token);
    if (task_wants_kept(task))
        write_kept(pos, truncate_settle(worker, &row, &kept));
    if (array_present(&task->trace) || array_present(&task->weights))
        write_trace(worker, pos, truncate_settle(worker, &row, &kept), &weigher);
    if (task_wants_logprobs(task))
        logprobs_write(worker, pos, &row, &kept, token);
    return LPSD_ROW_OK;
}

/* Sampling is verification with no drafts. */
static lpsd_status run_sample(struct cpu_worker *worker, struct position pos)
{
    const struct task *task = pos.task;
    lpsd_status status;
    clear_trace(task, pos.output);
    for (uint32_t next; (status = sample_position(worker, pos, &next)) == LPSD_ROW_OK && next;) {
        array_store_integer(&task->args.path, pos.output, pos.depth++, next - 1);
        pos.index = next;
    }
    pos.depth = status == LPSD_ROW_OK ? pos.depth + 1 : 0;
    tokens_finish(task, pos.output, status, pos.depth);
    for (; pos.depth < task->positions; pos.depth++) {
        logprobs_clear(pos);
        write_kept(pos, NULL);
    }
    if (task_has_chains(task))
        chain_state_store(task, pos.output, status, &worker->chain.chain);
    return status;
}

static lpsd_status run_score(struct cpu_worker *worker, struct position pos)
{
    struct row row;
    lpsd_status status = open_row(worker, pos, &row);
    if (status != LPSD_ROW_OK) {
        logprobs_clear(pos);
        return status;
    }
    struct kept kept = kept_unknown(worker);
    logprobs_write(worker, pos, &row, &kept, NO_TOKEN);
    return LPSD_ROW_OK;
}

/* Sets worker->mask to allow nothing, and returns it. */
static uint32_t *empty_mask(struct cpu_worker *worker, const struct row *row)
{
    return memset(worker->mask, 0, mask_words(row->vocab) * sizeof *worker->mask);
}

static lpsd_status run_filter(struct cpu_worker *worker, struct position pos)
{
    struct row row;
    lpsd_status status = open_row(worker, pos, &row);
    if (status != LPSD_ROW_OK)
        return status;
    struct kept estimate = truncate_estimate(worker, &row);
    const struct view *kept =
        list_from(worker, truncate_settle(worker, &row, &estimate), LOWEST_VALUE);
    uint32_t *mask = empty_mask(worker, &row);
    for (uint32_t i = 0; i < kept->len; i++)
        mask[kept->ids[i] / 32] |= 1U << kept->ids[i] % 32;
    worker->ops->ban(row.logits, row.type, row.vocab, mask, banned_bits(row.type, row.probs));
    return LPSD_ROW_OK;
}

static lpsd_status run_apply_token_bitmask(struct cpu_worker *worker, struct position pos)
{
    struct row row;
    lpsd_status status = row_locate(pos.task, pos.output, 0, &row);
    if (status != LPSD_ROW_OK)
        return status;
    if (row.grammar_failed)
        return LPSD_ROW_CONSTRAINT_FAILED;
    uint32_t bits = banned_bits(row.type, false);
    const uint32_t *mask = load_mask(worker, &row);
    if (mask)
        worker->ops->ban(row.logits, row.type, row.limit, mask, bits);
    if (row.limit < row.vocab)
        worker->ops->ban(row.logits + row.limit * lpsd_type_size(row.type), row.type,
                         row.vocab - row.limit, empty_mask(worker, &row), bits);
    return LPSD_ROW_OK;
}

/* Never inlined, so that no arithmetic can move across cpu_run's changes of floating-point mode. */
__attribute__((noinline)) static lpsd_status run_output(struct cpu_worker *worker,
                                                        struct position pos)
{
    chain_state_load(pos.task, pos.output, &worker->chain.chain);
    switch (pos.task->op) {
    case LPSD_OP_SAMPLE:
    case LPSD_OP_VERIFY:
        return run_sample(worker, pos);
    case LPSD_OP_FILTER:
        return run_filter(worker, pos);
    case LPSD_OP_APPLY_TOKEN_BITMASK:
        return run_apply_token_bitmask(worker, pos);
    case LPSD_OP_SCORE:
        return run_score(worker, pos);
    }
    return LPSD_ROW_BAD_PARAM;
}

lpsd_code cpu_run(struct cpu_worker *worker, const struct task *task, uint32_t begin, uint32_t end,
                  struct fault *fault)
{
    if (begin < end && worker_reserve(worker, task, fault))
        return fault->code;
    float_mode callers = float_mode_reset();
    for (uint32_t output = begin; output < end; output++) {
        lpsd_status status = run_output(worker, (struct position){task, output, 0, 0});
        array_store_integer(&task->args.status, output, 0, status);
    }
    float_mode_restore(callers);
    return LPSD_OK;
}
