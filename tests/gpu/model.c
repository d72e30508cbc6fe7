#include "tests/gpu/model.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "tests/kernels/dice.h"

#define DISTINCT_ROWS 8 /* the rest are these, rotated */
#define CHAT_LEADERS 60

const char *const model_shape_names[MODEL_SHAPES] = {"chat", "prose", "flat"};

static float logit_of_rank(enum model_shape shape, uint32_t rank, struct dice *dice)
{
    float noise = (float)dice_normal(dice);
    if (shape == MODEL_CHAT)
        return rank <= CHAT_LEADERS ? 21 - 2.6F * logf((float)rank) : 2.2F * noise;
    if (shape == MODEL_PROSE)
        return 15 - 1.3F * logf((float)rank) + 0.3F * noise;
    return noise;
}

static void fill_row(char *row, uint32_t vocab, size_t size, enum model_shape shape,
                     struct dice *dice)
{
    for (uint32_t i = 0; i < vocab; i++) {
        uint32_t bits = float_bits(logit_of_rank(shape, i + 1, dice));
        uint16_t upper = (uint16_t)(bits >> 16);
        size_t place = dice_below(dice, i + 1); /* shuffles as it goes */
        memmove(row + i * size, row + place * size, size);
        memcpy(row + place * size, size == sizeof bits ? (void *)&bits : (void *)&upper, size);
    }
}

static lpsd_array table_new(lpsd_type type, uint32_t rows, uint32_t cols)
{
    return lpsd_table(rig_host_alloc(lpsd_type_size(type) * rows * cols), type, rows, cols);
}

lpsd_batch model_new(uint32_t rows, uint32_t vocab, lpsd_type type, enum model_shape shape)
{
    static struct dice dice;
    lpsd_batch batch = LPSD_BATCH_INIT;
    batch.logits = table_new(type, rows, vocab);
    batch.bitmask = table_new(LPSD_U32, rows, (vocab + 31) / 32);
    batch.tokens = table_new(LPSD_I32, rows, 1);
    batch.status = table_new(LPSD_I32, rows, 1);
    batch.seed = lpsd_integer((int64_t)dice_bits(&dice));
    model_apply(&batch, &model_settings[0]);

    size_t width = batch.logits.stride;
    for (uint32_t i = 0; i < rows; i++) {
        char *row = (char *)batch.logits.data + i * width;
        if (i < DISTINCT_ROWS) {
            fill_row(row, vocab, lpsd_type_size(type), shape, &dice);
            continue;
        }
        const char *source = row - DISTINCT_ROWS * width;
        size_t turn = dice_below(&dice, vocab) * lpsd_type_size(type);
        memcpy(row, source + turn, width - turn);
        memcpy(row + width - turn, source, turn);
    }
    for (size_t i = 0; i < (size_t)rows * batch.bitmask.cols; i++)
        ((uint32_t *)batch.bitmask.data)[i] = (uint32_t)dice_bits(&dice);
    return batch;
}

void model_free(const lpsd_batch *batch)
{
    free(batch->logits.data);
    free(batch->bitmask.data);
    free(batch->tokens.data);
    free(batch->status.data);
}
