#include "clients/lpsctl/options.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "clients/lpsctl/base/choice.h"
#include "clients/lpsctl/base/errors.h"
#include "clients/lpsctl/input/scanner.h"
#include "core/base/clock.h"

#define HELP_COLUMN 28
#define MAX_DURATION_NS 1e18
#define MAX_NAME_SIZE 32

struct option_spec {
    char name[MAX_NAME_SIZE]; /* empty for an argument that needs no option of its own */
    const char *value;
    unsigned commands;
    const char *help;
    const char *(*value_name)(int);
};

/* options.def's lines, and then those that specs_complete adds. */
static struct option_spec specs[OPTION_COUNT] = {
#define SECTION(title)
#define OPTION(id, name, value, commands, help) {name, value, commands, help, NULL},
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

static enum option argument_options[ARGUMENT_COUNT];

/* Whether users give the argument as it is. A list's columns, the biases and the constraints are
 * built from other options, and one call has no use for slots. */
static bool argument_is_parameter(size_t id)
{
    for (size_t back = 1; back < LIST_ARRAYS && back <= id; back++)
        if (argument_table[id - back].flags & ARGUMENT_LIST)
            return false;
    if (argument_table[id].flags & ARGUMENT_LIST)
        return !list_has_values(id);
    return argument_table[id].shape == SHAPE_COLUMN && id != ARGUMENT_ID(constraints) &&
           id != ARGUMENT_ID(slots);
}

static struct option_spec spec_of_argument(const struct argument *argument)
{
    static const unsigned commands[OP_END] = {[LPSD_OP_SAMPLE] = FOR_SAMPLE | FOR_EXPLAIN,
                                              [LPSD_OP_FILTER] = FOR_FILTER,
                                              [LPSD_OP_APPLY_TOKEN_BITMASK] = FOR_MASK,
                                              [LPSD_OP_SCORE] = FOR_SCORE,
                                              [LPSD_OP_VERIFY] = FOR_VERIFY};
    struct option_spec spec = {.value = "N", .help = "a whole number"};
    if (argument->value_name)
        spec = (struct option_spec){.value = "NAME", .help = "one of"};
    else if (argument->flags & ARGUMENT_SEQUENCES)
        spec = (struct option_spec){.value = "SEQUENCES", .help = "of token ids"};
    else if (argument->flags & ARGUMENT_LIST)
        spec = (struct option_spec){.value = "LIST", .help = "token ids"};
    else if (argument->flags & ARGUMENT_REAL)
        spec = (struct option_spec){.value = "X", .help = "a number"};
    for (size_t i = 0; argument->name[i] && i + 1 < MAX_NAME_SIZE; i++)
        spec.name[i] = (char)(argument->name[i] == '_' ? '-' : argument->name[i]);
    for (unsigned op = 0; op < OP_END; op++)
        spec.commands |= argument->ops & BIT(op) ? commands[op] : 0;
    return spec;
}

/* Runs before main, and finds or makes the option of each parameter. */
__attribute__((constructor)) static void specs_complete(void)
{
    for (size_t id = 0; id < ARGUMENT_COUNT; id++) {
        argument_options[id] = OPTION_COUNT;
        if (!argument_is_parameter(id))
            continue;
        struct option_spec spec = spec_of_argument(&argument_table[id]);
        enum option option = 0;
        while (option < OPT_FIRST_ARGUMENT && strcmp(specs[option].name, spec.name) != 0)
            option++;
        if (option == OPT_FIRST_ARGUMENT)
            specs[option += id] = spec;
        specs[option].value_name = argument_table[id].value_name;
        argument_options[id] = option;
    }
}

enum option option_of_argument(size_t id)
{
    return argument_options[id];
}

const char *option_name(enum option option)
{
    return specs[option].name;
}

bool option_is_switch(enum option option)
{
    return !specs[option].value;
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
        const char *name = specs[option].name;
        const char *at = argument + 2;
        while (*name && *name == (*at == '_' ? '-' : *at)) {
            name++;
            at++;
        }
        if (name != specs[option].name && !*name && (!*at || *at == '='))
            break;
    }
    return option;
}

int option_span(const char *argument)
{
    enum option option = option_find(argument);
    if (option == OPTION_COUNT)
        return 0;
    return specs[option].value && !strchr(argument, '=') ? 2 : 1;
}

static lpsd_code options_take(const struct ctl_command *command, const char *argument,
                              const char *next, struct options *options, struct fault *fault)
{
    enum option option = option_find(argument);
    if (option == OPTION_COUNT || !(specs[option].commands & command->bit))
        return refuse(fault, "%s has no option %.*s; see lpsctl %s --help", command->name,
                      (int)strcspn(argument, "="), argument, command->name);
    const struct option_spec *spec = &specs[option];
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

lpsd_code options_parse(const struct ctl_command *command, int count, char *const *arguments,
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

/* Prints the option if the command takes it, after `*title` if that is not yet printed. */
static void spec_print(const struct option_spec *spec, const struct ctl_command *command,
                       const char **title, FILE *stream)
{
    if (!(spec->commands & command->bit))
        return;
    if (*title)
        fprintf(stream, "\n%s:\n", *title);
    *title = NULL;
    int used = fprintf(stream, "  --%s %s ", spec->name, spec->value ? spec->value : "");
    fprintf(stream, "%*s%s", used < HELP_COLUMN ? HELP_COLUMN - used : 1, "", spec->help);
    char choices[CHOICES_TEXT_SIZE];
    if (spec->value_name)
        fprintf(stream, ": %s (default)%s", spec->value_name(0),
                choices_text(spec->value_name, choices) + strlen(spec->value_name(0)));
    fputc('\n', stream);
}

void options_print_help(const struct ctl_command *command, FILE *stream)
{
    fprintf(stream, "Usage: lpsctl %s%s%s [OPTION]...\n\n%s", command->name,
            command->operand ? " " : "", command->operand ? command->operand : "",
            command->description);
    const char *title = NULL;
    const struct option_spec *next = specs;
    for (size_t i = 0; i < COUNT_OF(TITLES); i++) {
        if (TITLES[i])
            title = TITLES[i];
        else
            spec_print(next++, command, &title, stream);
    }
    title = "More parameters, which sampling.md defines";
    while (next < specs + OPTION_COUNT)
        spec_print(next++, command, &title, stream);
    if (command->bit & FOR_LOGITS)
        fputs(
            "\nA FILE is .npy or JSON, and - is standard input. A parameter is one value for all\n"
            "rows, one for each as 0.7,0,1, or @FILE. A LIST is 1,2,3 for all rows, one for each\n"
            "as '[1,2],[3]', or @FILE. SEQUENCES are '[1,2],[3]' for all rows.\n",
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
