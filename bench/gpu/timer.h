/* What the parts of gpu-time share. A cell's results must match the CPU's before it is timed. */
#ifndef LPSD_TIMER_H
#define LPSD_TIMER_H

#include "tests/gpu/model.h"
#include "tests/gpu/twin.h"

#define COUNT(array) (sizeof(array) / sizeof *(array))
#define TARGET_VOCAB 128256
#define REHEARSAL_RUNS 1

struct timer {
    CUfunction probe;
    uint32_t most_blocks;
    void *flush; /* reading it empties the L2 */
    size_t flush_size;
    CUevent start, end;
    lpsd_sampler *embedded;
};

extern struct timer timer;

void timer_open(void);

/* The stand-in gets the same cells in miniature. */
uint32_t timer_rows(uint32_t rows);
uint32_t timer_vocab(uint32_t vocab);

/* Queues a kernel that only reads. */
void timer_read(const void *data, size_t bytes, CUstream stream);

double timer_percentile(double *times, size_t count, size_t percent);

/* Runs `batch`, which is the twin's though its arrays may have moved, and compares its results.
 * Here and below, a batch with drafts is verified, and any other is sampled. */
void timer_check(lpsd_sampler *sampler, const struct twin *twin, const lpsd_batch *batch);

enum timer_mode {
    TIMER_READ, /* only a read of the logits, with a cold L2 */
    TIMER_COLD,
    TIMER_WARM, /* right after the same call */
    TIMER_GRAPH /* the replay of a captured call, with a cold L2 */
};

/* The median microseconds between two events on the rig's stream. */
double timer_measure(const lpsd_batch *batch, enum timer_mode mode);

/* The parts. */
void time_cells(void);
void launch_profiled_cells(void);
void time_grid(void);
void time_round_trips(void);

#endif
