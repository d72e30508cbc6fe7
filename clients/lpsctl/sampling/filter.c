/* filter and mask: the commands that strike tokens out of the logits. */
#include <inttypes.h>
#include <stdlib.h>

#include "clients/lpsctl/base/errors.h"
#include "clients/lpsctl/commands.h"
#include "clients/lpsctl/output/screen.h"
#include "clients/lpsctl/sampling/job.h"

/* Fills `ids` with the tokens that an output kept, and gives their number. */
static uint32_t output_kept(const struct ctl_job *job, uint32_t output, uint32_t *ids)
{
    int64_t row = array_integer(&job->batch.rows, output, 0, 0);
    if (row < 0 || job_status(job, output) != LPSD_ROW_OK)
        return 0;
    uint32_t count = 0;
    for (uint32_t id = 0; id < job->vocab; id++)
        if (job_is_kept(job, JOB_TENSOR(job, logits), (size_t)row * job->vocab + id))
            ids[count++] = id;
    return count;
}

static void kept_json(const struct ctl_job *job, uint32_t limit, uint32_t *ids)
{
    struct json json = {.stream = stdout};
    json_open(&json, NULL, '{');
    json_open(&json, "rows", '[');
    for (uint32_t output = 0; output < job->outputs; output++) {
        uint32_t count = output_kept(job, output, ids);
        json_open(&json, NULL, '{');
        json_string(&json, "status", lpsd_status_name(job_status(job, output)));
        json_integer(&json, "kept", count);
        job_json_tokens(job, &json, "tokens", ids, count < limit ? count : limit);
        json_close(&json, '}');
    }
    json_close(&json, ']');
    json_close(&json, '}');
}

static void kept_text(const struct ctl_job *job, uint32_t limit, uint32_t *ids)
{
    for (uint32_t output = 0; output < job->outputs; output++) {
        if (job_status(job, output) != LPSD_ROW_OK) {
            printf("row %" PRIu32 " is unchanged: %s\n", output,
                   lpsd_status_name(job_status(job, output)));
            continue;
        }
        uint32_t count = output_kept(job, output, ids);
        printf("row %" PRIu32 " keeps %s of %s", output, show_count(count).text,
               show_count(job->vocab).text);
        job_list_tokens(job, ids, count < limit ? count : limit, count);
    }
}

static lpsd_code job_strike(struct ctl_job *job, struct ctl_outcome *outcome,
                            lpsd_code (*call)(lpsd_sampler *, const lpsd_batch *))
{
    uint32_t limit;
    TRY(job_list_limit(job, &limit));
    TRY(fault_from_library(job->fault, call(job->sampler, &job->batch)));
    TRY(job_save(job, JOB_TENSOR(job, logits)));
    uint32_t *ids = calloc(job->vocab, sizeof *ids);
    if (!ids)
        return out_of_memory(job->fault);
    if (!job_is_quiet(job))
        (job->options->values[OPT_JSON] ? kept_json : kept_text)(job, limit, ids);
    free(ids);
    job_report_failures(job, LPSD_OP_FILTER, outcome);
    return LPSD_OK;
}

static lpsd_code job_filter(struct ctl_job *job, struct ctl_outcome *outcome)
{
    return job_strike(job, outcome, lpsd_filter);
}

static lpsd_code job_mask(struct ctl_job *job, struct ctl_outcome *outcome)
{
    return job_strike(job, outcome, lpsd_apply_token_bitmask);
}

const struct ctl_command FILTER_COMMAND = {
    .name = "filter",
    .bit = FOR_FILTER,
    .operand = "FILE",
    .summary = "show or save what the masks and filters keep",
    .description = "Lists the tokens that sample could draw from each row, by id. --output saves\n"
                   "the logits with -inf over the others (0 with --probs).\n\n"
                   "  lpsctl filter logits.npy --top-k 5 --output kept.npy\n",
    .work = job_filter,
};

const struct ctl_command MASK_COMMAND = {
    .name = "mask",
    .bit = FOR_MASK,
    .operand = "FILE",
    .summary = "apply a mask alone to the logits",
    .description = "Lists the tokens that a mask and --valid-vocab leave in each row. --output\n"
                   "saves the logits with -inf over the others.\n\n"
                   "  lpsctl mask logits.npy --bitmask words.npy --output masked.npy\n",
    .work = job_mask,
};
