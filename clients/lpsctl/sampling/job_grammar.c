/* The tokenizer and the constraints of a job. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "clients/lpsctl/base/errors.h"
#include "clients/lpsctl/input/input.h"
#include "clients/lpsctl/sampling/job.h"

/* Reads lists of ids as U32. An option that was not given is one empty list. */
static lpsd_code job_read_ids(struct ctl_job *job, enum option option, struct tensor *lists)
{
    if (!job->options->values[option])
        return tensor_create(lists, LPSD_U32, 1, 0, job->fault);
    TRY(job_read_lists(job, option, lists));
    for (size_t i = 0; i < tensor_count(lists); i++) {
        int64_t id;
        memcpy(&id, (char *)lists->data + i * sizeof id, sizeof id);
        bool padding = i % lists->cols >= tensor_row_len(lists, (uint32_t)(i / lists->cols));
        if (!padding && (id < 0 || id >= job->vocabulary.count))
            return refuse(job->fault,
                          "--%s: id %" PRId64 " is outside the tokenizer's 0 to %" PRIu32,
                          option_name(option), id, job->vocabulary.count - 1);
        memcpy((char *)lists->data + i * sizeof(uint32_t), &(uint32_t){(uint32_t)id},
               sizeof(uint32_t));
    }
    lists->type = LPSD_U32;
    return LPSD_OK;
}

/* An EOS gets no bytes, so that no text produces it. */
static lpsd_code job_open_token_list(struct ctl_job *job, lpsd_tokenizer_source source)
{
    const struct vocabulary *vocabulary = &job->vocabulary;
    struct bytes bytes = {0};
    uint32_t *lens = calloc(vocabulary->count, sizeof *lens);
    if (!lens)
        return out_of_memory(job->fault);
    for (uint32_t id = 0; id < vocabulary->count; id++)
        lens[id] = (uint32_t)vocabulary->words[id].len;
    for (size_t i = 0; i < source.eos_count; i++)
        lens[source.eos[i]] = 0;
    lpsd_code code = append_or_fail(&bytes, NULL, 0, job->fault);
    for (uint32_t id = 0; id < vocabulary->count && code == LPSD_OK; id++)
        if (lens[id] > 0)
            code = append_or_fail(&bytes, vocabulary->words[id].bytes, lens[id], job->fault);

    source.token_count = vocabulary->count;
    source.token_bytes = bytes.data;
    source.token_lens = lens;
    if (code == LPSD_OK)
        code = fault_from_library(job->fault,
                                  lpsd_tokenizer_open(job->sampler, &source, &job->tokenizer));
    free(bytes.data);
    free(lens);
    return code;
}

static lpsd_code job_open_tokenizer(struct ctl_job *job, const struct tensor *eos)
{
    if (eos->rows != 1)
        return refuse(job->fault, "--eos has %" PRIu32 " lists; give one", eos->rows);
    lpsd_tokenizer_source source = {
        .size = sizeof source, .eos = eos->data, .eos_count = eos->cols};
    source.json = job->vocabulary.tokenizer_json;
    if (!source.json)
        return job_open_token_list(job, source);
    source.json_len = strlen(source.json);
    return fault_from_library(job->fault,
                              lpsd_tokenizer_open(job->sampler, &source, &job->tokenizer));
}

/* Nothing is committed, so outputs with the same tokens share one constraint. */
static lpsd_code job_compile(struct ctl_job *job, enum option form, const char *text,
                             const struct tensor *tokens)
{
    TRY(job_check_count(job, OPT_TOKENS, tokens->rows, "lists"));
    TRY(job_allocate(job, ARGUMENT_ID(constraints), LPSD_U64, job->outputs, 1));
    job->batch.flags |= LPSD_BATCH_NO_COMMIT;
    lpsd_constraint_source source = {.size = sizeof source,
                                     .kind = form == OPT_REGEX  ? LPSD_REGEX
                                             : form == OPT_LARK ? LPSD_LARK
                                                                : LPSD_JSON_SCHEMA,
                                     .text = text,
                                     .text_len = strlen(text)};
    uint64_t *ids = JOB_TENSOR(job, constraints)->data;
    for (uint32_t row = 0; row < job->outputs; row++) {
        if (row < tokens->rows) {
            source.tokens = tensor_row(tokens, row);
            source.token_count = tensor_row_len(tokens, row);
            lpsd_code code = fault_from_library(
                job->fault, lpsd_constraint_open(job->tokenizer, &source, &job->constraint));
            if (code != LPSD_OK)
                return row ? fault_within(job->fault, code, "--tokens, list %" PRIu32, row) : code;
        }
        ids[row] = lpsd_constraint_id(job->constraint);
    }
    return LPSD_OK;
}

static lpsd_code job_read_grammar(struct ctl_job *job, enum option form, char **text)
{
    const char *value = job->options->values[form];
    if (form == OPT_REGEX || (form == OPT_JSON_SCHEMA && *value == '{')) {
        *text = strdup(value);
        return *text ? LPSD_OK : out_of_memory(job->fault);
    }
    return fault_within(job->fault, input_read_text(value, text, job->fault), "--%s: %s",
                        option_name(form), input_name(value));
}

lpsd_code job_open_constraints(struct ctl_job *job)
{
    static const enum option forms[] = {OPT_JSON_SCHEMA, OPT_REGEX, OPT_LARK};
    const char *const *given = job->options->values;
    enum option form;
    TRY(option_one_of(job->options, forms, COUNT_OF(forms), &form, job->fault));
    if (form == OPTION_COUNT && (given[OPT_EOS] || given[OPT_TOKENS]))
        return refuse(job->fault, "--%s needs --json-schema, --regex or --lark",
                      option_name(given[OPT_EOS] ? OPT_EOS : OPT_TOKENS));
    if (form == OPTION_COUNT)
        return LPSD_OK;
    if (!given[OPT_TOKENIZER] || !given[OPT_EOS])
        return refuse(job->fault,
                      "--%s needs --tokenizer, and --eos with the ids that end an output",
                      option_name(form));

    char *text = NULL;
    struct tensor eos = {0};
    struct tensor tokens = {0};
    lpsd_code code = job_read_grammar(job, form, &text);
    if (code == LPSD_OK)
        code = job_read_ids(job, OPT_EOS, &eos);
    if (code == LPSD_OK)
        code = job_read_ids(job, OPT_TOKENS, &tokens);
    if (code == LPSD_OK)
        code = job_open_tokenizer(job, &eos);
    if (code == LPSD_OK)
        code = job_compile(job, form, text, &tokens);
    tensor_free(&tokens);
    tensor_free(&eos);
    free(text);
    return code;
}
