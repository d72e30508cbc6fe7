/* Predicts a client's next request from its last pauses. A pause runs from the answer to one
 * request to the arrival of the next, which for a decoder is the model's forward pass. */
#ifndef LPSD_SCHEDULER_PACE_H
#define LPSD_SCHEDULER_PACE_H

#include <stdbool.h>

#include "core/base/clock.h"

#define PACE_PAUSES 16

/* A shorter pause lies between the calls of one step, and is not worth a sleep and a timer. */
#define PACE_SHORTEST_NS (500 * NS_PER_US)

/* Waiting awake for a request may take this share of the pause, and this long at most. */
#define PACE_SHARE 10
#define PACE_WIDEST_NS NS_PER_MS

/* Starts zeroed. */
struct pace {
    uint64_t pauses[PACE_PAUSES]; /* the latest, in a circle */
    uint64_t count;
};

/* A span of time. It is empty if `until` is 0. */
struct time_window {
    uint64_t from, until;
};

/* False if the pause is too short to count. */
bool pace_note(struct pace *pace, uint64_t pause);

/* The affordable window that holds most of the pauses. It is empty unless it holds at least half of
 * them, and three, so an irregular client costs nothing. */
struct time_window pace_predict(const struct pace *pace);

#endif
