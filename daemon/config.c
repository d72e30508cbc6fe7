#include "daemon/config.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/un.h>

#include "daemon/log.h"
#include "daemon/region.h"
#include "proto/request.h"
#include "proto/ring.h"

#define MAX_SOCKET_PATH (sizeof((struct sockaddr_un *)0)->sun_path - 1)
#define MAX_TEXT (CONFIG_TEXT_SIZE - 1)
#define MAX_BYTES (UINT64_C(1) << 46)
#define MAX_MS 3600000
#define MAX_COUNT 1048576
#define MAX_UID (UINT32_MAX - 1)
#define ROW_BYTES (UINT64_C(1) << 20) /* the logits of a large vocabulary */

const char *const BACKEND_NAMES[] = {"auto", "cpu", "cuda", NULL};
static const char *const SWITCH_NAMES[] = {"false", "true", NULL};

#define FIELD(key, field) #key, offsetof(struct config, field), sizeof((struct config *)0)->field
#define KEY(key) FIELD(key, key)
#define LIMIT(key) FIELD(key, limits.key)
#define AT_START false
#define RELOADS true
#define RANGE(kind, when, least, most) SETTING_##kind, when, least, most, NULL
#define ONE_OF(kind, when, names) SETTING_##kind, when, 0, 0, names

const struct setting SETTINGS[] = {
    {KEY(socket), "PATH", NULL, "where to listen [$LPSD_SOCKET, or " CONFIG_DEFAULT_SOCKET "]",
     RANGE(TEXT, AT_START, 1, MAX_SOCKET_PATH)},
    {KEY(socket_mode), "MODE", NULL, "its permissions [0600, or 0660 with a group]",
     RANGE(MODE, AT_START, 1, 0777)},
    {KEY(socket_group), "GROUP", NULL, "its group, by name or number",
     RANGE(TEXT, AT_START, 0, LOGIN_NAME_MAX)},
    {KEY(allowed_uids), "UID,...", NULL, "serve only these users",
     RANGE(UIDS, RELOADS, 0, MAX_UID)},
    {KEY(backend), "NAME", "auto", "auto, cpu or cuda", ONE_OF(CHOICE, AT_START, BACKEND_NAMES)},
    {KEY(device), "GPU", NULL, "the GPU's index or UUID [0]", RANGE(TEXT, AT_START, 0, 64)},
    {KEY(threads), "N", "0", "sampling threads; 0 is one a processor, up to 16",
     RANGE(NUMBER, AT_START, 0, 1024)},
    {LIMIT(poll), NULL, NULL, "keep one thread polling, and never let it sleep",
     ONE_OF(SWITCH, RELOADS, SWITCH_NAMES)},
    {LIMIT(spin_us), "US", "100", "how long each side spins before it sleeps",
     RANGE(NUMBER, RELOADS, 0, 1000000)},
    {LIMIT(wake_ahead), NULL, "true", "wake just before a regular client's next request",
     ONE_OF(SWITCH, RELOADS, SWITCH_NAMES)},
    {KEY(max_clients), "N", "4096", "connections", RANGE(NUMBER, RELOADS, 1, MAX_COUNT)},
    {LIMIT(max_requests), "N", "256", "requests in flight for one client",
     RANGE(NUMBER, RELOADS, 1, RING_SLOTS)},
    {KEY(max_replies), "N", "256", "unsent replies at which a client is paused",
     RANGE(NUMBER, RELOADS, 1, 65536)},
    {LIMIT(max_regions), "N", "1024", "regions and CUDA events of one client",
     RANGE(NUMBER, RELOADS, 1, REGIONS_IN_ALL)},
    {LIMIT(max_client_bytes), "SIZE", "16GiB", "bytes in one client's regions",
     RANGE(BYTES, RELOADS, 1, MAX_BYTES)},
    {LIMIT(max_mapped_bytes), "SIZE", "64GiB", "bytes in all clients' regions",
     RANGE(BYTES, RELOADS, 1, MAX_BYTES)},
    {KEY(max_constraints), "N", "65536", "tokenizers and constraints of one client",
     RANGE(NUMBER, AT_START, 1, MAX_COUNT)},
    {KEY(max_grammars), "N", "1024", "different grammars in use by one client",
     RANGE(NUMBER, AT_START, 1, MAX_COUNT)},
    {KEY(grammar_worker), "PATH", NULL, "the lpsd-grammar program",
     RANGE(TEXT, AT_START, 0, MAX_TEXT)},
    {KEY(grammar_engine), "PATH", NULL, "the llguidance library",
     RANGE(TEXT, AT_START, 0, MAX_TEXT)},
    {KEY(grammar_memory_mb), "MB", "2048", "memory for each tokenizer and grammar",
     RANGE(NUMBER, AT_START, 1, MAX_COUNT)},
    {KEY(grammar_total_mb), "MB", "0", "memory for all of them together; 0 is no bound",
     RANGE(NUMBER, AT_START, 0, MAX_COUNT)},
    {KEY(grammar_compile_ms), "MS", "10000", "CPU time for one compile",
     RANGE(NUMBER, AT_START, 1, MAX_MS)},
    {KEY(grammar_mask_ms), "MS", "2000", "time for one mask", RANGE(NUMBER, AT_START, 1, MAX_MS)},
    {KEY(grammar_cache), "N", "32", "unused grammars that stay compiled",
     RANGE(NUMBER, AT_START, 1, 65536)},
    {KEY(drain_ms), "MS", "5000", "time from SIGTERM to the exit",
     RANGE(NUMBER, RELOADS, 1, MAX_MS)},
    {KEY(stall_ms), "MS", "10000", "time after which a back end counts as stuck",
     RANGE(NUMBER, RELOADS, 1, MAX_MS)},
    {KEY(log_level), "LEVEL", "info", "error, warning, info or debug",
     ONE_OF(CHOICE, RELOADS, LOG_LEVEL_NAMES)},
    {0},
};

const struct setting *setting_find(const char *key)
{
    for (const struct setting *setting = SETTINGS; setting->key; setting++)
        if (strcmp(setting->key, key) == 0)
            return setting;
    return NULL;
}

uint64_t setting_number(const struct setting *setting, const struct config *config)
{
    return *(const uint64_t *)((const char *)config + setting->offset);
}

/* Reads digits, and returns what follows them, or NULL if there are none. Overflow saturates. */
static const char *digits_read(const char *text, int base, uint64_t *value)
{
    char *end = NULL;
    if (isdigit((unsigned char)*text))
        *value = strtoull(text, &end, base);
    return end;
}

static bool unit_apply(const char *unit, uint64_t *value)
{
    static const char *const units[] = {"KiB", "MiB", "GiB", "TiB"};
    unit += *unit == ' ';
    for (size_t i = 0; i < sizeof units / sizeof *units; i++)
        if (strcmp(unit, units[i]) == 0)
            return !__builtin_mul_overflow(*value, UINT64_C(1024) << (10 * i), value);
    return false;
}

static bool number_read(const struct setting *setting, const char *text, uint64_t *out)
{
    uint64_t value = 0;
    const char *rest = digits_read(text, setting->kind == SETTING_MODE ? 8 : 10, &value);
    if (!rest || (*rest && !(setting->kind == SETTING_BYTES && unit_apply(rest, &value))))
        return false;
    if (value < setting->least || value > setting->most)
        return false;
    *out = value;
    return true;
}

static bool choice_read(const struct setting *setting, const char *text, uint64_t *out)
{
    for (uint64_t i = 0; setting->choices[i]; i++) {
        if (strcmp(setting->choices[i], text) == 0) {
            *out = i;
            return true;
        }
    }
    return false;
}

static bool uids_read(const char *text, struct uid_list *out)
{
    struct uid_list list = {0};
    if (!*text) /* it would read as "nobody", and mean "everyone" */
        return false;
    while (*text) {
        uint64_t uid = 0;
        text = digits_read(text, 10, &uid);
        if (!text || uid > MAX_UID || list.count == CONFIG_MAX_UIDS)
            return false;
        list.uids[list.count++] = (uint32_t)uid;
        if (*text && (*text++ != ',' || !*text))
            return false;
    }
    *out = list;
    return true;
}

static bool value_read(const struct setting *setting, const char *text, void *field)
{
    if (setting->choices)
        return choice_read(setting, text, field);
    if (setting->kind == SETTING_UIDS)
        return uids_read(text, field);
    if (setting->kind != SETTING_TEXT)
        return number_read(setting, text, field);
    size_t length = strlen(text);
    if (length < setting->least || length > setting->most)
        return false;
    memset(field, 0, setting->size); /* so that memcmp tells whether a reload changed it */
    memcpy(field, text, length + 1);
    return true;
}

static void setting_expectation(const struct setting *setting, char *out, size_t size)
{
    switch (setting->kind) {
    case SETTING_NUMBER:
        (void)snprintf(out, size, "a whole number from %" PRIu64 " to %" PRIu64, setting->least,
                       setting->most);
        break;
    case SETTING_BYTES:
        (void)snprintf(out, size, "1 byte to 64TiB, such as 1048576, \"512MiB\" or \"16GiB\"");
        break;
    case SETTING_MODE:
        (void)snprintf(out, size, "an octal mode such as \"0660\"");
        break;
    case SETTING_SWITCH:
        (void)snprintf(out, size, "true or false");
        break;
    case SETTING_CHOICE:
        (void)snprintf(out, size, "%s", setting->help);
        break;
    case SETTING_TEXT:
        (void)snprintf(out, size, "%" PRIu64 " to %" PRIu64 " bytes long", setting->least,
                       setting->most);
        break;
    case SETTING_UIDS:
        (void)snprintf(out, size, "a list of 1 to %d numeric user ids, or left out",
                       CONFIG_MAX_UIDS);
        break;
    }
}

lpsd_code setting_set(const struct setting *setting, const char *name, const char *text,
                      struct config *config, struct fault *fault)
{
    if (value_read(setting, text, (char *)config + setting->offset))
        return LPSD_OK;
    char expected[128];
    setting_expectation(setting, expected, sizeof expected);
    return fault_set(fault, LPSD_INVALID_ARGUMENT, "%s is \"%.256s\", and must be %s", name, text,
                     expected);
}

void config_init(struct config *config)
{
    memset(config, 0, sizeof *config);
    for (const struct setting *setting = SETTINGS; setting->key; setting++)
        if (setting->initial)
            (void)value_read(setting, setting->initial, (char *)config + setting->offset);
    const char *path = getenv("LPSD_SOCKET");
    (void)snprintf(config->socket, sizeof config->socket, "%s",
                   path && *path ? path : CONFIG_DEFAULT_SOCKET);
}

static void limit_warn(const char *key, uint64_t value, uint64_t needed)
{
    if (value < needed)
        log_warning("%s is %" PRIu64 ", but a client needs %" PRIu64
                    " for its connection and one row of logits",
                    key, value, needed);
}

void config_warn(const struct config *config)
{
    const struct limits *limits = &config->limits;
    uint64_t bytes =
        sizeof(struct ring) + (limits->max_requests + 1) * REQUEST_SLOT_SIZE + ROW_BYTES;
    limit_warn("max_regions", limits->max_regions, 2);
    limit_warn("max_client_bytes", limits->max_client_bytes, bytes);
    limit_warn("max_mapped_bytes", limits->max_mapped_bytes, bytes);
}
