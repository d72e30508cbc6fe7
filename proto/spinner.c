#include "proto/spinner.h"

#include <sched.h>

#include "core/base/clock.h"

#define TURNS_PER_CLOCK 8
/* If the other side waits for this very core, a longer spin only keeps it waiting. */
#define YIELD_AFTER_NS (3 * NS_PER_US)
/* A yield this long went to a process that keeps the core. A sleeper would take the core back from
 * it when woken, and a spinner cannot, so the thread stops spinning for a while. */
#define LONG_YIELD_NS (500 * NS_PER_US)
#define SHORTEST_REST_NS (50 * NS_PER_MS)
/* Each loss of the core costs a call a whole time slice, so a loss this soon after a rest makes the
 * next rest longer. */
#define SOON_NS (500 * NS_PER_MS)
#define REST_GROWTH 4
#define LONGEST_REST_NS (3 * NS_PER_S)

static _Thread_local uint64_t rest;
static _Thread_local uint64_t resting_until;

static void rest_begin(uint64_t now)
{
    if (now >= resting_until)
        rest = rest != 0 && now - resting_until < SOON_NS
                   ? clock_earlier(REST_GROWTH * rest, LONGEST_REST_NS)
                   : SHORTEST_REST_NS;
    resting_until = now + rest;
}

struct spinner spinner_start(uint64_t ns)
{
    uint64_t now = clock_now();
    uint64_t end = ns > NO_DEADLINE - now ? NO_DEADLINE : now + ns;
    if (now < resting_until && end != NO_DEADLINE)
        end = now;
    return (struct spinner){.end = end, .next_yield = now + YIELD_AFTER_NS};
}

bool spinner_turn(struct spinner *spinner)
{
    clock_relax();
    if (++spinner->turns % TURNS_PER_CLOCK)
        return true;
    uint64_t now = clock_now();
    if (now >= spinner->end)
        return false;
    if (now >= spinner->next_yield) {
        sched_yield();
        uint64_t after = clock_now();
        if (after - now > LONG_YIELD_NS) {
            rest_begin(after);
            spinner->lost_core = true;
        }
        spinner->next_yield = after + YIELD_AFTER_NS;
    }
    return true;
}
