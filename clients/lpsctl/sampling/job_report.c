/* What the commands that run a job report alike. */
#include <inttypes.h>
#include <string.h>
#include <unistd.h>

#include "clients/lpsctl/base/errors.h"
#include "clients/lpsctl/input/npy.h"
#include "clients/lpsctl/output/screen.h"
#include "clients/lpsctl/sampling/job.h"

#define MAX_FAILURES_SHOWN 10

lpsd_status job_status(const struct ctl_job *job, uint32_t output)
{
    return (lpsd_status)array_integer(&job->batch.status, output, 0, 0);
}

void job_report_failures(const struct ctl_job *job, lpsd_op op, struct ctl_outcome *outcome)
{
    fflush(stdout);
    uint32_t failures = 0;
    for (uint32_t output = 0; output < job->outputs; output++) {
        lpsd_status status = job_status(job, output);
        if (status == LPSD_ROW_OK || status == LPSD_ROW_SKIPPED || failures++ >= MAX_FAILURES_SHOWN)
            continue;
        const char *name =
            status == LPSD_ROW_BAD_PARAM ? lpsd_bad_parameter(op, &job->batch, output) : NULL;
        screen_line(stderr, "lpsctl: row %" PRIu32 ": %s: %s%s%s", output, lpsd_status_name(status),
                    lpsd_status_message(status), name ? ": " : "", name ? name : "");
    }
    if (failures > MAX_FAILURES_SHOWN)
        screen_line(stderr, "lpsctl: %" PRIu32 " rows failed in all", failures);
    outcome->check_failed = failures > 0;
}

struct word_text job_show_word(const struct ctl_job *job, int64_t id)
{
    struct word word = vocabulary_word(&job->vocabulary, id);
    return show_word(word.bytes, word.len);
}

void job_json_token(const struct ctl_job *job, struct json *json, int64_t id)
{
    json_integer(json, "token", id);
    struct word word = vocabulary_word(&job->vocabulary, id);
    if (job->vocabulary.count > 0)
        json_bytes(json, "word", word.bytes, word.len);
}

void job_json_seed(struct json *json, int64_t seed)
{
    char digits[SHORT_TEXT_SIZE];
    snprintf(digits, sizeof digits, "%" PRIu64, (uint64_t)seed);
    json_string(json, "seed", digits);
}

void job_list_tokens(const struct ctl_job *job, const uint32_t *ids, size_t shown, size_t count)
{
    for (size_t i = 0; i < shown; i++) {
        struct word_text word = job_show_word(job, ids[i]);
        printf("%s%" PRIu32 "%s%s", i ? ", " : ": ", ids[i], *word.text ? " " : "", word.text);
    }
    puts(shown > 0 && shown < count ? ", ..." : "");
}

void job_json_tokens(const struct ctl_job *job, struct json *json, const char *key,
                     const uint32_t *ids, size_t count)
{
    json_open(json, key, '[');
    for (size_t i = 0; i < count; i++) {
        json_open(json, NULL, '{');
        job_json_token(job, json, ids[i]);
        json_close(json, '}');
    }
    json_close(json, ']');
}

lpsd_code job_list_limit(const struct ctl_job *job, uint32_t *limit)
{
    *limit = job->options->values[OPT_JSON] ? LPSD_MAX_VOCAB : DEFAULT_TOP;
    return option_count(job->options, OPT_TOP, 0, LPSD_MAX_VOCAB, limit, job->fault);
}

bool job_is_quiet(const struct ctl_job *job)
{
    const char *path = job->options->values[OPT_OUTPUT];
    return path && strcmp(path, "-") == 0;
}

lpsd_code job_save(const struct ctl_job *job, const struct tensor *tensor)
{
    const char *path = job->options->values[OPT_OUTPUT];
    if (!path)
        return LPSD_OK;
    if (job_is_quiet(job)) {
        if (isatty(STDOUT_FILENO))
            return refuse(job->fault, "--output: will not write a .npy file to a terminal");
        npy_write(stdout, tensor);
        return LPSD_OK;
    }
    FILE *stream = fopen(path, "wbe");
    if (!stream)
        return fault_errno(job->fault, LPSD_INVALID_ARGUMENT, "--output: cannot create %s", path);
    npy_write(stream, tensor);
    bool failed = ferror(stream);
    if (fclose(stream) != 0 || failed)
        return fault_errno(job->fault, LPSD_INTERNAL_ERROR, "--output: cannot write %s", path);
    return LPSD_OK;
}
