/* Masks in their three forms. Each form has its own option, because a file of 0s and 1s could be
 * read as either of two. */
#include <inttypes.h>

#include "clients/lpsctl/base/errors.h"
#include "clients/lpsctl/output/screen.h"
#include "clients/lpsctl/sampling/job.h"

static lpsd_code job_allocate_bitmask(struct ctl_job *job, uint32_t rows, uint32_t tokens)
{
    return job_allocate(job, ARGUMENT_ID(bitmask), LPSD_U32, rows, mask_words(tokens));
}

static void job_allow(struct ctl_job *job, uint32_t row, uint32_t id)
{
    uint32_t *words = tensor_row(JOB_TENSOR(job, bitmask), row);
    words[id / WORD_BITS] |= UINT32_C(1) << id % WORD_BITS;
}

/* The index of the first entry that is neither 0 nor 1, or the count. */
static size_t first_non_flag(const struct tensor *mask)
{
    size_t i = 0;
    while (i < tensor_count(mask) && (tensor_real(mask, i) == 0 || tensor_real(mask, i) == 1))
        i++;
    return i;
}

static lpsd_code job_pack_flags(struct ctl_job *job, const struct tensor *mask)
{
    size_t odd = first_non_flag(mask);
    if (odd < tensor_count(mask))
        return refuse(job->fault, "it holds %.10g, and must hold only booleans or 0 and 1; %s",
                      tensor_real(mask, odd),
                      tensor_is_float(mask) ? "for a mask that is added to logits, save mask == 0"
                                            : "packed words go after --bitmask, and ids after "
                                              "--allow");
    if (mask->cols > job->vocab ||
        (mask->cols < job->vocab && !mask->boolean && mask->cols <= mask_words(job->vocab)))
        return refuse(job->fault, "it has %" PRIu32 " entries in a row, for %" PRIu32 " tokens%s",
                      mask->cols, job->vocab,
                      mask->cols < job->vocab ? "; packed words go after --bitmask" : "");
    TRY(job_allocate_bitmask(job, mask->rows, job->vocab));
    for (uint32_t row = 0; row < mask->rows; row++)
        for (uint32_t id = 0; id < mask->cols; id++)
            if (tensor_real(mask, (size_t)row * mask->cols + id) == 1)
                job_allow(job, row, id);
    return LPSD_OK;
}

static lpsd_code job_copy_words(struct ctl_job *job, const struct tensor *mask)
{
    if (mask->boolean)
        return job_pack_flags(job, mask);
    if (mask->cols > mask_words(job->vocab) && mask->cols >= job->vocab &&
        first_non_flag(mask) == tensor_count(mask))
        return refuse(job->fault, "it has a 0 or a 1 for each token, so it is not packed; give it "
                                  "after --mask");
    if (tensor_is_float(mask))
        return refuse(job->fault, "it holds floats; a bitmask is int32 or uint32 words");
    if (mask->stored_size && mask->stored_size < sizeof(uint32_t))
        return refuse(job->fault,
                      "it holds %" PRIu32 "-bit words, whose order is unknown; save "
                      "packbits(mask, axis=-1, bitorder=\"little\").view(\"int32\"), or use --mask",
                      mask->stored_size * 8);
    TRY(job_allocate(job, ARGUMENT_ID(bitmask), LPSD_U32, mask->rows, mask->cols));
    uint32_t *words = JOB_TENSOR(job, bitmask)->data;
    for (size_t i = 0; i < tensor_count(mask); i++) {
        double word = tensor_real(mask, i);
        if (word < INT32_MIN || word > UINT32_MAX)
            return refuse(job->fault, "%.0f does not fit in a 32-bit word", word);
        words[i] = (uint32_t)(int64_t)word;
    }
    return LPSD_OK;
}

/* A list of ids has no reason to repeat one, and a mask nearly always does. */
lpsd_code job_refuse_mask(const struct ctl_job *job, const struct tensor *lists)
{
    const int64_t *ids = lists->data;
    size_t zeros = 0;
    for (size_t i = 0; i < tensor_count(lists); i++)
        zeros += ids[i] == 0;
    bool as_long = lists->cols >= job->vocab || lists->cols > WORD_BITS;
    if (lists->cols > 2 && as_long && first_non_flag(lists) == tensor_count(lists))
        return refuse(job->fault,
                      "it has only 0s and 1s, so it is no list of ids; a mask goes after --mask");
    if (lists->cols > 2 && !lists->lens && lists->cols == mask_words(job->vocab) &&
        zeros > lists->rows)
        return refuse(
            job->fault,
            "it has a word for every 32 tokens, and repeats 0; packed words go after --bitmask");
    return LPSD_OK;
}

static lpsd_code job_pack_ids(struct ctl_job *job, const struct tensor *lists)
{
    TRY(job_refuse_mask(job, lists));
    TRY(job_allocate_bitmask(job, lists->rows, job->vocab));
    for (uint32_t row = 0; row < lists->rows; row++) {
        const int64_t *ids = tensor_row(lists, row);
        for (uint32_t i = 0; i < tensor_row_len(lists, row); i++) {
            if (ids[i] < 0 || ids[i] >= job->vocab)
                return refuse(job->fault, "id %" PRId64 " is outside 0 to %" PRIu32, ids[i],
                              job->vocab - 1);
            job_allow(job, row, (uint32_t)ids[i]);
        }
    }
    return LPSD_OK;
}

static lpsd_code job_read_mask(struct ctl_job *job, enum option option)
{
    struct tensor mask = {0};
    lpsd_code code = option == OPT_ALLOW ? job_read_lists(job, option, &mask)
                                         : job_read_file(job, option, &mask);
    if (code == LPSD_OK) {
        code = option == OPT_ALLOW  ? job_pack_ids(job, &mask)
               : option == OPT_MASK ? job_pack_flags(job, &mask)
                                    : job_copy_words(job, &mask);
        code = job_blame(job, option, code);
    }
    tensor_free(&mask);
    return code;
}

static lpsd_code job_repeat_mask_row(struct ctl_job *job, int64_t row)
{
    TRY(job_allocate(job, ARGUMENT_ID(mask_rows), LPSD_I64, job->outputs, job->positions));
    struct tensor *rows = JOB_TENSOR(job, mask_rows);
    for (size_t i = 0; i < tensor_count(rows); i++)
        ((int64_t *)rows->data)[i] = row;
    return LPSD_OK;
}

static lpsd_code job_read_mask_rows(struct ctl_job *job)
{
    struct tensor *rows = JOB_TENSOR(job, mask_rows);
    TRY(job_read_lists(job, OPT_MASK_ROWS, rows));
    size_t count = tensor_count(rows);
    size_t wanted = (size_t)job->outputs * job->positions;
    if (count == 1)
        return job_repeat_mask_row(job, *(const int64_t *)rows->data);
    if (count != wanted)
        return refuse(job->fault, "--mask-rows has %zu entries; give one, or %zu", count, wanted);
    job->batch.mask_rows = lpsd_table(rows->data, LPSD_I64, job->outputs, job->positions);
    return LPSD_OK;
}

lpsd_code job_read_masks(struct ctl_job *job)
{
    static const enum option forms[] = {OPT_MASK, OPT_BITMASK, OPT_ALLOW};
    enum option form;
    TRY(option_one_of(job->options, forms, COUNT_OF(forms), &form, job->fault));
    bool mapped = job->options->values[OPT_MASK_ROWS] != NULL;
    if (form == OPTION_COUNT)
        return mapped ? refuse(job->fault, "--mask-rows needs --mask, --bitmask or --allow")
                      : LPSD_OK;
    TRY(job_read_mask(job, form));
    if (mapped)
        return job_read_mask_rows(job);
    uint32_t masks = job->batch.bitmask.rows;
    uint32_t rows = job->batch.logits.rows;
    if (masks == rows)
        return LPSD_OK;
    if (masks == 1)
        return job_repeat_mask_row(job, 0);
    return refuse(job->fault,
                  "--%s has %" PRIu32 " rows for %" PRIu32 " row%s of logits; give one, one for "
                  "each, or --mask-rows",
                  option_name(form), masks, rows, plural(rows));
}
