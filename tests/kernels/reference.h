/* The plain definition of every result: sort the row, then read the answer off. It shares the
 * arithmetic with the back ends and none of their search. */
#ifndef LPSD_TEST_REFERENCE_H
#define LPSD_TEST_REFERENCE_H

#include "core/batch/task.h"
#include "kernels/race.h"

void reference_run(const struct task *task);

/* One token's noise, computed from nothing but its id. */
static inline float plain_noise(const struct race *race, uint32_t id)
{
    uint32_t group = id / RACE_GROUP;
    return race_noise(race, race_leader_of(race, group, race_word(race, RNG_RACE_GROUP, group)),
                      id);
}

#endif
