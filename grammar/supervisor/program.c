#include "grammar/supervisor/program.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <link.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

#include "core/base/clock.h"
#include "grammar/wire.h"

#define WORKER_NAME "lpsd-grammar"
#define DEFAULT_MEMORY_MB 2048
#define LINGER_NS NS_PER_S
#define REAP_INTERVAL_NS (2 * NS_PER_MS)
#define PROBE_SECONDS 10

struct exiting_worker {
    pid_t pid;
    uint64_t deadline;
};

static void setting_copy(char *setting, const char *value)
{
    snprintf(setting, PATH_MAX, "%s", value ? value : "");
}

static void home_find(char *home)
{
    static const char HERE = 0;
    Dl_info info;
    struct link_map *module = NULL;
    bool library = dladdr1(&HERE, &info, (void **)&module, RTLD_DL_LINKMAP) && *module->l_name;
    char *slash =
        realpath(library ? module->l_name : "/proc/self/exe", home) ? strrchr(home, '/') : NULL;
    *(slash ? slash : home) = '\0';
}

void grammar_program_init(struct grammar_program *program, const struct grammar_options *options)
{
    bool named = options->worker && *options->worker;
    setting_copy(program->worker, named ? options->worker : secure_getenv("LPSD_GRAMMAR_WORKER"));
    setting_copy(program->engine, options->engine);
    home_find(program->home);
    program->memory_mb = options->memory_mb ? options->memory_mb : DEFAULT_MEMORY_MB;
    program->exiting = (struct bytes){0};
}

static lpsd_code worker_find(const struct grammar_program *program, char *path, struct fault *fault)
{
    /* packaging/build.mk gives the paths from BINDIR and LIBDIR to LIBEXECDIR. */
    static const char *const PLACES[] = {".", LPSD_WORKER_PLACES};
    if (*program->worker) {
        memcpy(path, program->worker, PATH_MAX);
        return LPSD_OK;
    }
    for (size_t i = 0; i < sizeof PLACES / sizeof *PLACES; i++)
        if (snprintf(path, PATH_MAX, "%s/%s/" WORKER_NAME, program->home, PLACES[i]) < PATH_MAX &&
            access(path, X_OK) == 0)
            return LPSD_OK;
    return fault_set(fault, LPSD_UNSUPPORTED,
                     "constraints need the program " WORKER_NAME ", which is not in "
                     "%s/%s; install all of lpsd, or set LPSD_GRAMMAR_WORKER to it",
                     program->home, PLACES[1]);
}

/* Returns an error number. The worker's output is dropped, as the engine may print grammars. It
 * gets a process group of its own, so that a terminal's signals reach only its parent. */
static int worker_spawn(char *const *arguments, int control, int source, pid_t *pid)
{
    posix_spawn_file_actions_t files;
    posix_spawnattr_t attributes;
    sigset_t signals;
    posix_spawn_file_actions_init(&files);
    posix_spawnattr_init(&attributes);
    sigemptyset(&signals);
    posix_spawnattr_setsigmask(&attributes, &signals);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETPGROUP);

    /* The source may sit on the number that the control socket is about to take. */
    int moved = source < 0 ? -1 : fcntl(source, F_DUPFD_CLOEXEC, WORKER_FD_COUNT);
    int error = source >= 0 && moved < 0
                    ? errno
                    : posix_spawn_file_actions_adddup2(&files, control, WORKER_CONTROL_FD);
    if (!error && moved >= 0)
        error = posix_spawn_file_actions_adddup2(&files, moved, WORKER_SOURCE_FD);
    for (int fd = 0; !error && fd <= STDERR_FILENO; fd++)
        error = posix_spawn_file_actions_addopen(&files, fd, "/dev/null", O_RDWR, 0);
    if (!error)
        error = posix_spawn(pid, arguments[0], &files, &attributes, arguments, environ);

    if (moved >= 0)
        close(moved);
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&files);
    return error;
}

lpsd_code grammar_program_start(const struct grammar_program *program, int control, int source,
                                pid_t *pid, struct fault *fault)
{
    char path[PATH_MAX];
    char memory[sizeof "4294967295"];
    if (worker_find(program, path, fault) != LPSD_OK)
        return fault->code;
    snprintf(memory, sizeof memory, "%u", program->memory_mb);
    char *mode = source < 0 ? WORKER_MODE_PROBE : WORKER_MODE_SERVE;
    char *arguments[] = {path, LPSD_VERSION, mode, memory, (char *)program->engine, NULL};
    int error = worker_spawn(arguments, control, source, pid);
    if (error == 0)
        return LPSD_OK;
    bool passing = error == EAGAIN || error == ENOMEM || error == EMFILE || error == ENFILE;
    errno = error;
    return fault_errno(fault, passing ? LPSD_BUSY : LPSD_UNSUPPORTED,
                       "cannot start the grammar worker %s", path);
}

/* Only a child that nobody has reaped is signalled, so its pid cannot be another's by now. */
static bool worker_has_exited(const struct exiting_worker *worker)
{
    if (waitpid(worker->pid, NULL, WNOHANG) != 0)
        return true;
    if (clock_now() >= worker->deadline)
        kill(worker->pid, SIGKILL);
    return false;
}

void grammar_program_dismiss(struct grammar_program *program, pid_t pid, bool kill_now)
{
    struct exiting_worker worker = {pid, kill_now ? 0 : clock_after(LINGER_NS)};
    if (!worker_has_exited(&worker) && !bytes_append(&program->exiting, &worker, sizeof worker)) {
        kill(pid, SIGKILL);
        waitpid(pid, NULL, 0);
    }
}

uint64_t grammar_program_reap(struct grammar_program *program)
{
    struct exiting_worker *workers = program->exiting.data;
    size_t kept = 0;
    for (size_t i = 0; i < program->exiting.size / sizeof *workers; i++)
        if (!worker_has_exited(&workers[i]))
            workers[kept++] = workers[i];
    program->exiting.size = kept * sizeof *workers;
    return kept > 0 ? clock_after(REAP_INTERVAL_NS) : NO_DEADLINE;
}

void grammar_program_destroy(struct grammar_program *program)
{
    struct timespec interval = clock_timespec(REAP_INTERVAL_NS);
    while (grammar_program_reap(program) != NO_DEADLINE)
        nanosleep(&interval, NULL);
    bytes_free(&program->exiting);
}

static lpsd_code report_await(int control, char *found, size_t size, struct fault *fault)
{
    struct worker_report report;
    struct timeval patience = {PROBE_SECONDS, 0};
    setsockopt(control, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof patience);
    if (TEMP_FAILURE_RETRY(recv(control, &report, sizeof report, MSG_WAITALL)) != sizeof report)
        return fault_set(fault, LPSD_UNSUPPORTED, WORKER_NAME " started, but gave no answer");
    report.fault.message[FAULT_MESSAGE_SIZE - 1] = '\0';
    if (report.fault.code != LPSD_OK)
        return fault_set(fault, LPSD_UNSUPPORTED, "%s", report.fault.message);
    snprintf(found, size, "%s", report.fault.message);
    return LPSD_OK;
}

lpsd_code grammar_probe(const struct grammar_options *options, char *found, size_t size,
                        struct fault *fault)
{
    struct grammar_program program;
    int ends[2];
    pid_t pid = 0;
    grammar_program_init(&program, options ? options : &(struct grammar_options){0});
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0)
        return fault_errno(fault, LPSD_BUSY, "cannot open a socket to " WORKER_NAME);
    lpsd_code code = grammar_program_start(&program, ends[1], -1, &pid, fault);
    close(ends[1]);
    if (code == LPSD_OK) {
        code = report_await(ends[0], found, size, fault);
        grammar_program_dismiss(&program, pid, true);
    }
    close(ends[0]);
    grammar_program_destroy(&program);
    return code;
}
