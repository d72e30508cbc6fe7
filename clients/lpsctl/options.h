/* lpsctl's commands and options: one list of each yields the parser and the help. */
#ifndef LPSCTL_OPTIONS_H
#define LPSCTL_OPTIONS_H

#include <stdbool.h>
#include <stdio.h>

#include "core/base/fault.h"
#include "core/batch/arguments.h"

/* Each command is a bit, so that an option can name those that take it. */
enum {
    FOR_SAMPLE = 1 << 0,
    FOR_EXPLAIN = 1 << 1,
    FOR_FILTER = 1 << 2,
    FOR_MASK = 1 << 3,
    FOR_SCORE = 1 << 4,
    FOR_VERIFY = 1 << 5,
    FOR_CONSTRAINT = 1 << 6,
    FOR_STATUS = 1 << 7,
    FOR_TOP = 1 << 8,
    FOR_HEALTH = 1 << 9,
    FOR_DOCTOR = 1 << 10,
    FOR_METRICS = 1 << 11,
    FOR_BENCH = 1 << 12,

    FOR_DRAWS = FOR_SAMPLE | FOR_EXPLAIN | FOR_VERIFY,
    FOR_WEIGHTS = FOR_DRAWS | FOR_FILTER | FOR_SCORE,
    FOR_LOGITS = FOR_WEIGHTS | FOR_MASK,
    FOR_FILTERS = FOR_WEIGHTS | FOR_BENCH,
    FOR_GRAMMARS = FOR_WEIGHTS | FOR_CONSTRAINT,
    FOR_SAMPLERS = FOR_LOGITS | FOR_CONSTRAINT | FOR_BENCH,
    FOR_ALL = (FOR_BENCH << 1) - 1
};

enum option {
#define SECTION(title)
#define OPTION(id, name, value, commands, help) OPT_##id,
#include "clients/lpsctl/options.def"
#undef OPTION
#undef SECTION
    /* An option follows for each argument of lpsd_batch; see option_of_argument. */
    OPT_FIRST_ARGUMENT,
    OPTION_COUNT = OPT_FIRST_ARGUMENT + ARGUMENT_COUNT
};

struct options {
    const char *operand;
    const char *values[OPTION_COUNT]; /* NULL if not given; "" for a switch */
};

struct ctl_outcome {
    struct fault fault;
    bool check_failed; /* the command did its work, and has reported what is wrong */
};

struct ctl_job;

struct ctl_command {
    const char *name;
    unsigned bit;
    const char *operand; /* its name, or NULL if the command takes none */
    const char *summary;
    const char *description;
    /* One of the two. `work` gets the options already read into a job. */
    lpsd_code (*run)(const struct options *options, struct ctl_outcome *outcome);
    lpsd_code (*work)(struct ctl_job *job, struct ctl_outcome *outcome);
};

lpsd_code options_parse(const struct ctl_command *command, int count, char *const *arguments,
                        struct options *options, struct fault *fault);
void options_print_help(const struct ctl_command *command, FILE *stream);

/* Without the dashes. */
const char *option_name(enum option option);

bool option_is_switch(enum option option);

/* The option that sets a column or a list of lpsd_batch, or OPTION_COUNT for any other argument.
 * The option has the argument's name, and needs no line in options.def except to describe it. */
enum option option_of_argument(size_t id);

/* How many arguments the option that `argument` names takes up, or 0 if it names none. */
int option_span(const char *argument);

/* Which of several options that exclude each other was given, or OPTION_COUNT. */
lpsd_code option_one_of(const struct options *options, const enum option *rivals, size_t count,
                        enum option *given, struct fault *fault);

/* These leave `value` alone if the option was not given. */
lpsd_code option_count(const struct options *options, enum option option, uint32_t least,
                       uint32_t most, uint32_t *value, struct fault *fault);
lpsd_code option_real(const struct options *options, enum option option, double *value,
                      struct fault *fault);
lpsd_code option_duration(const struct options *options, enum option option, uint64_t *ns,
                          struct fault *fault);
lpsd_code option_choice(const struct options *options, enum option option,
                        const char *(*name_of)(int), int *value, struct fault *fault);

#endif
