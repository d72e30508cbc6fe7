/* The clock that deadlines are read on, the same in every process of a machine. */
#ifndef LPSD_CLOCK_H
#define LPSD_CLOCK_H

#include <stdint.h>
#include <time.h>

#define NS_PER_US UINT64_C(1000)
#define NS_PER_MS UINT64_C(1000000)
#define NS_PER_S UINT64_C(1000000000)
#define NO_DEADLINE UINT64_MAX

static inline uint64_t clock_now(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * NS_PER_S + (uint64_t)now.tv_nsec;
}

static inline uint64_t clock_after(uint64_t ns)
{
    uint64_t deadline;
    return __builtin_add_overflow(clock_now(), ns, &deadline) ? NO_DEADLINE : deadline;
}

static inline uint64_t clock_earlier(uint64_t one, uint64_t other)
{
    return one < other ? one : other;
}

static inline struct timespec clock_timespec(uint64_t ns)
{
    struct timespec time = {(time_t)(ns / NS_PER_S), (long)(ns % NS_PER_S)};
    return time;
}

/* One turn of a spin loop. */
static inline void clock_relax(void)
{
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}

#endif
