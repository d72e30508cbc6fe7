#include "daemon/backends.h"

#include <sched.h>
#include <stdlib.h>
#include <string.h>

#include "core/base/text.h"
#include "daemon/log.h"

/* More only share the same memory bandwidth, and take cores from the model. */
#define MAX_DEFAULT_THREADS 16
#define QUOTA_FILE "/sys/fs/cgroup/cpu.max"
#define QUOTA_FILE_SIZE 64

static const char *text_or_null(const char *text)
{
    return *text ? text : NULL;
}

static uint32_t processors_count(void)
{
    cpu_set_t set;
    return sched_getaffinity(0, sizeof set, &set) == 0 ? (uint32_t)CPU_COUNT(&set) : CPU_SETSIZE;
}

/* The processors that a container's quota pays for, rounded up, or 0 if there is no quota. */
static uint32_t quota_count(const char *path)
{
    char *text;
    struct fault ignored;
    if (text_read_file(path, QUOTA_FILE_SIZE, &text, NULL, &ignored))
        return 0;
    char *rest;
    uint64_t quota = strtoull(text, &rest, 10);
    uint64_t period = strtoull(rest, NULL, 10);
    free(text);
    return period ? (uint32_t)((quota + period - 1) / period) : 0;
}

uint32_t backends_default_threads(uint32_t processors, const char *quota_file)
{
    uint32_t threads = processors < MAX_DEFAULT_THREADS ? processors : MAX_DEFAULT_THREADS;
    uint32_t quota = quota_count(quota_file);
    return quota > 0 && quota < threads ? quota : threads;
}

static lpsd_code gpu_start(struct backends *backends, const struct config *config,
                           struct fault *fault)
{
    struct fault *cause = &backends->no_gpu;
    if (config->backend == BACKEND_CPU) {
        fault_format(cause, LPSD_UNSUPPORTED, "the daemon runs with --backend cpu");
        return LPSD_OK;
    }
    lpsd_code code = gpu_open(text_or_null(config->device), &backends->gpu, cause);
    if (code == LPSD_OK)
        code = gpu_self_check(backends->gpu, cause);
    if (code == LPSD_OK) {
        const struct gpu_info *info = gpu_info(backends->gpu);
        log_info("GPU %d, %s (%s), agrees with the CPU", info->index, info->name, info->uuid_text);
        backends->host_rows_on_gpu = config->backend == BACKEND_CUDA;
        return LPSD_OK;
    }
    gpu_close(backends->gpu);
    backends->gpu = NULL;
    if (config->backend == BACKEND_CUDA)
        return fault_set(fault, code, "--backend cuda needs a usable GPU: %s", cause->message);
    log_write(*config->device ? LOG_LEVEL_WARNING : LOG_LEVEL_INFO,
              "no usable GPU, so serving on the CPU alone: %s", cause->message);
    return LPSD_OK;
}

static void grammar_log(void *context, const char *message)
{
    (void)context;
    log_warning("%s", message);
}

static struct grammar_options grammar_options_of(const struct config *config)
{
    return (struct grammar_options){.worker = text_or_null(config->grammar_worker),
                                    .engine = text_or_null(config->grammar_engine),
                                    .memory_mb = (uint32_t)config->grammar_memory_mb,
                                    .total_mb = (uint32_t)config->grammar_total_mb,
                                    .compile_ms = (uint32_t)config->grammar_compile_ms,
                                    .mask_ms = (uint32_t)config->grammar_mask_ms,
                                    .max_constraints = (uint32_t)config->max_constraints,
                                    .max_grammars = (uint32_t)config->max_grammars,
                                    .cached_grammars = (uint32_t)config->grammar_cache,
                                    .log = grammar_log};
}

void backends_probe_engine(struct backends *backends, const struct config *config)
{
    struct grammar_options options = grammar_options_of(config);
    struct fault fault;
    backends->engine_found =
        grammar_probe(&options, backends->engine, sizeof backends->engine, &fault) == LPSD_OK;
    if (!backends->engine_found)
        memcpy(backends->engine, fault.message, strlen(fault.message) + 1);
    log_info("%s: %s", backends->engine_found ? "grammar engine" : "constraints will be refused",
             backends->engine);
}

lpsd_code backends_open(struct backends *backends, const struct config *config, struct fault *fault)
{
    *backends = (struct backends){.processors = processors_count()};
    backends->threads = config->threads
                            ? (uint32_t)config->threads
                            : backends_default_threads(backends->processors, QUOTA_FILE);
    struct grammar_options options = grammar_options_of(config);
    lpsd_code code = cpu_ops_find(NULL, &backends->cpu, fault);
    if (code == LPSD_OK)
        code = gpu_start(backends, config, fault);
    if (code == LPSD_OK)
        code = grammar_service_new(&options, &backends->grammar, fault);
    return code;
}

void backends_close(struct backends *backends)
{
    grammar_service_free(backends->grammar);
    gpu_close(backends->gpu);
}
