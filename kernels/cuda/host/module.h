/* The kernel, loaded on one GPU. */
#ifndef LPSD_MODULE_H
#define LPSD_MODULE_H

#include "kernels/cuda/host/device.h"
#include "kernels/cuda/plan.h"

extern const bool image_is_present;
extern __attribute__((visibility("hidden"))) const char image_bytes[];

/* As device_enter, and loads gpu->module the first time. The others are called inside a visit. */
lpsd_code module_enter(struct gpu *gpu, struct visit *visit, struct fault *fault);
void module_free(struct module *module);

/* Launches jobs whose arrays the GPU can reach. Several must also lie packed at `device_jobs`.
 * Scratch comes from the pool if `workspace` is NULL or empty. */
lpsd_code module_launch(struct gpu *gpu, const struct plan_job *jobs, uint32_t count,
                        CUdeviceptr device_jobs, const lpsd_array *workspace, CUstream stream,
                        struct fault *fault);

size_t module_scratch_size(const struct gpu *gpu, const struct plan_job *job);

#endif
