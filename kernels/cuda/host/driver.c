#include "kernels/cuda/host/driver.h"

#include <dlfcn.h>
#include <pthread.h>
#include <string.h>

struct driver driver;

static struct fault outcome;

lpsd_code driver_fault(struct fault *fault, lpsd_code code, const char *call, CUresult result)
{
    const char *name = NULL;
    const char *text = NULL;
    if (driver.cuGetErrorName(result, &name) || driver.cuGetErrorString(result, &text))
        return fault_set(fault, code, "%s failed with CUDA error %d", call, (int)result);
    return fault_set(fault, code, "%s failed with %s (%s)", call, name, text);
}

static lpsd_code find_functions(void *library, struct fault *fault)
{
    static const struct {
        const char *name;
        void *field;
    } functions[] = {
#define DRIVER_ENTRY(name) {DRIVER_QUOTE(name), (void *)&driver.name},
        DRIVER_FUNCTIONS(DRIVER_ENTRY)
#undef DRIVER_ENTRY
    };
    for (size_t i = 0; i < sizeof functions / sizeof *functions; i++) {
        void *address = dlsym(library, functions[i].name);
        if (!address)
            return fault_set(fault, LPSD_UNSUPPORTED,
                             "the NVIDIA driver is too old: " DRIVER_LIBRARY " lacks %s",
                             functions[i].name);
        memcpy(functions[i].field, (const void *)&address, sizeof address);
    }
    return LPSD_OK;
}

/* The library is never closed: it starts threads of its own. */
static lpsd_code start(struct fault *fault)
{
    void *library = dlopen(DRIVER_LIBRARY, RTLD_NOW | RTLD_LOCAL);
    if (!library)
        return fault_set(fault, LPSD_UNSUPPORTED, "cannot load the NVIDIA driver: %s", dlerror());
    if (find_functions(library, fault))
        return fault->code;

    CUresult result = driver.cuInit(0);
    if (result == CUDA_ERROR_NO_DEVICE)
        return fault_set(fault, LPSD_UNSUPPORTED,
                         "the NVIDIA driver finds no GPU; check nvidia-smi, CUDA_VISIBLE_DEVICES "
                         "and access to /dev/nvidia*");
    if (result == CUDA_ERROR_STUB_LIBRARY)
        return fault_set(fault, LPSD_UNSUPPORTED,
                         DRIVER_LIBRARY " is the CUDA toolkit's stub, not the NVIDIA driver");
    if (result)
        return driver_fault(fault, LPSD_UNSUPPORTED, "cuInit", result);

    int version = 0;
    if (driver.cuDriverGetVersion(&version) || version < DRIVER_MIN_VERSION)
        return fault_set(fault, LPSD_UNSUPPORTED,
                         "the NVIDIA driver is for CUDA %d.%d, and lpsd needs %d or later",
                         version / 1000, version % 1000 / 10, DRIVER_MIN_VERSION / 1000);
    return LPSD_OK;
}

static void load_once(void)
{
    outcome.code = start(&outcome);
}

lpsd_code driver_load(struct fault *fault)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load_once);
    if (outcome.code)
        *fault = outcome;
    return outcome.code;
}
