/* Runs CUDA source on the CPU, for tests. Each thread is a fiber, and they take turns in a shuffled
 * order. It shows that a kernel's logic and bounds are right, and nothing about a real GPU. */
#ifndef LPSD_HARNESS_H
#define LPSD_HARNESS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* A kernel with one parameter. */
struct harness_kernel {
    const char *name;
    size_t params_size;
    void (*entry)(const void *params);
};

struct harness_shape {
    uint32_t blocks;  /* a multiple of `cluster` */
    uint32_t threads; /* a multiple of 32, at most 1024 */
    uint32_t cluster; /* 1 to 8 */
    uint32_t shared_bytes;
};

/* lpsd's kernel of that name, or NULL. */
const struct harness_kernel *harness_find(const char *name);

/* Whether that kernel was compiled as for sm_90 or later. */
bool harness_has_clusters(void);

/* Runs a whole launch on the calling thread; launches from several threads take turns. Device
 * addresses are host addresses. Returns NULL, or a constant text that says how the kernel or its
 * shape broke CUDA's rules. $LPSD_HARNESS_SEED changes the order of the threads. */
const char *harness_launch(const struct harness_kernel *kernel, struct harness_shape shape,
                           const void *params);

/* Has every later launch call `meddle` between its threads' turns, as another process that writes
 * to the kernel's memory would run. NULL ends that. */
void harness_meddle(void (*meddle)(void *context), void *context);

/* The barriers that the first block of the last launch passed. */
struct harness_counts {
    uint32_t block, cluster;
};

struct harness_counts harness_barriers(void);

/* ---- What builtins.h is made of ---- */

struct harness_index {
    unsigned x;
};

struct harness_place {
    struct harness_index thread, block, threads, blocks;
    unsigned cluster_rank, cluster_size;
    void *shared;
};

extern __attribute__((visibility("hidden"))) const struct harness_place *harness_running;

enum harness_vote {
    HARNESS_ORDER, /* the only one that orders memory */
    HARNESS_ADD,
    HARNESS_MAX,
    HARNESS_GATHER
};

/* All threads of a warp or a block must meet at the same `site`. The first returns each lane's
 * value after HARNESS_GATHER, and otherwise one result; the second, how many passed true. */
const uint32_t *harness_warp_meet(const char *site, uint32_t lanes, enum harness_vote vote,
                                  uint32_t value);
uint32_t harness_block_meet(const char *site, int predicate);
void harness_cluster_meet(void);
void *harness_map_shared(const void *address, unsigned rank);

#ifdef __cplusplus
}
#endif

#endif
