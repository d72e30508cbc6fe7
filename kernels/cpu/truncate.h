/* The filters. Each compacts a view, and so replaces worker->list and worker->trimmed. */
#ifndef LPSD_CPU_TRUNCATE_H
#define LPSD_CPU_TRUNCATE_H

#include "kernels/cpu/draw.h"
#include "kernels/filters.h"

/* The tokens of worker->row that the row's filters keep. There are none only if the row changed
 * under us. truncate_estimate may rest on an estimate of the row's weight, and miss a few kept
 * tokens within its error bound. truncate_settle makes that, or kept_unknown, exact. */
struct kept truncate_estimate(struct cpu_worker *worker, const struct row *row);
const struct view *truncate_settle(struct cpu_worker *worker, const struct row *row,
                                   struct kept *kept);

/* The best `k` of the tokens from `threshold` up. */
const struct view *truncate_top_k(struct cpu_worker *worker, const struct view *view, uint32_t k,
                                  float threshold);

#endif
