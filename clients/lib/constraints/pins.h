/* The constraints that one call names, from its start until it has committed to them. */
#ifndef LPSD_PINS_H
#define LPSD_PINS_H

#include "clients/lib/constraints/constraint.h"

struct call;

struct constraint_pins {
    uint32_t epoch; /* of the handles; 0 if the call names no constraint */
    bool commits;
    uint32_t count; /* outputs whose entry of `constraints` is held */

    /* Kept from one call to the next. */
    lpsd_constraint **constraints; /* each output's, or NULL */
    uint64_t *handles;
    uint32_t capacity;
    void *scratch;
    size_t scratch_size;
};

/* Holds the call's constraints, rebuilds those that need it, and puts their handles in the place of
 * their ids. Whether or not it succeeds, pins_release ends it. */
lpsd_code pins_hold(struct call *call, struct fault *fault);

/* For a call that has started: commits the tokens that it delivered, if `code` is LPSD_OK, and
 * otherwise nothing. Returns how the call ends. */
lpsd_code pins_settle(struct call *call, lpsd_code code, struct fault *fault);

void pins_release(struct call *call);
void pins_destroy(struct constraint_pins *pins);

/* The argument if it lies on the host, and otherwise a copy that is valid until the next. */
lpsd_code pins_fetch(struct call *call, const lpsd_array *array, uint64_t deadline,
                     lpsd_array *host, struct fault *fault);

#endif
