/* A request as it lies in shared memory: a header, then one entry for each argument that is
 * present. Every number and layout here is permanent. */
#ifndef LPSD_REQUEST_H
#define LPSD_REQUEST_H

#include <assert.h>
#include <stdint.h>

#define REQUEST_VERSION 1
#define REQUEST_ALIGN 8
/* This release's bound. The protocol has none, since Welcome says how many the daemon knows. */
#define REQUEST_MAX_ARGUMENTS 255
/* The arguments that a daemon knows if its Welcome does not say. */
#define REQUEST_FIRST_ARGUMENTS 47

/* What liblpsd sets aside after the ring for each request that may be in flight, and for one more:
 * room for a small batch's request, columns and results. It is no part of the protocol. */
#define REQUEST_SLOT_SIZE ((size_t)8192)

struct request_header {
    uint16_t version;
    uint16_t op;          /* lpsd_op */
    uint32_t count;       /* of the arguments that follow */
    uint32_t flags;       /* those of lpsd_batch */
    uint32_t event;       /* the CUDA event to wait for; 0 for none */
    uint64_t deadline_ns; /* on the daemon's CLOCK_MONOTONIC; 0 for none */
    uint64_t reserved;    /* 0 */
};

struct request_argument {
    uint16_t id;     /* ARGUMENT_ID */
    uint8_t type;    /* lpsd_type */
    uint8_t place;   /* lpsd_place */
    uint32_t region; /* 0 for LPSD_VALUE */
    uint64_t offset; /* within the region; for LPSD_VALUE, the value's bits */
    uint64_t stride;
    uint32_t rows;
    uint32_t cols;
};

/* The longest request. Only the first `count` arguments need exist. */
struct request {
    struct request_header header;
    struct request_argument arguments[REQUEST_MAX_ARGUMENTS];
};

static_assert(sizeof(struct request_header) == 32, "the layout is permanent");
static_assert(sizeof(struct request_argument) == 32, "the layout is permanent");

#endif
