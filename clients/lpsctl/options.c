#include "clients/lpsctl/options.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "clients/lpsctl/base/choice.h"
#include "clients/lpsctl/base/errors.h"
#include "clients/lpsctl/input/scanner.h"
#include "core/base/clock.h"

#define HELP_COLUMN 26
#define MAX_DURATION_NS 1e18

struct option_spec {
    const char *name;
    const char *value;
    unsigned commands;
    const char *help;
};

static const struct option_spec SPECS[OPTION_COUNT] = {
#define SECTION(title)
#define OPTION(id, name, value, commands, help) {name, value, commands, help},
#include "clients/lpsctl/options.def"
#undef OPTION
#undef SECTION
};

/* The options in order, with a title before each section. */
static const char *const TITLES[] = {
#define SECTION(title) title,
#define OPTION(id, name, value, commands, help) NULL,
#include "clients/lpsctl/options.def"
#undef OPTION
#undef SECTION
};

const char *option_name(enum option option)
{
    return SPECS[option].name;
}

/* Names are never abbreviated, so a new option breaks no script. top_k is taken for top-k. */
static enum option option_find(const char *argument)
{
    if (strcmp(argument, "-h") == 0)
        return OPT_HELP;
    if (strncmp(argument, "--", 2) != 0)
        return OPTION_COUNT;
    enum option option = 0;
    for (; option < OPTION_COUNT; option++) {
        const char *name = SPECS[option].name;
        const char *at = argument + 2;
        while (*name && *name == (*at == '_' ? '-' : *at)) {
            name++;
            at++;
        }
        if (!*name && (!*at || *at == '='))
            break;
    }
    return option;
}

int option_span(const char *argument)
{
    enum option option = option_find(argument);
    if (option == OPTION_COUNT)
        return 0;
    return SPECS[option].value && !strchr(argument, '=') ? 2 : 1;
}

static lpsd_code options_take(const struct command *command, const char *argument, const char *next,
                              struct options *options, struct fault *fault)
{
    enum option option = option_find(argument);
    if (option == OPTION_COUNT || !(SPECS[option].commands & command->bit))
        return refuse(fault, "%s has no option %.*s; see lpsctl %s --help", command->name,
                      (int)strcspn(argument, "="), argument, command->name);
    const struct option_spec *spec = &SPECS[option];
    const char *equals = strchr(argument, '=');
    if (equals && !spec->value)
        return refuse(fault, "--%s takes no value", spec->name);
    if (options->values[option])
        return refuse(fault, "--%s is given twice", spec->name);
    options->values[option] = !spec->value ? "" : equals ? equals + 1 : next;
    if (!options->values[option])
        return refuse(fault, "--%s needs a value: %s", spec->name, spec->help);
    return LPSD_OK;
}

lpsd_code options_parse(const struct command *command, int count, char *const *arguments,
                        struct options *options, struct fault *fault)
{
    bool only_operands = false;
    for (int i = 0; i < count; i++) {
        const char *argument = arguments[i];
        if (!only_operands && strcmp(argument, "--") == 0) {
            only_operands = true;
        } else if (!only_operands && argument[0] == '-' && argument[1]) {
            TRY(options_take(command, argument, i + 1 < count ? arguments[i + 1] : NULL, options,
                             fault));
            i += option_span(argument) - 1;
        } else if (command->operand && !options->operand) {
            options->operand = argument;
        } else {
            return refuse(fault, "unexpected argument '%s'; see lpsctl %s --help", argument,
                          command->name);
        }
    }
    return LPSD_OK;
}

void options_print_help(const struct command *command, FILE *stream)
{
    fprintf(stream, "Usage: lpsctl %s%s%s [OPTION]...\n\n%s", command->name,
            command->operand ? " " : "", command->operand ? command->operand : "",
            command->description);
    const char *title = NULL;
    const struct option_spec *next = SPECS;
    for (size_t i = 0; i < COUNT_OF(TITLES); i++) {
        if (TITLES[i]) {
            title = TITLES[i];
            continue;
        }
        const struct option_spec *spec = next++;
        if (!(spec->commands & command->bit))
            continue;
        if (title)
            fprintf(stream, "\n%s:\n", title);
        title = NULL;
        int used = fprintf(stream, "  --%s %s", spec->name, spec->value ? spec->value : "");
        fprintf(stream, "%*s%s\n", HELP_COLUMN - used, "", spec->help);
    }
    if (command->bit & FOR_LOGITS)
        fputs(
            "\nA FILE is .npy or JSON, and - is standard input. A parameter is one value for all\n"
            "rows, one for each as 0.7,0,1, or @FILE. A LIST is 1,2,3 for all rows, one for each\n"
            "as '[1,2],[3]', or @FILE.\n",
            stream);
    fputs("\nA TIME is such as 250us, 5ms, 2s or 1m.\n", stream);
}

lpsd_code option_one_of(const struct options *options, const enum option *rivals, size_t count,
                        enum option *given, struct fault *fault)
{
    *given = OPTION_COUNT;
    for (size_t i = 0; i < count; i++) {
        if (!options->values[rivals[i]])
            continue;
        if (*given != OPTION_COUNT)
            return refuse(fault, "give --%s or --%s, not both", option_name(*given),
                          option_name(rivals[i]));
        *given = rivals[i];
    }
    return LPSD_OK;
}

lpsd_code option_count(const struct options *options, enum option option, uint32_t least,
                       uint32_t most, uint32_t *value, struct fault *fault)
{
    const char *text = options->values[option];
    if (!text)
        return LPSD_OK;
    struct number number;
    if (!word_to_number(text, &number) || number.type != LPSD_I64 || number.integer < least ||
        number.integer > most)
        return refuse(fault, "--%s is '%s'; it must be a whole number from %" PRIu32 " to %" PRIu32,
                      option_name(option), text, least, most);
    *value = (uint32_t)number.integer;
    return LPSD_OK;
}

lpsd_code option_real(const struct options *options, enum option option, double *value,
                      struct fault *fault)
{
    const char *text = options->values[option];
    if (!text)
        return LPSD_OK;
    struct number number;
    if (!word_to_number(text, &number) || number.type == LPSD_U8 || !isfinite(number_real(number)))
        return refuse(fault, "--%s is '%s'; it must be a number", option_name(option), text);
    *value = number_real(number);
    return LPSD_OK;
}

lpsd_code option_duration(const struct options *options, enum option option, uint64_t *ns,
                          struct fault *fault)
{
    static const struct {
        const char *name;
        uint64_t ns;
    } units[] = {{"", NS_PER_S},  {"us", NS_PER_US},    {"ms", NS_PER_MS},
                 {"s", NS_PER_S}, {"m", 60 * NS_PER_S}, {"h", 3600 * NS_PER_S}};
    const char *text = options->values[option];
    if (!text)
        return LPSD_OK;
    char *unit;
    double count = strtod(text, &unit);
    for (size_t i = 0; unit != text && i < COUNT_OF(units); i++) {
        double total = count * (double)units[i].ns;
        if (strcmp(unit, units[i].name) == 0 && total >= 0 && total < MAX_DURATION_NS) {
            *ns = (uint64_t)llround(total);
            return LPSD_OK;
        }
    }
    return refuse(fault, "--%s is '%s'; it must be a time such as 250us, 5ms, 2s or 1m",
                  option_name(option), text);
}

lpsd_code option_choice(const struct options *options, enum option option,
                        const char *(*name_of)(int), int *value, struct fault *fault)
{
    const char *text = options->values[option];
    if (!text)
        return LPSD_OK;
    int choice = choice_find(name_of, text);
    char choices[CHOICES_TEXT_SIZE];
    if (choice < 0)
        return refuse(fault, "--%s is '%s'; it must be %s", option_name(option), text,
                      choices_text(name_of, choices));
    *value = choice;
    return LPSD_OK;
}
