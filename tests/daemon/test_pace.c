/* The prediction of a client's next request, on made-up times, and the daemon's use of it. */
#include <sys/timerfd.h>
#include <unistd.h>

#include "daemon/scheduler/pacer.h"
#include "tests/daemon/fixture.h"

#define STEP_NS (5 * NS_PER_MS)
#define STEPS 1000

DAEMON_SUITE(waking);

static bool window_holds(struct time_window window, uint64_t time)
{
    return time >= window.from && time <= window.until;
}

/* The share of pauses, drawn evenly from [least, least + spread), that were foreseen. */
static double hit_rate(struct pace *pace, uint64_t least, uint64_t spread, double *waiting)
{
    uint64_t state = 1;
    int hits = 0;
    *waiting = 0;
    for (int i = 0; i < STEPS; i++) {
        uint64_t pause = least + random_next(&state) % spread;
        struct time_window window = pace_predict(pace);
        cr_assert_leq(window.until - window.from, clock_earlier(window.from / 10, NS_PER_MS));
        hits += window_holds(window, pause);
        *waiting += (window.until != 0) / (double)STEPS;
        pace_note(pace, pause);
    }
    return hits / (double)STEPS;
}

Test(pace, needs_three_pauses)
{
    struct pace pace = {0};
    for (int i = 0; i < 3; i++) {
        cr_expect_eq(pace_predict(&pace).until, 0);
        pace_note(&pace, STEP_NS);
    }
    cr_expect_eq(pace_predict(&pace).from, STEP_NS);
}

Test(pace, foresees_a_decoder_at_any_speed)
{
    double waiting;
    for (uint64_t step = NS_PER_MS; step <= 100 * NS_PER_MS; step *= 10)
        cr_expect_gt(
            hit_rate(&(struct pace){0}, step, clock_earlier(step / 20, NS_PER_MS), &waiting), 0.9);
}

Test(pace, leaves_an_irregular_client_alone)
{
    double waiting;
    hit_rate(&(struct pace){0}, NS_PER_MS, 20 * NS_PER_MS, &waiting);
    cr_expect_lt(waiting, 0.01);
}

Test(pace, ignores_prefills_and_the_calls_within_a_step)
{
    struct pace pace = {0};
    for (int i = 0; i < STEPS; i++) {
        cr_assert(!pace_note(&pace, 20 * NS_PER_US));
        pace_note(&pace, i % 4 == 3 ? NS_PER_S + (uint64_t)i * STEP_NS : STEP_NS);
        cr_assert(i < 2 || window_holds(pace_predict(&pace), STEP_NS));
    }
}

Test(pace, follows_a_new_pace_once_that_is_the_commoner)
{
    struct pace pace = {0};
    for (int i = 0; i < PACE_PAUSES; i++)
        pace_note(&pace, STEP_NS);
    for (int i = 0; i <= PACE_PAUSES / 2; i++)
        pace_note(&pace, 2 * STEP_NS);
    cr_expect_eq(pace_predict(&pace).from, 2 * STEP_NS);
}

Test(pace, sets_the_timer_ahead_of_one_request_and_then_no_more)
{
    struct pacer pacer = {.timer = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC)};
    struct expectation next = {0};
    list_init(&pacer.expected);
    list_init(&next.member);
    uint64_t now = NS_PER_S;
    for (int i = 0; i < 4; i++) {
        now += STEP_NS;
        expectation_meet(&next, now);
        cr_expect(list_is_empty(&pacer.expected));
        pacer_learn(&pacer, &next, now);
    }
    pacer_arm(&pacer);
    cr_expect(pacer.armed_for < now + STEP_NS && pacer.armed_for > now + STEP_NS - NS_PER_MS);
    cr_expect(!pacer_is_due(&pacer, &next, pacer.armed_for - 1));
    pacer_give_up(&pacer, pacer.armed_for - 1);
    cr_expect(list_is_linked(&next.member));

    pacer_give_up(&pacer, pacer.armed_for);
    pacer_arm(&pacer);
    cr_expect_eq(pacer.armed_for, 0);
    close(pacer.timer);
}

Test(pace, rests_longer_while_the_cores_stay_taken)
{
    struct pacer pacer = {0};
    struct expectation next = {0};
    list_init(&pacer.expected);
    list_init(&next.member);
    uint64_t now = 1000 * NS_PER_S;
    pacer_announce(&pacer, &next, now + NS_PER_S, now);
    pacer_rest(&pacer, now);
    cr_expect(list_is_empty(&pacer.expected));
    uint64_t first = pacer.resting_until - now;
    for (int i = 0; i < 20; i++) {
        now = pacer.resting_until + STEP_NS;
        cr_expect(!pacer_is_resting(&pacer, now));
        pacer_rest(&pacer, now);
    }
    cr_expect_eq(pacer.resting_until - now, 5 * NS_PER_S);
    now += 60 * NS_PER_S;
    pacer_rest(&pacer, now);
    cr_expect_eq(pacer.resting_until - now, first);
}

Test(pace, takes_one_announcement_for_each_request)
{
    struct pacer pacer = {0};
    struct expectation next = {0};
    list_init(&pacer.expected);
    list_init(&next.member);
    uint64_t now = NS_PER_S;
    pacer_announce(&pacer, &next, now + 2 * STEP_NS, now);
    pacer_announce(&pacer, &next, now + STEP_NS, now);
    now += STEP_NS;
    cr_expect_eq(next.window.from, now);

    pacer_announce(&pacer, &next, now + 1, now);
    cr_expect_eq(next.window.from, now);
    pacer_give_up(&pacer, now);
    pacer_announce(&pacer, &next, now + STEP_NS, now);
    cr_expect(list_is_empty(&pacer.expected));
    expectation_meet(&next, now);
    pacer_announce(&pacer, &next, now + STEP_NS, now);
    cr_expect(list_is_linked(&next.member));
}

/* Whether the daemon woke for an announced request. It is announced anew until the daemon has
 * taken it in time, or `tries` times. */
static bool announcement_is_heeded(int tries)
{
    struct ring *ring = &peer.home->ring;
    for (int i = 0; i < tries && ring->awaited_at == 0; i++) {
        ring_announce(ring, clock_after(2 * NS_PER_MS), peer.doorbell);
        await(ring->announced == 0);
        test_sleep_ms(4U << (unsigned)i % 4); /* too uneven for the daemon to learn */
        cr_assert(peer_samples_rightly(&peer, 1, 0));
    }
    return ring->awaited_at != 0;
}

ON_THE_RING(waking, follows_an_announcement)
{
    fixture_start(FLAGS("--spin-us", "0")); /* so that no spin finds a busy machine first */
    witness_stop();
    cr_expect(announcement_is_heeded(2000));
    ring_announce(&peer.home->ring, UINT64_MAX, peer.doorbell);
    await(peer.home->ring.announced == 0);
    cr_expect(peer_samples_rightly(&peer, 1, 0));
}

ON_THE_RING(waking, can_be_turned_off)
{
    fixture_start(FLAGS("--wake-ahead=false"));
    witness_stop();
    cr_expect(!announcement_is_heeded(4));
    cr_expect(peer_samples_rightly(&peer, 1, 0));
}
