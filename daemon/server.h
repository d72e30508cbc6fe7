/* The event loop: it accepts connections, handles signals, and feeds the watchdog. */
#ifndef LPSD_SERVER_H
#define LPSD_SERVER_H

#include <uv.h>

#include "daemon/command.h"
#include "daemon/listener.h"
#include "daemon/scheduler/scheduler.h"
#include "daemon/systemd.h"

#define SERVER_SIGNALS 4

struct server {
    const struct command_line *command;
    struct config *config;
    struct systemd systemd;
    struct listener listener;
    struct backends backends;
    struct scheduler *scheduler;

    uv_loop_t loop;
    uv_poll_t acceptor;
    uv_timer_t accept_pause, watchdog, drain;
    uv_async_t alert;
    uv_signal_t signals[SERVER_SIGNALS];

    struct list_node clients;
    uint64_t client_count, accepted, refused;
    uint64_t started_at;
    bool draining, stuck, out_of_descriptors;
    int exit_status;
    void (*on_client_left)(struct server *server);
};

/* Serves until a signal or a fatal error, and returns the exit status. */
int server_run(const struct command_line *command, struct config *config);

#endif
