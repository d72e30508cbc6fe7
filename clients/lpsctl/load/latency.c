#include "clients/lpsctl/load/latency.h"

#include <math.h>
#include <stddef.h>

#include "core/base/clock.h"

#define STEPS (1U << LATENCY_STEP_BITS) /* buckets between one power of two and the next */

void latency_add(struct latency *latency, uint64_t ns)
{
    unsigned shift = ns < STEPS ? 0 : 63 - (unsigned)__builtin_clzll(ns) - LATENCY_STEP_BITS;
    latency->buckets[(size_t)shift * STEPS + (ns >> shift)]++;
    latency->count++;
    latency->sum_ns += ns;
    if (ns > latency->max_ns)
        latency->max_ns = ns;
}

void latency_merge(struct latency *into, const struct latency *from)
{
    for (size_t i = 0; i < LATENCY_BUCKETS; i++)
        into->buckets[i] += from->buckets[i];
    into->count += from->count;
    into->sum_ns += from->sum_ns;
    if (from->max_ns > into->max_ns)
        into->max_ns = from->max_ns;
}

static uint64_t bucket_middle(size_t bucket)
{
    size_t shift = bucket < STEPS ? 0 : bucket / STEPS - 1;
    return ((bucket - shift * STEPS) << shift) + (UINT64_C(1) << shift) / 2;
}

double latency_quantile(const struct latency *latency, double share)
{
    if (latency->count == 0)
        return NAN;
    uint64_t below = 0;
    for (size_t bucket = 0; share < 1 && bucket < LATENCY_BUCKETS; bucket++) {
        below += latency->buckets[bucket];
        if (below > 0 && (double)below >= share * (double)latency->count)
            return fmin((double)bucket_middle(bucket), (double)latency->max_ns) / NS_PER_S;
    }
    return (double)latency->max_ns / NS_PER_S;
}

double latency_mean(const struct latency *latency)
{
    return (double)latency->sum_ns / (double)latency->count / NS_PER_S;
}
