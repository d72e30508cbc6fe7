#include "daemon/scheduler/pacer.h"

#include <sys/timerfd.h>

/* The timer is set ahead of a request by this much, plus twice the usual lateness. */
#define LEAD_NS (30 * NS_PER_US)
/* A thread that wakes later than this was kept from its core, which no lead could make up for. */
#define LATEST_NS (150 * NS_PER_US)
#define LATENESS_WEIGHT 8 /* of the old mean against a new sample */

#define SHORTEST_REST_NS (100 * NS_PER_MS)
#define LONGEST_REST_NS (5 * NS_PER_S)

/* Far enough from the clock's end that sums of times cannot overflow. */
#define LATEST_ANNOUNCEMENT (UINT64_C(1) << 62)

static uint64_t wake_time(const struct pacer *pacer, const struct expectation *expectation)
{
    uint64_t lead = LEAD_NS + 2 * pacer->lateness;
    return expectation->window.from > lead ? expectation->window.from - lead : 1;
}

void pacer_rest(struct pacer *pacer, uint64_t now)
{
    if (!pacer_is_resting(pacer, now)) {
        bool again = now - pacer->resting_until < pacer->rest;
        pacer->rest = again ? clock_earlier(2 * pacer->rest, LONGEST_REST_NS) : SHORTEST_REST_NS;
    }
    pacer->resting_until = now + pacer->rest;
    pacer_give_up(pacer, NO_DEADLINE);
}

void expectation_meet(struct expectation *expectation, uint64_t now)
{
    if (expectation->idle_since != 0)
        expectation->pause = now - expectation->idle_since;
    expectation->idle_since = 0;
    expectation->announced = false;
    list_remove(&expectation->member);
}

void pacer_learn(struct pacer *pacer, struct expectation *expectation, uint64_t now)
{
    if (pace_note(&expectation->pace, expectation->pause))
        expectation->usual = pace_predict(&expectation->pace);
    expectation->pause = 0;
    expectation->idle_since = now;
    /* An announcement that came during the request knows better. */
    if (expectation->usual.until == 0 || list_is_linked(&expectation->member))
        return;
    expectation->window =
        (struct time_window){now + expectation->usual.from, now + expectation->usual.until};
    list_append(&pacer->expected, &expectation->member);
}

void pacer_announce(struct pacer *pacer, struct expectation *expectation, uint64_t at, uint64_t now)
{
    if (expectation->announced && pacer_is_due(pacer, expectation, now))
        return;
    expectation->announced = true;
    at = clock_earlier(at, LATEST_ANNOUNCEMENT);
    expectation->window = (struct time_window){at, at + PACE_WIDEST_NS};
    list_append(&pacer->expected, &expectation->member);
}

bool pacer_is_due(const struct pacer *pacer, const struct expectation *expectation, uint64_t now)
{
    return now >= wake_time(pacer, expectation);
}

void pacer_give_up(struct pacer *pacer, uint64_t began)
{
    foreach (node, &pacer->expected)
        if (pacer_is_due(pacer, LIST_ITEM(node, struct expectation, member), began))
            list_remove(node);
}

void pacer_arm(struct pacer *pacer)
{
    uint64_t first = NO_DEADLINE;
    foreach (node, &pacer->expected)
        first = clock_earlier(first, wake_time(pacer, LIST_ITEM(node, struct expectation, member)));
    first = first == NO_DEADLINE ? 0 : first;
    if (first == pacer->armed_for)
        return;
    pacer->armed_for = first;
    pacer->armed_ahead = first > clock_after(LEAD_NS);
    struct itimerspec when = {.it_value = clock_timespec(first)};
    (void)timerfd_settime(pacer->timer, TFD_TIMER_ABSTIME, &when, NULL);
}

void pacer_timer_heard(struct pacer *pacer)
{
    uint64_t now = clock_now();
    if (now < pacer->armed_for) /* another thread has set the timer again */
        return;
    if (pacer->armed_ahead)
        pacer->lateness = (pacer->lateness * (LATENESS_WEIGHT - 1) +
                           clock_earlier(now - pacer->armed_for, LATEST_NS)) /
                          LATENESS_WEIGHT;
    pacer->armed_for = 0;
    pacer->armed_ahead = false;
}
