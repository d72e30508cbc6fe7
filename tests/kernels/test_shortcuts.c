/* The shortcuts that skip work on a long row: their bounds hold, and no token changes. */
#include "kernels/cpu/total.h"
#include "tests/kernels/checks.h"
#include "tests/kernels/dice.h"
#include "tests/kernels/run.h"

#define VOCAB 20480
#define DRAWS 400
#define HEAVY 12 /* the best tokens, at whose edges the draws are aimed */

TestSuite(shortcuts, .timeout = 240);

static float logits[VOCAB];
static uint64_t weights[VOCAB];
static uint32_t mask[VOCAB / 32];

static size_t id_of_rank(uint64_t rank)
{
    return (rank * 2654435761U + VOCAB / 2) % VOCAB;
}

static void fill_zipf(double steepness)
{
    for (uint64_t rank = 0; rank < VOCAB; rank++)
        logits[id_of_rank(rank)] = (float)(15 - steepness * natural_log((double)rank + 1));
}

/* Every tile holds one value, so that no error in it averages out. */
static void expect_rough_bounds(const struct cpu_ops *ops, float best, float temperature)
{
    enum {
        TILES = VOCAB / TILE
    };
    struct weigher weigher = weigher_make(best, temperature, false);
    uint32_t tiles[TILES];
    uint64_t sums[TILES];
    struct view view = {.ops = ops,
                        .data = logits,
                        .type = LPSD_F32,
                        .len = VOCAB,
                        .tiles = TILES,
                        .whole_tiles = TILES,
                        .sums = sums};
    for (int bits_below = ROUGH_BITS_BELOW; bits_below < 48; bits_below += 4) {
        float top = value_below_best(&weigher, bits_below);
        for (uint32_t id = 0; id < VOCAB; id++) {
            uint32_t tile = tiles[id / TILE] = id / TILE;
            logits[id] = top - (float)tile / TILES * (float)LN_2 * temperature;
        }
        ops->weigh_roughly(&view, tiles, TILES, &weigher);
        for (size_t tile = 0; tile < TILES; tile++) {
            uint64_t exact = TILE * weigh(&weigher, logits[tile * TILE]);
            uint64_t most = sums[tile] + sums[tile] / ROUGH_SHARE + 2ULL * ROUGH_MARGIN;
            cr_assert(sums[tile] <= exact && exact <= most, "%s: %a below %a at %a", ops->name,
                      logits[tile * TILE], best, temperature);
        }
    }
}

Test(shortcuts, a_rough_weight_bounds_the_exact_one)
{
    const struct cpu_ops *isas[MOST_ISAS];
    struct dice dice = {1, 0};
    for (size_t i = 0, count = isas_under_test(isas); i < count; i++) {
        for (int round = 0; round < 12; round++) {
            float temperature = (float)DICE_PICK(&dice, 1e-15, 0.013, 0.8, 1, 7.7, 1023);
            float reach = (float)DICE_PICK(&dice, 0, 0.03, -0.17, 0.999, -0.999) * ROUGH_REACH;
            expect_rough_bounds(isas[i], reach * temperature * (float)LN_2, temperature);
        }
    }
}

/* Fills `weights` for what the batch keeps, by the hook that always weighs exactly. */
static void weigh_kept(lpsd_batch batch)
{
    int32_t token;
    struct task task;
    struct fault fault;
    const struct cpu_ops *ops;
    batch.size = sizeof batch;
    batch.logits = lpsd_table(logits, LPSD_F32, 1, VOCAB);
    batch.tokens = lpsd_results(&token, LPSD_I32, 1, 1);
    cr_assert_eq(task_init(&task, LPSD_OP_SAMPLE, &batch, &fault), LPSD_OK, "%s", fault.message);
    task.weights = lpsd_table(weights, LPSD_U64, 1, VOCAB);
    cr_assert_eq(cpu_ops_find(NULL, &ops, &fault), LPSD_OK);
    struct cpu_worker *worker = cpu_worker_new(ops);
    cr_assert_eq(cpu_run(worker, &task, 0, 1, &fault), LPSD_OK);
    cpu_worker_free(worker);
}

static uint64_t weight_before(size_t end)
{
    uint64_t sum = 0;
    for (size_t id = 0; id < end; id++)
        sum += weights[id];
    return sum;
}

/* Finds the streams whose draws fall next to where a heavy token begins, on either side. */
static void aim_streams(uint64_t total, int32_t streams[DRAWS])
{
    uint64_t edges[HEAVY];
    for (size_t rank = 0; rank < HEAVY; rank++)
        edges[rank] = weight_before(id_of_rank(rank));
    uint64_t near = total >> 14;
    for (uint32_t stream = 0, found = 0; found < DRAWS; stream++) {
        uint64_t target = draw_target(rng_bits(0, 0, stream, RNG_DRAW), total);
        bool aimed = false;
        for (size_t rank = 0; rank < HEAVY; rank++)
            aimed |= target + near - edges[rank] < 2 * near;
        if (aimed)
            streams[found++] = (int32_t)stream;
    }
}

static void expect_exact_draws(lpsd_batch batch)
{
    static int32_t rows[DRAWS];
    int32_t streams[DRAWS];
    int32_t tokens[DRAWS];
    weigh_kept(batch);
    uint64_t total = weight_before(VOCAB);
    aim_streams(total, streams);
    batch.logits = lpsd_table(logits, LPSD_F32, 1, VOCAB);
    batch.rows = lpsd_column(rows, LPSD_I32, DRAWS);
    batch.seed = lpsd_integer(0);
    batch.stream = lpsd_column(streams, LPSD_I32, DRAWS);
    batch.tokens = lpsd_results(tokens, LPSD_I32, DRAWS, 1);
    run_batch(LPSD_OP_SAMPLE, batch);
    for (size_t i = 0; i < DRAWS; i++) {
        uint64_t target = draw_target(rng_bits(0, 0, (uint32_t)streams[i], RNG_DRAW), total);
        cr_assert_eq(tokens[i], (int32_t)walk_sums(weights, VOCAB, &target), "stream %d",
                     streams[i]);
    }
}

/* The first row is weighed roughly, and the second only bounded. */
Test(shortcuts, a_draw_from_an_estimate_is_the_exact_draw)
{
    const double steepness[] = {1.7, 3.3};
    for (size_t i = 0; i < LENGTH(steepness); i++) {
        fill_zipf(steepness[i]);
        expect_exact_draws((lpsd_batch){0});

        /* This top_p needs one more token than the heavy ones, and an estimate would not. */
        uint64_t heavy = 0;
        for (size_t rank = 0; rank < HEAVY; rank++)
            heavy += weights[id_of_rank(rank)];
        lpsd_array top_p = lpsd_real((double)heavy / (double)weight_before(VOCAB) + 1e-7);
        expect_exact_draws((lpsd_batch){.top_p = top_p});
        cr_assert(weights[id_of_rank(HEAVY)] > 0 && weights[id_of_rank(HEAVY + 1)] == 0);
        expect_exact_draws(
            (lpsd_batch){.top_p = top_p, .top_p_rule = lpsd_integer(LPSD_TOP_P_WITHIN)});
    }
}

static int32_t best_allowed(void)
{
    int32_t token;
    run_batch(LPSD_OP_SAMPLE, (lpsd_batch){.logits = lpsd_table(logits, LPSD_F32, 1, VOCAB),
                                           .bitmask = lpsd_table(mask, LPSD_U32, 1, VOCAB / 32),
                                           .temperature = lpsd_real(0),
                                           .tokens = lpsd_results(&token, LPSD_I32, 1, 1)});
    return token;
}

/* The best `banned` tokens lie in a tile each, and the next 40 after them. */
static void ban_the_best(uint32_t banned)
{
    memset(logits, 0, sizeof logits);
    memset(mask, 0xFF, sizeof mask);
    for (uint32_t rank = 0; rank < banned + 40; rank++) {
        uint32_t id = rank * TILE + 37;
        logits[id] = 20 - (float)rank / 16;
        mask[id / 32] &= ~((uint32_t)(rank < banned) << id % 32);
    }
}

Test(shortcuts, a_dense_mask_may_ban_the_best_tokens)
{
    for (uint32_t banned = 1; banned <= 120; banned += banned < 20 ? 1 : 50) {
        ban_the_best(banned);
        cr_assert_eq(best_allowed(), (int32_t)(banned * TILE + 37));
        weigh_kept((lpsd_batch){.bitmask = lpsd_table(mask, LPSD_U32, 1, VOCAB / 32),
                                .top_k = lpsd_integer(8)});
        for (uint32_t id = 0; id < VOCAB; id++)
            cr_assert_eq(weights[id] > 0, id % TILE == 37 && id / TILE - banned < 8, "id %u", id);
    }
}

Test(shortcuts, a_dense_mask_may_ban_a_tie_or_a_bad_value)
{
    ban_the_best(1);
    const float banned[] = {logits[TILE + 37], NAN, INFINITY};
    for (size_t i = 0; i < LENGTH(banned); i++) {
        logits[37] = banned[i];
        cr_assert_eq(best_allowed(), TILE + 37);
    }
}

Test(shortcuts, a_dense_mask_may_ban_every_finite_value)
{
    ban_the_best(2);
    for (uint32_t id = 0; id < VOCAB; id++)
        logits[id] = mask[id / 32] >> id % 32 & 1 ? -INFINITY : logits[id];
    cr_assert_eq(best_allowed(), -1);
}

/* How many tokens stood for the row under top-k 8 and a history of every 50th id. */
static uint32_t tokens_adjusted(lpsd_batch batch)
{
    static int32_t history[VOCAB / 50];
    for (size_t i = 0; i < LENGTH(history); i++)
        history[i] = (int32_t)i * 50;
    int32_t token;
    struct task task;
    struct fault fault;
    const struct cpu_ops *ops;
    batch.size = sizeof batch;
    batch.logits = lpsd_table(logits, LPSD_F32, 1, VOCAB);
    batch.history = lpsd_table(history, LPSD_I32, 1, LENGTH(history));
    batch.top_k = lpsd_integer(8);
    batch.tokens = lpsd_results(&token, LPSD_I32, 1, 1);
    cr_assert_eq(task_init(&task, LPSD_OP_SAMPLE, &batch, &fault), LPSD_OK, "%s", fault.message);
    cr_assert_eq(cpu_ops_find(NULL, &ops, &fault), LPSD_OK);
    struct cpu_worker *worker = cpu_worker_new(ops);
    cr_assert_eq(cpu_run(worker, &task, 0, 1, &fault), LPSD_OK);
    uint32_t len = worker->row.len;
    cpu_worker_free(worker);
    return len;
}

Test(shortcuts, raising_penalties_and_ties_keep_the_shortlist)
{
    fill_zipf(1.3);
    cr_assert_lt(tokens_adjusted((lpsd_batch){.presence_penalty = lpsd_real(-0.1)}), 50);
    cr_assert_lt(tokens_adjusted((lpsd_batch){.frequency_penalty = lpsd_real(-0.1)}), 50);
    cr_assert_lt(tokens_adjusted((lpsd_batch){.repetition_penalty = lpsd_real(0.9)}), 50);
    memset(logits, 0, sizeof logits);
    cr_assert_leq(tokens_adjusted((lpsd_batch){.presence_penalty = lpsd_real(0.1)}), TILE);
}
