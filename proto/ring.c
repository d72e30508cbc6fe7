/* A sleeper stores its flag and then loads the sequence; a publisher stores the sequence and then
 * loads the flag. All four are sequentially consistent, so one of the two sees the other. */
#include "proto/ring.h"

#include <linux/futex.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "core/base/clock.h"
#include "proto/spinner.h"

static bool flag_take(_Atomic uint32_t *flag)
{
    return atomic_load(flag) && atomic_exchange(flag, 0);
}

void ring_submit(struct ring *ring, uint32_t *count, const struct submission *entry, int doorbell)
{
    uint32_t slot = *count % RING_SLOTS;
    if (atomic_load_explicit(&ring->announced, memory_order_relaxed))
        atomic_store(&ring->announced, 0);
    ring->submissions[slot].entry = *entry;
    atomic_store(&ring->submissions[slot].sequence, ++*count);
    if (flag_take(&ring->daemon_asleep))
        (void)eventfd_write(doorbell, 1);
}

void ring_announce(struct ring *ring, uint64_t at, int doorbell)
{
    atomic_store(&ring->announced, at);
    if (flag_take(&ring->daemon_asleep))
        (void)eventfd_write(doorbell, 1);
}

bool ring_reap(struct ring *ring, uint32_t *count, struct completion *entry, struct fault *fault)
{
    if (!ring_has_completion(ring, *count))
        return false;
    uint32_t slot = (*count)++ % RING_SLOTS;
    *entry = ring->completions[slot].entry;
    if (entry->code != LPSD_OK)
        fault_format(fault, (lpsd_code)entry->code, "%.*s", RING_MESSAGE_SIZE - 1,
                     ring->messages[slot]);
    return true;
}

bool ring_spin(struct ring *ring, uint32_t count, uint64_t ns)
{
    struct spinner spinner = spinner_start(ns);
    while (!ring_has_completion(ring, count))
        if (ns == 0 || !spinner_turn(&spinner))
            return false;
    return true;
}

bool ring_client_sleep(struct ring *ring, uint32_t count)
{
    atomic_store(&ring->client_asleep, 1);
    return !ring_has_completion(ring, count);
}

void ring_doze(struct ring *ring, uint32_t count, uint64_t ns)
{
    struct timespec span = clock_timespec(ns);
    atomic_store(&ring->client_dozing, 1);
    if (!ring_has_completion(ring, count))
        (void)syscall(SYS_futex, &ring->client_dozing, FUTEX_WAIT, 1, &span, NULL, 0);
    atomic_store_explicit(&ring->client_dozing, 0, memory_order_relaxed);
}

bool ring_take(struct ring *ring, uint32_t *count, struct submission *entry)
{
    if (!ring_has_submission(ring, *count))
        return false;
    *entry = ring->submissions[(*count)++ % RING_SLOTS].entry;
    return true;
}

unsigned ring_complete(struct ring *ring, uint32_t *count, const struct completion *entry,
                       const char *message)
{
    uint32_t slot = *count % RING_SLOTS;
    if (entry->code != LPSD_OK) {
        size_t length = strnlen(message, RING_MESSAGE_SIZE - 1);
        memcpy(ring->messages[slot], message, length);
        ring->messages[slot][length] = '\0';
    }
    ring->completions[slot].entry = *entry;
    atomic_store(&ring->completions[slot].sequence, ++*count);
    return (flag_take(&ring->client_asleep) ? RING_WAKE_SOCKET : 0) |
           (flag_take(&ring->client_dozing) ? RING_WAKE_FUTEX : 0);
}

void ring_rouse(struct ring *ring)
{
    (void)syscall(SYS_futex, &ring->client_dozing, FUTEX_WAKE, 1, NULL, NULL, 0);
}

bool ring_daemon_sleep(struct ring *ring, uint32_t count)
{
    atomic_store(&ring->daemon_asleep, 1);
    return !ring_has_submission(ring, count);
}

void ring_daemon_wake(struct ring *ring)
{
    atomic_store_explicit(&ring->daemon_asleep, 0, memory_order_relaxed);
}

uint64_t ring_take_announcement(struct ring *ring)
{
    return atomic_load(&ring->announced) ? atomic_exchange(&ring->announced, 0) : 0;
}
