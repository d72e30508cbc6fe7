/* Quickselect over a span: where a prefix of the ranking first reaches a count or a weight. */
#ifndef LPSD_CPU_SEARCH_H
#define LPSD_CPU_SEARCH_H

#include "kernels/cpu/view.h"

/* A prefix of the ranking: all above `value`, and the first `ties` that equal it. */
struct cutoff {
    float value;
    uint32_t ties;
    uint32_t equal;   /* how many equal it in all */
    uint32_t count;   /* tokens in the prefix */
    uint64_t measure; /* of the prefix */
};

/* The shortest prefix whose measure is at least `need`, which is 1 or more. The measure is the
 * weight, or with no weigher the number of tokens. */
struct goal {
    const struct weigher *weigher;
    uint64_t need;
};

struct search {
    const struct cpu_ops *ops;
    struct goal goal; /* what is still lacking */
    float low;        /* the cutoff lies in [low, high] */
    float high;
    /* The cutoff counts the tokens above `high`, and keeps everything until it is found. */
    struct cutoff cutoff;
};

struct search search_start(const struct cpu_ops *ops, struct goal goal);

/* True if the cutoff is at the pivot; otherwise narrows the range. `above` is the measure of the
 * greater values. */
bool search_narrow(struct search *search, struct split split, uint64_t above);

/* Searches a span that holds every value of the range, in linear time. False if they fall short of
 * the goal; `high` then lies below them, but no lower than just under `low`. `work` is as long as
 * the span. */
bool search_span(struct search *search, const float *x, uint32_t len, float *work);

/* A threshold that at least `count` values of a span reach, and few more; or LOWEST_VALUE. */
float search_threshold(const struct cpu_ops *ops, const float *x, uint32_t len, uint32_t count,
                       float *work);

#endif
