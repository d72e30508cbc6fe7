/* lpsd's kernel, compiled for the harness. */
#include "tests/cuda_host/builtins.h"

#include "kernels/cuda/device/kernel.cu"

static void kernel_enter(const void *params)
{
    lpsd_run_tasks(*static_cast<const plan_params *>(params));
}

const harness_kernel *harness_find(const char *name)
{
    static const harness_kernel kernel = {PLAN_KERNEL_NAME, sizeof(plan_params), kernel_enter};
    return strcmp(name, kernel.name) == 0 ? &kernel : nullptr;
}

bool harness_has_clusters(void)
{
    return DEVICE_ARCH >= 900;
}
