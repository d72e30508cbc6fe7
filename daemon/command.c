#include "daemon/command.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

#define FLAG_SIZE 64

/* One flag, with the value that follows its = if there is one. */
struct flag {
    char name[FLAG_SIZE];
    const char *value;
};

static struct flag flag_split(const char *word)
{
    struct flag flag = {0};
    size_t length = strcspn(word, "=");
    memcpy(flag.name, word, length < FLAG_SIZE ? length : FLAG_SIZE - 1);
    flag.value = word[length] ? word + length + 1 : NULL;
    return flag;
}

static void flag_name(const struct setting *setting, char name[FLAG_SIZE])
{
    (void)snprintf(name, FLAG_SIZE, "--%s", setting->key);
    for (char *at = name; (at = strchr(at, '_'));)
        *at = '-';
}

static const struct setting *flag_setting(const struct flag *flag)
{
    for (const struct setting *setting = SETTINGS; setting->key; setting++) {
        char name[FLAG_SIZE];
        flag_name(setting, name);
        if (strcmp(name, flag->name) == 0)
            return setting;
    }
    return NULL;
}

static enum action word_action(const char *word)
{
    if (strcmp(word, "--help") == 0 || strcmp(word, "-h") == 0)
        return ACTION_HELP;
    if (strcmp(word, "--version") == 0)
        return ACTION_VERSION;
    return strcmp(word, "--check-config") == 0 ? ACTION_CHECK_CONFIG : ACTION_SERVE;
}

static lpsd_code flags_apply(struct command_line *command, struct config *config,
                             struct fault *fault)
{
    for (int i = 1; i < command->count; i++) {
        const char *word = command->words[i];
        if (word_action(word) != ACTION_SERVE) {
            command->action = word_action(word);
            continue;
        }
        struct flag flag = flag_split(word);
        const struct setting *setting = flag_setting(&flag);
        if (!setting && strcmp(flag.name, "--config") != 0)
            return fault_set(fault, LPSD_INVALID_ARGUMENT,
                             "unknown argument \"%.256s\"; see lpsd --help", word);
        if (!flag.value && setting && setting->kind == SETTING_SWITCH)
            flag.value = "true";
        if (!flag.value && ++i == command->count)
            return fault_set(fault, LPSD_INVALID_ARGUMENT, "%s needs a value", flag.name);
        const char *value = flag.value ? flag.value : command->words[i];
        if (!setting)
            command->config_path = value;
        else if (setting_set(setting, flag.name, value, config, fault) != LPSD_OK)
            return LPSD_INVALID_ARGUMENT;
    }
    return LPSD_OK;
}

lpsd_code command_parse(int count, char **words, struct command_line *command, struct fault *fault)
{
    *command = (struct command_line){.count = count, .words = words};
    struct config unused;
    return flags_apply(command, &unused, fault);
}

lpsd_code command_configure(const struct command_line *command, struct config *config,
                            struct fault *fault)
{
    config_init(config);
    const char *path = command->config_path;
    if (!path && (access(CONFIG_DEFAULT_FILE, F_OK) == 0 || errno != ENOENT))
        path = CONFIG_DEFAULT_FILE;
    lpsd_code code = path ? config_read(config, path, fault) : LPSD_OK;
    struct command_line again = *command;
    return code ? code : flags_apply(&again, config, fault);
}

static void help_line(FILE *out, const char *flag, const char *operand, const char *help,
                      const char *initial)
{
    char usage[2 * FLAG_SIZE];
    (void)snprintf(usage, sizeof usage, "%s %s", flag, operand ? operand : "");
    if (initial)
        (void)fprintf(out, "  %-25s %s [%s]\n", usage, help, initial);
    else
        (void)fprintf(out, "  %-25s %s\n", usage, help);
}

void command_print_help(FILE *out)
{
    (void)fputs("Usage: lpsd [OPTION]...\n"
                "Masks, filters and samples logits for the processes of this machine.\n\n",
                out);
    help_line(out, "--config", "FILE", "JSON settings", CONFIG_DEFAULT_FILE ", if it exists");
    help_line(out, "--check-config", NULL, "check the settings, and exit", NULL);
    help_line(out, "--help", NULL, "print this, and exit", NULL);
    help_line(out, "--version", NULL, "print the version, and exit", NULL);
    (void)fputs("\nSettings. Each is also a key of the file, with _ for -; a flag overrides it.\n",
                out);
    for (const struct setting *setting = SETTINGS; setting->key; setting++) {
        char name[FLAG_SIZE];
        flag_name(setting, name);
        help_line(out, name, setting->operand, setting->help, setting->initial);
    }
    (void)fputs("\nSIGHUP reloads the limits. SIGTERM answers what was accepted, and exits.\n",
                out);
}
