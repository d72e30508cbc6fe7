/* Wakes a thread just before a request is expected, so that the request finds it spinning. Each
 * expectation is good for one wake-up, so a daemon whose clients fall silent sleeps for good. */
#ifndef LPSD_SCHEDULER_PACER_H
#define LPSD_SCHEDULER_PACER_H

#include "daemon/list.h"
#include "daemon/scheduler/pace.h"

/* When one client's next request should come. */
struct expectation {
    struct list_node member;   /* in the pacer's, while a request is expected */
    struct time_window window; /* on the clock */

    bool announced; /* since the last request */

    struct pace pace;
    struct time_window usual; /* of the pause */
    uint64_t idle_since;      /* 0 while a request is in flight */
    uint64_t pause;           /* before that request; 0 once the pace has it */
};

struct pacer {
    int timer; /* a timerfd, which the poller's threads sleep on */
    struct list_node expected;
    uint64_t armed_for; /* 0 while the timer is off */
    bool armed_ahead;   /* so a thread will have slept when the timer fires */
    uint64_t lateness;  /* the running mean of how long after the timer a thread runs */
    uint64_t rest;      /* how long the last rest was */
    uint64_t resting_until;
};

/* On a machine whose cores are taken, a thread that spins loses its core for a whole time slice,
 * where a sleeper would have been let in at once. So the pacer rests whenever that happens, and
 * for longer each time while it goes on happening. */
void pacer_rest(struct pacer *pacer, uint64_t now);

static inline bool pacer_is_resting(const struct pacer *pacer, uint64_t now)
{
    return now < pacer->resting_until;
}

/* Ends the expectation, since a request has come. */
void expectation_meet(struct expectation *expectation, uint64_t now);

/* For a client whose last request in flight has been answered: learns from the pause before that
 * request, and expects the next one if the client is regular. */
void pacer_learn(struct pacer *pacer, struct expectation *expectation, uint64_t now);

/* Expects a request that its client has announced. An announcement can be corrected until it is
 * due. After that only a request earns another, or announcing alone could keep a thread spinning.
 */
void pacer_announce(struct pacer *pacer, struct expectation *expectation, uint64_t at,
                    uint64_t now);

/* Whether a thread should be awake for the request by now. */
bool pacer_is_due(const struct pacer *pacer, const struct expectation *expectation, uint64_t now);

/* Forgets the requests that were due when a thread began to wait for them in vain. */
void pacer_give_up(struct pacer *pacer, uint64_t began);

/* Sets the timer for the first request that is expected. */
void pacer_arm(struct pacer *pacer);
void pacer_timer_heard(struct pacer *pacer);

#endif
