/* lpsd-grammar: loads one tokenizer, and forks a grammar process for each socket that it is sent.
 */
#include <errno.h>
#include <malloc.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "grammar/worker/serve.h"

/* The engine recurses over a grammar's rules; 3,000 in a chain overflow the usual 8 MiB. */
#define CHILD_STACK_SIZE ((size_t)256 << 20)
#define COMPILE_NICENESS 10
#define EXIT_USAGE 2

enum {
    ARGUMENT_VERSION = 1,
    ARGUMENT_MODE,
    ARGUMENT_MEMORY,
    ARGUMENT_ENGINE,
    ARGUMENTS
};

struct tokenizer_worker {
    struct language language;
    uint64_t memory;
    struct grammar_server server; /* only a child uses it */
};

/* Ends with its parent, leaves no grammar in a core file, and is the kernel's first choice when
 * the machine runs out of memory. */
static void process_confine(void)
{
    static const char MOST_EXPENDABLE[] = "1000";
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
    FILE *score = fopen("/proc/self/oom_score_adj", "we");
    if (score) {
        fputs(MOST_EXPENDABLE, score);
        fclose(score);
    }
    /* An embedding program may have left descriptors open across exec. */
    if (syscall(SYS_close_range, WORKER_FD_COUNT, UINT_MAX, 0) != 0)
        for (int fd = getdtablesize() - 1; fd >= WORKER_FD_COUNT; fd--)
            close(fd);
}

/* Lets the process grow by `more` bytes from here. */
static void memory_limit(uint64_t more)
{
    char pages[64] = "";
    FILE *usage = fopen("/proc/self/statm", "re");
    if (usage) {
        if (!fgets(pages, sizeof pages, usage))
            *pages = '\0';
        fclose(usage);
    }
    struct rlimit limit;
    getrlimit(RLIMIT_AS, &limit);
    rlim_t wanted = strtoull(pages, NULL, 10) * (rlim_t)getpagesize() + more;
    limit.rlim_cur = wanted < limit.rlim_max ? wanted : limit.rlim_max;
    setrlimit(RLIMIT_AS, &limit);
}

/* A thread cannot raise its priority again, so the compile has one of its own. */
static void *compile_thread(void *argument)
{
    struct tokenizer_worker *worker = argument;
    memory_limit(worker->memory);
    setpriority(PRIO_PROCESS, 0, getpriority(PRIO_PROCESS, 0) + COMPILE_NICENESS);
    serve_compile(&worker->server, NULL);
    return NULL;
}

static void *query_thread(void *argument)
{
    struct tokenizer_worker *worker = argument;
    serve_queries(&worker->server);
}

/* Runs a thread to its end. A new thread has a heap of its own, so the tokenizer's pages stay
 * shared. The second takes over the heap of the first, and the room of its stack. */
static bool child_run(void *(*run)(void *), struct tokenizer_worker *worker)
{
    pthread_attr_t attributes;
    pthread_t thread;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, CHILD_STACK_SIZE);
    errno = pthread_create(&thread, &attributes, run, worker);
    return errno == 0 && pthread_join(thread, NULL) == 0;
}

static _Noreturn void child_main(struct tokenizer_worker *worker, pid_t parent)
{
    struct fault fault;
    close(WORKER_CONTROL_FD);
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    memory_limit(worker->memory + 2 * CHILD_STACK_SIZE);
    if (getppid() != parent)
        _exit(EXIT_FAILURE);
    if (child_run(compile_thread, worker)) {
        child_run(query_thread, worker);
        _exit(EXIT_FAILURE);
    }
    fault_format_errno(&fault, LPSD_BUSY, "cannot start a thread for the grammar");
    serve_compile(&worker->server, &fault);
    serve_queries(&worker->server);
}

static void report_send(const struct worker_report *report)
{
    send(WORKER_CONTROL_FD, report, sizeof *report, MSG_NOSIGNAL);
}

static void worker_serve(struct tokenizer_worker *worker)
{
    pid_t self = getpid();
    worker->server.table.grammar.language = &worker->language;
    signal(SIGCHLD, SIG_IGN);
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    while (rights_receive(WORKER_CONTROL_FD, &(char){0}, 1, &worker->server.socket) &&
           worker->server.socket >= 0) {
        pid_t pid = fork();
        if (pid == 0)
            child_main(worker, self);
        struct worker_report report = {.value = (uint32_t)pid};
        if (pid < 0)
            fault_format_errno(&report.fault, LPSD_BUSY, "cannot start a process for the grammar");
        /* In this order, the supervisor knows the outcome before it can see the socket end. */
        report_send(&report);
        close(worker->server.socket);
    }
    /* Returns once every child is gone, so that none is left to init. */
    wait(NULL);
}

static lpsd_code worker_load(struct tokenizer_worker *worker, struct fault *fault)
{
    struct stat status;
    void *source = MAP_FAILED;
    if (fstat(WORKER_SOURCE_FD, &status) == 0)
        source = mmap(NULL, (size_t)status.st_size, PROT_READ, MAP_SHARED, WORKER_SOURCE_FD, 0);
    if (source == MAP_FAILED)
        return fault_errno(fault, LPSD_INTERNAL_ERROR, "cannot map the tokenizer");
    memory_limit(worker->memory);
    lpsd_code code = language_load(&worker->language, source, fault);
    munmap(source, (size_t)status.st_size);
    close(WORKER_SOURCE_FD);
    malloc_trim(0);
    return code;
}

int main(int argc, char **argv)
{
    static struct tokenizer_worker worker;
    struct engine *engine = &worker.language.engine;
    struct worker_report report = {0};
    if (argc != ARGUMENTS) {
        fputs("lpsd-grammar " LPSD_VERSION ": lpsd starts this program itself\n", stderr);
        return EXIT_USAGE;
    }
    process_confine();
    worker.memory = strtoull(argv[ARGUMENT_MEMORY], NULL, 10) << 20;
    bool serving = strcmp(argv[ARGUMENT_MODE], WORKER_MODE_SERVE) == 0;

    lpsd_code code = strcmp(argv[ARGUMENT_VERSION], LPSD_VERSION) == 0
                         ? engine_load(engine, argv[ARGUMENT_ENGINE], &report.fault)
                         : fault_set(&report.fault, LPSD_UNSUPPORTED,
                                     "%s is from lpsd " LPSD_VERSION ", but %s is running; "
                                     "restart it if it was upgraded",
                                     argv[0], argv[ARGUMENT_VERSION]);
    if (code == LPSD_OK && serving)
        code = worker_load(&worker, &report.fault);
    else if (code == LPSD_OK)
        fault_format(&report.fault, LPSD_OK, "%s%s, at %s", engine->version, engine->caveat,
                     engine->path);
    report.value = worker.language.vocab.count;
    report_send(&report);
    if (code == LPSD_OK && serving)
        worker_serve(&worker);
    _exit(code == LPSD_OK ? EXIT_SUCCESS : EXIT_FAILURE);
}
