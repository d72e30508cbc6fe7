#include "tests/gpu/rig.h"

#include <dlfcn.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define GATES 64

struct rig rig;

static uint32_t *gates;
static unsigned gates_used;

void rig_fail(const char *file, int line, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    printf("%s:%d: ", file, line);
    vprintf(format, arguments);
    va_end(arguments);
    printf("\n");
    fflush(stdout);
    _exit(EXIT_FAILURE); /* exit() could wait for a stream that is held back */
}

void rig_check_cuda(const char *file, int line, const char *call, CUresult result)
{
    if (result && driver_fault(&rig.fault, LPSD_INTERNAL_ERROR, call, result))
        rig_fail(file, line, "%s", rig.fault.message);
}

void rig_check_refused(const char *file, int line, lpsd_code code, const char *cause)
{
    if (code != LPSD_INVALID_ARGUMENT || !strstr(lpsd_error_message(), cause))
        rig_fail(file, line, "expected a refusal with \"%s\", and got %s: %s", cause,
                 lpsd_code_name(code), code ? lpsd_error_message() : "");
}

static void find_function(void *library, const char *name, void *field)
{
    void *address = dlsym(library, name);
    if (!address)
        FAIL("the driver lacks %s", name);
    memcpy(field, (const void *)&address, sizeof address);
}

void rig_open(void)
{
    CHECK_GPU(gpu_shared(0, &rig.gpu, &rig.fault));
    void *library = dlopen(DRIVER_LIBRARY, RTLD_NOW);
#define RIG_FIND(name) find_function(library, DRIVER_QUOTE(name), (void *)&rig.name);
    RIG_FUNCTIONS(RIG_FIND)
#undef RIG_FIND
    rig.stand_in = strstr(gpu_info(rig.gpu)->name, "stand-in") != NULL;

    CUdevice device;
    CHECK_CUDA(driver.cuDeviceGet(&device, 0));
    CHECK_CUDA(driver.cuDevicePrimaryCtxRetain(&rig.context, device));
    CHECK_CUDA(driver.cuCtxPushCurrent(rig.context));
    rig.stream = rig_stream_new();
    CHECK_CUDA(
        driver.cuMemHostAlloc((void **)&gates, GATES * sizeof *gates, CU_MEMHOSTALLOC_DEVICEMAP));
}

void *rig_host_alloc(size_t bytes)
{
    void *data = calloc(1, bytes ? bytes : 1);
    CHECK(data);
    return data;
}

void *rig_device_alloc(size_t bytes)
{
    CUdeviceptr address;
    CHECK_CUDA(driver.cuMemAlloc(&address, bytes ? bytes : 1));
    return driver_pointer(address);
}

void rig_device_free(void *data)
{
    CHECK_CUDA(driver.cuMemFree(driver_address(data)));
}

void rig_copy(void *to, const void *from, size_t bytes)
{
    if (!bytes)
        return;
    /* Despite its name, cuMemcpy may return before the bytes reach the device. */
    CHECK_CUDA(rig.cuMemcpy(driver_address(to), driver_address(from), bytes));
    CHECK_CUDA(rig.cuStreamSynchronize(NULL));
}

CUstream rig_stream_new(void)
{
    CUstream stream;
    CHECK_CUDA(rig.cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
    return stream;
}

uint32_t *rig_gate_shut(CUstream stream)
{
    CHECK(gates_used < GATES);
    uint32_t *gate = &gates[gates_used++];
    *gate = 0;
    CUdeviceptr address;
    CHECK_CUDA(driver.cuMemHostGetDevicePointer(&address, gate, 0));
    CHECK_CUDA(rig.cuStreamWaitValue32(stream, address, 1, CU_STREAM_WAIT_VALUE_GEQ));
    return gate;
}

void rig_gate_open(uint32_t *gate) /* NOLINT(readability-non-const-parameter) */
{
    __atomic_store_n(gate, 1, __ATOMIC_RELEASE);
}
