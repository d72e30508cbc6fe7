/* Kernel times of every setting at one vocabulary: with a cold L2, a warm one, and in a graph. */
#include <stdio.h>

#include "bench/gpu/timer.h"

#define DRAFTS 3
#define SMALL_WORKSPACE_SHARE 4
#define TARGET_MICROSECONDS 10.0 /* at the smallest batch */
#define TARGET_READS 1.5         /* at the largest */

enum variant {
    USUAL, /* bf16, a mask, and the workspace that lpsd asks for */
    F32_UNMASKED,
    VERIFY,
    SMALL_WORKSPACE,
    NO_WORKSPACE,
    VARIANTS
};

static const char *const variant_names[VARIANTS] = {"", "f32, no mask", "verify 3", "1/4 workspace",
                                                    "no workspace"};
static const uint32_t batches[] = {1, 32, 128, 256};

struct cell {
    struct twin twin;
    lpsd_batch batch; /* the twin's, with the workspace */
};

/* Each round drafts one more of the tokens that are drawn, so that every position counts. */
static void accept_all_drafts(struct twin *twin)
{
    const lpsd_array *drafts = &twin->expected.args.draft_tokens;
    const int32_t *tokens = twin->expected.args.tokens.data;
    for (size_t position = 0; position < DRAFTS; position++) {
        for (size_t i = 0; i < drafts->rows; i++)
            ((int32_t *)drafts->data)[i * DRAFTS + position] = tokens[i * (DRAFTS + 1) + position];
        twin_run_cpu(twin);
    }
    rig_copy(twin->task.args.draft_tokens.data, drafts->data, array_span(drafts));
}

static void cell_open(struct cell *cell, const struct model_setting *setting, enum variant variant,
                      uint32_t outputs)
{
    static const int32_t no_drafts[MODEL_MAX_ROWS][DRAFTS];
    uint32_t positions = variant == VERIFY ? DRAFTS + 1 : 1;
    lpsd_op op = variant == VERIFY ? LPSD_OP_VERIFY : LPSD_OP_SAMPLE;
    lpsd_batch model = model_new(outputs * positions, timer_vocab(TARGET_VOCAB),
                                 variant == F32_UNMASKED ? LPSD_F32 : LPSD_BF16, MODEL_PROSE);
    lpsd_batch batch = model;
    batch.cuda_stream = rig.stream;
    batch.tokens = lpsd_table(model.tokens.data, LPSD_I32, outputs, positions);
    batch.status.rows = outputs;
    if (variant == F32_UNMASKED)
        batch.bitmask = (lpsd_array){0};
    if (variant == VERIFY)
        batch.draft_tokens = lpsd_table(no_drafts, LPSD_I32, outputs, DRAFTS);
    model_apply(&batch, setting);
    twin_of_batch(&cell->twin, op, &batch, TWIN_DEVICE);
    model_free(&model);
    if (variant == VERIFY)
        accept_all_drafts(&cell->twin);

    size_t bytes = 0;
    cell->batch = cell->twin.task.args;
    if (variant != NO_WORKSPACE)
        CHECK_LPSD(lpsd_workspace_size(timer.embedded, op, &cell->batch, &bytes));
    if (variant == SMALL_WORKSPACE && outputs >= SMALL_WORKSPACE_SHARE)
        bytes /= SMALL_WORKSPACE_SHARE;
    cell->batch.workspace = lpsd_workspace(rig_device_alloc(bytes), bytes);
}

static void cell_close(struct cell *cell)
{
    rig_device_free(cell->batch.workspace.data);
    twin_free(&cell->twin);
}

static void print_target(const struct model_setting *setting, uint32_t outputs, double time,
                         double reads)
{
    bool has_target =
        setting->draw == LPSD_DRAW_RACE || (setting->top_k == 50 && setting->top_p < 1);
    if (rig.stand_in || !has_target || setting->extend)
        return;
    if (outputs == batches[0])
        printf("  %s %.0f us", time <= TARGET_MICROSECONDS ? "within" : "OVER",
               TARGET_MICROSECONDS);
    if (outputs == batches[COUNT(batches) - 1])
        printf("  %s %.1f reads", reads <= TARGET_READS ? "within" : "OVER", TARGET_READS);
}

static void time_setting(const struct model_setting *setting, enum variant variant)
{
    for (size_t i = 0; i < COUNT(batches); i++) {
        struct cell cell;
        uint32_t outputs = timer_rows(batches[i]);
        cell_open(&cell, setting, variant, outputs);
        timer_check(timer.embedded, &cell.twin, &cell.batch);
        double read = timer_measure(&cell.batch, TIMER_READ);
        double cold = timer_measure(&cell.batch, TIMER_COLD);
        double warm = timer_measure(&cell.batch, TIMER_WARM);
        double graph = timer_measure(&cell.batch, TIMER_GRAPH);
        printf("%-14s %-13s %4u %9.1f %9.1f %9.1f %9.1f %6.2f", setting->name,
               variant_names[variant], outputs, read, cold, warm, graph, cold / read);
        if (variant == USUAL)
            print_target(setting, outputs, cold, cold / read);
        printf("\n");
        cell_close(&cell);
    }
}

void time_cells(void)
{
    timer_open();
    printf(
        "Median microseconds between device events: V=%u, bf16, prose and a mask, unless noted.\n"
        "Reading nothing takes %.1f. \"reads\" is the cold time in plain reads of the logits.\n"
        "The targets at the right are an H100's.\n",
        timer_vocab(TARGET_VOCAB), timer_measure(&(lpsd_batch){0}, TIMER_READ));
    printf("%-28s %4s %9s %9s %9s %9s %6s\n", "setting", "B", "read", "cold L2", "warm L2", "graph",
           "reads");
    for (size_t i = 0; i < MODEL_SETTINGS; i++)
        time_setting(&model_settings[i], USUAL);
    time_setting(model_setting("k+p hf"), F32_UNMASKED);
    time_setting(model_setting("k+p hf"), VERIFY);
    time_setting(model_setting("race top-p"), VERIFY);
    time_setting(model_setting("server"), SMALL_WORKSPACE);
    time_setting(model_setting("server"), NO_WORKSPACE);
    lpsd_close(timer.embedded);
}

/* One launch for each line that it prints. The sampler is passed by, since its self-check's
 * launches would be profiled too. */
void launch_profiled_cells(void)
{
    static const char *const names[] = {"k+p hf", "race top-p", "server"};
    timer_open();
    for (size_t i = 0; i < 2 * COUNT(names); i++) {
        struct cell cell;
        uint32_t outputs = timer_rows(batches[i % 2 ? COUNT(batches) - 1 : 0]);
        cell_open(&cell, model_setting(names[i / 2]), USUAL, outputs);
        printf("launch %zu: %s, B=%u\n", i, names[i / 2], outputs);
        CHECK_GPU(gpu_launch(rig.gpu, &cell.twin.task, false, NO_DEADLINE, &rig.fault));
        CHECK_CUDA(rig.cuStreamSynchronize(rig.stream));
        twin_check(&cell.twin);
        cell_close(&cell);
    }
    lpsd_close(timer.embedded);
}
