#include "tests/support/support.h"

#include <dirent.h>
#include <fcntl.h>
#include <ftw.h>
#include <glob.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

#include "core/base/clock.h"

#define MAX_ARGUMENTS 32
#define RETRY_MS 2
#define FOLDER_DEPTH 16
#define STAT_SIZE 128 /* enough to reach the state */
#define SIGNAL_STATUS 128
#define NOT_RUN_STATUS 127

static void require(bool holds, const char *what)
{
    if (holds)
        return;
    perror(what);
    abort();
}

static void path_join(char path[TEST_PATH_SIZE], const char *folder, const char *name)
{
    require(snprintf(path, TEST_PATH_SIZE, "%s/%s", folder, name) < TEST_PATH_SIZE,
            "a path is too long");
}

void test_folder_new(char path[TEST_PATH_SIZE])
{
    const char *parent = getenv("TMPDIR");
    if (parent == NULL || parent[0] == '\0' || strlen(parent) > TEST_PATH_SIZE / 2)
        parent = "/tmp";
    path_join(path, parent, "lpsd-test-XXXXXX");
    require(mkdtemp(path) != NULL, "mkdtemp");
}

static int entry_remove(const char *path, const struct stat *status, int kind, struct FTW *walk)
{
    (void)status;
    (void)kind;
    (void)walk;
    return remove(path);
}

void test_folder_remove(const char *path)
{
    require(nftw(path, entry_remove, FOLDER_DEPTH, FTW_DEPTH | FTW_PHYS) == 0, path);
}

const char *test_build_folder(void)
{
    return LPSD_OUT;
}

void test_sleep_ms(unsigned ms)
{
    struct timespec span = clock_timespec(ms * NS_PER_MS);
    nanosleep(&span, NULL);
}

int test_count_entries(pid_t pid, const char *folder)
{
    char path[TEST_PATH_SIZE];
    snprintf(path, sizeof path, "/proc/%d/%s", pid, folder);
    DIR *entries = opendir(path);
    require(entries != NULL, path);
    int count = 0;
    for (const struct dirent *entry; (entry = readdir(entries)) != NULL;)
        count += entry->d_name[0] != '.';
    closedir(entries);
    return count;
}

static char *file_read(const char *path)
{
    FILE *file = fopen(path, "re");
    require(file != NULL, path);
    char *text = NULL;
    size_t size = 0;
    if (getdelim(&text, &size, '\0', file) < 0) {
        free(text);
        text = strdup("");
    }
    fclose(file);
    require(text != NULL, path);
    return text;
}

int test_count_mappings(pid_t pid)
{
    char path[TEST_PATH_SIZE];
    snprintf(path, sizeof path, "/proc/%d/maps", pid);
    char *text = file_read(path);
    int count = 0;
    for (const char *at = text; *at != '\0'; at++)
        count += *at == '\n';
    free(text);
    return count;
}

/* Or has ended. */
static bool thread_sleeps(const char *stat_path)
{
    char line[STAT_SIZE] = "";
    FILE *file = fopen(stat_path, "re");
    if (file == NULL)
        return true;
    const char *name_end = fgets(line, sizeof line, file) ? strrchr(line, ')') : NULL;
    fclose(file);
    return name_end == NULL || name_end[2] == 'S';
}

static size_t threads_awake(void)
{
    glob_t stats;
    require(glob("/proc/self/task/*/stat", 0, NULL, &stats) == 0, "/proc/self/task");
    size_t awake = 0;
    for (size_t i = 0; i < stats.gl_pathc; i++)
        awake += !thread_sleeps(stats.gl_pathv[i]);
    globfree(&stats);
    return awake;
}

pid_t test_fork(void)
{
    uint64_t deadline = clock_after(TEST_PATIENCE_S * NS_PER_S);
    while (threads_awake() > 1) {
        require(clock_now() < deadline, "another thread never sleeps");
        test_sleep_ms(RETRY_MS);
    }
    pid_t child = fork();
    require(child >= 0, "fork");
    return child;
}

char *test_daemon_read_log(const struct test_daemon *daemon)
{
    return file_read(daemon->log);
}

static void daemon_give_up(const struct test_daemon *daemon, const char *what)
{
    fprintf(stderr, "the daemon %s; its log:\n%s\n", what, test_daemon_read_log(daemon));
    abort();
}

void test_daemon_init(struct test_daemon *daemon)
{
    daemon->pid = 0;
    test_folder_new(daemon->folder);
    path_join(daemon->socket, daemon->folder, "lpsd.sock");
    path_join(daemon->log, daemon->folder, "lpsd.log");
}

void test_daemon_launch(struct test_daemon *daemon, const char *const *arguments)
{
    static const char *const defaults[] = {"--backend", "cpu", "--threads", "1", NULL};
    const char *command[MAX_ARGUMENTS] = {LPSD_OUT "/bin/lpsd", "--socket", daemon->socket};
    size_t count = 3;
    for (const char *const *next = arguments != NULL ? arguments : defaults; *next; next++) {
        require(count + 1 < MAX_ARGUMENTS, "too many arguments");
        command[count++] = *next;
    }
    require(access(command[0], X_OK) == 0, command[0]);
    int log = open(daemon->log, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, S_IRUSR | S_IWUSR);
    require(log >= 0, daemon->log);

    daemon->pid = fork();
    require(daemon->pid >= 0, "fork");
    if (daemon->pid == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        dup2(log, STDOUT_FILENO);
        dup2(log, STDERR_FILENO);
        closefrom(STDERR_FILENO + 1);
        execv(command[0], (char *const *)command);
        _exit(NOT_RUN_STATUS);
    }
    close(log);
}

static bool daemon_listens(const struct test_daemon *daemon)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    memcpy(address.sun_path, daemon->socket, sizeof address.sun_path);
    int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    require(fd >= 0, "socket");
    bool listens = connect(fd, (const struct sockaddr *)&address, sizeof address) == 0;
    close(fd);
    return listens;
}

void test_daemon_start(struct test_daemon *daemon, const char *const *arguments)
{
    test_daemon_launch(daemon, arguments);
    uint64_t deadline = clock_after(TEST_PATIENCE_S * NS_PER_S);
    while (!daemon_listens(daemon)) {
        if (waitpid(daemon->pid, NULL, WNOHANG) != 0)
            daemon_give_up(daemon, "ended as it started");
        if (clock_now() > deadline)
            daemon_give_up(daemon, "does not listen");
        test_sleep_ms(RETRY_MS);
    }
}

static void daemon_signal(const struct test_daemon *daemon, int signal_number)
{
    require(daemon->pid > 0 && kill(daemon->pid, signal_number) == 0, "the daemon is not running");
}

void test_daemon_pause(struct test_daemon *daemon)
{
    daemon_signal(daemon, SIGSTOP);
    require(waitpid(daemon->pid, NULL, WUNTRACED) == daemon->pid, "waitpid");
}

void test_daemon_resume(struct test_daemon *daemon)
{
    daemon_signal(daemon, SIGCONT);
}

int test_daemon_end(struct test_daemon *daemon, int signal_number)
{
    daemon_signal(daemon, signal_number);
    uint64_t deadline = clock_after(TEST_PATIENCE_S * NS_PER_S);
    int status;
    pid_t ended;
    while ((ended = waitpid(daemon->pid, &status, WNOHANG)) == 0) {
        if (clock_now() > deadline)
            daemon_give_up(daemon, "does not end");
        test_sleep_ms(RETRY_MS);
    }
    require(ended == daemon->pid, "waitpid");
    daemon->pid = 0;
    return WIFEXITED(status) ? WEXITSTATUS(status) : SIGNAL_STATUS + WTERMSIG(status);
}

void test_daemon_destroy(struct test_daemon *daemon)
{
    if (daemon->pid > 0) {
        test_daemon_resume(daemon);
        if (test_daemon_end(daemon, SIGTERM) != 0)
            daemon_give_up(daemon, "did not end cleanly");
    }
    test_folder_remove(daemon->folder);
}
