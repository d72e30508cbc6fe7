#include "daemon/log.h"

#include <poll.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <syslog.h>
#include <unistd.h>

#include "core/base/clock.h"
#include "core/base/text.h"

#define MESSAGE_SIZE 2048 /* a line stays below PIPE_BUF, so it is written whole */
#define LINES_PER_SECOND 100

const char *const LOG_LEVEL_NAMES[] = {"error", "warning", "info", "debug", NULL};

static _Atomic enum log_level threshold = LOG_LEVEL_INFO;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static uint64_t second;
static unsigned written; /* in that second */
static unsigned dropped;

void log_set_level(enum log_level level)
{
    threshold = level;
}

/* systemd names its stream in the environment, and reads a priority at the start of each line. */
static bool stderr_is_journal(void)
{
    const char *stream = getenv("JOURNAL_STREAM");
    struct stat file;
    if (!stream || fstat(STDERR_FILENO, &file) < 0)
        return false;
    char identity[64];
    (void)snprintf(identity, sizeof identity, "%ju:%ju", (uintmax_t)file.st_dev,
                   (uintmax_t)file.st_ino);
    return strcmp(stream, identity) == 0;
}

static bool line_write(enum log_level level, const char *message)
{
    static const int priorities[] = {LOG_ERR, LOG_WARNING, LOG_INFO, LOG_DEBUG};
    char line[MESSAGE_SIZE + sizeof "lpsd: warning: \n"];
    int length =
        stderr_is_journal()
            ? snprintf(line, sizeof line, "<%d>%s\n", priorities[level], message)
            : snprintf(line, sizeof line, "lpsd: %s: %s\n", LOG_LEVEL_NAMES[level], message);
    struct pollfd out = {.fd = STDERR_FILENO, .events = POLLOUT};
    return poll(&out, 1, 0) == 1 && write(STDERR_FILENO, line, (size_t)length) == length;
}

static void line_offer(enum log_level level, const char *message)
{
    uint64_t now = clock_now() / NS_PER_S;
    if (now != second) {
        second = now;
        written = 0;
        char note[64];
        (void)snprintf(note, sizeof note, "%u lines were dropped", dropped);
        if (dropped && line_write(LOG_LEVEL_WARNING, note))
            dropped = 0;
    }
    if ((written < LINES_PER_SECOND || level == LOG_LEVEL_ERROR) && line_write(level, message))
        written++;
    else
        dropped++;
}

void log_write(enum log_level level, const char *format, ...)
{
    if (level > threshold)
        return;
    char raw[MESSAGE_SIZE];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(raw, sizeof raw, format, arguments);
    va_end(arguments);
    char plain[MESSAGE_SIZE];
    text_escape(raw, strlen(raw), plain, sizeof plain);

    pthread_mutex_lock(&lock);
    line_offer(level, plain);
    pthread_mutex_unlock(&lock);
}
