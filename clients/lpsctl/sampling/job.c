#include "clients/lpsctl/sampling/job.h"

#include <inttypes.h>
#include <math.h>
#include <unistd.h>

#include "clients/lpsctl/base/errors.h"
#include "clients/lpsctl/input/input.h"

lpsd_code job_blame(const struct ctl_job *job, enum option option, lpsd_code code)
{
    return fault_within(job->fault, code, "--%s", option_name(option));
}

lpsd_code job_read_file(struct ctl_job *job, enum option option, struct tensor *tensor)
{
    struct tensor_rules rules = {.member = option_name(option)};
    return job_blame(job, option,
                     input_read_tensor(job->options->values[option], &rules, tensor, job->fault));
}

lpsd_code job_read_values(struct ctl_job *job, enum option option, struct tensor_rules rules,
                          bool real, struct tensor *tensor)
{
    const char *text = job->options->values[option];
    rules.member = option_name(option);
    rules.saturates = !real && !rules.wraps;
    rules.bare = *text != '@';
    lpsd_code code = rules.bare ? tensor_parse_json(text, &rules, tensor, job->fault)
                                : input_read_tensor(text + 1, &rules, tensor, job->fault);
    if (code != LPSD_OK && rules.bare && access(text, F_OK) == 0)
        code = refuse(job->fault, "to read the file, write @%s", text);
    if (code == LPSD_OK && tensor->boolean)
        code = refuse(
            job->fault, "it holds booleans, where numbers are needed%s",
            option == OPT_ALLOW || option == OPT_ALLOWED_IDS ? "; a mask goes after --mask" : "");
    if (code == LPSD_OK && rules.saturates)
        tensor_saturate(tensor);
    if (code == LPSD_OK)
        code =
            real ? tensor_make_float(tensor, job->fault) : tensor_make_integer(tensor, job->fault);
    return job_blame(job, option, code);
}

lpsd_code job_read_lists(struct ctl_job *job, enum option option, struct tensor *tensor)
{
    return job_read_values(job, option, (struct tensor_rules){.ragged = true}, false, tensor);
}

lpsd_code job_check_count(const struct ctl_job *job, enum option option, size_t count,
                          const char *things)
{
    if (count == 1 || count == job->outputs)
        return LPSD_OK;
    return refuse(job->fault, "--%s has %zu %s for %" PRIu32 " row%s; give one, or one for each",
                  option_name(option), count, things, job->outputs, plural(job->outputs));
}

lpsd_code job_allocate(struct ctl_job *job, size_t argument, lpsd_type type, uint32_t rows,
                       uint32_t cols)
{
    struct tensor *tensor = &job->tensors[argument];
    tensor_free(tensor);
    TRY(tensor_create(tensor, type, rows, cols, job->fault));
    *batch_argument(&job->batch, argument) = tensor_table(tensor);
    return LPSD_OK;
}

lpsd_code job_pad_lists(struct ctl_job *job, size_t argument, const struct tensor *lists,
                        uint32_t cols)
{
    TRY(job_allocate(job, argument, LPSD_I64, job->outputs, cols));
    struct tensor *padded = &job->tensors[argument];
    memset(padded->data, 0xff, tensor_count(padded) * sizeof(int64_t));
    for (uint32_t output = 0; output < job->outputs; output++)
        memcpy(tensor_row(padded, output), tensor_row(lists, output % lists->rows),
               lists->cols * sizeof(int64_t));
    return LPSD_OK;
}

void job_ensure_seed(struct ctl_job *job)
{
    if (!job->batch.seed.place)
        job->batch.seed = lpsd_integer((int64_t)lpsd_random_seed());
}

lpsd_batch job_slice(const struct ctl_job *job, uint32_t output)
{
    lpsd_batch batch = job->batch;
    if (batch.stream.place == LPSD_ABSENT && batch.seed.place == LPSD_VALUE)
        batch.stream = lpsd_integer(output);
    for (size_t id = 0; id < ARGUMENT_COUNT; id++) {
        lpsd_array *array = batch_argument(&batch, id);
        if (array->place == LPSD_HOST && argument_table[id].shape != SHAPE_TABLE) {
            array->data = (char *)array->data + output * array->stride;
            array->rows = 1;
        }
    }
    return batch;
}

bool job_is_kept(const struct ctl_job *job, const struct tensor *logits, size_t index)
{
    return tensor_real(logits, index) != (job->batch.probs.place ? 0 : -INFINITY);
}
