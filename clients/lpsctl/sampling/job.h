/* A batch built from the command line, with the sampler and the memory behind it. */
#ifndef LPSCTL_JOB_H
#define LPSCTL_JOB_H

#include "clients/lpsctl/input/bias.h"
#include "clients/lpsctl/input/tensor.h"
#include "clients/lpsctl/input/vocabulary.h"
#include "clients/lpsctl/output/json.h"
#include "clients/lpsctl/output/screen.h"
#include "clients/lpsctl/sampler.h"
#include "core/batch/array.h"
#include "core/batch/task.h"

#define DEFAULT_TOP 20
#define WORD_BITS 32

/* A column, `rows` and `mask_rows` have a row for each output or are one value, and each list has
 * its column of rows. So a batch of one output is a slice of each (job_slice). */
struct ctl_job {
    const struct options *options;
    struct fault *fault;
    lpsd_sampler *sampler;
    lpsd_batch batch;
    uint32_t outputs;
    uint32_t positions;
    uint32_t vocab;

    struct tensor tensors[ARGUMENT_COUNT]; /* the memory of the batch's arguments */
    struct bias_lists bias, sequence_bias;
    struct vocabulary vocabulary; /* empty without --tokenizer */
    lpsd_tokenizer *tokenizer;    /* the sampler owns it, and the constraints */
    lpsd_constraint *constraint;  /* the last output's */
};

#define JOB_TENSOR(job, field) (&(job)->tensors[ARGUMENT_ID(field)])

/* Gives an argument a zeroed table that the job owns. */
lpsd_code job_allocate(struct ctl_job *job, size_t argument, lpsd_type type, uint32_t rows,
                       uint32_t cols);

/* Gives an argument a row for each output, from one list or one for each, padded with -1. */
lpsd_code job_pad_lists(struct ctl_job *job, size_t argument, const struct tensor *lists,
                        uint32_t cols);

/* Reads the file that an option names. */
lpsd_code job_read_file(struct ctl_job *job, enum option option, struct tensor *tensor);

/* Reads an option's own text, or the file after its @, as floats if `real` and else as I64. */
lpsd_code job_read_values(struct ctl_job *job, enum option option, struct tensor_rules rules,
                          bool real, struct tensor *tensor);

/* Passes `code` on, with the option's name before the message of a failure. */
lpsd_code job_blame(const struct ctl_job *job, enum option option, lpsd_code code);

/* Reads an option that holds lists of ids, as I64 rows. */
lpsd_code job_read_lists(struct ctl_job *job, enum option option, struct tensor *tensor);

/* Refuses `count` of an option's `things` unless it is one, or one for each output. */
lpsd_code job_check_count(const struct ctl_job *job, enum option option, size_t count,
                          const char *things);

/* Takes fresh entropy if --seed was not given, so that the seed can be reported. */
void job_ensure_seed(struct ctl_job *job);

/* One output as a batch of its own, which draws the same token. */
lpsd_batch job_slice(const struct ctl_job *job, uint32_t output);

/* Whether lpsd_filter, which has rewritten `logits`, kept the entry at `index`. */
bool job_is_kept(const struct ctl_job *job, const struct tensor *logits, size_t index);

/* job_run.c: reads the operand and every option into a job, and hands it to `run`. */
lpsd_code job_run(const struct options *options, struct ctl_outcome *outcome,
                  lpsd_code (*run)(struct ctl_job *job, struct ctl_outcome *outcome));

/* job_masks.c: --mask, --bitmask, --allow and --mask-rows. */
lpsd_code job_read_masks(struct ctl_job *job);

/* Refuses lists of allowed ids that look like a mask. */
lpsd_code job_refuse_mask(const struct ctl_job *job, const struct tensor *lists);

/* job_lists.c: an option that holds the list `id`; and --bias and --sequence-bias. */
lpsd_code job_read_list(struct ctl_job *job, enum option option, size_t id);
lpsd_code job_read_biases(struct ctl_job *job);

/* job_grammar.c: opens the constraints, if any were asked for. */
lpsd_code job_open_constraints(struct ctl_job *job);

/* job_report.c */

/* Says on standard error which rows failed, and why. */
void job_report_failures(const struct ctl_job *job, lpsd_op op, struct ctl_outcome *outcome);
lpsd_status job_status(const struct ctl_job *job, uint32_t output);

/* The token's word in quotes, or nothing if --tokenizer does not name it. */
struct word_text job_show_word(const struct ctl_job *job, int64_t id);

/* Writes the members "token" and, with --tokenizer, "word". */
void job_json_token(const struct ctl_job *job, struct json *json, int64_t id);

/* Writes the member "seed" as a string, since many readers round large numbers. */
void job_json_seed(struct json *json, int64_t seed);

/* Ends a line with `shown` of `count` tokens. */
void job_list_tokens(const struct ctl_job *job, const uint32_t *ids, size_t shown, size_t count);

void job_json_tokens(const struct ctl_job *job, struct json *json, const char *key,
                     const uint32_t *ids, size_t count);

/* How many tokens to list: --top, or else a few in text and all in JSON. */
lpsd_code job_list_limit(const struct ctl_job *job, uint32_t *limit);

/* Writes the tensor to the file that --output names. */
lpsd_code job_save(const struct ctl_job *job, const struct tensor *tensor);

/* Whether --output has taken standard output. */
bool job_is_quiet(const struct ctl_job *job);

#endif
