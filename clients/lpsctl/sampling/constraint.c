/* constraint: what a grammar allows next. */
#include <inttypes.h>
#include <stdlib.h>

#include "clients/lpsctl/base/errors.h"
#include "clients/lpsctl/commands.h"
#include "clients/lpsctl/output/screen.h"
#include "clients/lpsctl/sampling/job.h"

struct prospect {
    lpsd_constraint_state state;
    uint32_t forced[LPSD_MAX_FORCED];
    size_t forced_count;
    struct tensor mask;
    uint32_t vocab;
    uint32_t *allowed;
    uint32_t allowed_count;
    uint32_t shown;
};

static lpsd_code prospect_read(struct prospect *next, const struct ctl_job *job)
{
    lpsd_constraint *constraint = job->constraint;
    struct fault *fault = job->fault;
    TRY(job_list_limit(job, &next->shown));
    next->vocab = lpsd_tokenizer_vocab(job->tokenizer);
    TRY(tensor_create(&next->mask, LPSD_I32, 1, mask_words(next->vocab), fault));
    uint32_t *words = next->mask.data;
    TRY(fault_from_library(fault, lpsd_constraint_mask(constraint, words, next->mask.cols)));
    TRY(fault_from_library(fault, lpsd_constraint_get_state(constraint, &next->state)));
    TRY(fault_from_library(fault, lpsd_constraint_forced(constraint, next->forced, LPSD_MAX_FORCED,
                                                         &next->forced_count)));
    next->allowed = calloc(next->vocab, sizeof *next->allowed);
    if (!next->allowed)
        return out_of_memory(fault);
    for (uint32_t id = 0; id < next->vocab; id++)
        if (words[id / WORD_BITS] >> id % WORD_BITS & 1)
            next->allowed[next->allowed_count++] = id;
    if (next->shown > next->allowed_count)
        next->shown = next->allowed_count;
    return job_save(job, &next->mask);
}

static void prospect_json(const struct prospect *next, const struct ctl_job *job)
{
    struct json json = {.stream = stdout};
    json_open(&json, NULL, '{');
    json_integer(&json, "position", next->state.position);
    json_boolean(&json, "accepting", next->state.accepting);
    json_boolean(&json, "done", next->state.done);
    job_json_tokens(job, &json, "forced", next->forced, next->forced_count);
    json_integer(&json, "allowed", next->allowed_count);
    job_json_tokens(job, &json, "tokens", next->allowed, next->shown);
    json_close(&json, '}');
}

static void prospect_text(const struct prospect *next, const struct ctl_job *job)
{
    printf("after %" PRIu32 " token%s the output %s\n", next->state.position,
           plural(next->state.position),
           next->state.done        ? "has ended"
           : next->state.accepting ? "may end"
                                   : "may not end yet");
    printf("allowed %s of %s", show_count(next->allowed_count).text, show_count(next->vocab).text);
    job_list_tokens(job, next->allowed, next->shown, next->allowed_count);
    printf("forced %zu", next->forced_count);
    job_list_tokens(job, next->forced, next->forced_count, next->forced_count);
}

static lpsd_code job_show_constraint(struct ctl_job *job, struct ctl_outcome *outcome)
{
    if (!job->constraint)
        return refuse(&outcome->fault,
                      "constraint needs --json-schema, --regex or another grammar");
    struct prospect next = {.state.size = sizeof next.state};
    lpsd_code code = prospect_read(&next, job);
    if (code == LPSD_OK && !job_is_quiet(job))
        (job->options->values[OPT_JSON] ? prospect_json : prospect_text)(&next, job);
    tensor_free(&next.mask);
    free(next.allowed);
    return code;
}

const struct ctl_command CONSTRAINT_COMMAND = {
    .name = "constraint",
    .bit = FOR_CONSTRAINT,
    .summary = "show which tokens a grammar allows and forces next",
    .description = "Compiles a grammar, feeds it --tokens, and shows which tokens it allows and\n"
                   "forces next. --output saves the mask, for --bitmask.\n\n"
                   "  lpsctl constraint --tokenizer tokenizer.json --eos 50256 --regex 'yes|no'\n",
    .work = job_show_constraint,
};
