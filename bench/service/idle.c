/* What a daemon costs while its clients are quiet. */
#include <sys/resource.h>

#include "bench/service/service.h"
#include "clients/lpsctl/base/waiting.h"

#define CONNECTIONS 256
#define SETTLE_NS (200 * NS_PER_MS)
#define IDLE_NS (3 * NS_PER_S)
#define KIB_PER_MIB 1024

/* Each samples once, so that the daemon has touched all that a connection needs. */
static lpsd_code samplers_open(struct bench *bench, lpsd_sampler **samplers)
{
    static const float logits[] = {1, 3, 2};
    int32_t token;
    lpsd_batch batch = LPSD_BATCH_INIT;
    batch.logits = lpsd_table(logits, LPSD_F32, 1, COUNT_OF(logits));
    batch.tokens = lpsd_column(&token, LPSD_I32, 1);
    for (size_t i = 0; i < CONNECTIONS; i++) {
        TRY(choice_open(&bench->sampler, &samplers[i], &bench->fault));
        TRY(fault_from_library(&bench->fault, lpsd_sample(samplers[i], &batch)));
    }
    return LPSD_OK;
}

static lpsd_code idle_measure(struct bench *bench)
{
    double before;
    double after;
    sleep_for(SETTLE_NS);
    TRY(daemon_cpu_time(bench, &before));
    sleep_for(IDLE_NS);
    TRY(daemon_cpu_time(bench, &after));
    report_against(bench, "cpu", "share of a core", 100 * (after - before) / IDLE_NS, "%", AT_MOST,
                   1);
    double resident = process_kib(bench->daemon.pid, "status", "VmRSS:") / KIB_PER_MIB;
    double shared = process_kib(bench->daemon.pid, "status", "RssShmem:") / KIB_PER_MIB;
    report_against(bench, "own_memory", "resident memory of its own", resident - shared, "MiB",
                   AT_MOST, 64);
    report(bench, "shared_memory", "resident in the clients' regions", shared, "MiB");
    return LPSD_OK;
}

lpsd_code bench_idle(struct bench *bench)
{
    struct rlimit descriptors;
    if (getrlimit(RLIMIT_NOFILE, &descriptors) == 0) {
        descriptors.rlim_cur = descriptors.rlim_max;
        setrlimit(RLIMIT_NOFILE, &descriptors);
    }
    lpsd_sampler *samplers[CONNECTIONS] = {0};
    lpsd_code code = samplers_open(bench, samplers);
    if (code == LPSD_OK)
        code = idle_measure(bench);
    for (size_t i = 0; i < CONNECTIONS; i++)
        lpsd_close(samplers[i]);
    return code;
}
