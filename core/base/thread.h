/* Threads and condition variables, as every part of lpsd wants them. */
#ifndef LPSD_THREAD_H
#define LPSD_THREAD_H

#include <pthread.h>
#include <signal.h>
#include <time.h>

/* pthread_create with every signal blocked, so that the program's handlers run on its own threads.
 * Returns 0 or an errno value. */
static inline int thread_spawn(pthread_t *thread, void *(*run)(void *), void *argument)
{
    sigset_t all;
    sigset_t before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int error = pthread_create(thread, NULL, run, argument);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return error;
}

/* A condition variable whose timed waits are on clock_now(). */
static inline void thread_cond_init(pthread_cond_t *cond)
{
    pthread_condattr_t attributes;
    pthread_condattr_init(&attributes);
    pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC);
    pthread_cond_init(cond, &attributes);
    pthread_condattr_destroy(&attributes);
}

#endif
