#include "clients/lib/process.h"

#include <pthread.h>
#include <stdlib.h>
#include <sys/random.h>
#include <unistd.h>

#include "core/base/bytes.h"
#include "core/base/clock.h"
#include "lpsd.h"

/* Seeds fetched at a time. The kernel never cuts a read of 256 bytes short. */
#define SEED_STOCK 32

static _Thread_local struct fault last_fault;

static _Thread_local struct {
    uint64_t seeds[SEED_STOCK];
    uint32_t left;
    uint32_t generation;
} stock;

/* Written only in a child that has no other thread yet. */
static uint32_t generation;

static struct {
    pthread_mutex_t lock;
    struct bytes fds;
} sockets = {.lock = PTHREAD_MUTEX_INITIALIZER};

static void sockets_lock(void)
{
    pthread_mutex_lock(&sockets.lock);
}

static void sockets_unlock(void)
{
    pthread_mutex_unlock(&sockets.lock);
}

static void child_start(void)
{
    generation++;
    for (const int *fd = sockets.fds.data; sockets.fds.size > 0; sockets.fds.size -= sizeof *fd)
        close(*fd++);
    sockets_unlock();
}

__attribute__((constructor)) static void process_init(void)
{
    pthread_atfork(sockets_lock, sockets_unlock, child_start);
}

uint32_t process_generation(void)
{
    return generation;
}

lpsd_code process_socket_adopt(int fd, struct fault *fault)
{
    sockets_lock();
    bool noted = bytes_append(&sockets.fds, &fd, sizeof fd);
    sockets_unlock();
    if (noted)
        return LPSD_OK;
    close(fd);
    return fault_memory(fault, "a connection");
}

void process_socket_close(int fd)
{
    sockets_lock();
    int *fds = sockets.fds.data;
    size_t count = sockets.fds.size / sizeof fd;
    for (size_t i = 0; i < count; i++) {
        if (fds[i] == fd) {
            fds[i] = fds[count - 1];
            sockets.fds.size -= sizeof fd;
            close(fd);
            break;
        }
    }
    sockets_unlock();
}

struct fault *thread_fault(void)
{
    return &last_fault;
}

const char *lpsd_error_message(void)
{
    return last_fault.message;
}

/* For sandboxes that deny getrandom: seeds need to differ, not to be secret. */
static void stock_improvise(void)
{
    uint64_t origin = (uint64_t)gettid() << 40U ^ clock_now();
    for (uint64_t i = 0; i < SEED_STOCK; i++)
        stock.seeds[i] = (origin * SEED_STOCK + i) * UINT64_C(0x9e3779b97f4a7c15);
}

uint64_t lpsd_random_seed(void)
{
    if (stock.left == 0 || stock.generation != generation) {
        if (getrandom(stock.seeds, sizeof stock.seeds, GRND_NONBLOCK) != sizeof stock.seeds)
            stock_improvise();
        stock.left = SEED_STOCK;
        stock.generation = generation;
    }
    return stock.seeds[--stock.left];
}
