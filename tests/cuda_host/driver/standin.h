/* A stand-in for libcuda.so.1 that runs kernels on the harness. It is for tests, and is never
 * installed. It refuses whatever the driver's documentation forbids or leaves undefined, and says
 * nothing about speed or about what a real driver does beyond that.
 *
 * Its environment:
 *   STANDIN_GPUS     how many GPUs there are; 2 by default
 *   STANDIN_FIRST    which of them this process calls 0, as under CUDA_VISIBLE_DEVICES
 *   STANDIN_SM       their architecture; 90 by default, and 80 has no clusters
 *   STANDIN_FAULT    a path: while that file exists, a kernel ends in a fatal error
 *   STANDIN_INEXACT  if set, kernels round upward, as a faulty GPU might
 *   STANDIN_APART    if set, no other process's event opens, as for another user or container
 *
 * Its memory and events are memfds whose names start with STANDIN_PREFIX, so a test can count a
 * process's CUDA handles in /proc/PID/maps. */
#ifndef LPSD_STANDIN_H
#define LPSD_STANDIN_H

#include <cuda.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

#include "tests/cuda_host/harness.h"

#define STANDIN_PREFIX "cuda-standin"
#define STANDIN_MAX_GPUS 4
#define STANDIN_GRANULARITY ((size_t)2 << 20)
#define STANDIN_MAX_PARAMS 4096

/* ---- state.c ---- */

struct CUctx_st {
    int index;
    int retained;
    struct CUstream_st *legacy;
};

struct standin {
    pthread_mutex_t lock; /* guards every object of the stand-in */
    pthread_cond_t changed;
    pid_t pid; /* that called cuInit, or 0 */
    int gpu_count, first_gpu, sm;
    CUresult fatal;
    bool busy; /* the device thread is at work, without the lock */
    struct CUctx_st contexts[STANDIN_MAX_GPUS];
};

extern struct standin standin;

enum need {
    NEED_INIT = 1,
    NEED_CONTEXT = 2,
    NEED_NO_CAPTURE = 4 /* what the documentation calls a potentially unsafe call */
};

CUresult standin_enter(unsigned needs);
void standin_leave(CUresult *entered);
CUcontext standin_context(void);

/* Between this process's index of a GPU and the machine's, which is what other processes get. */
int standin_machine_index(int index);
int standin_own_index(int machine_index);

/* Exported for tests: how many of the driver's functions this thread has called. */
unsigned long cuStandinCallCount(void);

/* Starts an API function: takes the lock until it returns, and returns if a need is not met. */
#define ENTER(needs)                                                                 \
    __attribute__((cleanup(standin_leave))) CUresult entered = standin_enter(needs); \
    if (entered)                                                                     \
    return entered

/* Ends the process, for a call whose effect on a real driver is undefined. */
_Noreturn void standin_misuse(const char *what);

void *standin_zeroed(size_t size);

static inline void *standin_pointer(CUdeviceptr address)
{
    return (void *)(uintptr_t)address; /* NOLINT(performance-no-int-to-ptr) */
}

/* What a legacy IPC handle holds. */
struct ticket {
    pid_t pid;
    int fd;
    ino_t inode;
    int index;
};

#define TICKET_EVENT (-1) /* in place of a GPU's index */

void ticket_write(void *handle, int fd, int index);

/* Opens the memfd of another process; -1 if the handle is not one. */
int ticket_open(const void *handle, int *index);

/* ---- memory.c ---- */

enum memory_kind {
    MEMORY_ALLOCATED,
    MEMORY_POOLED,
    MEMORY_IMPORTED,
    MEMORY_RESERVED, /* addresses alone */
    MEMORY_MAPPED,   /* a reservation, wholly mapped */
    MEMORY_PINNED
};

struct memory {
    struct memory *next;
    enum memory_kind kind;
    char *base;
    size_t size;
    int index; /* of its GPU */
    int fd;    /* -1 if it has none */
    ino_t inode;
    int opened;      /* MEMORY_IMPORTED: how often */
    bool accessible; /* to the device */
    bool of_graph;   /* MEMORY_POOLED: taken during a capture, so no query knows the address */
};

/* Reserves addresses with a guard at each end, and maps `fd` there unless it is -1. */
struct memory *memory_add(enum memory_kind kind, size_t size, int index, int fd);
void memory_remove(struct memory *memory);
struct memory *memory_find(CUdeviceptr address);
struct memory *memory_at(CUdeviceptr base, enum memory_kind kind);

/* Device memory can be touched only between memory_expose(true) and memory_expose(false). */
void memory_expose(bool exposed);

int memory_file(const char *kind, int index, size_t size);

/* ---- queue.c ---- */

struct op;

/* Says whether an op must still wait, or does its work. The work runs without the lock. */
typedef bool op_blocked(const struct op *op);
typedef CUresult op_work(const struct op *op);

struct op {
    struct op *next;
    uint64_t due; /* it is held back until then, so that a missing wait shows */
    op_blocked *blocked;
    op_work *work;
    void (*retire)(struct op *op); /* with the lock, after the work or in its place */
    union {
        struct {
            const struct harness_kernel *kernel;
            struct harness_shape shape;
            _Alignas(16) char params[STANDIN_MAX_PARAMS];
        } launch;
        struct {
            char *to;
            const char *from;
            size_t to_pitch, from_pitch, width, height;
        } copy;
        struct {
            struct CUevent_st *event;
            uint64_t number;
        } mark;
        struct {
            const uint32_t *word;
            uint32_t least;
        } gate;
        struct memory *pooled;
    };
};

struct CUgraph_st {
    struct op *first, **last;
    pthread_t thread;
    CUstreamCaptureMode mode;
    bool ruined;
    bool allocates; /* so it may have only one instance */
    int references; /* the graph and its instances are one object */
};

struct CUstream_st {
    struct CUstream_st *next;
    CUcontext context;
    bool blocking;
    struct op *first, **last;
    struct CUgraph_st *capture;
};

void queue_start(void);

/* Replaces a special stream by the context's own, and checks any other. */
CUresult stream_resolve(CUstream *stream);

/* Queue or capture a copy of the op; the second resolves the stream first. */
CUresult stream_add(CUstream stream, const struct op *op);
CUresult stream_submit(CUstream stream, const struct op *op);

/* Wait with the lock released. NULL stands for every stream. */
CUresult stream_drain(CUstream stream);
void queue_wait_idle(void);

/* Ruins the captures that forbid this thread an unsafe call, and says if there were any. */
bool capture_forbids(CUstreamCaptureMode thread_mode);

/* Likewise for a call that no capture in the context allows, in any mode. */
bool captures_ruin(CUcontext context);

#endif
