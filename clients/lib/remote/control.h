/* The control messages whose arguments or answers travel in a slot's memory. */
#ifndef LPSD_REMOTE_CONTROL_H
#define LPSD_REMOTE_CONTROL_H

#include "clients/lib/remote/session.h"

/* Fetches the status document, offering `*room` bytes, or a fair guess for 0. If that is too
 * little, it raises `*room` and returns LPSD_PENDING: ask again with another slot. */
lpsd_code control_describe(struct request_slot *slot, size_t *room, uint64_t deadline, char **json,
                           struct fault *fault);

lpsd_code control_grammar(struct request_slot *slot, struct grammar_request *request,
                          struct fault *fault);

#endif
