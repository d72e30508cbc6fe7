#include "daemon/scheduler/pace.h"

#define FEWEST_HITS 3

bool pace_note(struct pace *pace, uint64_t pause)
{
    if (pause < PACE_SHORTEST_NS)
        return false;
    pace->pauses[pace->count++ % PACE_PAUSES] = pause;
    return true;
}

struct time_window pace_predict(const struct pace *pace)
{
    uint32_t count = pace->count < PACE_PAUSES ? (uint32_t)pace->count : PACE_PAUSES;
    struct time_window best = {0};
    uint32_t best_hits = 0;
    for (uint32_t i = 0; i < count; i++) {
        uint64_t from = pace->pauses[i];
        struct time_window window = {from, from + clock_earlier(from / PACE_SHARE, PACE_WIDEST_NS)};
        uint32_t hits = 0;
        for (uint32_t j = 0; j < count; j++)
            hits += pace->pauses[j] >= window.from && pace->pauses[j] <= window.until;
        if (hits > best_hits) {
            best = window;
            best_hits = hits;
        }
    }
    return best_hits >= FEWEST_HITS && 2 * best_hits >= count ? best : (struct time_window){0};
}
