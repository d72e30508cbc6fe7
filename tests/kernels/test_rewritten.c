/* A client may rewrite whole rows in mid-call. A path that does so between its passes reaches every
 * such moment, with no thread and no luck. */
#include <stdlib.h>

#include "core/batch/array.h"
#include "kernels/cpu/view.h"
#include "tests/kernels/checks.h"
#include "tests/kernels/run.h"
#include "tests/kernels/trial.h"

#define TRIALS 450
#define ROUNDS 12
#define OUTPUTS 2

TestSuite(rewritten, .timeout = 240);

static const struct cpu_ops *real;
static const struct task *task;
static struct dice dice = {7, 0};

/* Now and then fills an input, or a stretch of it, with one pattern. */
static void scribble(void)
{
    if (!dice_one_in(&dice, 8))
        return;
    const lpsd_batch *args = &task->args;
    const lpsd_array *others[] = {&args->bitmask, &args->draft_probs, &args->history,
                                  &args->draft_tokens};
    const lpsd_array *array = dice_one_in(&dice, 4) ? others[dice_below(&dice, 4)] : &args->logits;
    uint32_t words = (uint32_t)(array_span(array) / sizeof(uint32_t));
    uint32_t from = dice_one_in(&dice, 2) ? 0 : dice_below(&dice, words + 1);
    uint32_t end = dice_one_in(&dice, 2) ? words : dice_below(&dice, words + 1);
    uint32_t bits = (uint32_t)DICE_PICK(&dice, 0, 1, 0x7F800000, 0xFF800000, 0xFFFFFFFF, 0x7F7FFFFF,
                                        0xFF7FFFFF, 0x42004200, 0x7C007C00, 0xFC00FC00, 0xFF80FF80);
    for (size_t at = from; at < end; at++)
        memcpy((char *)array->data + at * sizeof bits, &bits, sizeof bits);
}

static bool tile_max(struct view *view)
{
    bool numbers = real->tile_max(view);
    scribble();
    return numbers;
}

static uint64_t weigh_tiles(const struct view *view, const uint32_t *tiles, uint32_t count,
                            const struct weigher *weigher)
{
    uint64_t total = real->weigh(view, tiles, count, weigher);
    scribble();
    return total;
}

static struct split split_tiles(const struct view *view, const uint32_t *tiles, uint32_t count,
                                float low, float pivot, float *out)
{
    scribble();
    struct split split = real->split(view, tiles, count, low, pivot, out);
    scribble();
    return split;
}

static struct winner race_view(const struct view *view, const struct race *race, float *noises,
                               float *bounds, uint32_t *tiles)
{
    scribble();
    struct winner winner = real->race(view, race, noises, bounds, tiles);
    scribble();
    return winner;
}

/* A value may also change between its test and its copy. */
static uint32_t gather(const struct view *view, const uint32_t *tiles, uint32_t count,
                       float threshold, float *values, uint32_t *ids)
{
    uint32_t len = real->gather(view, tiles, count, threshold, values, ids);
    if (dice_one_in(&dice, 10))
        for (uint32_t at = 0, step = 1 + dice_below(&dice, 3); at < len; at += step)
            values[at] = (float)DICE_PICK(&dice, NAN, INFINITY, -INFINITY);
    scribble();
    return len;
}

static uint32_t strays(const lpsd_array *ids)
{
    uint32_t count = 0;
    for (uint32_t at = 0; array_present(ids) && at < ids->rows * ids->cols; at++) {
        int64_t id = array_integer(ids, at / ids->cols, at % ids->cols, -1);
        count += id < -1 || id >= task->args.logits.cols;
    }
    return count;
}

Test(rewritten, every_id_stays_inside_the_vocabulary)
{
    struct fault fault;
    const struct cpu_ops *isas[MOST_ISAS];
    size_t count = isas_under_test(isas);
    for (uint64_t seed = 0; seed < TRIALS; seed++) {
        real = isas[seed / LPSD_OP_VERIFY % count];
        struct cpu_ops ops = *real;
        ops.tile_max = tile_max;
        ops.weigh = weigh_tiles;
        ops.split = split_tiles;
        ops.gather = gather;
        ops.race = race_view;
        struct trial trial;
        uint32_t vocab = (uint32_t)DICE_PICK(&dice, 1, 100, 129, 1000, 4224, 9001, 20000);
        trial_make(&trial, seed, (lpsd_op)(LPSD_OP_SAMPLE + seed % LPSD_OP_VERIFY), OUTPUTS, vocab);
        task = &trial.task;
        size_t bytes = array_span(&task->args.logits);
        void *logits = malloc(bytes);
        struct cpu_worker *worker = cpu_worker_new(&ops);
        cr_assert(logits && worker);
        memcpy(logits, task->args.logits.data, bytes);
        for (int round = 0; round < ROUNDS; round++) {
            memcpy(task->args.logits.data, logits, bytes);
            cr_assert_eq(cpu_run(worker, task, 0, OUTPUTS, &fault), LPSD_OK);
            cr_assert_eq(strays(&task->args.tokens) + strays(&task->args.top_ids), 0);
        }
        cpu_worker_free(worker);
        free(logits);
        trial_free(&trial);
    }
}
