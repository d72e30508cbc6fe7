/* lpsctl: samples files, and watches, checks and loads the daemon.
 *
 * Each folder uses only those below it in this list, and the three of commands not one another.
 *   sampling/  the commands that run a batch, which job.c builds from the options
 *   watching/  the commands that read the daemon's state, which watch.c asks for
 *   load/      bench, and the load generator that bench/service shares
 *   ./         the options (options.def lists them), and the sampler that they choose
 *   input/     files and lists as users write them
 *   output/    JSON, tables, and text that is safe on a terminal
 *   base/      errors, named choices and waiting */
#include <string.h>

#include "clients/lpsctl/base/errors.h"
#include "clients/lpsctl/commands.h"
#include "clients/lpsctl/output/screen.h"
#include "clients/lpsctl/sampling/job.h"
#include "lpsd.h"

/* Permanent: scripts depend on them. */
enum exit_status {
    EXIT_OK = 0,
    EXIT_CHECK_FAILED = 1, /* a row failed, or a check found a fault */
    EXIT_BAD_INPUT = 2,
    EXIT_RETRY = 3, /* the daemon is absent, busy or slow */
    EXIT_OTHER = 4
};

static const struct ctl_command *const COMMANDS[] = {
    &SAMPLE_COMMAND, &EXPLAIN_COMMAND,    &FILTER_COMMAND, &MASK_COMMAND, &SCORE_COMMAND,
    &VERIFY_COMMAND, &CONSTRAINT_COMMAND, &STATUS_COMMAND, &TOP_COMMAND,  &HEALTH_COMMAND,
    &DOCTOR_COMMAND, &METRICS_COMMAND,    &BENCH_COMMAND,
};

static void usage_print(FILE *stream)
{
    fputs("Usage: lpsctl COMMAND [OPTION]...\n\n"
          "Samples logits from files, and watches, checks and loads the lpsd daemon.\n\n"
          "Commands:\n",
          stream);
    for (size_t i = 0; i < COUNT_OF(COMMANDS); i++)
        fprintf(stream, "  %-12s%s\n", COMMANDS[i]->name, COMMANDS[i]->summary);
    fputs("\nOptions:\n"
          "  --help      print this text, or after a command, its options\n"
          "  --version   print the version\n\n"
          "Exit status: 0 success; 1 a row or a check failed; 2 bad usage or input;\n"
          "3 the daemon is absent, busy or too slow; 4 any other failure.\n",
          stream);
}

static lpsd_code command_run(const char *name, int count, char **arguments, bool help,
                             struct ctl_outcome *outcome)
{
    const struct ctl_command *command = NULL;
    for (size_t i = 0; i < COUNT_OF(COMMANDS); i++)
        if (strcmp(name, COMMANDS[i]->name) == 0)
            command = COMMANDS[i];
    if (!command)
        return refuse(&outcome->fault, "unknown %s '%s'; see lpsctl --help",
                      *name == '-' ? "option" : "command", name);
    struct options options = {0};
    TRY(options_parse(command, count, arguments, &options, &outcome->fault));
    if (help || options.values[OPT_HELP]) {
        options_print_help(command, stdout);
        return LPSD_OK;
    }
    if (command->operand && !options.operand)
        return refuse(&outcome->fault, "%s needs a file of logits, or - for standard input", name);
    return command->run ? command->run(&options, outcome)
                        : job_run(&options, outcome, command->work);
}

/* Options may stand before the command too. */
static lpsd_code arguments_run(int count, char **arguments, struct ctl_outcome *outcome)
{
    bool help = count > 0 && strcmp(arguments[0], "help") == 0;
    count -= help;
    arguments += help;
    int at = 0;
    for (; at < count && option_span(arguments[at]) > 0; at += option_span(arguments[at]))
        help |= strcmp(arguments[at], "--help") == 0 || strcmp(arguments[at], "-h") == 0;
    if (at >= count) {
        usage_print(help ? stdout : stderr);
        return help ? LPSD_OK : refuse(&outcome->fault, "name a command");
    }
    const char *name = arguments[at];
    if (strcmp(name, "--version") == 0) {
        printf("lpsctl %s\n", lpsd_version());
        return LPSD_OK;
    }
    memmove(arguments + 1, arguments, (size_t)at * sizeof *arguments);
    return command_run(name, count - 1, arguments + 1, help, outcome);
}

static enum exit_status exit_status_of(lpsd_code code)
{
    switch (code) {
    case LPSD_INVALID_ARGUMENT:
    case LPSD_GRAMMAR_ERROR:
        return EXIT_BAD_INPUT;
    case LPSD_UNAVAILABLE:
    case LPSD_BUSY:
    case LPSD_TIMEOUT:
        return EXIT_RETRY;
    default:
        return EXIT_OTHER;
    }
}

int main(int argc, char **argv)
{
    screen_init();
    struct ctl_outcome outcome = {0};
    lpsd_code code = arguments_run(argc - 1, argv + 1, &outcome);
    if ((fflush(stdout) != 0 || ferror(stdout)) && code == LPSD_OK)
        code = fault_errno(&outcome.fault, LPSD_INTERNAL_ERROR, "cannot write the output");
    if (code == LPSD_OK)
        return outcome.check_failed ? EXIT_CHECK_FAILED : EXIT_OK;
    screen_line(stderr, "lpsctl: %s", outcome.fault.message);
    return (int)exit_status_of(code);
}
