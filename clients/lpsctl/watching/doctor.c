/* doctor: what is not usable, why, and what to do. */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "clients/lpsctl/base/errors.h"
#include "clients/lpsctl/commands.h"
#include "clients/lpsctl/output/json.h"
#include "clients/lpsctl/output/screen.h"
#include "clients/lpsctl/watching/doctor_socket.h"
#include "clients/lpsctl/watching/watch.h"
#include "grammar/grammar.h"
#include "kernels/cuda/gpu.h"

static const char *const VERDICTS[] = {"ok", "absent", "failed"};

static void socket_check(struct finding *finding, struct watch *watch)
{
    struct fault fault;
    if (watch_refresh(watch, &fault) != LPSD_OK)
        socket_diagnose(finding, watch->choice.socket, &fault);
    else
        finding_set(finding, VERDICT_OK, "lpsd %s answers on %s",
                    state_text(watch->state, "version"), watch->choice.socket);
}

static void sampling_check(struct finding *finding, struct watch *watch)
{
    struct fault fault;
    if (!watch->state) {
        finding_set(finding, VERDICT_FAILED, "not tried, since no daemon answers");
    } else if (watch_probe(watch, &fault) != LPSD_OK) {
        finding_set(finding, VERDICT_FAILED, "%s", fault.message);
        finding_advise(finding, "see the daemon's log, and restart it");
    } else {
        finding_set(finding, VERDICT_OK, "a test row gave the right token (%s)",
                    state_text(watch->state, "isa"));
    }
}

static lpsd_code gpu_try(char *found, size_t size, struct fault *fault)
{
    struct gpu *gpu;
    TRY(gpu_open(NULL, &gpu, fault));
    snprintf(found, size, "%s", gpu_info(gpu)->name);
    lpsd_code code = gpu_self_check(gpu, fault);
    gpu_close(gpu);
    return code;
}

static void gpu_advise(struct finding *finding)
{
    const char *visible = getenv("CUDA_VISIBLE_DEVICES");
    if (access("/proc/driver/nvidia", F_OK) != 0 && access("/dev/dxg", F_OK) != 0)
        finding_advise(finding, "logits in host memory need no GPU; for one, install NVIDIA's "
                                "driver, and build lpsd where nvcc is found");
    else if (access("/dev/nvidiactl", R_OK | W_OK) != 0)
        finding_advise(finding, "this user cannot open /dev/nvidiactl; join its group, or give the "
                                "container the GPU");
    else if (access("/dev/nvidia-uvm", R_OK | W_OK) != 0)
        finding_advise(finding,
                       "/dev/nvidia-uvm is missing; as root, run `nvidia-modprobe -u -c 0`");
    else if (visible)
        finding_advise(finding, "check CUDA_VISIBLE_DEVICES, which is '%s'", visible);
    else
        finding_advise(finding, "check that nvidia-smi works, and that lpsd was built with nvcc");
}

static lpsd_code grammar_try(char *found, size_t size, struct fault *fault)
{
    return grammar_probe(NULL, found, size, fault);
}

static void grammar_advise(struct finding *finding)
{
    finding_advise(finding, "only JSON Schema, regex and Lark constraints need it");
}

/* A part that sampling can do without. Its object in the state has the finding's subject as key. */
struct optional_part {
    const char *name_key; /* the member of that object that says what the daemon uses */
    lpsd_code (*try_here)(char *found, size_t size, struct fault *fault);
    const char *if_it_works_here;
    void (*advise_otherwise)(struct finding *finding);
};

static const struct optional_part GPU = {
    "name", gpu_try,
    "restart the daemon, which may have started before the driver; then check its user, --device "
    "and sandbox",
    gpu_advise};
static const struct optional_part GRAMMAR = {
    "engine", grammar_try,
    "restart the daemon, with --grammar-engine if it still does not find that", grammar_advise};

/* Trying the part in this process tells a fault of the daemon's from one of the machine's. */
static void part_check(struct finding *finding, const struct optional_part *part,
                       const cJSON *state)
{
    const cJSON *report = state_at(state, finding->subject);
    if (state_flag(report, "available")) {
        finding_set(finding, VERDICT_OK, "the daemon uses %s", state_text(report, part->name_key));
        return;
    }
    char found[FAULT_MESSAGE_SIZE / 2];
    struct fault fault;
    bool works_here = part->try_here(found, sizeof found, &fault) == LPSD_OK;
    if (works_here && !state) {
        finding_set(finding, VERDICT_OK, "this process can use %s", found);
        return;
    }
    finding_set(finding, VERDICT_ABSENT, "%s",
                state ? state_text(report, "reason") : fault.message);
    if (works_here)
        finding_advise(finding, "this process can use %s, so %s", found, part->if_it_works_here);
    else
        part->advise_otherwise(finding);
}

static void gpu_check(struct finding *finding, const cJSON *state)
{
    if (strcmp(state_text(state, "backend"), "cpu") != 0) {
        part_check(finding, &GPU, state);
        return;
    }
    finding_set(finding, VERDICT_ABSENT, "the daemon runs with --backend cpu");
    finding_advise(finding, "for logits on a GPU, start it with --backend auto or cuda");
}

static void findings_json(const struct finding *findings, size_t count)
{
    struct json json = {.stream = stdout};
    json_open(&json, NULL, '{');
    for (const struct finding *finding = findings; finding < findings + count; finding++) {
        json_open(&json, finding->subject, '{');
        json_string(&json, "verdict", VERDICTS[finding->verdict]);
        json_string(&json, "detail", finding->detail);
        json_string(&json, "remedy", *finding->remedy ? finding->remedy : NULL);
        json_close(&json, '}');
    }
    json_close(&json, '}');
}

static void findings_text(const struct finding *findings, size_t count)
{
    for (const struct finding *finding = findings; finding < findings + count; finding++) {
        screen_line(stdout, "%-10s%-8s%s", finding->subject, VERDICTS[finding->verdict],
                    finding->detail);
        if (*finding->remedy)
            screen_line(stdout, "%18s-> %s", "", finding->remedy);
    }
}

static lpsd_code doctor_run(const struct options *options, struct ctl_outcome *outcome)
{
    struct watch watch;
    TRY(watch_init(&watch, options, &outcome->fault));
    struct finding findings[] = {
        {.subject = "socket"}, {.subject = "sampling"}, {.subject = "gpu"}, {.subject = "grammar"}};
    socket_check(&findings[0], &watch);
    sampling_check(&findings[1], &watch);
    gpu_check(&findings[2], watch.state);
    part_check(&findings[3], &GRAMMAR, watch.state);
    watch_free(&watch);

    (options->values[OPT_JSON] ? findings_json : findings_text)(findings, COUNT_OF(findings));
    for (size_t i = 0; i < COUNT_OF(findings); i++)
        outcome->check_failed |= findings[i].verdict == VERDICT_FAILED;
    return LPSD_OK;
}

const struct ctl_command DOCTOR_COMMAND = {
    .name = "doctor",
    .bit = FOR_DOCTOR,
    .summary = "say why the socket, the GPU or the grammar engine is not usable",
    .description =
        "Checks the socket, sampling, the GPU and the grammar engine, and says what to\n"
        "do about each fault. Exits with 1 if the daemon cannot sample; the GPU and the\n"
        "grammar engine are optional.\n",
    .run = doctor_run,
};
