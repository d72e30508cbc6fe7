#include <criterion/criterion.h>
#include <sys/eventfd.h>

#include "proto/request.h"
#include "proto/ring.h"

static struct ring ring;

TestSuite(ring, .timeout = 60);

Test(ring, lies_where_the_protocol_says)
{
    cr_expect_eq(offsetof(struct ring, announced), 8);
    cr_expect_eq(offsetof(struct ring, awaited_at), 16);
    cr_expect_eq(offsetof(struct ring, client_asleep), 128);
    cr_expect_eq(offsetof(struct ring, client_dozing), 132);
    cr_expect_eq(offsetof(struct ring, submissions[1].entry.region), 256 + 32 + 24);
    cr_expect_eq(offsetof(struct ring, completions[0].entry.spin_ns), 8448 + 20);
    cr_expect_eq(offsetof(struct ring, messages), 16640);
    cr_expect_eq(sizeof ring, 278784);
    cr_expect_eq(offsetof(struct request, header.event), 12);
    cr_expect_eq(offsetof(struct request, header.deadline_ns), 16);
    cr_expect_eq(offsetof(struct request, arguments[1].cols), 32 + 32 + 28);
}

Test(ring, keeps_its_order_when_the_counts_wrap)
{
    const uint32_t start = UINT32_MAX - RING_SLOTS / 2;
    uint32_t submitted = start;
    uint32_t taken = start;
    uint32_t completed = start;
    uint32_t reaped = start;
    for (uint64_t first = 0; first < 3 * (uint64_t)RING_SLOTS; first += RING_SLOTS) {
        for (uint64_t id = first; id < first + RING_SLOTS; id++)
            ring_submit(&ring, &submitted, &(struct submission){.id = id}, -1);
        struct submission submission;
        while (ring_take(&ring, &taken, &submission)) {
            struct completion answer = {.id = submission.id, .code = LPSD_BUSY};
            ring_complete(&ring, &completed, &answer, submission.id % 2 ? "odd" : "even");
        }
        struct completion completion;
        struct fault fault;
        for (uint64_t id = first; id < first + RING_SLOTS; id++) {
            cr_assert(ring_reap(&ring, &reaped, &completion, &fault));
            cr_assert_eq(completion.id, id);
            cr_assert_str_eq(fault.message, id % 2 ? "odd" : "even");
        }
        cr_assert_not(ring_reap(&ring, &reaped, &completion, &fault));
    }
}

Test(ring, wakes_only_a_sleeper_and_only_once)
{
    int doorbell = eventfd(0, EFD_NONBLOCK);
    uint32_t count = 0;
    eventfd_t rings = 0;
    ring_submit(&ring, &count, &(struct submission){0}, doorbell);
    cr_expect_lt(eventfd_read(doorbell, &rings), 0);
    cr_expect_not(ring_daemon_sleep(&ring, 0), "a submission waits");
    cr_expect(ring_daemon_sleep(&ring, 1));
    ring_submit(&ring, &count, &(struct submission){0}, doorbell);
    ring_submit(&ring, &count, &(struct submission){0}, doorbell);
    cr_expect(eventfd_read(doorbell, &rings) == 0 && rings == 1);

    count = 0;
    cr_expect(ring_client_sleep(&ring, 0));
    cr_expect(ring_complete(&ring, &count, &(struct completion){0}, NULL));
    cr_expect_not(ring_complete(&ring, &count, &(struct completion){0}, NULL));
    cr_expect_not(ring_client_sleep(&ring, 0), "a completion waits");
    cr_expect(ring_spin(&ring, 1, 0));
    cr_expect_not(ring_spin(&ring, 2, 10000));
}
