#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

#include "daemon/command.h"
#include "daemon/listener.h"
#include "daemon/log.h"
#include "daemon/server.h"

#define EXIT_USAGE 2

/* Each client takes two descriptors, and each grammar one. */
static void descriptor_limit_raise(void)
{
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) == 0) {
        limit.rlim_cur = limit.rlim_max;
        (void)setrlimit(RLIMIT_NOFILE, &limit);
    }
}

/* Otherwise a client's socket could take the log's number, and libuv aborts on one of its own. */
static void standard_streams_fill(void)
{
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        if (fcntl(fd, F_GETFD) < 0)
            (void)open("/dev/null", O_RDWR);
}

static int usage_error(const struct fault *fault)
{
    log_error("%s", fault->message);
    return EXIT_USAGE;
}

static int output_status(void)
{
    return fflush(stdout) == 0 && !ferror(stdout) ? EXIT_SUCCESS : EXIT_FAILURE;
}

int main(int argc, char **argv)
{
    struct fault fault;
    struct command_line command;
    if (command_parse(argc, argv, &command, &fault) != LPSD_OK)
        return usage_error(&fault);
    if (command.action == ACTION_HELP) {
        command_print_help(stdout);
        return output_status();
    }
    if (command.action == ACTION_VERSION) {
        (void)puts("lpsd " LPSD_VERSION);
        return output_status();
    }

    struct config config;
    if (command_configure(&command, &config, &fault) != LPSD_OK ||
        listener_check(&config, &fault) != LPSD_OK)
        return usage_error(&fault);
    log_set_level((enum log_level)config.log_level);
    config_warn(&config);
    if (command.action == ACTION_CHECK_CONFIG) {
        (void)puts("the configuration is valid");
        return output_status();
    }

    (void)signal(SIGPIPE, SIG_IGN); /* the log's reader may leave */
    standard_streams_fill();
    descriptor_limit_raise();
    return server_run(&command, &config);
}
