/* Prints what sample, score or verify wrote into a job's batch. */
#ifndef LPSCTL_RESULTS_H
#define LPSCTL_RESULTS_H

#include "clients/lpsctl/sampling/job.h"

void results_json(const struct ctl_job *job, lpsd_op op);
lpsd_code results_text(const struct ctl_job *job, lpsd_op op);

#endif
