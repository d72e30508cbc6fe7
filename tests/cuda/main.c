/* The kernel on the harness.
 * usage: cuda-kernel agree|usual|small|changing FIRST_SEED END_SEED
 *        cuda-kernel extremes|counts */
#include <stdio.h>
#include <stdlib.h>

#include "core/batch/array.h"
#include "tests/cuda/counts.h"
#include "tests/cuda/usual.h"
#include "tests/cuda_host/harness.h"
#include "tests/kernels/frozen_trial.h"

#define MULTIPROCESSORS 2
#define SCRATCH_POISON 0xC3

static lpsd_code run_on_harness(const struct round *round, struct fault *fault)
{
    uint32_t max_cluster = harness_has_clusters() ? PLAN_MAX_CLUSTER : 1;
    struct plan_device device = {.multiprocessors = MULTIPROCESSORS,
                                 .max_cluster = max_cluster,
                                 .force_threads = round->threads,
                                 .force_cluster = round->cluster};
    struct launch_plan plan;
    plan_make(&plan, &device, round->jobs, round->job_count);
    if (plan.blocks == 0)
        return LPSD_OK;
    void *scratch = NULL;
    if (plan.scratch_bytes) {
        scratch = malloc(plan.scratch_bytes);
        if (!scratch)
            return fault_set(fault, LPSD_NO_MEMORY, "no memory for scratch");
        memset(scratch, SCRATCH_POISON, plan.scratch_bytes);
    }
    plan.params.scratch = (uintptr_t)scratch;
    struct plan_packed_job packed[ROUND_MAX_JOBS];
    for (uint32_t i = 0; i < round->job_count; i++)
        plan_pack(&packed[i], &round->jobs[i]);
    plan.params.jobs = round->job_count > 1 ? (uintptr_t)packed : 0;

    struct harness_shape shape = {plan.blocks, plan.threads, plan.cluster, plan.shared_bytes};
    const char *error = harness_launch(harness_find(PLAN_KERNEL_NAME), shape, &plan.params);
    free(scratch);
    return error ? fault_set(fault, LPSD_INTERNAL_ERROR, "%s", error) : LPSD_OK;
}

/* A client that writes to its inputs while the kernel runs. It takes back each small change at the
 * next, so that most rows stay valid and go deep. */
struct scribbler {
    const struct task *task;
    struct dice dice;
    uint32_t turns, period;
    uint8_t *byte, old;
};

static void scribble(void *context)
{
    struct scribbler *s = context;
    if (++s->turns % s->period != 0)
        return;
    if (s->byte)
        *s->byte = s->old;
    s->byte = NULL;

    bool any = dice_one_in(&s->dice, 2);
    size_t id = any ? dice_below(&s->dice, ARGUMENT_COUNT) : ARGUMENT_ID(logits);
    const lpsd_array *array = batch_argument(&s->task->args, id);
    uint64_t span = array_span(array);
    if (span == 0 || !argument_is_read(id))
        return;
    uint8_t value = (uint8_t)DICE_PICK(&s->dice, 0, 0x42, 0x7F, 0xC2, 0xFF);
    if (dice_one_in(&s->dice, 20)) {
        memset(array->data, value, span);
        return;
    }
    s->byte = (uint8_t *)array->data + dice_bits(&s->dice) % span;
    s->old = *s->byte;
    *s->byte = value;
}

static bool tokens_are_ids(const struct task *task, struct fault *why)
{
    for (uint32_t at = 0; at < task->count * task->positions; at++) {
        int64_t token =
            array_integer(&task->args.tokens, at / task->positions, at % task->positions, -1);
        if (token < -1 || token >= task->args.logits.cols) {
            fault_format(why, LPSD_INTERNAL_ERROR, "%lld is no token", (long long)token);
            return false;
        }
    }
    return true;
}

static bool changes_are_survived(uint64_t first, uint64_t end, struct fault *why)
{
    bool survived = true;
    for (uint64_t seed = first; seed < end && survived; seed++) {
        struct trial trial;
        lpsd_op op = (lpsd_op)(LPSD_OP_SAMPLE + seed % LPSD_OP_VERIFY);
        bool usual = op_draws(op) && seed % 4 < 2;
        (usual ? frozen_trial_make : trial_make)(&trial, seed, op, 3, usual ? 5000 : 5003);
        if (usual)
            trial_make_usual(&trial);
        /* Only rows in device memory can name one row twice. */
        if (seed % 3 == 0)
            trial.task.args.rows = lpsd_integer(0);
        struct round round = {{{trial.task, 0, trial.task.count}}, 1, 64, 1 + seed % 2};
        struct scribbler scribbler = {.task = &trial.task, .dice = trial.dice};
        scribbler.period = (uint32_t)DICE_PICK(&scribbler.dice, 7, 100, 500);
        harness_meddle(scribble, &scribbler);
        survived = !run_on_harness(&round, why) && tokens_are_ids(&trial.task, why);
        harness_meddle(NULL, NULL);
        trial_free(&trial);
    }
    return survived;
}

static bool check(const char *name, uint64_t first, uint64_t end, struct fault *why)
{
    static const struct round_limits any = {LPSD_MAX_VOCAB, PLAN_MAX_THREADS * PLAN_MAX_CLUSTER};
    static const struct round_limits small = {20011, 128};
    if (strcmp(name, "extremes") == 0)
        return extremes_agree(run_on_harness, why);
    if (strcmp(name, "agree") == 0 && first < end)
        return rounds_agree(run_on_harness, any, first, end, why);
    if (strcmp(name, "counts") == 0)
        return counts_hold(run_on_harness, why);
    if (strcmp(name, "usual") == 0 && first < end)
        return usual_rounds_agree(run_on_harness, any, first, end, why);
    if (strcmp(name, "small") == 0 && first < end)
        return rounds_agree(run_on_harness, small, first, end, why) &&
               usual_rounds_agree(run_on_harness, small, first, end, why);
    if (strcmp(name, "changing") == 0 && first < end)
        return changes_are_survived(first, end, why);
    fault_format(why, LPSD_INVALID_ARGUMENT, "no such check, or no seeds for it");
    return false;
}

int main(int argc, char **argv)
{
    const char *name = argc > 1 ? argv[1] : "";
    uint64_t first = argc > 3 ? strtoull(argv[2], NULL, 0) : 0;
    uint64_t end = argc > 3 ? strtoull(argv[3], NULL, 0) : 0;
    struct fault why;
    if (!check(name, first, end, &why)) {
        fprintf(stderr, "%s %s: %s\n", argv[0], name, why.message);
        return EXIT_FAILURE;
    }
    printf("%s %s: passed\n", argv[0], name);
    return EXIT_SUCCESS;
}
