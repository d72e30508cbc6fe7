/* The daemon's settings. One table gives each its key, its flag, its check and its help. */
#ifndef LPSD_CONFIG_H
#define LPSD_CONFIG_H

#include <limits.h>
#include <stdbool.h>

#include "core/base/fault.h"

#define CONFIG_DEFAULT_FILE LPSD_SYSCONFDIR "/lpsd/lpsd.json"
#define CONFIG_DEFAULT_SOCKET "/run/lpsd/lpsd.sock"
#define CONFIG_MAX_FILE_BYTES (1 << 20)
#define CONFIG_MAX_UIDS 1024
#define CONFIG_TEXT_SIZE PATH_MAX

enum backend {
    BACKEND_AUTO,
    BACKEND_CPU,
    BACKEND_CUDA
};

/* In the order of enum backend, ended by NULL. */
extern const char *const BACKEND_NAMES[];

struct uid_list {
    uint32_t count;
    uint32_t uids[CONFIG_MAX_UIDS];
};

/* What the scheduler enforces. */
struct limits {
    uint64_t max_requests;
    uint64_t max_regions;
    uint64_t max_client_bytes;
    uint64_t max_mapped_bytes;
    uint64_t spin_us;
    uint64_t poll;
    uint64_t wake_ahead;
};

/* Every number, switch and choice is a uint64_t. Empty text leaves the choice to the daemon. */
struct config {
    char socket[CONFIG_TEXT_SIZE];
    char socket_group[CONFIG_TEXT_SIZE];
    uint64_t socket_mode; /* 0: by whether there is a group */
    struct uid_list allowed_uids;

    uint64_t backend;
    char device[CONFIG_TEXT_SIZE];
    uint64_t threads; /* 0: by the processors */

    struct limits limits;
    uint64_t max_clients;
    uint64_t max_replies;
    uint64_t drain_ms;
    uint64_t stall_ms;
    uint64_t log_level;

    char grammar_worker[CONFIG_TEXT_SIZE];
    char grammar_engine[CONFIG_TEXT_SIZE];
    uint64_t grammar_memory_mb;
    uint64_t grammar_total_mb; /* 0: no bound */
    uint64_t grammar_compile_ms;
    uint64_t grammar_mask_ms;
    uint64_t grammar_cache;
    uint64_t max_constraints;
    uint64_t max_grammars;
};

enum setting_kind {
    SETTING_NUMBER,
    SETTING_BYTES,  /* a number, or text such as "16GiB" */
    SETTING_MODE,   /* octal text */
    SETTING_SWITCH, /* true or false */
    SETTING_CHOICE,
    SETTING_TEXT,
    SETTING_UIDS
};

struct setting {
    const char *key;
    size_t offset, size; /* in struct config */
    const char *operand; /* what --help calls its value */
    const char *initial; /* the default, as a flag would give it; may be NULL */
    const char *help;
    enum setting_kind kind;
    bool reloads;
    uint64_t least, most; /* of a number, or of the bytes of a text */
    const char *const *choices;
};

/* Ended by a NULL key. */
extern const struct setting SETTINGS[];

/* NULL if there is none. */
const struct setting *setting_find(const char *key);

/* Sets a value from its text. `name` is what an error calls the setting. */
lpsd_code setting_set(const struct setting *setting, const char *name, const char *text,
                      struct config *config, struct fault *fault);

uint64_t setting_number(const struct setting *setting, const struct config *config);

void config_init(struct config *config);

/* Logs a warning for each limit that is valid, but leaves liblpsd no room to sample. */
void config_warn(const struct config *config);

/* Lays a JSON file's settings over `config`, or fails and changes nothing. */
lpsd_code config_parse(struct config *config, const void *bytes, size_t size, struct fault *fault);
lpsd_code config_read(struct config *config, const char *path, struct fault *fault);

#endif
