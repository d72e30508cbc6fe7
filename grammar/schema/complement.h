/* The complement of a regex, for which the engine has no operator inside a schema. */
#ifndef LPSD_GRAMMAR_COMPLEMENT_H
#define LPSD_GRAMMAR_COMPLEMENT_H

/* A pattern for the strings in which `pattern` matches nowhere, or NULL if that is too large. */
const char *pattern_complement(const char *pattern);

#endif
