/* The command line. */
#ifndef LPSD_COMMAND_H
#define LPSD_COMMAND_H

#include <stdio.h>

#include "daemon/config.h"

enum action {
    ACTION_SERVE,
    ACTION_CHECK_CONFIG,
    ACTION_HELP,
    ACTION_VERSION
};

struct command_line {
    int count;
    char **words; /* argv, kept because the flags override the file at each reload too */
    enum action action;
    const char *config_path; /* NULL for the default */
};

lpsd_code command_parse(int count, char **words, struct command_line *command, struct fault *fault);

/* The defaults, then the file, then the flags. */
lpsd_code command_configure(const struct command_line *command, struct config *config,
                            struct fault *fault);

void command_print_help(FILE *out);

#endif
