/* Estimates about a long view, from a probe: an evenly spaced sample of its values. They steer a
 * search and never decide a result. */
#ifndef LPSD_CPU_PIVOT_ESTIMATE_H
#define LPSD_CPU_PIVOT_ESTIMATE_H

#include "kernels/cpu/search.h"

/* Reading a shorter view whole costs less than probing it. */
#define PROBED_LENGTH 16384

/* Tokens are listed if they are at most one in this many, and otherwise left where they lie. */
#define LISTED_SHARE 4

/* Two values between which a cutoff probably lies. */
struct bracket {
    float low;
    float high;
};

/* `weight` is the view's own, and matters only to a goal with a weigher. */
struct bracket estimate_bracket(const struct view *view, struct goal goal, uint64_t weight);

/* The bracket's low end if the tokens from there up are few enough to list, or LOWEST_VALUE. */
float estimate_threshold(const struct view *view, struct goal goal, uint64_t weight);

/* Whether the tokens from `threshold` up are too many to list. */
bool estimate_many(const struct view *view, float threshold);

#endif
