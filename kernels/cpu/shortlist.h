/* When only the best k tokens matter, few tokens need adjusting. Take a threshold t, and list the
 * tokens with logit >= t, and those that a bias or a raising penalty could bring there. Any other
 * has adjusted <= raised(logit + bias) < t, so if k listed tokens still reach t once adjusted, the
 * best k are all in the list. Of many tokens that tie at t only the first are listed, and the
 * others rank after them. */
#ifndef LPSD_CPU_SHORTLIST_H
#define LPSD_CPU_SHORTLIST_H

#include "kernels/cpu/worker.h"

/* From worker->row, loaded with no penalties, lists adjusted tokens that include the best k, in
 * worker->sparse_values and sparse_ids. Returns how many, or TOO_MANY if the whole row must be
 * adjusted, as one with a bad bias must. */
uint32_t shortlist_make(struct cpu_worker *worker, const struct task *task, const struct row *row);

#endif
