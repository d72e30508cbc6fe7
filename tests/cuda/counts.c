/* The general path passes more than 20 block barriers and 6 cluster barriers for any row, so these
 * limits also show that the fast path settles the rows that it is meant for. */
#include "tests/cuda/counts.h"

#include <stdio.h>

#include "tests/cuda_host/harness.h"
#include "tests/kernels/dice.h"
#include "tests/kernels/trial_rows.h"

enum {
    VOCAB = 128256,
    POSITIONS = 5,
    HISTORY = 2048,
    SLOTS = 3,
    THREADS = 64, /* the counts do not depend on it, and few are quick */
    /* A row costs this many cluster barriers for each time that it is read whole. */
    BARRIERS_A_READ = 2
};

enum row_shape {
    PROSE,
    CHAT,
    FLAT,
    CROWDED /* prose whose best tokens have the lowest ids, as a tokenizer's tend to */
};

enum extra {
    PLAIN,
    PENALIZED,
    SERVED, /* with a server's columns and lists, which this row does not use */
    DRAFTED
};

static const struct cell {
    const char *name;
    enum row_shape shape;
    enum extra extra;
    lpsd_draw draw;
    lpsd_order order;
    int top_k;
    double top_p, min_p;
    uint32_t seeds;
    double most_block_barriers, most_reads; /* on average */
} cells[] = {
    {"top-k + top-p", PROSE, PLAIN, LPSD_DRAW_CDF, LPSD_ORDER_HF, 50, 0.9, 0, 1, 12, 1},
    {"the same from a server", PROSE, SERVED, LPSD_DRAW_CDF, LPSD_ORDER_HF, 50, 0.9, 0, 1, 12, 1},
    {"the same, penalized", PROSE, PENALIZED, LPSD_DRAW_CDF, LPSD_ORDER_HF, 50, 0.9, 0, 1, 15, 1},
    {"verify, 4 drafts", PROSE, DRAFTED, LPSD_DRAW_CDF, LPSD_ORDER_HF, 1, 1, 0, 1, 13, 1},
    {"top-k 1024", PROSE, PLAIN, LPSD_DRAW_CDF, LPSD_ORDER_HF, 1024, 1, 0, 1, 20, 1},
    {"top-k 1024, flat", FLAT, PLAIN, LPSD_DRAW_CDF, LPSD_ORDER_HF, 1024, 1, 0, 1, 24, 1},
    {"top-k 1024, crowded", CROWDED, PLAIN, LPSD_DRAW_CDF, LPSD_ORDER_HF, 1024, 1, 0, 1, 24, 1},
    {"min-p", PROSE, PLAIN, LPSD_DRAW_CDF, LPSD_ORDER_JOINT, 0, 1, 0.05, 1, 12, 1},
    {"joint, chat", CHAT, PLAIN, LPSD_DRAW_CDF, LPSD_ORDER_JOINT, 50, 0.9, 0, 1, 12, 1},
    {"joint", PROSE, PLAIN, LPSD_DRAW_CDF, LPSD_ORDER_JOINT, 50, 0.9, 0, 1, 13, 2},
    {"race, no filter", FLAT, PLAIN, LPSD_DRAW_RACE, LPSD_ORDER_JOINT, 0, 1, 0, 1, 14, 1},
    {"race, top-p", PROSE, PLAIN, LPSD_DRAW_RACE, LPSD_ORDER_JOINT, 0, 0.9, 0, 20, 16, 1.3},
    {"race, joint", PROSE, PLAIN, LPSD_DRAW_RACE, LPSD_ORDER_JOINT, 50, 0.9, 0, 20, 14, 1.3},
};

static struct {
    _Alignas(FAST_ALIGNMENT) uint16_t logits[VOCAB];
    uint32_t mask[VOCAB / 32];
    int32_t history[HISTORY], drafts[POSITIONS - 1], tokens[POSITIONS], accepted;
} data;

/* Half of the tokens are masked, but not the best, which the drafts name. */
static void row_fill(enum row_shape shape)
{
    struct dice dice = {shape, 0};
    for (uint32_t id = 0; id < VOCAB; id++) {
        double rank = 1 + (shape == CROWDED ? id : (double)((uint64_t)id * 2654435761U % VOCAB));
        double noise = dice_normal(&dice);
        double value = shape == FLAT   ? noise
                       : shape != CHAT ? 15 - 1.3 * natural_log(rank) + 0.3 * noise
                       : rank <= 60    ? 21 - 2.6 * natural_log(rank)
                                       : 2.2 * noise;
        store_logit(data.logits, LPSD_BF16, id, id == 0 && shape == PROSE ? 15 : (float)value);
        data.mask[id / 32] = (uint32_t)dice_bits(&dice) | (id < 32);
        data.history[id % HISTORY] = (int32_t)dice_below(&dice, VOCAB);
    }
}

static void add_server_arguments(lpsd_batch *batch)
{
    static const int32_t slot = 1, none[SLOTS] = {-1, -1, -1}, zeros[SLOTS];
    static const float ones[SLOTS] = {1, 1, 1};
    batch->slots = lpsd_column(&slot, LPSD_I32, 1);
    batch->history = lpsd_table(data.history, LPSD_I32, SLOTS, HISTORY / SLOTS);
    batch->repetition_penalty = lpsd_column(ones, LPSD_F32, SLOTS);
    batch->allowed_ids = batch->bad_words = batch->stop_ids = batch->history;
    batch->allowed_rows = lpsd_column(none, LPSD_I32, SLOTS);
    batch->bad_words_len = batch->min_tokens = batch->error_token =
        lpsd_column(zeros, LPSD_I32, SLOTS);
}

static lpsd_batch batch_of(const struct cell *cell, uint32_t seed)
{
    uint32_t positions = cell->extra == DRAFTED ? POSITIONS : 1;
    lpsd_batch batch = LPSD_BATCH_INIT;
    batch.logits = lpsd_table(data.logits, LPSD_BF16, positions, VOCAB);
    batch.bitmask = lpsd_table(data.mask, LPSD_U32, positions, VOCAB / 32);
    batch.logits.stride = batch.bitmask.stride = 0;
    batch.tokens = lpsd_results(data.tokens, LPSD_I32, 1, positions);
    batch.temperature = lpsd_real(0.8);
    batch.top_k = lpsd_integer(cell->top_k);
    batch.top_p = lpsd_real(cell->top_p);
    batch.min_p = lpsd_real(cell->min_p);
    batch.order = lpsd_integer(cell->order);
    batch.draw = lpsd_integer(cell->draw);
    batch.seed = lpsd_integer(seed);
    if (cell->extra == SERVED) {
        add_server_arguments(&batch);
    } else if (cell->extra == PENALIZED) {
        batch.history = lpsd_table(data.history, LPSD_I32, 1, HISTORY);
        batch.repetition_penalty = lpsd_real(1.1);
    } else if (cell->extra == DRAFTED) {
        batch.draft_tokens = lpsd_table(data.drafts, LPSD_I32, 1, POSITIONS - 1);
        batch.accepted = lpsd_results(&data.accepted, LPSD_I32, 1, 1);
    }
    return batch;
}

static bool cell_holds(const struct cell *cell, round_runner *run, struct fault *why)
{
    double block = 0;
    double reads = 0;
    row_fill(cell->shape);
    for (uint32_t seed = 0; seed < cell->seeds; seed++) {
        lpsd_batch batch = batch_of(cell, seed);
        struct round round = {{{.end = 1}}, 1, THREADS, PLAN_MAX_CLUSTER};
        lpsd_op op = cell->extra == DRAFTED ? LPSD_OP_VERIFY : LPSD_OP_SAMPLE;
        if (task_init(&round.jobs[0].task, op, &batch, why) || run(&round, why))
            return false;
        block += harness_barriers().block;
        reads += (double)harness_barriers().cluster / BARRIERS_A_READ;
    }
    block /= cell->seeds;
    reads /= cell->seeds;
    printf("%-24s %4.1f block barriers, %3.1f cluster barriers, %.2f whole reads\n", cell->name,
           block, reads * BARRIERS_A_READ, reads);
    if (cell->extra == DRAFTED && data.accepted != POSITIONS - 1)
        fault_format(why, LPSD_INTERNAL_ERROR, "%s: a draft was rejected", cell->name);
    else if (block > cell->most_block_barriers || reads > cell->most_reads)
        fault_format(why, LPSD_INTERNAL_ERROR, "%s: the limits are %g block barriers and %g reads",
                     cell->name, cell->most_block_barriers, cell->most_reads);
    else
        return true;
    return false;
}

bool counts_hold(round_runner *run, struct fault *why)
{
    for (size_t i = 0; i < sizeof cells / sizeof *cells; i++)
        if (!cell_holds(&cells[i], run, why))
            return false;
    return true;
}
