/* The tokenizer and the constraints of a job. */
#include <cjson/cJSON.h>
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
        /* A tiktoken file does not list the special tokens, so an EOS lies beyond its ids. */
        if (option == OPT_EOS && job->vocabulary.tiktoken && !padding &&
            id >= job->vocabulary.count && id < LPSD_MAX_VOCAB)
            TRY(vocabulary_widen(&job->vocabulary, (uint32_t)id + 1, job->fault));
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
    source.json = job->vocabulary.text;
    if (!source.json)
        return job_open_token_list(job, source);
    source.json_len = strlen(source.json);
    return fault_from_library(job->fault,
                              lpsd_tokenizer_open(job->sampler, &source, &job->tokenizer));
}

static lpsd_code job_warn(struct ctl_job *job)
{
    char lines[LPSD_MAX_WARNINGS];
    lpsd_code code = lpsd_constraint_warnings(job->constraint, lines, sizeof lines);
    /* A daemon that does not know the call has no warnings. */
    if (code == LPSD_UNSUPPORTED)
        return LPSD_OK;
    TRY(fault_from_library(job->fault, code));
    for (char *rest, *line = strtok_r(lines, "\n", &rest); line; line = strtok_r(NULL, "\n", &rest))
        fprintf(stderr, "lpsctl: warning: %s\n", line);
    return LPSD_OK;
}

/* Nothing is committed, so outputs with the same tokens share one constraint. */
static lpsd_code job_compile(struct ctl_job *job, lpsd_constraint_source source,
                             const struct tensor *tokens)
{
    TRY(job_check_count(job, OPT_TOKENS, tokens->rows, "lists"));
    TRY(job_allocate(job, ARGUMENT_ID(constraints), LPSD_U64, job->outputs, 1));
    job->batch.flags |= LPSD_BATCH_NO_COMMIT;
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
    return job->constraint ? job_warn(job) : LPSD_OK;
}

static lpsd_code job_read_grammar(struct ctl_job *job, enum option form, char **text)
{
    const char *value = job->options->values[form];
    bool is_json = form != OPT_REGEX && form != OPT_LARK && form != OPT_GBNF;
    if (form == OPT_REGEX || (is_json && (*value == '{' || *value == '['))) {
        *text = strdup(value);
        return *text ? LPSD_OK : out_of_memory(job->fault);
    }
    return fault_within(job->fault, input_read_text(value, text, job->fault), "--%s: %s",
                        option_name(form), input_name(value));
}

/* Puts the tools inside a request that has the choice. */
static lpsd_code job_choose_tool(struct ctl_job *job, char **text)
{
    cJSON *request = cJSON_CreateObject();
    char *whole = NULL;
    if (cJSON_AddStringToObject(request, "tool_choice", job->options->values[OPT_TOOL_CHOICE]) &&
        cJSON_AddRawToObject(request, "tools", *text))
        whole = cJSON_PrintUnformatted(request);
    cJSON_Delete(request);
    free(*text);
    *text = whole;
    return whole ? LPSD_OK : out_of_memory(job->fault);
}

static const char *tool_format_name(int format)
{
    static const char *const NAMES[] = {[LPSD_TOOLS_JSON] = "json",
                                        [LPSD_TOOLS_HERMES] = "hermes",
                                        [LPSD_TOOLS_LLAMA3] = "llama3",
                                        [LPSD_TOOLS_MISTRAL] = "mistral"};
    return (size_t)format < COUNT_OF(NAMES) ? NAMES[format] : NULL;
}

static lpsd_code job_read_settings(struct ctl_job *job, struct tensor *after,
                                   lpsd_constraint_source *source)
{
    const char *const *given = job->options->values;
    int format = LPSD_TOOLS_JSON;
    TRY(option_choice(job->options, OPT_TOOL_FORMAT, tool_format_name, &format, job->fault));
    source->tool_format = (uint32_t)format;
    source->flags = given[OPT_LENIENT] ? LPSD_CONSTRAINT_LENIENT : 0;
    if (given[OPT_MAX_WHITESPACE] && strcmp(given[OPT_MAX_WHITESPACE], "any") == 0)
        source->max_whitespace = LPSD_ANY_WHITESPACE;
    else
        TRY(option_count(job->options, OPT_MAX_WHITESPACE, 0, LPSD_MAX_WHITESPACE,
                         &source->max_whitespace, job->fault));
    if (given[OPT_MAX_WHITESPACE] && source->max_whitespace == 0)
        source->max_whitespace = LPSD_NO_WHITESPACE;
    TRY(job_read_ids(job, OPT_AFTER, after));
    source->after = after->data;
    source->after_count = after->cols;
    return after->rows == 1
               ? LPSD_OK
               : refuse(job->fault, "--after has %" PRIu32 " lists; give one", after->rows);
}

/* The options of the kinds of grammar stand in the order of lpsd_grammar_kind. */
static lpsd_code job_choose_form(struct ctl_job *job, enum option *form)
{
    static const enum option FORMS[] = {OPT_JSON_SCHEMA, OPT_REGEX,          OPT_LARK, OPT_GBNF,
                                        OPT_CHOICE,      OPT_STRUCTURAL_TAG, OPT_TOOLS};
    static const enum option SETTINGS[] = {OPT_EOS, OPT_TOKENS, OPT_AFTER, OPT_MAX_WHITESPACE,
                                           OPT_LENIENT};
    _Static_assert(OPT_TOOLS - OPT_JSON_SCHEMA == LPSD_TOOLS - LPSD_JSON_SCHEMA,
                   "one for each kind");
    const char *const *given = job->options->values;
    TRY(option_one_of(job->options, FORMS, COUNT_OF(FORMS), form, job->fault));
    if (*form != OPT_TOOLS && (given[OPT_TOOL_CHOICE] || given[OPT_TOOL_FORMAT]))
        return refuse(job->fault, "--%s needs --tools",
                      option_name(given[OPT_TOOL_CHOICE] ? OPT_TOOL_CHOICE : OPT_TOOL_FORMAT));
    for (size_t i = 0; *form == OPTION_COUNT && i < COUNT_OF(SETTINGS); i++)
        if (given[SETTINGS[i]])
            return refuse(job->fault, "--%s needs --json-schema, --regex or another grammar",
                          option_name(SETTINGS[i]));
    return LPSD_OK;
}

lpsd_code job_open_constraints(struct ctl_job *job)
{
    const char *const *given = job->options->values;
    enum option form;
    TRY(job_choose_form(job, &form));
    if (form == OPTION_COUNT)
        return LPSD_OK;
    if (!given[OPT_TOKENIZER] || !given[OPT_EOS])
        return refuse(job->fault,
                      "--%s needs --tokenizer, and --eos with the ids that end an output",
                      option_name(form));

    char *text = NULL;
    struct tensor eos = {0};
    struct tensor tokens = {0};
    struct tensor after = {0};
    lpsd_constraint_source source = {.size = sizeof source,
                                     .kind = LPSD_JSON_SCHEMA + form - OPT_JSON_SCHEMA};
    lpsd_code code = job_read_grammar(job, form, &text);
    if (code == LPSD_OK && given[OPT_TOOL_CHOICE])
        code = job_choose_tool(job, &text);
    if (code == LPSD_OK)
        code = job_read_ids(job, OPT_EOS, &eos);
    if (code == LPSD_OK)
        code = job_read_settings(job, &after, &source);
    if (code == LPSD_OK)
        code = job_read_ids(job, OPT_TOKENS, &tokens);
    if (code == LPSD_OK)
        code = job_open_tokenizer(job, &eos);
    source.text = text;
    source.text_len = text ? strlen(text) : 0;
    if (code == LPSD_OK)
        code = job_compile(job, source, &tokens);
    tensor_free(&after);
    tensor_free(&tokens);
    tensor_free(&eos);
    free(text);
    return code;
}
