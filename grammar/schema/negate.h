/* Says what a schema forbids as a choice of canonical schemas, since the engine has no `not`.
 * Each case lies wholly outside the schema, so an output that fits one is valid. */
#ifndef LPSD_GRAMMAR_NEGATE_H
#define LPSD_GRAMMAR_NEGATE_H

#include "grammar/schema/facts.h"

#define NEGATION_DEPTH 12

struct negation {
    bool partial; /* some instances outside the schemas are in no case */
    bool failed;  /* so many are that the cases are of no use */
    int steps;
    const cJSON *open[NEGATION_DEPTH + 1]; /* the first keyword of the schema at each depth */
};

/* An array of cases, for those instances of `known` that fit none of `schemas`. The member
 * `except`, if any, does not count. Start `negation` as zeros. */
const cJSON *negate_all(struct negation *negation, const struct conjunction *known,
                        const cJSON *schemas, const cJSON *except);

#endif
