/* health: one line and an exit status, for probes. */
#include "clients/lpsctl/base/errors.h"
#include "clients/lpsctl/base/waiting.h"
#include "clients/lpsctl/commands.h"
#include "clients/lpsctl/output/json.h"
#include "clients/lpsctl/output/screen.h"
#include "clients/lpsctl/watching/watch.h"

#define RETRY_NS (20 * NS_PER_MS)

static lpsd_code health_await(struct watch *watch, uint64_t deadline, struct fault *fault)
{
    for (;;) {
        lpsd_code code = watch_refresh(watch, fault);
        if (code == LPSD_OK)
            code = watch_probe(watch, fault);
        if (code == LPSD_OK || clock_now() >= deadline)
            return code;
        sleep_for(RETRY_NS);
    }
}

static lpsd_code health_run(const struct options *options, struct ctl_outcome *outcome)
{
    struct watch watch;
    uint64_t patience = 0;
    TRY(option_duration(options, OPT_WAIT, &patience, &outcome->fault));
    TRY(watch_init(&watch, options, &outcome->fault));
    struct fault cause;
    bool healthy = health_await(&watch, clock_after(patience), &cause) == LPSD_OK;
    watch_free(&watch);

    if (options->values[OPT_JSON]) {
        struct json json = {.stream = stdout};
        json_open(&json, NULL, '{');
        json_boolean(&json, "healthy", healthy);
        json_string(&json, "reason", healthy ? NULL : cause.message);
        json_close(&json, '}');
    } else {
        screen_line(stdout, "%s%s",
                    healthy ? "healthy" : "unhealthy: ", healthy ? "" : cause.message);
    }
    outcome->check_failed = !healthy;
    return LPSD_OK;
}

const struct ctl_command HEALTH_COMMAND = {
    .name = "health",
    .bit = FOR_HEALTH,
    .summary = "exit with 0 if the daemon samples, and with 1 if not",
    .description =
        "Has the daemon sample a small row, and checks the token. Exits with 1 if it is\n"
        "absent, stuck, shutting down or wrong, or does not answer within 5 seconds.\n",
    .run = health_run,
};
