/* The race draw over what a row's filters keep. */
#ifndef LPSD_CPU_RACE_DRAW_H
#define LPSD_CPU_RACE_DRAW_H

#include "kernels/cpu/draw.h"

/* The winner among the kept tokens of worker->row, or NO_TOKEN if the row changed under us. The
 * race mostly needs no cutoff, so `kept` is settled only if it does. */
int32_t race_draw(struct cpu_worker *worker, const struct row *row, struct kept *kept);

#endif
