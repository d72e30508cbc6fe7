/* The sampler and the batch that the embedded checks share. */
#include "tests/gpu/checks.h"

lpsd_sampler *step_open_sampler(void)
{
    lpsd_sampler *sampler;
    rig_open();
    CHECK_LPSD(lpsd_embedded(NULL, &sampler));
    return sampler;
}

void step_make(struct twin *twin, enum twin_place place, CUstream stream)
{
    static const int32_t history[] = {7, 500, 7, 1002};
    static const int64_t offsets[SMALL_ROWS] = {0, 1, 2, 3, 4};
    lpsd_batch model = model_new(SMALL_ROWS, SMALL_VOCAB, LPSD_BF16, MODEL_FLAT);
    model.history = lpsd_table(history, LPSD_I32, 1, sizeof history / sizeof *history);
    model.frequency_penalty = lpsd_real(-2);
    model.offset = lpsd_column(offsets, LPSD_I64, SMALL_ROWS);
    model.cuda_stream = stream;
    twin_of_batch(twin, LPSD_OP_SAMPLE, &model, place);
    model_free(&model);
}
