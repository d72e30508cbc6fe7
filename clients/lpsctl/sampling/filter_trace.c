#include "clients/lpsctl/sampling/filter_trace.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "clients/lpsctl/base/errors.h"
#include "core/batch/lists.h"

#define NOT_CUT UINT8_MAX

static const struct row_stage GREEDY = ROW_STAGE(greedy, KEEPS_PREFIX, temperature, temperature);

struct tracer {
    struct filter_trace *trace;
    struct ctl_job *job;
    lpsd_batch whole; /* the row with all of its arguments */
    lpsd_batch part;  /* with those of the stages so far */
    struct tensor input;
    struct tensor copy; /* for lpsd_filter to write on */
    uint8_t *cut_by;    /* for each token, the index of the stage that removed it */
    int32_t status;
    bool banded; /* a stage so far may have dropped the best tokens */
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
    if (!batch.bitmask.place)
        batch.mask_rows = batch.bitmask;
    return fault_from_library(tracer->job->fault, lpsd_filter(tracer->job->sampler, &batch));
}

/* Records a stage that leaves what `row` keeps, or nothing if `row` is NULL. */
static void tracer_record(struct tracer *tracer, struct traced_stage stage,
                          const struct tensor *row)
{
    struct filter_trace *trace = tracer->trace;
    for (uint32_t id = 0; id < tracer->input.cols; id++) {
        bool kept = row && job_is_kept(tracer->job, row, id);
        stage.kept += kept;
        if (kept || tracer->cut_by[id] == NOT_CUT) /* a ban may give way to a later one */
            tracer->cut_by[id] = kept ? NOT_CUT : (uint8_t)trace->stage_count;
    }
    if (stage.kind == STAGE_BANS)
        trace->allowed = stage.kept;
    trace->stages[trace->stage_count++] = stage;
}

static lpsd_code tracer_step(struct tracer *tracer, const struct row_stage *step)
{
    bool given = false;
    for (size_t id = step->first; id <= step->last; id++)
        given |= batch_argument(&tracer->whole, id)->place != LPSD_ABSENT;
    if (!given || tracer->status == LPSD_ROW_EMPTY)
        return LPSD_OK;
    step_copy(step, &tracer->whole, &tracer->part);
    TRY(tracer_filter(tracer));

    struct traced_stage stage = {step->name, NAN, step->kind, 0};
    tracer->banded |= step->kind == STAGE_KEEPS_BAND;
    if (tracer->banded && step->kind == STAGE_KEEPS_PREFIX)
        stage.kind = STAGE_KEEPS_BAND;
    if (step != &GREEDY && argument_table[step->first].shape == SHAPE_COLUMN &&
        step->first != ARGUMENT_ID(constraints) && step->first != ARGUMENT_ID(repetition_penalty))
        stage.setting = array_real(batch_argument(&tracer->whole, step->first), 0, NAN);
    /* A NaN logit makes lpsd_filter fail until a stage bans that token. The stages before it cannot
     * be recorded, so their bans are counted with that stage's. */
    if (tracer->status == LPSD_ROW_OK || tracer->status == LPSD_ROW_EMPTY)
        tracer_record(tracer, stage, tracer->status == LPSD_ROW_OK ? &tracer->copy : NULL);
    return LPSD_OK;
}

/* Runs the row's own chain, one stage longer each time. */
static lpsd_code tracer_follow_chain(struct tracer *tracer, bool greedy)
{
    struct id_list chain;
    int64_t table_row;
    (void)list_load(&tracer->whole.chain, 0, &chain, &table_row);
    for (uint32_t i = 0; i < chain.len && i < LPSD_MAX_CHAIN; i++) {
        int64_t stage = list_id(&chain, i);
        tracer->part.chain_len = lpsd_integer(i + 1);
        if (stage >= 0 && stage < ORDER_STAGES)
            TRY(tracer_step(tracer, greedy && stage == LPSD_STAGE_TEMPERATURE
                                        ? &GREEDY
                                        : &FILTER_STAGES[stage]));
    }
    return LPSD_OK;
}

static lpsd_code tracer_follow_order(struct tracer *tracer, bool greedy)
{
    const lpsd_batch *whole = &tracer->whole;
    int64_t order = array_integer(&whole->order, 0, 0, LPSD_ORDER_JOINT);
    /* Only a band that comes before the temperature can change a greedy row's token. */
    bool bands = whole->typical_p.place || whole->xtc_probability.place;
    bool filtered = !greedy || (order == LPSD_ORDER_LLAMACPP && bands);
    /* JOINT's top_p measures all that is allowed wherever it stands, so it is shown after top_k. */
    uint32_t shown =
        order == LPSD_ORDER_VLLM || order == LPSD_ORDER_LLAMACPP ? (uint32_t)order : LPSD_ORDER_HF;
    for (uint32_t i = 0; filtered && i < ORDER_STAGES; i++)
        TRY(tracer_step(tracer, &FILTER_STAGES[order_stage(shown, i)]));
    return greedy ? tracer_step(tracer, &GREEDY) : LPSD_OK;
}

static lpsd_code tracer_find_stages(struct tracer *tracer)
{
    const lpsd_batch *whole = &tracer->whole;
    bool mirostat = array_integer(&whole->mirostat, 0, 0, 0) != 0;
    bool greedy = array_real(&whole->temperature, 0, 1) <= 0 &&
                  (mirostat || array_real(&whole->dynatemp_range, 0, 0) <= 0);

    lpsd_batch bare = LPSD_BATCH_INIT;
    tracer->part = *whole;
    tracer->part.chain_len = whole->chain.place ? lpsd_integer(0) : bare.chain_len;
    for (size_t i = 0; i < COUNT_OF(BAN_STAGES); i++)
        step_copy(&BAN_STAGES[i], &bare, &tracer->part);
    for (size_t i = 0; i < COUNT_OF(FILTER_STAGES); i++)
        step_copy(&FILTER_STAGES[i], &bare, &tracer->part);
    step_copy(&MIROSTAT_STAGE, &bare, &tracer->part);
    step_copy(&ADAPTIVE_STAGE, &bare, &tracer->part);
    if (greedy)
        step_copy(&GREEDY, &bare, &tracer->part);

    tracer_record(tracer, (struct traced_stage){"input", NAN, STAGE_BANS, 0}, &tracer->input);
    tracer->status = tracer->trace->allowed ? LPSD_ROW_OK : LPSD_ROW_EMPTY;
    for (size_t i = 0; i < COUNT_OF(BAN_STAGES); i++)
        TRY(tracer_step(tracer, &BAN_STAGES[i]));
    if (mirostat)
        return tracer_step(tracer, greedy ? &GREEDY : &MIROSTAT_STAGE);
    TRY(whole->chain.place ? tracer_follow_chain(tracer, greedy)
                           : tracer_follow_order(tracer, greedy));
    return tracer_step(tracer, &ADAPTIVE_STAGE);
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

/* The log of each id's chance of being drawn. */
static lpsd_code tracer_score(struct tracer *tracer, const int32_t *ids, uint32_t count,
                              float *logprobs)
{
    lpsd_batch batch = tracer->whole;
    batch.logprobs_mode = lpsd_integer(LPSD_LOGPROBS_PROCESSED);
    batch.token_ids = lpsd_table(ids, LPSD_I32, 1, count);
    batch.logprob = lpsd_results(logprobs, LPSD_F32, 1, count);
    return fault_from_library(tracer->job->fault, lpsd_score(tracer->job->sampler, &batch));
}

static lpsd_code tracer_find_top(struct tracer *tracer, uint32_t top)
{
    struct filter_trace *trace = tracer->trace;
    struct ranked_tokens before = {0};
    TRY(tracer_rank(tracer, tracer->whole, LPSD_LOGPROBS_SCALED, top, &before));
    trace->status = (lpsd_status)tracer->status;
    if (trace->status != LPSD_ROW_OK)
        return LPSD_OK;
    float after[LPSD_MAX_LOGPROBS] = {0};
    TRY(tracer_score(tracer, &before.token, 1, after));
    trace->drawn = tracer_candidate(tracer, before.token, before.rank, before.logprob);
    trace->drawn.after = exp((double)after[0]);
    TRY(tracer_score(tracer, before.ids, top, after));
    for (uint32_t i = 0; i < top && before.ids[i] >= 0; i++) {
        trace->top[i] = tracer_candidate(tracer, before.ids[i], i + 1, before.logprobs[i]);
        trace->top[i].after = exp((double)after[i]);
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
        if (token.cut_by && token.cut_by->kind == STAGE_BANS)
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
