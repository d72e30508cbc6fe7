/* top: the daemon's clients, live. */
#include <math.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <termios.h>
#include <unistd.h>

#include "clients/lpsctl/base/errors.h"
#include "clients/lpsctl/base/waiting.h"
#include "clients/lpsctl/commands.h"
#include "clients/lpsctl/output/screen.h"
#include "clients/lpsctl/output/table.h"
#include "clients/lpsctl/watching/status.h"

#define MIN_INTERVAL_NS (10 * NS_PER_MS)
#define MIN_SECONDS 1e-3 /* that a rate is taken over */
#define FALLBACK_HEIGHT 24
#define FALLBACK_WIDTH 80

#define SCREEN_ENTER "\033[?1049h\033[?25l"
#define SCREEN_LEAVE "\033[?25h\033[?1049l"
#define CURSOR_HOME "\033[H"
#define ERASE_LINE "\033[2K"
#define ERASE_BELOW "\033[J"

struct top {
    struct watch watch;
    cJSON *earlier; /* the state before the latest, if the same daemon gave both */
    char *frame;
    int signals;
    bool full_screen;
    bool reads_keys;
    struct termios saved;
};

/* A client's counts over the last interval. */
struct activity {
    const cJSON *client;
    double seconds;
    double requests;
    double rows;
    double latency;
};

static double growth(const cJSON *now, const cJSON *then, const char *path)
{
    return state_number(now, path) - state_number(then, path);
}

static struct activity activity_of(const cJSON *client, const cJSON *earlier)
{
    const cJSON *clients = state_at(earlier, "clients");
    const cJSON *then = clients ? clients->child : NULL;
    while (then && growth(client, then, "id") != 0)
        then = then->next;
    return (struct activity){client, fmax(growth(client, then, "connected_s"), MIN_SECONDS),
                             growth(client, then, "requests"), growth(client, then, "rows"),
                             growth(client, then, "latency_s")};
}

static int activity_compare(const void *left, const void *right)
{
    const struct activity *a = left;
    const struct activity *b = right;
    double lead = b->rows / b->seconds - a->rows / a->seconds;
    if (lead == 0)
        lead = growth(a->client, b->client, "id");
    return (lead > 0) - (lead < 0);
}

static void activity_print(const struct activity *activity, struct table *table)
{
    const cJSON *client = activity->client;
    table_cell(table, "%.0f", state_number(client, "pid"));
    table_cell(table, "%s", show_count(activity->requests / activity->seconds).text);
    table_cell(table, "%s", show_count(activity->rows / activity->seconds).text);
    table_cell(table, "%s", show_seconds(activity->latency / activity->requests).text);
    table_cell(table, "%s", show_count(state_number(client, "in_flight")).text);
    table_cell(table, "%s", show_count(state_client_failures(client)).text);
    table_cell(table, "%s", show_bytes(state_number(client, "mapped_bytes")).text);
    table_cell(table, "%s", state_text(client, "name"));
}

static lpsd_code clients_print(const struct top *top, FILE *stream, struct fault *fault)
{
    static const char *const titles[] = {">PID",    ">REQUESTS/S", ">ROWS/S", ">LATENCY", ">QUEUE",
                                         ">FAILED", ">MAPPED",     "<NAME",   NULL};
    const cJSON *clients = state_at(top->watch.state, "clients");
    struct activity *all = calloc((size_t)cJSON_GetArraySize(clients) + 1, sizeof *all);
    if (!all)
        return out_of_memory(fault);
    size_t count = 0;
    for (const cJSON *client = clients ? clients->child : NULL; client; client = client->next)
        if (!state_is_self(client))
            all[count++] = activity_of(client, top->earlier);
    qsort(all, count, sizeof *all, activity_compare);
    fprintf(stream, "clients   %zu, with %s mapped and %s constraints\n\n", count,
            show_bytes(state_number(top->watch.state, "mapped_bytes")).text,
            show_count(state_number(top->watch.state, "grammar.constraints")).text);
    struct table table;
    table_start(&table, titles);
    for (size_t i = 0; i < count; i++)
        activity_print(&all[i], &table);
    free(all);
    return table_finish(&table, stream, fault);
}

static lpsd_code frame_print(const struct top *top, FILE *stream, struct fault *fault)
{
    const cJSON *state = top->watch.state;
    double seconds = fmax(growth(state, top->earlier, "uptime_s"), MIN_SECONDS);
    status_print_title(state, stream);
    fprintf(stream, "load      %s requests/s, %s rows/s, %s failures/s, %s in flight\n",
            show_count(growth(state, top->earlier, "requests") / seconds).text,
            show_count(growth(state, top->earlier, "rows") / seconds).text,
            show_count((state_failures(state) - state_failures(top->earlier)) / seconds).text,
            show_count(state_number(state, "queue_depth")).text);
    status_print_latency(state, top->earlier, stream);
    return clients_print(top, stream, fault);
}

/* Once there is a frame, a daemon that goes away is shown and waited for. */
static lpsd_code top_refresh(struct top *top, struct fault *fault)
{
    cJSON_Delete(top->earlier);
    top->earlier = top->watch.state;
    top->watch.state = NULL;
    lpsd_code code = watch_refresh(&top->watch, fault);
    if (code != LPSD_OK && !top->frame)
        return code;
    if (growth(top->watch.state, top->earlier, "pid") != 0 ||
        growth(top->watch.state, top->earlier, "uptime_s") < 0) {
        cJSON_Delete(top->earlier);
        top->earlier = NULL;
    }

    free(top->frame);
    top->frame = NULL;
    size_t size;
    FILE *stream = open_memstream(&top->frame, &size);
    if (!stream)
        return out_of_memory(fault);
    if (code != LPSD_OK)
        screen_line(stream, "waiting for the daemon: %s", fault->message);
    code = code == LPSD_OK ? frame_print(top, stream, fault) : LPSD_OK;
    return fclose(stream) == 0 ? code : out_of_memory(fault);
}

static void top_paint(const struct top *top)
{
    struct winsize size = {0};
    ioctl(STDOUT_FILENO, TIOCGWINSZ, &size);
    unsigned height = size.ws_row > 1 ? size.ws_row : FALLBACK_HEIGHT;
    unsigned width = size.ws_col > 0 ? size.ws_col : FALLBACK_WIDTH;
    fputs(CURSOR_HOME, stdout);
    const char *line = top->frame;
    for (unsigned row = 1; *line && row < height; row++) {
        size_t len = strcspn(line, "\n");
        size_t fits = screen_fit(line, width);
        printf(ERASE_LINE "%.*s\n", (int)(len < fits ? len : fits), line);
        line += len + (line[len] == '\n');
    }
    printf(ERASE_BELOW "\033[%uH%.*s", height, (int)width - 1,
           *line ? "more clients do not fit; q quits" : "q quits");
    fflush(stdout);
}

static void top_enter_screen(struct top *top)
{
    fputs(SCREEN_ENTER, stdout);
    top->reads_keys = tcgetattr(STDIN_FILENO, &top->saved) == 0;
    if (!top->reads_keys)
        return;
    struct termios keys = top->saved;
    keys.c_lflag &= ~(tcflag_t)(ICANON | ECHO);
    keys.c_cc[VMIN] = 1;
    keys.c_cc[VSUSP] = keys.c_cc[VQUIT] = _POSIX_VDISABLE; /* they would leave the screen taken */
    tcsetattr(STDIN_FILENO, TCSANOW, &keys);
}

static void top_leave_screen(const struct top *top)
{
    fputs(SCREEN_LEAVE, stdout);
    if (top->reads_keys)
        tcsetattr(STDIN_FILENO, TCSAFLUSH, &top->saved);
}

/* False if the user asks for a stop before the deadline. */
static bool top_wait(const struct top *top, uint64_t deadline)
{
    struct pollfd sources[] = {{top->signals, POLLIN, 0},
                               {top->reads_keys ? STDIN_FILENO : -1, POLLIN, 0}};
    while (poll(sources, COUNT_OF(sources), poll_timeout(deadline)) > 0) {
        char key;
        if (sources[0].revents && signals_take_stop(top->signals))
            return false;
        if (sources[1].revents && (read(STDIN_FILENO, &key, 1) != 1 || key == 'q' || key == 'Q'))
            return false;
        if (top->full_screen)
            top_paint(top);
    }
    return true;
}

static lpsd_code top_loop(struct top *top, uint64_t interval, uint32_t count, struct fault *fault)
{
    for (uint32_t shown = 1;; shown++) {
        if (top->full_screen)
            top_paint(top);
        else if (printf("%s%s", shown > 1 ? "\n" : "", top->frame) < 0 || fflush(stdout) != 0)
            return LPSD_OK; /* main reports it */
        if (shown == count || !top_wait(top, clock_after(interval)))
            return LPSD_OK;
        TRY(top_refresh(top, fault));
    }
}

static lpsd_code top_run(const struct options *options, struct ctl_outcome *outcome)
{
    struct fault *fault = &outcome->fault;
    uint64_t interval = NS_PER_S;
    uint32_t count = 0;
    TRY(option_duration(options, OPT_INTERVAL, &interval, fault));
    if (interval < MIN_INTERVAL_NS)
        return refuse(fault, "--interval is '%s'; the least is 10ms",
                      options->values[OPT_INTERVAL]);
    TRY(option_count(options, OPT_COUNT, 1, UINT32_MAX, &count, fault));
    const char *terminal = getenv("TERM");
    struct top top = {.full_screen = count == 0 && isatty(STDOUT_FILENO) && terminal &&
                                     strcmp(terminal, "dumb") != 0};
    TRY(watch_init(&top.watch, options, fault));
    TRY(signals_open(&top.signals, fault));

    lpsd_code code = top_refresh(&top, fault);
    if (code == LPSD_OK) {
        if (top.full_screen)
            top_enter_screen(&top);
        code = top_loop(&top, interval, count, fault);
        if (top.full_screen)
            top_leave_screen(&top);
    }
    free(top.frame);
    cJSON_Delete(top.earlier);
    watch_free(&top.watch);
    close(top.signals);
    return code;
}

const struct ctl_command TOP_COMMAND = {
    .name = "top",
    .bit = FOR_TOP,
    .summary = "watch the load of each client, live",
    .description = "Shows each client's load, busiest first, until q is pressed. The first rates\n"
                   "are means since the start. With --count, or in a pipe, the frames follow one\n"
                   "another as plain text.\n",
    .run = top_run,
};
