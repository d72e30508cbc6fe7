/* What the GPU's checks and its benchmark share: a context, memory, streams and logits. They are
 * plain C, since a GPU's host may have nothing installed. Any failure ends the process. */
#ifndef LPSD_RIG_H
#define LPSD_RIG_H

#include "kernels/cuda/gpu.h"
#include "kernels/cuda/host/driver.h"
#include "lpsd.h"

/* The driver's functions that a model server would call, and lpsd does not. */
#define RIG_FUNCTIONS(X)           \
    X(cuStreamCreate)              \
    X(cuStreamSynchronize)         \
    X(cuStreamWaitValue32)         \
    X(cuStreamBeginCapture)        \
    X(cuStreamEndCapture)          \
    X(cuGraphInstantiateWithFlags) \
    X(cuGraphLaunch)               \
    X(cuGraphExecDestroy)          \
    X(cuGraphDestroy)              \
    X(cuMemAllocAsync)             \
    X(cuEventElapsedTime)          \
    X(cuMemcpy)

struct rig {
    RIG_FUNCTIONS(DRIVER_FIELD)
    struct gpu *gpu;
    CUcontext context;
    CUstream stream;
    bool stand_in; /* no GPU, and far slower, so the work is kept small */
    struct fault fault;
};

extern struct rig rig;

/* Opens GPU 0 and makes its context current. */
void rig_open(void);

_Noreturn void rig_fail(const char *file, int line, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
void rig_check_cuda(const char *file, int line, const char *call, CUresult result);
void rig_check_refused(const char *file, int line, lpsd_code code, const char *cause);

#define FAIL(...) rig_fail(__FILE__, __LINE__, __VA_ARGS__)
#define CHECK(condition) ((condition) ? (void)0 : FAIL("not true: %s", #condition))
#define CHECK_CUDA(call) rig_check_cuda(__FILE__, __LINE__, #call, call)
#define CHECK_GPU(call) ((call) == LPSD_OK ? (void)0 : FAIL("%s: %s", #call, rig.fault.message))
#define CHECK_LPSD(call) ((call) == LPSD_OK ? (void)0 : FAIL("%s: %s", #call, lpsd_error_message()))
#define CHECK_REFUSED(call, cause) rig_check_refused(__FILE__, __LINE__, call, cause)

void *rig_host_alloc(size_t bytes); /* zeroed */
void *rig_device_alloc(size_t bytes);
void rig_device_free(void *data);

/* Between any two kinds of memory; it has finished on return. */
void rig_copy(void *to, const void *from, size_t bytes);

CUstream rig_stream_new(void);

/* Holds a stream's later work back, as a model's step would, until the gate is opened. */
uint32_t *rig_gate_shut(CUstream stream);
void rig_gate_open(uint32_t *gate);

#endif
