/* A buffer on the host and its twin on the device, through which one launch's host arrays pass.
 * Everything here is called inside a visit. */
#ifndef LPSD_STAGE_H
#define LPSD_STAGE_H

#include "kernels/cuda/host/device.h"
#include "kernels/cuda/plan.h"

#define STAGE_LIMIT 4 /* of GPU_STAGE_SIZE, for each GPU; a daemon uses one */

/* Rows that go back to the caller after the launch. */
struct delivery {
    struct delivery *next;
    char *to; /* the caller's row 0, which has `stride` */
    uint64_t stride;
    const int32_t *origins; /* each row's place there, or -1 for none; NULL: in order */
    char *from;             /* `rows` dense rows of `width` bytes */
    size_t width;
    uint32_t rows;
};

/* How much of a stage is taken. Restoring an earlier value undoes what came after it. */
struct stage_fill {
    size_t uploaded; /* bytes at the start, which are copied to the device */
    size_t kept;     /* bytes at the end, which stay on the host */
    struct delivery *deliveries;
};

struct gpu_stage {
    struct gpu_stage *next;
    size_t size;
    char *host;
    CUdeviceptr device;
    CUdeviceptr mapped; /* where the device sees `host`; 0 unless that is pinned */
    CUevent done;
    bool in_flight; /* a launch may use it until `done` */

    struct stage_fill fill;
    size_t wanted; /* the size that the last refused stage_take needed */
    uint32_t job_count;
    struct plan_job jobs[PLAN_MAX_JOBS];
};

/* Lends an empty stage. Any but one of GPU_STAGE_SIZE is pageable, and lasts for this loan. */
lpsd_code stage_borrow(struct gpu *gpu, size_t size, uint64_t deadline, struct gpu_stage **stage,
                       struct fault *fault);
void stage_return(struct gpu *gpu, struct gpu_stage *stage); /* NULL is allowed */
void stage_free_all(struct gpu *gpu);

enum stage_use {
    STAGE_INPUT,  /* the kernel reads it, or works on it in place */
    STAGE_RESULT, /* the kernel writes it once */
    STAGE_NOTE    /* for the host alone */
};

/* Room on the host, or NULL if the stage is full. */
void *stage_take(struct gpu_stage *stage, uint64_t bytes, enum stage_use use);

/* Where the kernel finds what stage_take gave. */
CUdeviceptr stage_address(const struct gpu_stage *stage, const void *taken);

/* Launches the stage's jobs and empties it. It waits if told to or if there are deliveries. */
lpsd_code stage_flush(struct gpu *gpu, struct gpu_stage *stage, const lpsd_array *workspace,
                      CUstream stream, bool wait, struct fault *fault);

#endif
