/* The kernel against the CPU, weights and sums included, wherever the arrays lie. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "core/base/clock.h"
#include "core/batch/array.h"
#include "kernels/cuda/plan.h"
#include "tests/cuda/rounds.h"
#include "tests/gpu/checks.h"
#include "tests/kernels/trial.h"

#define RANDOM_ROUNDS 100
#define RANDOM_OUTPUTS 6
#define MODEL_VOCAB_STEP 64 /* models pad to it, and the kernel has other code for such rows */
#define MERGED_TASKS 4
#define MANY_JOBS (PLAN_MAX_JOBS + 3)

void check_self(void)
{
    struct gpu *gpu;
    rig_open();
    CHECK_GPU(gpu_open(gpu_info(rig.gpu)->uuid_text, &gpu, &rig.fault));
    printf("the most blocks in a cluster: %d\n", gpu_info(gpu)->max_cluster);
    CHECK_GPU(gpu_self_check(gpu, &rig.fault));
    gpu_close(gpu);
}

static void run_jobs(struct gpu_job *jobs, size_t count)
{
    gpu_run(rig.gpu, jobs, count);
    for (size_t i = 0; i < count; i++)
        CHECK_GPU(jobs[i].code);
}

static struct gpu_job job_of(const struct task *task, uint32_t begin, uint32_t end)
{
    return (struct gpu_job){.task = task, .begin = begin, .end = end, .fault = &rig.fault};
}

static void launch_and_check(struct twin *twin)
{
    twin->task.args.cuda_stream = rig.stream;
    CHECK_GPU(gpu_launch(rig.gpu, &twin->task, false, NO_DEADLINE, &rig.fault));
    CHECK_CUDA(rig.cuStreamSynchronize(rig.stream));
    twin_check(twin);
    twin_free(twin);
}

/* Indexes that task_check would have refused, as if a client had changed them afterwards. */
static void spoil_indexes(struct trial *trial, int32_t *list_rows)
{
    struct task *task = &trial->task;
    lpsd_batch *args = &task->args;
    for (uint32_t i = 0; i < task->count; i++)
        list_rows[i] = (int32_t)dice_below(&trial->dice, task->count + 3) - 2;
    if (array_present(&args->history))
        args->history_rows = args->bias_rows = lpsd_column(list_rows, LPSD_I32, task->count);
    const lpsd_array *indexes[] = {&args->rows,          &args->mask_rows, &task->grammar_rows,
                                   &args->history_start, &args->bias_len,  NULL};
    for (size_t i = 0; indexes[i]; i++)
        array_store_integer(indexes[i], dice_below(&trial->dice, task->count), 0,
                            (int64_t)DICE_PICK(&trial->dice, -2, -99, 1 << 30));
}

typedef int32_t list_columns[LIST_COLUMNS][RANDOM_OUTPUTS];

/* Gives each output some row of a list's table, and a stretch of that row. */
static void divide_list(struct trial *trial, lpsd_array *table, list_columns columns)
{
    for (uint32_t i = 0; i < RANDOM_OUTPUTS; i++) {
        uint32_t start = dice_below(&trial->dice, table->cols + 1);
        columns[0][i] = (int32_t)dice_below(&trial->dice, table->rows + 1) - 1;
        columns[1][i] = (int32_t)start;
        columns[2][i] = (int32_t)dice_below(&trial->dice, table->cols - start + 1);
    }
    bool slotted = array_present(&trial->task.args.slots);
    for (size_t i = 0; i < LIST_COLUMNS; i++)
        table[1 + i] = lpsd_column(columns[i], LPSD_I32, slotted ? 1 : trial->task.count);
}

/* What a trial always leaves at its default. */
static void vary_defaults(struct trial *trial)
{
    static list_columns columns[ARGUMENT_COUNT];
    lpsd_batch *args = &trial->task.args;
    for (size_t id = 0; id < ARGUMENT_COUNT; id++)
        if (argument_table[id].flags & ARGUMENT_LIST && array_present(batch_argument(args, id)))
            divide_list(trial, batch_argument(args, id), columns[id]);
    args->stream = lpsd_integer((int64_t)dice_bits(&trial->dice));
    if (array_present(&args->mirostat)) {
        args->mirostat_tau = lpsd_real(3);
        args->mirostat_eta = lpsd_real(0.25);
    }
    if (array_present(&args->adaptive_target))
        args->adaptive_decay = lpsd_real(0.5);
    if (!array_present(&args->draw))
        args->draw = lpsd_integer(LPSD_DRAW_RACE);
}

static void make_random(struct twin *twin, struct dice *dice)
{
    lpsd_op op = LPSD_OP_SAMPLE + dice_below(dice, LPSD_OP_VERIFY);
    uint32_t vocab = 1 + dice_below(dice, rig.stand_in || dice_below(dice, 4) ? 700 : 70000);
    if (dice_one_in(dice, 3))
        vocab = (vocab + MODEL_VOCAB_STEP - 1) / MODEL_VOCAB_STEP * MODEL_VOCAB_STEP;
    uint32_t outputs = 1 + dice_below(dice, RANDOM_OUTPUTS);
    struct trial trial;
    int32_t list_rows[RANDOM_OUTPUTS];
    trial_make(&trial, dice_bits(dice), op, outputs, vocab);
    if (dice_one_in(dice, 3))
        spoil_indexes(&trial, list_rows);
    else if (dice_one_in(dice, 2))
        vary_defaults(&trial);
    twin_make(twin, &trial.task, dice_one_in(dice, 2) ? TWIN_HOST : TWIN_MIXED);
    trial_free(&trial);
}

static void note_arguments(const struct task *task, bool *seen)
{
    for (size_t id = 0; id < ARGUMENT_COUNT; id++)
        seen[id] |= array_present(batch_argument(&task->args, id));
}

/* So that a new argument cannot stay unchecked. Two never reach a kernel as arguments. */
static void check_all_seen(const bool *seen)
{
    int missing = 0;
    for (size_t id = 0; id < ARGUMENT_COUNT; id++) {
        if (seen[id] || id == ARGUMENT_ID(constraints) || id == ARGUMENT_ID(workspace))
            continue;
        printf("no random batch had the argument %s\n", argument_name(id));
        missing++;
    }
    CHECK(missing == 0);
}

static void force_random_shape(struct dice *dice)
{
    uint32_t threads = 32U << dice_below(dice, rig.stand_in ? 2 : 6);
    uint32_t cluster = 1U << dice_below(dice, rig.stand_in ? 2 : 4);
    bool planned = !rig.stand_in && dice_one_in(dice, 2);
    gpu_force_shape(rig.gpu, planned ? 0 : threads, planned ? 0 : cluster);
}

/* Each round launches one task alone, and then the halves of several others together. */
void check_random(void)
{
    rig_open();
    struct dice dice = {0};
    bool seen[ARGUMENT_COUNT] = {0};
    for (int round = 0; round < RANDOM_ROUNDS; round++) {
        struct twin twins[MERGED_TASKS];
        struct gpu_job jobs[2 * MERGED_TASKS];
        force_random_shape(&dice);
        make_random(&twins[0], &dice);
        launch_and_check(&twins[0]);
        for (int i = 0; i < MERGED_TASKS; i++) {
            make_random(&twins[i], &dice);
            const struct task *task = &twins[i].task;
            note_arguments(task, seen);
            uint32_t middle = dice_below(&dice, task->count + 1);
            jobs[i] = job_of(task, middle, task->count);
            jobs[MERGED_TASKS + i] = job_of(task, 0, middle);
        }
        run_jobs(jobs, sizeof jobs / sizeof *jobs);
        for (int i = 0; i < MERGED_TASKS; i++) {
            twin_check(&twins[i]);
            twin_free(&twins[i]);
        }
    }
    check_all_seen(seen);
}

static lpsd_code run_round(const struct round *round, struct fault *fault)
{
    struct gpu_job jobs[ROUND_MAX_JOBS];
    for (uint32_t i = 0; i < round->job_count; i++)
        jobs[i] = job_of(&round->jobs[i].task, round->jobs[i].begin, round->jobs[i].end);
    (void)fault;
    gpu_force_shape(rig.gpu, round->threads, round->cluster);
    run_jobs(jobs, round->job_count);
    return LPSD_OK;
}

/* The kernel's own suite, of which the harness has already run much more. */
void check_rounds(void)
{
    rig_open();
    struct round_limits limits = {LPSD_MAX_VOCAB, PLAN_MAX_THREADS * PLAN_MAX_CLUSTER};
    if (!rounds_agree(run_round, limits, 0, rig.stand_in ? 5 : 500, &rig.fault) ||
        !usual_rounds_agree(run_round, limits, 0, rig.stand_in ? 3 : 500, &rig.fault) ||
        (!rig.stand_in && !extremes_agree(run_round, &rig.fault)))
        FAIL("%s", rig.fault.message);
}

static void check_size(uint32_t rows, uint32_t vocab, lpsd_type type, enum model_shape shape)
{
    lpsd_batch model = model_new(rows, vocab, type, shape);
    uint64_t *trace = rig_host_alloc(sizeof *trace * TRACE_COLS * rows);
    uint64_t *weights = rig_host_alloc(sizeof *weights * vocab);
    /* On the stand-in, the shapes share the settings among them. */
    for (size_t i = rig.stand_in ? shape : 0; i < MODEL_SETTINGS;
         i += rig.stand_in ? MODEL_SHAPES : 1) {
        struct task task;
        struct twin twin;
        lpsd_batch batch = model;
        model_apply(&batch, &model_settings[i]);
        CHECK_GPU(task_init(&task, LPSD_OP_SAMPLE, &batch, &rig.fault));
        /* A call that asks for the weights may take other code than a user's does. */
        twin_make(&twin, &task, TWIN_DEVICE);
        launch_and_check(&twin);
        task.trace = lpsd_table(trace, LPSD_U64, rows, TRACE_COLS);
        if (rows == 1)
            task.weights = lpsd_table(weights, LPSD_U64, 1, vocab);
        twin_make(&twin, &task, TWIN_DEVICE);
        launch_and_check(&twin);
    }
    free(trace);
    free(weights);
    model_free(&model);
}

/* The planner's own choices, from one row in a cluster to many rows in a block each. */
void check_sizes(void)
{
    rig_open();
    for (int shape = 0; shape < MODEL_SHAPES; shape++) {
        check_size(1, rig.stand_in ? 32000 : 128256, LPSD_BF16, shape);
        if (rig.stand_in)
            continue;
        check_size(1, LPSD_MAX_VOCAB, LPSD_F32, shape);
        check_size(7, 50257, LPSD_F32, shape);
        check_size(32, 262144, LPSD_BF16, shape);
        check_size(MODEL_MAX_ROWS, 32000, LPSD_BF16, shape);
    }
}

/* Wide rows of which only the start is valid: much to stage, and little to compute. */
static lpsd_batch wide_model(uint32_t rows, uint32_t vocab)
{
    lpsd_batch model = model_new(rows, SMALL_VOCAB, LPSD_F32, MODEL_FLAT);
    lpsd_array narrow = model.logits;
    model.logits = lpsd_table(rig_host_alloc(sizeof(float) * rows * vocab), LPSD_F32, rows, vocab);
    for (uint32_t i = 0; i < rows; i++)
        memcpy((char *)model.logits.data + i * model.logits.stride,
               (char *)narrow.data + i * narrow.stride, narrow.stride);
    free(narrow.data);
    model.valid_vocab = lpsd_integer(SMALL_VOCAB);
    return model;
}

static void stage_in_pieces(void)
{
    static const int32_t backwards[] = {4, 3, -1, 1, 0};
    const uint32_t rows = sizeof backwards / sizeof *backwards;
    lpsd_batch model = wide_model(rows, LPSD_MAX_VOCAB / 2);
    CHECK(array_span(&model.logits) > GPU_STAGE_SIZE);
    struct twin twin;
    twin_of_batch(&twin, LPSD_OP_SAMPLE, &model, TWIN_HOST);
    launch_and_check(&twin);
    model.rows = lpsd_column(backwards, LPSD_I32, rows);
    twin_of_batch(&twin, LPSD_OP_SAMPLE, &model, TWIN_HOST);
    launch_and_check(&twin);
    model_free(&model);
}

static void stage_one_large_output(void)
{
    static const int32_t drafts[] = {5, 6};
    lpsd_batch model = wide_model(3, LPSD_MAX_VOCAB);
    lpsd_batch batch = model;
    batch.draft_tokens = lpsd_table(drafts, LPSD_I32, 1, 2);
    batch.tokens = lpsd_table(model.tokens.data, LPSD_I32, 1, 3);
    batch.status.rows = 1;
    struct twin twin;
    twin_of_batch(&twin, LPSD_OP_VERIFY, &batch, TWIN_HOST);
    launch_and_check(&twin);
    model_free(&model);
}

/* Overlapping rows make a huge table out of little memory. With `rows` on the device, the host
 * cannot tell which of them to copy. */
static void refuse_one_huge_output(void)
{
    const size_t row_bytes = sizeof(float) * LPSD_MAX_VOCAB;
    int32_t token = 0;
    lpsd_batch batch = LPSD_BATCH_INIT;
    batch.logits = lpsd_table(rig_host_alloc(2 * row_bytes), LPSD_F32,
                              GPU_OUTPUT_LIMIT / row_bytes + 1, LPSD_MAX_VOCAB);
    batch.logits.stride = sizeof(float);
    batch.rows = lpsd_column(rig_device_alloc(sizeof(int32_t)), LPSD_I32, 1);
    batch.rows.place = LPSD_CUDA;
    batch.tokens = lpsd_column(&token, LPSD_I32, 1);
    struct task task;
    CHECK_GPU(task_init(&task, LPSD_OP_SAMPLE, &batch, &rig.fault));
    CHECK(gpu_launch(rig.gpu, &task, false, NO_DEADLINE, &rig.fault) == LPSD_INVALID_ARGUMENT);
    CHECK(strstr(rig.fault.message, "one output needs more than"));
    rig_device_free(batch.rows.data);
    free(batch.logits.data);
}

static void stage_many_jobs(void)
{
    lpsd_batch model = model_new(MANY_JOBS, 97, LPSD_BF16, MODEL_FLAT);
    struct twin twin;
    twin_of_batch(&twin, LPSD_OP_SAMPLE, &model, TWIN_HOST);
    struct gpu_job jobs[MANY_JOBS];
    for (uint32_t i = 0; i < MANY_JOBS; i++)
        jobs[i] = job_of(&twin.task, i, i + 1);
    run_jobs(jobs, MANY_JOBS);
    twin_check(&twin);
    twin_free(&twin);
    model_free(&model);
}

void check_staging(void)
{
    rig_open();
    stage_in_pieces();
    stage_one_large_output();
    refuse_one_huge_output();
    stage_many_jobs();
}
