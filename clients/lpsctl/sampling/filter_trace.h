/* Which tokens of one row each stage removes. The trace calls lpsd_filter once for each stage, with
 * that stage's arguments added, so it cannot disagree with the sampler. */
#ifndef LPSCTL_FILTER_TRACE_H
#define LPSCTL_FILTER_TRACE_H

#include "clients/lpsctl/sampling/job.h"
#include "core/batch/stages.h"

#define MAX_BANNED_SHOWN 5

struct traced_stage {
    const char *name;
    double setting;       /* NaN if it has none to show */
    enum stage_kind kind; /* after a band, a prefix counts as a band too */
    uint32_t kept;
};

struct candidate {
    int64_t id;
    int64_t rank;  /* among the allowed tokens; for a banned one, in the input */
    double value;  /* in the input */
    double before; /* its probability before the filters; for a banned one, in the input */
    double after;
    const struct traced_stage *cut_by; /* NULL if it is kept */
};

struct filter_trace {
    lpsd_status status; /* of the row; unless it is OK, only `stages` is filled */
    int64_t seed;
    struct traced_stage stages[1 + MAX_ROW_STAGES]; /* the input, and each stage that is on */
    size_t stage_count;
    uint32_t allowed;
    struct candidate drawn;
    struct candidate top[LPSD_MAX_LOGPROBS];
    size_t top_count;
    struct candidate banned[MAX_BANNED_SHOWN]; /* those among the input's best */
    size_t banned_count;
};

/* `trace` starts zeroed. */
lpsd_code filter_trace_run(struct filter_trace *trace, struct ctl_job *job, uint32_t output,
                           uint32_t top);

#endif
