#include "daemon/discard.h"

#include <fcntl.h>
#include <pthread.h>
#include <sys/socket.h>
#include <unistd.h>

#include "core/base/bytes.h"
#include "core/base/thread.h"

#define MAX_CLOSERS 16 /* threads, each of which ends when nothing is left to close */

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct bytes pending; /* a stack of the descriptors to close */
static unsigned closers;

static void *closer_main(void *unused)
{
    (void)unused;
    pthread_mutex_lock(&lock);
    while (pending.size > 0) {
        pending.size -= sizeof(int);
        int fd = *(int *)bytes_end(&pending);
        pthread_mutex_unlock(&lock);
        close(fd);
        pthread_mutex_lock(&lock);
    }
    closers--;
    pthread_mutex_unlock(&lock);
    return NULL;
}

static void close_later(int fd)
{
    pthread_mutex_lock(&lock);
    if (!bytes_append(&pending, &fd, sizeof fd))
        close(fd);
    pthread_t thread;
    if (closers < MAX_CLOSERS && thread_spawn(&thread, closer_main, NULL) == 0) {
        pthread_detach(thread);
        closers++;
    }
    pthread_mutex_unlock(&lock);
}

void discard_descriptor(int fd)
{
    if (fcntl(fd, F_GET_SEALS) >= 0) /* shared memory, the usual case */
        close(fd);
    else
        close_later(fd);
}

/* An empty packet reads like the end, but only a packet has credentials to cut off. */
static bool connection_is_empty(int socket)
{
    int on = 1;
    struct msghdr header = {0};
    return setsockopt(socket, SOL_SOCKET, SO_PASSCRED, &on, sizeof on) == 0 &&
           recvmsg(socket, &header, MSG_PEEK | MSG_DONTWAIT) == 0 &&
           !(header.msg_flags & (MSG_TRUNC | MSG_CTRUNC));
}

void discard_connection(int socket)
{
    (void)shutdown(socket, SHUT_RDWR);
    if (connection_is_empty(socket))
        close(socket);
    else
        close_later(socket);
}
