/* The regexes of `pattern`, which are ECMAScript's and may match any part of a string. */
#ifndef LPSD_GRAMMAR_PATTERN_H
#define LPSD_GRAMMAR_PATTERN_H

#include "grammar/schema/canonical.h"

enum pattern_verdict {
    PATTERN_FAILS,
    PATTERN_MATCHES,
    PATTERN_UNKNOWN
};

enum pattern_verdict pattern_test(const char *pattern, const char *text);

/* A pattern for exactly the strings among `values`. */
const char *pattern_of_strings(const cJSON *values);

/* Escapes what ECMAScript takes literally and the engine does not. */
const char *pattern_escape_literals(const char *pattern);

bool pattern_looks_around(const char *pattern);

/* Each gives a schema of patterns without look-aheads: for the strings that match, or for those
 * that do not. NULL if there is none, as for a look-ahead that is not at the start. */
const cJSON *pattern_without_lookaheads(const char *pattern);
const cJSON *pattern_negate(const char *pattern);

#endif
