/* The settings that the checks run at real sizes, and that the benchmark times. */
#include <string.h>

#include "core/batch/array.h"
#include "tests/gpu/model.h"
#include "tests/kernels/dice.h"

#define HISTORY 2048
#define LOGPROBS 5

static void add_history(lpsd_batch *batch)
{
    static int32_t ids[MODEL_MAX_ROWS * HISTORY];
    struct dice dice = {0};
    uint32_t length = min_u32(HISTORY, batch->logits.cols);
    batch->history = lpsd_table(ids, LPSD_I32, batch->status.rows, length);
    for (size_t i = 0; i < (size_t)batch->history.rows * length; i++)
        ids[i] = (int32_t)dice_below(&dice, batch->logits.cols);
}

static void add_penalties(lpsd_batch *batch)
{
    add_history(batch);
    batch->repetition_penalty = lpsd_real(1.1);
    batch->frequency_penalty = lpsd_real(0.2);
}

static void add_logprobs(lpsd_batch *batch)
{
    static float chosen[MODEL_MAX_ROWS];
    static float values[MODEL_MAX_ROWS][LOGPROBS];
    static int32_t ids[MODEL_MAX_ROWS][LOGPROBS];
    batch->logprob = lpsd_results(chosen, LPSD_F32, batch->status.rows, 1);
    batch->top_logprobs = lpsd_results(values, LPSD_F32, batch->status.rows, LOGPROBS);
    batch->top_ids = lpsd_results(ids, LPSD_I32, batch->status.rows, LOGPROBS);
}

static void add_rules(lpsd_batch *batch)
{
    static const int32_t bad_words[] = {3, -1, 5, 7, -1};
    add_history(batch);
    batch->bad_words = lpsd_table(bad_words, LPSD_I32, 1, sizeof bad_words / sizeof *bad_words);
    batch->no_repeat_ngram_size = lpsd_integer(3);
    batch->dry_multiplier = lpsd_real(0.8);
}

static void add_typical(lpsd_batch *batch)
{
    batch->typical_p = lpsd_real(0.95);
}

/* A server passes a column for each slot at every step, even where no request uses it. */
static void add_idle_columns(lpsd_batch *batch)
{
    static const float zeros[MODEL_MAX_ROWS];
    static const int32_t no_ids[MODEL_MAX_ROWS];
    static float ones[MODEL_MAX_ROWS];
    static int32_t slots[MODEL_MAX_ROWS];
    for (int32_t i = 0; i < MODEL_MAX_ROWS; i++) {
        ones[i] = 1;
        slots[i] = (int32_t)batch->status.rows - 1 - i;
    }
    add_history(batch);
    batch->slots = lpsd_column(slots, LPSD_I32, batch->status.rows);
    batch->repetition_penalty = lpsd_column(ones, LPSD_F32, MODEL_MAX_ROWS);
    batch->frequency_penalty = batch->presence_penalty =
        lpsd_column(zeros, LPSD_F32, MODEL_MAX_ROWS);
    batch->bias_ids = batch->bad_words = lpsd_table(no_ids, LPSD_I32, MODEL_MAX_ROWS, 1);
    batch->bias_values = lpsd_table(zeros, LPSD_F32, MODEL_MAX_ROWS, 1);
    batch->bias_len = batch->bad_words_len = lpsd_column(no_ids, LPSD_I32, MODEL_MAX_ROWS);
    batch->error_token = lpsd_integer(0);
}

static void add_all_idle_columns(lpsd_batch *batch)
{
    add_idle_columns(batch);
    batch->typical_p = batch->repetition_penalty;
    batch->dry_multiplier = batch->xtc_probability = batch->presence_penalty;
}

#define JOINT LPSD_ORDER_JOINT
#define HF LPSD_ORDER_HF
#define CDF LPSD_DRAW_CDF
#define RACE LPSD_DRAW_RACE

const struct model_setting model_settings[MODEL_SETTINGS] = {
    {"k+p hf", 0.8, 50, 0.9, 0, HF, CDF, NULL},
    {"greedy", 0, 0, 1, 0, JOINT, CDF, NULL},
    {"min-p", 0.8, 0, 1, 0.05, JOINT, CDF, NULL},
    {"no filter", 0.8, 0, 1, 0, JOINT, CDF, NULL},
    {"top-p", 0.8, 0, 0.9, 0, JOINT, CDF, NULL},
    {"k+p joint", 0.8, 50, 0.9, 0, JOINT, CDF, NULL},
    {"race", 0.8, 0, 1, 0, JOINT, RACE, NULL},
    {"race top-p", 0.8, 0, 0.9, 0, JOINT, RACE, NULL},
    {"race k+p joint", 0.8, 50, 0.9, 0, JOINT, RACE, NULL},
    {"race k+p hf", 0.8, 50, 0.9, 0, HF, RACE, NULL},
    {"race min-p", 0.8, 0, 1, 0.05, JOINT, RACE, NULL},
    {"top-k 1000", 0.8, 1000, 0.9, 0, HF, CDF, NULL},
    {"penalties", 0.8, 50, 0.9, 0, HF, CDF, add_penalties},
    {"race penalties", 0.8, 0, 0.9, 0, JOINT, RACE, add_penalties},
    {"5 logprobs", 0.8, 50, 0.9, 0, HF, CDF, add_logprobs},
    {"bans and DRY", 0.8, 50, 0.9, 0, HF, CDF, add_rules},
    {"typical-p", 0.8, 0, 1, 0, HF, CDF, add_typical},
    {"server", 0.8, 50, 0.9, 0, HF, RACE, add_idle_columns},
    {"server, all", 0.8, 50, 0.9, 0, HF, RACE, add_all_idle_columns},
};

const struct model_setting *model_setting(const char *name)
{
    for (size_t i = 0; i < MODEL_SETTINGS; i++)
        if (strcmp(model_settings[i].name, name) == 0)
            return &model_settings[i];
    FAIL("no setting is called %s", name);
}

void model_apply(lpsd_batch *batch, const struct model_setting *setting)
{
    batch->temperature = lpsd_real(setting->temperature);
    batch->top_k = lpsd_integer(setting->top_k);
    batch->top_p = lpsd_real(setting->top_p);
    batch->min_p = lpsd_real(setting->min_p);
    batch->order = lpsd_integer(setting->order);
    batch->draw = lpsd_integer(setting->draw);
    if (setting->extend) {
        CHECK(batch->status.rows <= MODEL_MAX_ROWS);
        setting->extend(batch);
    }
}
