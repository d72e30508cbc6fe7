#include "clients/lpsctl/sampling/filter_trace.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "clients/lpsctl/base/errors.h"

#define NOT_CUT UINT8_MAX

/* A greedy row has this stage in place of its filters. */
static const struct row_stage GREEDY = {"greedy", STAGE_KEEPS_PREFIX, ARGUMENT_ID(temperature),
                                        ARGUMENT_ID(temperature)};

struct tracer {
    struct filter_trace *trace;
    struct ctl_job *job;
    lpsd_batch whole; /* the row with all of its arguments */
    lpsd_batch part;  /* with those of the stages so far */
    struct tensor input;
    struct tensor copy; /* for lpsd_filter to write on */
    uint8_t *cut_by;    /* for each token, the index of the stage that removed it */
    int32_t status;
};

static void step_copy(const struct row_stage *step, const lpsd_batch *from, lpsd_batch *to)
{
    for (size_t id = step->first; id <= step->last; id++)
        *batch_argument(to, id) = *batch_argument(from, id);
}

static lpsd_code tracer_filter(struct tracer *tracer)
{
    memcpy(tracer->copy.data, tracer->input.data,
           tracer->input.cols * lpsd_type_size(tracer->input.type));
    lpsd_batch batch = tracer->part;
    batch.logits = tensor_table(&tracer->copy);
    for (size_t id = 0; id < ARGUMENT_COUNT; id++)
        if (!(argument_table[id].ops & BIT(LPSD_OP_FILTER)))
            *batch_argument(&batch, id) = (lpsd_array){0};
    return fault_from_library(tracer->job->fault, lpsd_filter(tracer->job->sampler, &batch));
}

/* Records a stage that leaves what `row` keeps, or nothing if `row` is NULL. */
static void tracer_record(struct tracer *tracer, struct traced_stage stage,
                          const struct tensor *row)
{
    struct filter_trace *trace = tracer->trace;
    for (uint32_t id = 0; id < tracer->input.cols; id++) {
        if (row && job_is_kept(tracer->job, row, id))
            stage.kept++;
        else if (tracer->cut_by[id] == NOT_CUT)
            tracer->cut_by[id] = (uint8_t)trace->stage_count;
    }
    if (!stage.is_filter)
        trace->allowed = stage.kept;
    trace->stages[trace->stage_count++] = stage;
}

static lpsd_code tracer_step(struct tracer *tracer, const struct row_stage *step)
{
    bool is_filter = step->kind != STAGE_BANS;
    const lpsd_array *argument = batch_argument(&tracer->whole, step->first);
    if (argument->place == LPSD_ABSENT || tracer->status == LPSD_ROW_EMPTY)
        return LPSD_OK;
    step_copy(step, &tracer->whole, &tracer->part);
    TRY(tracer_filter(tracer));
    bool has_setting = (is_filter && step != &GREEDY) || step->first == ARGUMENT_ID(valid_vocab);
    struct traced_stage stage = {step->name, has_setting ? array_real(argument, 0, NAN) : NAN,
                                 is_filter, 0};
    /* A NaN logit makes lpsd_filter fail until a stage bans that token. The stages before it cannot
     * be recorded, so their bans are counted with that stage's. */
    if (tracer->status == LPSD_ROW_OK || tracer->status == LPSD_ROW_EMPTY)
        tracer_record(tracer, stage, tracer->status == LPSD_ROW_OK ? &tracer->copy : NULL);
    return LPSD_OK;
}

static lpsd_code tracer_find_stages(struct tracer *tracer)
{
    lpsd_order order = (lpsd_order)array_integer(&tracer->whole.order, 0, 0, LPSD_ORDER_JOINT);
    bool greedy = array_real(&tracer->whole.temperature, 0, 1) <= 0;

    lpsd_batch bare = LPSD_BATCH_INIT;
    tracer->part = tracer->whole;
    for (unsigned i = 0; i < STAGE_COUNT; i++)
        step_copy(stage_at(order, i), &bare, &tracer->part);
    if (greedy)
        step_copy(&GREEDY, &bare, &tracer->part);

    tracer_record(tracer, (struct traced_stage){"input", NAN, false, 0}, &tracer->input);
    tracer->status = tracer->trace->allowed ? LPSD_ROW_OK : LPSD_ROW_EMPTY;
    for (unsigned i = 0; i < STAGE_COUNT; i++)
        if (!greedy || stage_at(order, i)->kind == STAGE_BANS)
            TRY(tracer_step(tracer, stage_at(order, i)));
    return greedy ? tracer_step(tracer, &GREEDY) : LPSD_OK;
}

static struct candidate tracer_candidate(const struct tracer *tracer, int64_t id, int64_t rank,
                                         float logprob)
{
    uint8_t stage = tracer->cut_by[id];
    return (struct candidate){.id = id,
                              .rank = rank,
                              .value = tensor_real(&tracer->input, (size_t)id),
                              .before = exp((double)logprob),
                              .cut_by = stage == NOT_CUT ? NULL : &tracer->trace->stages[stage]};
}

struct ranked_tokens {
    int32_t token;
    int32_t rank;
    float logprob;
    int32_t ids[LPSD_MAX_LOGPROBS];
    float logprobs[LPSD_MAX_LOGPROBS];
};

static lpsd_code tracer_rank(struct tracer *tracer, lpsd_batch batch, lpsd_logprobs_mode mode,
                             uint32_t top, struct ranked_tokens *ranking)
{
    batch.logprobs_mode = lpsd_integer(mode);
    batch.tokens = lpsd_column(&ranking->token, LPSD_I32, 1);
    batch.rank = lpsd_column(&ranking->rank, LPSD_I32, 1);
    batch.logprob = lpsd_column(&ranking->logprob, LPSD_F32, 1);
    batch.top_ids = lpsd_table(ranking->ids, LPSD_I32, 1, top);
    batch.top_logprobs = lpsd_table(ranking->logprobs, LPSD_F32, 1, top);
    return fault_from_library(tracer->job->fault, lpsd_sample(tracer->job->sampler, &batch));
}

static lpsd_code tracer_find_top(struct tracer *tracer, uint32_t top)
{
    struct filter_trace *trace = tracer->trace;
    struct ranked_tokens before = {0};
    struct ranked_tokens after = {0};
    TRY(tracer_rank(tracer, tracer->whole, LPSD_LOGPROBS_SCALED, top, &before));
    trace->status = (lpsd_status)tracer->status;
    if (trace->status != LPSD_ROW_OK)
        return LPSD_OK;
    TRY(tracer_rank(tracer, tracer->whole, LPSD_LOGPROBS_PROCESSED, top, &after));
    trace->drawn = tracer_candidate(tracer, before.token, before.rank, before.logprob);
    trace->drawn.after = exp((double)after.logprob);
    for (uint32_t i = 0; i < top && before.ids[i] >= 0; i++) {
        trace->top[i] = tracer_candidate(tracer, before.ids[i], i + 1, before.logprobs[i]);
        trace->top[i].after = exp((double)after.logprobs[i]);
        trace->top_count++;
    }
    return LPSD_OK;
}

static lpsd_code tracer_find_banned(struct tracer *tracer, uint32_t top)
{
    struct filter_trace *trace = tracer->trace;
    struct ranked_tokens raw = {0};
    if (trace->status != LPSD_ROW_OK)
        return LPSD_OK;
    TRY(tracer_rank(tracer, tracer->whole, LPSD_LOGPROBS_RAW, top, &raw));
    for (uint32_t i = 0; i < top && raw.ids[i] >= 0 && trace->banned_count < MAX_BANNED_SHOWN;
         i++) {
        struct candidate token = tracer_candidate(tracer, raw.ids[i], i + 1, raw.logprobs[i]);
        if (token.cut_by && !token.cut_by->is_filter)
            trace->banned[trace->banned_count++] = token;
    }
    return LPSD_OK;
}

/* Makes `whole` a batch of the one row of logits, so that only that row is copied and sent. */
static void tracer_select_row(struct tracer *tracer, uint32_t output, int64_t row)
{
    lpsd_batch *batch = &tracer->whole;
    *batch = job_slice(tracer->job, output);
    const struct tensor *logits = JOB_TENSOR(tracer->job, logits);
    tracer->input = (struct tensor){.data = tensor_row(logits, (size_t)row),
                                    .type = logits->type,
                                    .rows = 1,
                                    .cols = logits->cols};
    if (batch->bitmask.place && !batch->mask_rows.place)
        batch->mask_rows = batch->rows;
    batch->logits = tensor_table(&tracer->input);
    batch->rows = (lpsd_array){0};
    batch->status = lpsd_column(&tracer->status, LPSD_I32, 1);
    tracer->trace->seed = array_integer(&batch->seed, 0, 0, 0);
}

lpsd_code filter_trace_run(struct filter_trace *trace, struct ctl_job *job, uint32_t output,
                           uint32_t top)
{
    int64_t row = array_integer(&job->batch.rows, output, 0, 0);
    if (row == -1)
        return refuse(job->fault, "--rows skips output %u, so there is nothing to explain", output);
    if (row < 0 || row >= job->batch.logits.rows)
        return refuse(job->fault, "--rows names row %lld, which the file lacks", (long long)row);
    struct tracer tracer = {.trace = trace, .job = job};
    tracer_select_row(&tracer, output, row);
    tracer.cut_by = malloc(job->vocab);
    if (!tracer.cut_by)
        return out_of_memory(job->fault);
    memset(tracer.cut_by, NOT_CUT, job->vocab);
    lpsd_code code = tensor_create(&tracer.copy, tracer.input.type, 1, job->vocab, job->fault);
    if (code == LPSD_OK)
        code = tracer_find_stages(&tracer);
    if (code == LPSD_OK)
        code = tracer_find_top(&tracer, top);
    if (code == LPSD_OK)
        code = tracer_find_banned(&tracer, top);
    tensor_free(&tracer.copy);
    free(tracer.cut_by);
    return code;
}
