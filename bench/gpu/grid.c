/* Kernel times of the common filters, over sizes, types, shapes and masks. */
#include <stdio.h>

#include "bench/gpu/timer.h"

static const uint32_t vocabs[] = {32000, TARGET_VOCAB, 262144};
static const uint32_t batches[] = {1, 32, 256};

static void narrow(struct task *task, uint32_t rows, bool masked,
                   const struct model_setting *setting)
{
    lpsd_batch *args = &task->args;
    task->count = args->logits.rows = args->bitmask.rows = rows;
    args->tokens.rows = args->status.rows = rows;
    if (!masked)
        args->bitmask = (lpsd_array){0};
    model_apply(args, setting);
}

/* Times the twin's first rows under a setting. */
static double time_setting(const struct twin *twin, uint32_t rows, bool masked,
                           const struct model_setting *setting)
{
    struct twin cell = *twin;
    narrow(&cell.expected, rows, masked, setting);
    narrow(&cell.task, rows, masked, setting);
    twin_run_cpu(&cell);
    timer_check(timer.embedded, &cell, &cell.task.args);
    return timer_measure(&cell.task.args, TIMER_COLD);
}

static void time_line(struct twin *twin, uint32_t rows, bool masked, enum model_shape shape)
{
    lpsd_batch plain = twin->task.args;
    plain.logits.rows = rows;
    double read = timer_measure(&plain, TIMER_READ);
    printf("%7u %4u %-5s %-6s %-5s %9.1f", plain.logits.cols, rows, type_name(plain.logits.type),
           model_shape_names[shape], masked ? "mask" : "none", read);
    double first = 0;
    for (size_t i = 0; i < MODEL_FILTERS; i++) {
        double time = time_setting(twin, rows, masked, &model_settings[i]);
        first = i ? first : time;
        printf(" %14.1f", time);
    }
    printf(" %6.2f\n", first / read);
}

static void time_model(uint32_t vocab, lpsd_type type, enum model_shape shape)
{
    lpsd_batch model = model_new(timer_rows(batches[COUNT(batches) - 1]), vocab, type, shape);
    model.cuda_stream = rig.stream;
    struct twin twin;
    twin_of_batch(&twin, LPSD_OP_SAMPLE, &model, TWIN_DEVICE);
    model_free(&model);
    for (size_t i = 0; i < 2 * COUNT(batches); i++)
        time_line(&twin, timer_rows(batches[i / 2]), i % 2, shape);
    twin_free(&twin);
}

void time_grid(void)
{
    timer_open();
    printf(
        "Median microseconds between device events, with a cold L2. Reading nothing takes %.1f.\n"
        "The last column is the first setting's time in plain reads.\n",
        timer_measure(&(lpsd_batch){0}, TIMER_READ));
    printf("%7s %4s %-5s %-6s %-5s %9s", "V", "B", "type", "shape", "mask", "read");
    for (size_t i = 0; i < MODEL_FILTERS; i++)
        printf(" %14s", model_settings[i].name);
    printf(" %6s\n", "reads");
    for (size_t i = 0; i < COUNT(vocabs); i++) {
        for (int shape = 0; shape < MODEL_SHAPES; shape++) {
            time_model(timer_vocab(vocabs[i]), LPSD_BF16, shape);
            time_model(timer_vocab(vocabs[i]), LPSD_F32, shape);
        }
    }
    lpsd_close(timer.embedded);
}
