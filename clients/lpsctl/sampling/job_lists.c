/* The options that hold lists of ids: plain ones, sequences and biases. */
#include "clients/lpsctl/base/errors.h"
#include "clients/lpsctl/input/input.h"
#include "clients/lpsctl/sampling/job.h"
#include "core/batch/names.h"

/* The columns that follow each table of lists in lpsd_batch. */
enum {
    LIST_ROWS = 1,
    LIST_START,
    LIST_LEN
};

/* Lays lists out as the table `id`, where each of `rows` rows joins as many of them. */
static lpsd_code job_place_lists(struct ctl_job *job, size_t id, const struct tensor *lists,
                                 uint32_t rows)
{
    uint32_t joined = lists->rows / rows;
    bool parted = argument_table[id].flags & ARGUMENT_SEQUENCES;
    uint64_t width = (uint64_t)joined * (lists->cols + UINT64_C(1));
    if (width > UINT32_MAX)
        return refuse(job->fault, "--%s is too long", option_name(option_of_argument(id)));
    TRY(job_allocate(job, id, LPSD_I64, rows, (uint32_t)width));
    TRY(job_allocate(job, id + LIST_ROWS, LPSD_I64, job->outputs, 1));
    TRY(job_allocate(job, id + LIST_LEN, LPSD_I64, job->outputs, 1));
    int64_t *row_of = job->tensors[id + LIST_ROWS].data;
    int64_t *len_of = job->tensors[id + LIST_LEN].data;
    for (uint32_t output = 0; output < job->outputs; output++) {
        int64_t *to = tensor_row(&job->tensors[id], output % rows);
        row_of[output] = output % rows;
        len_of[output] = output < rows ? 0 : len_of[0];
        for (uint32_t i = output * joined; output < rows && i < (output + 1) * joined; i++) {
            uint32_t len = tensor_row_len(lists, i);
            memcpy(to + len_of[output], tensor_row(lists, i), len * sizeof *to);
            len_of[output] += len;
            if (parted && len > 0)
                to[len_of[output]++] = -1;
        }
    }
    return LPSD_OK;
}

static lpsd_code job_take_lists(struct ctl_job *job, enum option option, size_t id,
                                struct tensor *lists)
{
    struct tensor_rules rules = {.ragged = true,
                                 .name_of = option == OPT_CHAIN ? stage_name : NULL};
    TRY(job_read_values(job, option, rules, false, lists));
    if (option == OPT_ALLOWED_IDS)
        TRY(job_blame(job, option, job_refuse_mask(job, lists)));
    uint32_t rows = lists->rows;
    if (argument_table[id].flags & ARGUMENT_SEQUENCES)
        rows = lists->dims > 2 ? lists->shape[0] : 1;
    TRY(job_check_count(job, option, rows, "lists"));
    return rows > 0 ? job_place_lists(job, id, lists, rows) : LPSD_OK;
}

lpsd_code job_read_list(struct ctl_job *job, enum option option, size_t id)
{
    struct tensor lists = {0};
    lpsd_code code = job_take_lists(job, option, id, &lists);
    tensor_free(&lists);
    return code;
}

static lpsd_code bias_load(const char *text, struct bias_lists *bias, struct fault *fault)
{
    if (*text != '@')
        return bias_parse(text, strlen(text), bias, fault);
    struct bytes content;
    lpsd_code code = input_read(text + 1, INPUT_MAX_TEXT_SIZE, &content, fault);
    if (code == LPSD_OK)
        code = bias_parse(content.data, content.size, bias, fault);
    bytes_free(&content);
    return fault_within(fault, code, "%s", input_name(text + 1));
}

static lpsd_code job_read_bias(struct ctl_job *job, enum option option, size_t id,
                               struct bias_lists *bias)
{
    const char *text = job->options->values[option];
    if (!text)
        return LPSD_OK;
    bias->sequences = argument_table[id].flags & ARGUMENT_SEQUENCES;
    TRY(job_blame(job, option, bias_load(text, bias, job->fault)));
    TRY(job_check_count(job, option, bias->rows, "sets of biases"));
    uint32_t count = (uint32_t)(bias->ids.size / sizeof(int64_t));
    if (count == 0)
        return LPSD_OK;
    lpsd_array *list = batch_argument(&job->batch, id);
    list[0] = lpsd_table(bias->ids.data, LPSD_I64, 1, count);
    list[LIST_ARRAYS] = lpsd_table(bias->values.data, LPSD_F64, 1, count);
    if (bias->rows > 1) {
        list[LIST_START] = lpsd_column(bias->starts.data, LPSD_I64, bias->rows);
        list[LIST_LEN] = lpsd_column(bias->lens.data, LPSD_I64, bias->rows);
    }
    return LPSD_OK;
}

lpsd_code job_read_biases(struct ctl_job *job)
{
    TRY(job_read_bias(job, OPT_BIAS, ARGUMENT_ID(bias_ids), &job->bias));
    return job_read_bias(job, OPT_SEQUENCE_BIAS, ARGUMENT_ID(sequence_ids), &job->sequence_bias);
}
