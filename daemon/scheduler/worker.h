/* A sampling thread. It polls the rings itself, so a request crosses no second thread. */
#ifndef LPSD_SCHEDULER_WORKER_H
#define LPSD_SCHEDULER_WORKER_H

/* Runs a struct sampling_thread until the scheduler stops. It takes the lock itself. */
void *worker_main(void *context);

#endif
