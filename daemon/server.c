#include "daemon/server.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "core/base/clock.h"
#include "daemon/client.h"
#include "daemon/log.h"

#define ACCEPTS_PER_TURN 64
#define ACCEPT_PAUSE_MS 100
#define WATCHDOG_BEATS 3 /* in each of systemd's periods */
#define US_PER_MS 1000
/* The last part of the drain, in which cancelled requests are answered and clients closed. */
#define MAX_GRACE_MS 1000

static const int SIGNALS[SERVER_SIGNALS] = {SIGTERM, SIGINT, SIGHUP, SIGCHLD};

/* ---- Accepting ---- */

static void on_connection(uv_poll_t *handle, int status, int events);

static void on_accept_pause_over(uv_timer_t *timer)
{
    struct server *server = timer->loop->data;
    (void)uv_poll_start(&server->acceptor, UV_READABLE, on_connection);
}

/* The connection stays in the backlog, so the loop would spin on it. */
static void accept_pause(struct server *server)
{
    if (!server->out_of_descriptors)
        log_warning("new connections must wait: %s", strerror(errno));
    server->out_of_descriptors = true;
    (void)uv_poll_stop(&server->acceptor);
    (void)uv_timer_start(&server->accept_pause, on_accept_pause_over, ACCEPT_PAUSE_MS, 0);
}

static void on_connection(uv_poll_t *handle, int status, int events)
{
    (void)events;
    struct server *server = handle->loop->data;
    for (int i = 0; i < ACCEPTS_PER_TURN; i++) {
        int fd = accept4(server->listener.socket, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);
        if (fd < 0) {
            if (status < 0 || (errno != EAGAIN && errno != EINTR && errno != ECONNABORTED))
                accept_pause(server);
            return;
        }
        server->out_of_descriptors = false;
        client_accept(server, fd);
    }
}

/* ---- Stopping ---- */

static uint64_t grace_ms(const struct server *server)
{
    uint64_t quarter = server->config->drain_ms / 4;
    return quarter < MAX_GRACE_MS ? quarter : MAX_GRACE_MS;
}

static void server_client_left(struct server *server)
{
    if (server->draining && server->client_count == 0)
        uv_stop(&server->loop);
}

static void on_grace_over(uv_timer_t *timer)
{
    struct server *server = timer->loop->data;
    log_warning("leaving %" PRIu64 " clients that did not finish in time", server->client_count);
    _exit(server->exit_status); /* a stuck thread could not be joined */
}

static void server_abort(struct server *server, const char *cause)
{
    scheduler_abort(server->scheduler, cause);
    foreach (node, &server->clients)
        client_stop_waiting(LIST_ITEM(node, struct client, member));
    (void)uv_timer_start(&server->drain, on_grace_over, grace_ms(server), 0);
}

static void on_drain_over(uv_timer_t *timer)
{
    server_abort(timer->loop->data, "the daemon is shutting down, and its drain_ms ran out");
}

static void server_drain(struct server *server)
{
    if (server->draining)
        return;
    server->draining = true;
    systemd_notify(&server->systemd, "STOPPING=1");
    uv_close((uv_handle_t *)&server->acceptor, NULL);
    (void)uv_timer_stop(&server->accept_pause);
    listener_close(&server->listener);
    scheduler_drain(server->scheduler);
    (void)uv_timer_start(&server->drain, on_drain_over, server->config->drain_ms - grace_ms(server),
                         0);
    foreach (node, &server->clients)
        client_update(LIST_ITEM(node, struct client, member));
    server_client_left(server);
}

static void on_alert(uv_async_t *handle)
{
    struct server *server = handle->loop->data;
    struct gpu *gpu = server->backends.gpu;
    if (gpu && gpu_is_lost(gpu) && server->exit_status == EXIT_SUCCESS) {
        log_error("the GPU failed, and only a new process can use it again: %s", gpu_loss(gpu));
        server->exit_status = EXIT_FAILURE;
        server_drain(server);
        server_abort(server, "the daemon's GPU failed, and the daemon is exiting");
    }
    for (struct client *client; (client = scheduler_next_changed(server->scheduler));)
        client_update(client);
}

static void alert_send(void *context)
{
    struct server *server = context;
    (void)uv_async_send(&server->alert);
}

/* ---- Signals and the watchdog ---- */

static void server_reload(struct server *server)
{
    struct config fresh;
    struct fault fault;
    if (command_configure(server->command, &fresh, &fault) != LPSD_OK) {
        log_error("keeping the old settings: %s", fault.message);
        return;
    }
    for (const struct setting *setting = SETTINGS; setting->key; setting++) {
        char *field = (char *)server->config + setting->offset;
        const char *wanted = (const char *)&fresh + setting->offset;
        if (setting->reloads)
            memcpy(field, wanted, setting->size);
        else if (memcmp(field, wanted, setting->size) != 0)
            log_warning("the new %s takes effect only after a restart", setting->key);
    }
    log_set_level((enum log_level)server->config->log_level);
    config_warn(server->config);
    scheduler_set_limits(server->scheduler, &server->config->limits);
    if (!server->backends.engine_found)
        backends_probe_engine(&server->backends, server->config);
    log_info("reloaded the settings");
}

/* As a container's process 1 the daemon inherits a dead worker's grammar processes. The kernel
 * gives them to this thread. The workers themselves are children of the grammar service's thread,
 * which must reap them itself, and __WNOTHREAD leaves them to it. */
static void orphans_reap(void)
{
    while (waitpid(-1, NULL, WNOHANG | __WNOTHREAD) > 0)
        continue;
}

static void on_signal(uv_signal_t *handle, int number)
{
    struct server *server = handle->loop->data;
    if (number == SIGCHLD) {
        orphans_reap();
    } else if (number == SIGHUP) {
        server_reload(server);
    } else if (!server->draining) {
        log_info("stopping: %s", strsignal(number));
        server_drain(server);
    }
}

static void on_watchdog(uv_timer_t *timer)
{
    struct server *server = timer->loop->data;
    struct scheduler_report report;
    scheduler_report(server->scheduler, &report);
    bool stuck = !report_is_healthy(&report, server->config);
    if (!stuck)
        systemd_notify(&server->systemd, "WATCHDOG=1");
    else if (!server->stuck)
        log_error("a back end has made no progress for %" PRIu64 " ms",
                  report.longest_slice_ns / NS_PER_MS);
    server->stuck = stuck;
}

/* ---- Starting ---- */

static int handles_init(struct server *server)
{
    uv_loop_t *loop = &server->loop;
    (void)uv_timer_init(loop, &server->accept_pause);
    (void)uv_timer_init(loop, &server->watchdog);
    (void)uv_timer_init(loop, &server->drain);
    int error = uv_async_init(loop, &server->alert, on_alert);
    for (size_t i = 0; i < SERVER_SIGNALS && !error; i++) {
        error = uv_signal_init(loop, &server->signals[i]);
        if (!error)
            error = uv_signal_start(&server->signals[i], on_signal, SIGNALS[i]);
    }
    return error;
}

static lpsd_code loop_failed(int error, struct fault *fault)
{
    return fault_set(fault, LPSD_INTERNAL_ERROR, "cannot set up the event loop: %s",
                     uv_strerror(error));
}

static lpsd_code server_start(struct server *server, struct fault *fault)
{
    const struct config *config = server->config;
    int error = handles_init(server);
    if (error)
        return loop_failed(error, fault);
    if (backends_open(&server->backends, config, fault) ||
        scheduler_new(&server->backends, &config->limits, alert_send, server, &server->scheduler,
                      fault))
        return fault->code;
    backends_probe_engine(&server->backends, config);
    if (listener_start(&server->listener, config, fault))
        return fault->code;
    error = uv_poll_init(&server->loop, &server->acceptor, server->listener.socket);
    if (error || (error = uv_poll_start(&server->acceptor, UV_READABLE, on_connection)))
        return loop_failed(error, fault);

    log_info("lpsd " LPSD_VERSION " is serving %s with %" PRIu32 " %s threads",
             server->listener.address.sun_path, server->backends.threads,
             cpu_ops_name(server->backends.cpu));
    systemd_notify(&server->systemd, "READY=1");
    if (server->systemd.watchdog_us) {
        uint64_t beat = server->systemd.watchdog_us / US_PER_MS / WATCHDOG_BEATS + 1;
        (void)uv_timer_start(&server->watchdog, on_watchdog, 0, beat);
    }
    return LPSD_OK;
}

static void handle_close(uv_handle_t *handle, void *unused)
{
    (void)unused;
    if (!uv_is_closing(handle))
        uv_close(handle, NULL);
}

static lpsd_code server_serve(struct server *server, struct fault *fault)
{
    int error = uv_loop_init(&server->loop);
    if (error)
        return loop_failed(error, fault);
    server->loop.data = server;
    lpsd_code code = server_start(server, fault);
    if (code == LPSD_OK)
        (void)uv_run(&server->loop, UV_RUN_DEFAULT);

    scheduler_free(server->scheduler);
    backends_close(&server->backends);
    /* Closing the handles restores the default actions, and a late signal must not count. */
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, NULL);
    uv_walk(&server->loop, handle_close, NULL);
    (void)uv_run(&server->loop, UV_RUN_DEFAULT);
    (void)uv_loop_close(&server->loop);
    return code;
}

int server_run(const struct command_line *command, struct config *config)
{
    struct server server = {.command = command,
                            .config = config,
                            .started_at = clock_now(),
                            .on_client_left = server_client_left};
    struct fault fault;
    list_init(&server.clients);
    lpsd_code code = listener_claim(&server.listener, config, &fault);
    systemd_open(&server.systemd);
    if (code == LPSD_OK)
        code = server_serve(&server, &fault);
    if (code != LPSD_OK) {
        log_error("%s", fault.message);
        server.exit_status = EXIT_FAILURE;
    }
    listener_close(&server.listener);
    systemd_close(&server.systemd);
    return server.exit_status;
}
