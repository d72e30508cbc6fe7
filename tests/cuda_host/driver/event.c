/* The stand-in's events. Their state lies in a memfd, so that another process can share it. */
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "core/base/clock.h"
#include "tests/cuda_host/driver/standin.h"

#define REMEMBERED 64 /* records that may be under way at once */

struct records {
    _Atomic uint64_t latest;
    _Atomic uint64_t done[REMEMBERED]; /* each record's number, once its stream has reached it */
    _Atomic uint64_t time;
};

struct CUevent_st {
    struct records *records;
    CUcontext context;
    unsigned flags;
    int fd;
    int references; /* the program's, and one for each op */
};

static bool is_done(CUevent event, uint64_t number)
{
    return event->records->done[number % REMEMBERED] >= number;
}

static CUresult event_map(CUevent *mapped, int fd, unsigned flags)
{
    void *records = mmap(NULL, sizeof(struct records), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (records == MAP_FAILED)
        return CUDA_ERROR_OUT_OF_MEMORY;
    *mapped = standin_zeroed(sizeof **mapped);
    **mapped = (struct CUevent_st){records, standin_context(), flags, fd, 1};
    return CUDA_SUCCESS;
}

static void event_release(CUevent event)
{
    if (--event->references)
        return;
    munmap(event->records, sizeof *event->records);
    close(event->fd);
    free(event);
}

CUresult cuEventCreate(CUevent *event, unsigned flags)
{
    ENTER(NEED_CONTEXT);
    if (flags & CU_EVENT_INTERPROCESS && !(flags & CU_EVENT_DISABLE_TIMING))
        return CUDA_ERROR_INVALID_VALUE;
    const char *kind = flags & CU_EVENT_INTERPROCESS ? "event" : "own-event";
    return event_map(event, memory_file(kind, 0, sizeof(struct records)), flags);
}

CUresult cuEventDestroy(CUevent event)
{
    ENTER(NEED_CONTEXT);
    event_release(event);
    return CUDA_SUCCESS;
}

CUresult cuIpcGetEventHandle(CUipcEventHandle *handle, CUevent event)
{
    ENTER(NEED_CONTEXT);
    if (!(event->flags & CU_EVENT_INTERPROCESS))
        return CUDA_ERROR_INVALID_HANDLE;
    ticket_write(handle, event->fd, TICKET_EVENT);
    return CUDA_SUCCESS;
}

CUresult cuIpcOpenEventHandle(CUevent *event, CUipcEventHandle handle)
{
    ENTER(NEED_CONTEXT);
    if (getenv("STANDIN_APART"))
        return CUDA_ERROR_MAP_FAILED;
    int index = 0;
    int fd = ticket_open(&handle, &index);
    if (fd >= 0 && index == TICKET_EVENT)
        return event_map(event, fd, CU_EVENT_DISABLE_TIMING);
    if (fd >= 0)
        close(fd);
    return CUDA_ERROR_INVALID_HANDLE;
}

static void retire_wait(struct op *op)
{
    event_release(op->mark.event);
}

static void retire_record(struct op *op)
{
    struct records *records = op->mark.event->records;
    if (!standin.fatal) {
        records->time = clock_now();
        records->done[op->mark.number % REMEMBERED] = op->mark.number;
    }
    event_release(op->mark.event);
}

static bool wait_is_blocked(const struct op *op)
{
    return !is_done(op->mark.event, op->mark.number);
}

/* Events inside a graph are not modelled, since lpsd must not put any there. */
static CUresult add_mark(CUstream stream, struct op *op, bool records)
{
    CUresult result = stream_resolve(&stream);
    if (result)
        return result;
    if (stream->capture)
        return stream_drain(stream);
    CUevent event = op->mark.event;
    op->mark.number = atomic_fetch_add(&event->records->latest, records) + records;
    event->references++;
    return stream_add(stream, op);
}

CUresult cuEventRecord(CUevent event, CUstream stream)
{
    ENTER(NEED_CONTEXT);
    if (event->context != standin_context())
        return CUDA_ERROR_INVALID_HANDLE;
    return add_mark(stream, &(struct op){.retire = retire_record, .mark.event = event}, true);
}

CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned flags)
{
    ENTER(NEED_CONTEXT);
    struct op op = {.blocked = wait_is_blocked, .retire = retire_wait, .mark.event = event};
    return flags ? CUDA_ERROR_INVALID_VALUE : add_mark(stream, &op, false);
}

CUresult cuEventQuery(CUevent event)
{
    ENTER(NEED_CONTEXT | NEED_NO_CAPTURE);
    return is_done(event, event->records->latest) ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
}

CUresult cuEventElapsedTime(float *milliseconds, CUevent start, CUevent end)
{
    ENTER(NEED_CONTEXT);
    if ((start->flags | end->flags) & CU_EVENT_DISABLE_TIMING)
        return CUDA_ERROR_INVALID_HANDLE;
    if (!is_done(start, start->records->latest) || !is_done(end, end->records->latest))
        return CUDA_ERROR_NOT_READY;
    *milliseconds = (float)(end->records->time - start->records->time) / (float)NS_PER_MS;
    return CUDA_SUCCESS;
}
