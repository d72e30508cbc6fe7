/* The stand-in's streams and graphs, and the thread that plays the device. */
#include <signal.h>
#include <stdlib.h>

#include "core/base/clock.h"
#include "tests/cuda_host/driver/standin.h"

#define DELAY_NS (100 * NS_PER_US)

static struct CUstream_st *streams;

/* ---- The device ---- */

static void queue_nap(void)
{
    struct timespec until = clock_timespec(clock_after(DELAY_NS));
    pthread_cond_clockwait(&standin.changed, &standin.lock, CLOCK_MONOTONIC, &until);
}

void queue_wait_idle(void)
{
    while (standin.busy)
        pthread_cond_wait(&standin.changed, &standin.lock);
}

static void run_first(CUstream stream)
{
    struct op *op = stream->first;
    if (op->work && !standin.fatal) {
        standin.busy = true;
        memory_expose(true);
        pthread_mutex_unlock(&standin.lock);
        CUresult result = op->work(op);
        pthread_mutex_lock(&standin.lock);
        memory_expose(false);
        standin.busy = false;
        standin.fatal = result;
    }
    if (op->retire)
        op->retire(op);
    stream->first = op->next;
    if (!stream->first)
        stream->last = &stream->first;
    free(op);
    pthread_cond_broadcast(&standin.changed);
}

/* Of the streams that can go on, it takes the one whose op came last: the order that a program
 * which forgot to order two streams least expects. */
static void *play_device(void *unused)
{
    pthread_mutex_lock(&standin.lock);
    for (;;) {
        bool waiting = false;
        CUstream chosen = NULL;
        for (CUstream stream = streams; stream; stream = stream->next) {
            const struct op *op = stream->first;
            waiting |= op != NULL;
            if (op && !(op->blocked && !standin.fatal && op->blocked(op)) &&
                (!chosen || op->due > chosen->first->due))
                chosen = stream;
        }
        if (chosen && chosen->first->due <= clock_now())
            run_first(chosen);
        else if (waiting)
            queue_nap();
        else
            pthread_cond_wait(&standin.changed, &standin.lock);
    }
    return unused;
}

void queue_start(void)
{
    sigset_t most;
    sigset_t before;
    sigfillset(&most);
    sigdelset(&most, SIGSEGV);
    pthread_sigmask(SIG_SETMASK, &most, &before);
    pthread_t thread;
    if (pthread_create(&thread, NULL, play_device, NULL))
        standin_misuse("cannot start the device's thread");
    pthread_detach(thread);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}

/* ---- Streams ---- */

static CUstream stream_new(bool blocking)
{
    CUstream stream = standin_zeroed(sizeof *stream);
    *stream =
        (struct CUstream_st){streams, standin_context(), blocking, NULL, &stream->first, NULL};
    streams = stream;
    return stream;
}

static bool is_special(CUstream stream)
{
    return !stream || stream == CU_STREAM_LEGACY || stream == CU_STREAM_PER_THREAD;
}

static void check_alive(CUstream stream)
{
    for (CUstream other = streams; other; other = other->next)
        if (other == stream)
            return;
    standin_misuse("a stream that does not exist was used");
}

CUresult stream_resolve(CUstream *stream)
{
    CUcontext context = standin_context();
    if (!is_special(*stream)) {
        check_alive(*stream);
        return (*stream)->context == context ? CUDA_SUCCESS : CUDA_ERROR_INVALID_HANDLE;
    }
    for (CUstream other = streams; other; other = other->next)
        if (other->capture && other->blocking && other->context == context)
            return CUDA_ERROR_STREAM_CAPTURE_IMPLICIT;
    if (!context->legacy)
        context->legacy = stream_new(false);
    *stream = context->legacy;
    return CUDA_SUCCESS;
}

CUresult stream_add(CUstream stream, const struct op *op)
{
    if (stream->capture && stream->capture->ruined)
        return CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
    struct op ***last = stream->capture ? &stream->capture->last : &stream->last;
    struct op *copy = standin_zeroed(sizeof *copy);
    *copy = *op;
    copy->next = NULL;
    copy->due = clock_after(DELAY_NS);
    **last = copy;
    *last = &copy->next;
    pthread_cond_broadcast(&standin.changed);
    return CUDA_SUCCESS;
}

static bool has_work(CUstream wanted)
{
    for (CUstream stream = streams; stream; stream = stream->next)
        if (stream->first && (!wanted || stream == wanted))
            return true;
    return false;
}

CUresult stream_drain(CUstream stream)
{
    if (stream && stream->capture) {
        stream->capture->ruined = true;
        return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
    }
    while (has_work(stream))
        pthread_cond_wait(&standin.changed, &standin.lock);
    return standin.fatal;
}

CUresult cuStreamCreateWithPriority(CUstream *stream, unsigned flags, int priority)
{
    ENTER(NEED_CONTEXT);
    (void)priority;
    *stream = stream_new(!(flags & CU_STREAM_NON_BLOCKING));
    return CUDA_SUCCESS;
}

CUresult cuStreamCreate(CUstream *stream, unsigned flags)
{
    return cuStreamCreateWithPriority(stream, flags, 0);
}

CUresult cuStreamDestroy(CUstream stream)
{
    ENTER(NEED_CONTEXT);
    check_alive(stream);
    stream_drain(stream);
    CUstream *link = &streams;
    while (*link != stream)
        link = &(*link)->next;
    *link = stream->next;
    free(stream);
    return CUDA_SUCCESS;
}

CUresult cuStreamGetCtx(CUstream stream, CUcontext *context)
{
    ENTER(NEED_INIT);
    if (!is_special(stream))
        check_alive(stream);
    *context = is_special(stream) ? standin_context() : stream->context;
    return *context ? CUDA_SUCCESS : CUDA_ERROR_INVALID_CONTEXT;
}

CUresult cuStreamQuery(CUstream stream)
{
    ENTER(NEED_CONTEXT | NEED_NO_CAPTURE);
    CUresult result = stream_resolve(&stream);
    if (result)
        return result;
    return stream->first ? CUDA_ERROR_NOT_READY : stream_drain(stream);
}

CUresult cuStreamSynchronize(CUstream stream)
{
    ENTER(NEED_CONTEXT | NEED_NO_CAPTURE);
    CUresult result = stream_resolve(&stream);
    return result ? result : stream_drain(stream);
}

static bool gate_is_shut(const struct op *op)
{
    return (int32_t)(__atomic_load_n(op->gate.word, __ATOMIC_ACQUIRE) - op->gate.least) < 0;
}

/* Tests hold a stream back with this. */
CUresult cuStreamWaitValue32(CUstream stream, CUdeviceptr address, cuuint32_t value, unsigned flags)
{
    ENTER(NEED_CONTEXT);
    const struct memory *memory = memory_find(address);
    if (!memory || memory->kind != MEMORY_PINNED || flags != CU_STREAM_WAIT_VALUE_GEQ)
        return CUDA_ERROR_NOT_SUPPORTED;
    struct op op = {.blocked = gate_is_shut, .gate = {standin_pointer(address), value}};
    return stream_submit(stream, &op);
}

CUresult stream_submit(CUstream stream, const struct op *op)
{
    CUresult result = stream_resolve(&stream);
    return result ? result : stream_add(stream, op);
}

/* ---- Graphs ---- */

bool capture_forbids(CUstreamCaptureMode thread_mode)
{
    bool forbidden = false;
    for (CUstream stream = streams; stream; stream = stream->next) {
        CUgraph graph = stream->capture;
        if (!graph || graph->mode == CU_STREAM_CAPTURE_MODE_RELAXED ||
            thread_mode == CU_STREAM_CAPTURE_MODE_RELAXED)
            continue;
        if (pthread_equal(graph->thread, pthread_self()) ||
            (graph->mode == CU_STREAM_CAPTURE_MODE_GLOBAL && thread_mode == graph->mode))
            forbidden = graph->ruined = true;
    }
    return forbidden;
}

bool captures_ruin(CUcontext context)
{
    bool any = false;
    for (CUstream stream = streams; stream; stream = stream->next)
        if (stream->capture && stream->context == context)
            any = stream->capture->ruined = true;
    return any;
}

CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode mode)
{
    ENTER(NEED_CONTEXT);
    if (is_special(stream))
        return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
    CUresult result = stream_resolve(&stream);
    if (result || stream->capture)
        return result ? result : CUDA_ERROR_ILLEGAL_STATE;
    CUgraph graph = standin_zeroed(sizeof *graph);
    *graph = (struct CUgraph_st){
        .last = &graph->first, .thread = pthread_self(), .mode = mode, .references = 1};
    stream->capture = graph;
    return CUDA_SUCCESS;
}

CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus *status)
{
    ENTER(is_special(stream) ? NEED_CONTEXT : NEED_INIT);
    CUresult result = is_special(stream) ? stream_resolve(&stream) : CUDA_SUCCESS;
    if (result)
        return result;
    check_alive(stream);
    *status = CU_STREAM_CAPTURE_STATUS_NONE;
    if (stream->capture)
        *status = stream->capture->ruined ? CU_STREAM_CAPTURE_STATUS_INVALIDATED
                                          : CU_STREAM_CAPTURE_STATUS_ACTIVE;
    return CUDA_SUCCESS;
}

/* A graph owns the memory that was taken from a pool while it was captured. */
static void graph_release(CUgraph graph)
{
    if (--graph->references)
        return;
    for (struct op *op = graph->first, *next; op; op = next) {
        next = op->next;
        if (op->retire)
            op->retire(op);
        free(op);
    }
    free(graph);
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph *graph)
{
    ENTER(NEED_CONTEXT);
    CUresult result = stream_resolve(&stream);
    if (result || !stream->capture)
        return result ? result : CUDA_ERROR_ILLEGAL_STATE;
    *graph = stream->capture;
    stream->capture = NULL;
    if (!(*graph)->ruined)
        return CUDA_SUCCESS;
    graph_release(*graph);
    *graph = NULL;
    return CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec *executable, CUgraph graph,
                                     unsigned long long flags)
{
    ENTER(NEED_CONTEXT);
    (void)flags;
    if (graph->allocates && graph->references > 1)
        return CUDA_ERROR_NOT_SUPPORTED;
    graph->references++;
    *executable = (CUgraphExec)graph;
    return CUDA_SUCCESS;
}

CUresult cuGraphLaunch(CUgraphExec executable, CUstream stream)
{
    ENTER(NEED_CONTEXT);
    CUresult result = stream_resolve(&stream);
    for (const struct op *op = ((CUgraph)executable)->first; op && !result; op = op->next)
        if (!op->retire)
            result = stream_add(stream, op);
    return result;
}

CUresult cuGraphDestroy(CUgraph graph)
{
    ENTER(NEED_CONTEXT);
    if (graph->references == 1)
        stream_drain(NULL);
    graph_release(graph);
    return CUDA_SUCCESS;
}

CUresult cuGraphExecDestroy(CUgraphExec executable)
{
    return cuGraphDestroy((CUgraph)executable);
}
