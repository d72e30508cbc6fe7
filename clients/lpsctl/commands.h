/* Each command is defined in the file that runs it, which has its name unless a comment says. */
#ifndef LPSCTL_COMMANDS_H
#define LPSCTL_COMMANDS_H

#include "clients/lpsctl/options.h"

/* sampling/ */
extern const struct ctl_command SAMPLE_COMMAND, SCORE_COMMAND, VERIFY_COMMAND; /* sample.c */
extern const struct ctl_command FILTER_COMMAND, MASK_COMMAND;                  /* filter.c */
extern const struct ctl_command EXPLAIN_COMMAND, CONSTRAINT_COMMAND;

/* watching/ */
extern const struct ctl_command STATUS_COMMAND, TOP_COMMAND, METRICS_COMMAND;
extern const struct ctl_command HEALTH_COMMAND, DOCTOR_COMMAND;

/* load/ */
extern const struct ctl_command BENCH_COMMAND;

#endif
