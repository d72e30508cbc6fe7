/* What every instruction set must pass. They need no test framework, so an emulator can run them.
 */
#ifndef LPSD_TEST_CHECKS_H
#define LPSD_TEST_CHECKS_H

#include "kernels/cpu/cpu.h"

#define MOST_ISAS 5

/* The instruction sets that run here, an emulated AVX-512 included. */
size_t isas_under_test(const struct cpu_ops *isas[MOST_ISAS]);

/* Each returns false with the reason in `why`. */

/* Random calls with seeds from `first` up to `end` give the reference's bytes on every instruction
 * set. */
bool check_against_reference(lpsd_op op, uint64_t first, uint64_t end, struct fault *why);

/* Likewise for long rows with a small top_k, biases, and a history that holds their best tokens. */
bool check_penalised_top_k(uint64_t first, uint64_t end, struct fault *why);

/* The same for `score` of many ids. */
bool check_many_scored(uint64_t first, uint64_t end, struct fault *why);

/* The same for rows that are long enough for every shortcut. */
bool check_long_rows(uint64_t first, uint64_t end, struct fault *why);

/* The results of fixed calls, and the weights of a dense sweep, hash as they always have. `disturb`
 * and `settle`, unless NULL, are called around each run of the kernels. */
bool check_pinned_results(void (*disturb)(void), void (*settle)(void), struct fault *why);
bool check_pinned_weights(void (*disturb)(void), void (*settle)(void), struct fault *why);
bool check_pinned_races(void (*disturb)(void), void (*settle)(void), struct fault *why);

/* One token races against others that are each `probability` times as likely, and they win as often
 * as they should, within four standard deviations. `draws` is a multiple of 1,000. */
bool check_rare_rate(double probability, uint32_t vocab, uint32_t draws, struct fault *why);

#endif
