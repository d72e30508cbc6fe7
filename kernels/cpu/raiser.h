/* Bounds on how far a row's penalties can raise a token, without a count for each id. */
#ifndef LPSD_CPU_RAISER_H
#define LPSD_CPU_RAISER_H

#include "kernels/cpu/penalties.h"

#define RAISER_COUNTS 4096

struct raiser {
    struct row row; /* from row_raising */
    uint32_t most;  /* no id is counted more often; 1 if a greater count raises nothing */
    uint32_t counts[RAISER_COUNTS]; /* if `most` is above 1, of all the ids with each remainder */
};

void raiser_make(struct raiser *raiser, const struct row *row);

/* The least value that the penalties could raise to `threshold`. */
float raiser_lowest(const struct raiser *raiser, float threshold);

/* At least what the penalties make of a token. */
static inline float raiser_bound(const struct raiser *raiser, uint32_t id, float value)
{
    return raised(&raiser->row, value, raiser->most > 1 ? raiser->counts[id % RAISER_COUNTS] : 1);
}

#endif
