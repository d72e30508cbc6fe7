/* Clusters run one after another. Within one, a thread runs until it must wait, and those that a
 * meeting frees go on top of the ready stack in a random order. So each thread, warp and block runs
 * as far ahead of the others as its barriers allow, which is what shows up a missing one. */
#include "tests/cuda_host/harness.h"

#include <fenv.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "tests/cuda_host/fiber.h"
#include "tests/cuda_host/sanitizers.h"

enum {
    WARP = 32,
    MAX_THREADS = 1024,
    MAX_CLUSTER = 8,
    MAX_SHARED = 48 << 10,
    SHARED_GAP = 4096, /* poisoned, before and after each block's shared memory */
    ALL_THREADS = MAX_THREADS * MAX_CLUSTER
};

/* A freed thread may arrive at the next meeting before the others have left this one, so results
 * alternate between two rounds. */
struct meeting {
    const char *site;
    uint32_t arrived;
    uint32_t round;
    uint32_t values[2][WARP];
};

struct block {
    _Alignas(64) char memory[SHARED_GAP + MAX_SHARED + SHARED_GAP];
    struct meeting barrier, warps[MAX_THREADS / WARP];
    uint32_t running;
};

struct thread {
    struct harness_place place;
    struct fiber fiber;
    struct block *block;
    bool idle; /* between two runs of a kernel */
};

static struct {
    const struct harness_kernel *kernel;
    const void *params;
    struct harness_shape shape;
    const char *error;
    struct harness_counts barriers;

    struct fiber caller;
    struct thread *current;
    struct thread *ready[ALL_THREADS];
    uint32_t ready_count, running;
    struct meeting cluster;
    char started, ended; /* addresses to publish */
    uint64_t random;

    void (*meddle)(void *context);
    void *meddle_context;
} launch;

static struct thread threads[ALL_THREADS];
static struct block blocks[MAX_CLUSTER];
static pthread_mutex_t turn = PTHREAD_MUTEX_INITIALIZER;

const struct harness_place *harness_running;

static uint32_t random_below(uint32_t bound)
{
    launch.random = launch.random * 6364136223846793005U + 1442695040888963407U;
    return (uint32_t)((launch.random >> 32) * bound >> 32);
}

static void threads_wake(struct thread *first, uint32_t count)
{
    struct thread **top = launch.ready + launch.ready_count;
    for (uint32_t i = 0; i < count; i++) {
        uint32_t other = random_below(i + 1);
        top[i] = top[other];
        top[other] = first + i;
    }
    launch.ready_count += count;
}

static void thread_yield(struct fiber *self)
{
    if (launch.error || launch.ready_count == 0) {
        fiber_switch(self, &launch.caller);
        return;
    }
    if (launch.meddle)
        launch.meddle(launch.meddle_context);
    launch.current = launch.ready[--launch.ready_count];
    harness_running = &launch.current->place;
    fiber_switch(self, &launch.current->fiber);
}

/* Ends the launch; the thread never resumes. */
static void thread_fail(const char *error)
{
    launch.error = error;
    thread_yield(&launch.current->fiber);
}

static const uint32_t *meet(struct meeting *meeting, struct thread *first, uint32_t count,
                            const char *site, enum harness_vote vote, uint32_t value)
{
    uint32_t *values = meeting->values[meeting->round];
    if (meeting->arrived == 0) {
        meeting->site = site;
        values[0] = 0;
    } else if (meeting->site != site && strcmp(meeting->site, site) != 0) {
        thread_fail("threads met at different barriers or warp operations");
    }

    if (vote == HARNESS_GATHER)
        values[launch.current - first] = value;
    else if (vote == HARNESS_MAX)
        values[0] = value > values[0] ? value : values[0];
    else
        values[0] += value;

    if (++meeting->arrived == count) {
        meeting->arrived = 0;
        meeting->round ^= 1;
        threads_wake(first, count);
    }
    if (vote == HARNESS_ORDER)
        fiber_publish(values);
    thread_yield(&launch.current->fiber);
    if (vote == HARNESS_ORDER)
        fiber_observe(values);
    return values;
}

const uint32_t *harness_warp_meet(const char *site, uint32_t lanes, enum harness_vote vote,
                                  uint32_t value)
{
    struct thread *self = launch.current;
    if (lanes != UINT32_MAX)
        thread_fail("a warp operation left out some lanes");
    unsigned index = self->place.thread.x;
    return meet(&self->block->warps[index / WARP], self - index % WARP, WARP, site, vote, value);
}

static bool is_first_thread(void)
{
    return harness_running->block.x == 0 && harness_running->thread.x == 0;
}

struct harness_counts harness_barriers(void)
{
    return launch.barriers;
}

uint32_t harness_block_meet(const char *site, int predicate)
{
    struct thread *self = launch.current;
    launch.barriers.block += is_first_thread();
    return *meet(&self->block->barrier, self - self->place.thread.x, launch.shape.threads, site,
                 HARNESS_ORDER, predicate != 0);
}

void harness_cluster_meet(void)
{
    launch.barriers.cluster += is_first_thread();
    meet(&launch.cluster, threads, launch.shape.threads * launch.shape.cluster, "", HARNESS_ORDER,
         0);
}

static char *block_shared(struct block *block)
{
    return block->memory + SHARED_GAP;
}

void *harness_map_shared(const void *address, unsigned rank)
{
    uintptr_t offset = (uintptr_t)address - (uintptr_t)harness_running->shared;
    if (rank >= launch.shape.cluster || offset >= launch.shape.shared_bytes)
        thread_fail("an address or a rank lies outside the cluster's shared memory");
    if (blocks[rank].running == 0)
        thread_fail("a block mapped the shared memory of one that had exited");
    return block_shared(&blocks[rank]) + offset;
}

static void shared_scramble(struct block *block)
{
    memset(block_shared(block), (int)random_below(UINT8_MAX) + 1, launch.shape.shared_bytes);
}

/* A block's shared memory ends with its last thread, though others may still hold its address. */
static void block_end(struct block *block)
{
    if (!__tsan_acquire && launch.shape.cluster > 1)
        shared_scramble(block);
    sanitizer_poison(block->memory, sizeof block->memory);
}

static void thread_body(void)
{
    struct thread *self = launch.current;
    for (;;) {
        self->idle = false;
        fiber_observe(&launch.started);
        launch.kernel->entry(launch.params);
        fiber_publish(&launch.ended);
        self->idle = true;
        launch.running--;
        if (--self->block->running == 0)
            block_end(self->block);
        thread_yield(&self->fiber);
    }
}

static void block_begin(uint32_t index)
{
    struct harness_shape shape = launch.shape;
    uint32_t rank = index % shape.cluster;
    struct block *block = &blocks[rank];
    sanitizer_poison(block->memory, sizeof block->memory);
    sanitizer_unpoison(block_shared(block), shape.shared_bytes);
    shared_scramble(block);
    block->running = shape.threads;
    block->barrier.arrived = 0;

    for (uint32_t i = 0; i < shape.threads; i++) {
        struct thread *thread = &threads[rank * shape.threads + i];
        if (!thread->idle && !fiber_reset(&thread->fiber, thread_body))
            launch.error = "no memory for the threads' stacks";
        thread->block = block;
        thread->place = (struct harness_place){.thread = {i},
                                               .block = {index},
                                               .threads = {shape.threads},
                                               .blocks = {shape.blocks},
                                               .cluster_rank = rank,
                                               .cluster_size = shape.cluster,
                                               .shared = block_shared(block)};
        block->warps[i / WARP].arrived = 0;
    }
}

static void cluster_run(uint32_t first_block)
{
    for (uint32_t i = 0; i < launch.shape.cluster; i++)
        block_begin(first_block + i);
    launch.cluster.arrived = 0;
    launch.ready_count = 0;
    launch.running = launch.shape.threads * launch.shape.cluster;
    threads_wake(threads, launch.running);

    fiber_publish(&launch.started);
    thread_yield(&launch.caller);
    fiber_observe(&launch.ended);
    if (!launch.error && launch.running)
        launch.error = "threads wait at a barrier or a warp operation that the others never reach";
}

static bool shape_is_valid(struct harness_shape shape)
{
    return shape.threads >= WARP && shape.threads <= MAX_THREADS && shape.threads % WARP == 0 &&
           shape.cluster >= 1 && shape.cluster <= MAX_CLUSTER && shape.blocks >= 1 &&
           shape.blocks % shape.cluster == 0 && shape.shared_bytes <= MAX_SHARED;
}

const char *harness_launch(const struct harness_kernel *kernel, struct harness_shape shape,
                           const void *params)
{
    if (!shape_is_valid(shape))
        return "the launch's shape is not valid";

    pthread_mutex_lock(&turn);
    if (!launch.kernel) {
        const char *seed = getenv("LPSD_HARNESS_SEED");
        launch.random = seed ? strtoull(seed, NULL, 0) : 0;
    }
    launch.kernel = kernel;
    launch.params = params;
    launch.shape = shape;
    launch.error = NULL;
    launch.barriers = (struct harness_counts){0};
    fiber_adopt(&launch.caller);

    /* A GPU does not share the calling thread's rounding mode. */
    fenv_t caller_mode;
    fegetenv(&caller_mode);
    fesetenv(FE_DFL_ENV);
    for (uint32_t first = 0; first < shape.blocks && !launch.error; first += shape.cluster)
        cluster_run(first);
    fesetenv(&caller_mode);

    const char *error = launch.error;
    pthread_mutex_unlock(&turn);
    return error;
}

void harness_meddle(void (*meddle)(void *context), void *context)
{
    pthread_mutex_lock(&turn);
    launch.meddle = meddle;
    launch.meddle_context = context;
    pthread_mutex_unlock(&turn);
}
