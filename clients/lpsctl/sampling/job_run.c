/* Builds a job from the command line, and hands it to a command. */
#include <inttypes.h>

#include "clients/lpsctl/base/errors.h"
#include "clients/lpsctl/input/input.h"
#include "clients/lpsctl/sampling/job.h"

static lpsd_code logits_check(const struct tensor *logits, struct fault *fault)
{
    char shape[TENSOR_SHAPE_TEXT_SIZE];
    if (logits->dims == 0 || logits->cols == 0)
        return refuse(fault, "its shape is %s; logits are [V] or [..., V], with V at least 1",
                      tensor_shape_text(logits, shape));
    if (logits->boolean)
        return refuse(fault, "it holds booleans, not logits; a mask goes after --mask");
    if (!tensor_is_float(logits) && logits->stored_size == sizeof(uint16_t))
        return refuse(fault, "it holds 16-bit integers; if they are the bits of floats, save "
                             "array.view(\"V2\") for bfloat16 or array.view(\"float16\")");
    return LPSD_OK;
}

static lpsd_code job_read_logits(struct ctl_job *job)
{
    const char *path = job->options->operand;
    struct tensor *logits = JOB_TENSOR(job, logits);
    TRY(input_read_tensor(path, &(struct tensor_rules){.member = "logits"}, logits, job->fault));
    TRY(fault_within(job->fault, logits_check(logits, job->fault), "%s", input_name(path)));
    TRY(tensor_make_float(logits, job->fault));
    job->batch.logits = tensor_table(logits);
    job->vocab = logits->cols;
    job->outputs = logits->rows;
    return LPSD_OK;
}

/* The logits' shape may say that there is room for more drafts than any row has. */
static lpsd_code job_place_drafts(struct ctl_job *job, const struct tensor *drafts)
{
    const struct tensor *logits = JOB_TENSOR(job, logits);
    job->outputs = drafts->rows;
    job->positions = drafts->cols + 1;
    bool shaped = logits->dims > 2 && !job->options->values[OPT_ROWS];
    if (shaped && logits->shape[logits->dims - 2] > job->positions)
        job->positions = logits->shape[logits->dims - 2];
    char shape[TENSOR_SHAPE_TEXT_SIZE];
    if (!job->options->values[OPT_ROWS] &&
        ((uint64_t)job->outputs * job->positions != logits->rows ||
         (shaped && logits->shape[logits->dims - 2] != job->positions)))
        return refuse(job->fault,
                      "--draft-tokens has %" PRIu32 " list%s of up to %" PRIu32
                      ", so the logits must be [%" PRIu32 ", %" PRIu32 ", V]; they are %s",
                      drafts->rows, plural(drafts->rows), drafts->cols, drafts->rows,
                      drafts->cols + 1, tensor_shape_text(logits, shape));

    return job_pad_lists(job, ARGUMENT_ID(draft_tokens), drafts, job->positions - 1);
}

static lpsd_code job_place_parents(struct ctl_job *job, const struct tensor *parents,
                                   const struct tensor *drafts)
{
    TRY(job_check_count(job, OPT_DRAFT_PARENTS, parents->rows, "lists"));
    if (parents->cols != drafts->cols)
        return refuse(job->fault, "--draft-parents has %" PRIu32 " entries for %" PRIu32 " drafts",
                      parents->cols, drafts->cols);
    return job_pad_lists(job, ARGUMENT_ID(draft_parents), parents, job->positions - 1);
}

static lpsd_code job_read_drafts(struct ctl_job *job)
{
    if (!job->options->values[OPT_DRAFT_TOKENS])
        return LPSD_OK;
    struct tensor drafts = {0};
    struct tensor parents = {0};
    lpsd_code code = job_read_lists(job, OPT_DRAFT_TOKENS, &drafts);
    if (code == LPSD_OK)
        code = job_place_drafts(job, &drafts);
    if (code == LPSD_OK && job->options->values[OPT_DRAFT_PARENTS]) {
        code = job_read_lists(job, OPT_DRAFT_PARENTS, &parents);
        code = code ? code : job_place_parents(job, &parents, &drafts);
    }
    tensor_free(&parents);
    tensor_free(&drafts);
    if (code != LPSD_OK || !job->options->values[OPT_DRAFT_PROBS])
        return code;
    struct tensor *probs = JOB_TENSOR(job, draft_probs);
    TRY(job_read_file(job, OPT_DRAFT_PROBS, probs));
    TRY(job_blame(job, OPT_DRAFT_PROBS, logits_check(probs, job->fault)));
    TRY(tensor_make_float(probs, job->fault));
    job->batch.draft_probs = tensor_table(probs);
    return LPSD_OK;
}

static lpsd_code job_read_rows(struct ctl_job *job)
{
    struct tensor *rows = JOB_TENSOR(job, rows);
    if (!job->options->values[OPT_ROWS]) {
        TRY(job_allocate(job, ARGUMENT_ID(rows), LPSD_I64, job->outputs, job->positions));
        for (size_t i = 0; i < tensor_count(rows); i++)
            ((int64_t *)rows->data)[i] = (int64_t)i;
        return LPSD_OK;
    }
    TRY(job_read_values(job, OPT_ROWS, (struct tensor_rules){0}, false, rows));
    if (!job->options->values[OPT_DRAFT_TOKENS])
        job->outputs = (uint32_t)tensor_count(rows);
    if (tensor_count(rows) != (size_t)job->outputs * job->positions)
        return refuse(job->fault, "--rows has %zu entries; the drafts need %" PRIu32 " x %" PRIu32,
                      tensor_count(rows), job->outputs, job->positions);
    job->batch.rows = lpsd_table(rows->data, LPSD_I64, job->outputs, job->positions);
    return LPSD_OK;
}

static lpsd_code job_read_column(struct ctl_job *job, enum option option, size_t id)
{
    const struct argument *argument = &argument_table[id];
    lpsd_array *array = batch_argument(&job->batch, id);
    if (option_is_switch(option)) {
        *array = lpsd_integer(1);
        return LPSD_OK;
    }
    struct tensor *values = &job->tensors[id];
    struct tensor_rules rules = {.name_of = argument->value_name,
                                 .wraps = argument->flags & ARGUMENT_WRAPS,
                                 .entropy = option == OPT_SEED};
    bool real = argument->flags & ARGUMENT_REAL;
    TRY(job_read_values(job, option, rules, real, values));
    TRY(job_check_count(job, option, tensor_count(values), "values"));
    if (tensor_count(values) != 1)
        *array = lpsd_column(values->data, values->type, job->outputs);
    else
        *array =
            real ? lpsd_real(tensor_real(values, 0)) : lpsd_integer(*(const int64_t *)values->data);
    return LPSD_OK;
}

static lpsd_code job_read_parameters(struct ctl_job *job)
{
    for (size_t id = 0; id < ARGUMENT_COUNT; id++) {
        enum option option = option_of_argument(id);
        if (option == OPTION_COUNT || !job->options->values[option])
            continue;
        TRY(argument_table[id].flags & ARGUMENT_LIST ? job_read_list(job, option, id)
                                                     : job_read_column(job, option, id));
    }
    return LPSD_OK;
}

static lpsd_code job_read_state(struct ctl_job *job)
{
    if (!job->options->values[OPT_STATE])
        return LPSD_OK;
    struct tensor *state = JOB_TENSOR(job, state);
    TRY(job_read_values(job, OPT_STATE, (struct tensor_rules){0}, true, state));
    if (state->cols != LPSD_STATE_SIZE)
        return refuse(job->fault, "--state needs %d numbers for a row", LPSD_STATE_SIZE);
    TRY(job_check_count(job, OPT_STATE, state->rows, "pairs"));
    job->batch.state = lpsd_table(state->data, state->type, job->outputs, LPSD_STATE_SIZE);
    job->batch.state.stride *= state->rows > 1;
    return LPSD_OK;
}

static lpsd_code job_read_vocabulary(struct ctl_job *job)
{
    const char *path = job->options->values[OPT_TOKENIZER];
    if (!path)
        return LPSD_OK;
    struct bytes content;
    lpsd_code code = input_read(path, INPUT_MAX_TEXT_SIZE, &content, job->fault);
    if (code == LPSD_OK)
        code = vocabulary_parse(content.data, content.size, &job->vocabulary, job->fault);
    bytes_free(&content);
    return fault_within(job->fault, code, "--tokenizer: %s", input_name(path));
}

static lpsd_code job_read_batch(struct ctl_job *job)
{
    TRY(job_read_logits(job));
    TRY(job_read_drafts(job));
    if (job->outputs > LPSD_MAX_ROWS && !job->options->values[OPT_ROWS])
        return refuse(job->fault, "%s has %" PRIu32 " rows; a call takes at most %d",
                      input_name(job->options->operand), job->outputs, LPSD_MAX_ROWS);
    TRY(job_read_rows(job));
    TRY(job_read_masks(job));
    TRY(job_read_parameters(job));
    TRY(job_read_biases(job));
    TRY(job_read_state(job));
    return job_allocate(job, ARGUMENT_ID(status), LPSD_I64, job->outputs, 1);
}

static lpsd_code job_open(struct ctl_job *job)
{
    struct sampler_choice choice;
    TRY(sampler_choose(job->options, SAMPLING_TIMEOUT_NS, &choice, job->fault));
    if (job->options->operand)
        TRY(job_read_batch(job));
    TRY(job_read_vocabulary(job));
    lpsd_code code = choice_open(&choice, &job->sampler, job->fault);
    if (code == LPSD_UNAVAILABLE && !choice.embedded) {
        struct fault cause = *job->fault;
        return fault_set(job->fault, code, "%s (--embedded needs no daemon)", cause.message);
    }
    TRY(code);
    return job_open_constraints(job);
}

static void job_close(struct ctl_job *job)
{
    lpsd_close(job->sampler);
    for (size_t i = 0; i < ARGUMENT_COUNT; i++)
        tensor_free(&job->tensors[i]);
    bias_free(&job->bias);
    bias_free(&job->sequence_bias);
    vocabulary_free(&job->vocabulary);
}

lpsd_code job_run(const struct options *options, struct ctl_outcome *outcome,
                  lpsd_code (*run)(struct ctl_job *job, struct ctl_outcome *outcome))
{
    struct ctl_job job = {.options = options,
                          .fault = &outcome->fault,
                          .batch = LPSD_BATCH_INIT,
                          .outputs = 1,
                          .positions = 1};
    lpsd_code code = job_open(&job);
    if (code == LPSD_OK)
        code = run(&job, outcome);
    job_close(&job);
    return code;
}
