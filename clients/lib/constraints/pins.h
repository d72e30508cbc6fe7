/* The constraints that one call names, from its start until it has committed to them. A pinned
 * constraint is not freed, and one that the call will commit to is refused to everybody else. */
#ifndef LPSD_PINS_H
#define LPSD_PINS_H

#include "clients/lib/constraints/constraint.h"
#include "core/base/bytes.h"

struct constraint_pins {
    lpsd_sampler *sampler;
    uint32_t epoch; /* of the handles; 0 if the call names no constraint */
    bool commits;

    /* Their memory is kept from one call to the next. */
    struct bytes constraints; /* each output's lpsd_constraint *, or NULL */
    struct bytes handles;     /* each output's uint64_t */
    struct bytes fetched;
};

/* Pins the task's constraints, and puts a column for their handles in the place of their ids.
 * Whether or not it succeeds, pins_release follows. */
lpsd_code pins_hold(struct constraint_pins *pins, struct task *task, struct fault *fault);

/* Fills that column, and rebuilds the constraints that have no handle in the current epoch. */
lpsd_code pins_find_handles(struct constraint_pins *pins, const struct task *task,
                            uint64_t deadline, struct fault *fault);

/* Gives the host the tokens that the call commits. */
lpsd_code pins_fetch_committed(struct constraint_pins *pins, const struct task *task,
                               lpsd_array *tokens, struct fault *fault);

/* Appends the tokens that the call committed to each constraint's log. */
void pins_record(const struct constraint_pins *pins, const lpsd_array *tokens);

/* Applies constraint_abandon to each constraint. */
void pins_abandon(const struct constraint_pins *pins);

void pins_release(struct constraint_pins *pins);
void pins_destroy(struct constraint_pins *pins);

/* Gives an array of the task if it lies on the host, and otherwise a copy that is valid until the
 * next one. */
lpsd_code pins_fetch(struct constraint_pins *pins, const struct task *task, const lpsd_array *array,
                     uint64_t deadline, lpsd_array *host, struct fault *fault);

#endif
