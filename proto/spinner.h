/* How either side of a ring spins, without keeping a core from those who need it. */
#ifndef LPSD_SPINNER_H
#define LPSD_SPINNER_H

#include <stdbool.h>
#include <stdint.h>

struct spinner {
    uint64_t end;
    uint64_t next_yield;
    uint32_t turns;
    bool lost_core; /* a yield went to a process that kept the core */
};

/* For `ns`, or without end for NO_DEADLINE. */
struct spinner spinner_start(uint64_t ns);

/* Waits a moment. False once the time is up. */
bool spinner_turn(struct spinner *spinner);

#endif
