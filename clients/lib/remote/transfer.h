/* Turns a call into a request in a slot, and the slot's results back into the caller's. */
#ifndef LPSD_TRANSFER_H
#define LPSD_TRANSFER_H

#include "clients/lib/remote/compact.h"
#include "clients/lib/remote/session.h"

struct transfer {
    struct call *call;
    struct request_slot *slot;
    uint64_t ready_by;   /* the deadline for registering memory and events */
    struct gpu *gpu;     /* of the CUDA arrays, or NULL */
    bool writes_caller;  /* the daemon works in place on the caller's buffer */
    struct area request; /* the copies on the host follow it */
    struct area on_gpu;  /* the other copies */
    struct operands operands;
};

/* Copies what the daemon cannot read in place, and writes the request. */
lpsd_code transfer_send(struct transfer *transfer, struct call *call, struct request_slot *slot,
                        uint64_t ready_by, struct fault *fault);

/* Delivers the results; those in CUDA memory in the order of the call's stream. */
lpsd_code transfer_receive(struct transfer *transfer, struct fault *fault);

#endif
