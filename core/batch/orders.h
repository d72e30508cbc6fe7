/* The chain of stages that each lpsd_order stands for. */
#ifndef LPSD_ORDERS_H
#define LPSD_ORDERS_H

#include "core/base/portable.h"
#include "lpsd_batch.h"

enum {
#define STAGE_PLACE(NAME, ...) STAGE_PLACE_##NAME,
    LPSD_STAGE_MAP(STAGE_PLACE)
#undef STAGE_PLACE
    ORDER_STAGES /* an order has every stage once */
};

/* Each stage is measured against what the earlier ones kept. Top-p comes first under JOINT, since
 * it measures all that is allowed, and prefixes of one ranking may be cut in any order. */
PORTABLE lpsd_stage order_stage(uint32_t order, uint32_t position)
{
/* Four bits hold a stage. A table would need a stack on the GPU. */
#define S(place, NAME) ((uint64_t)LPSD_STAGE_##NAME << 4 * (place))
#define TEMPERATURE_FIRST(A, B, C)                                                       \
    (S(0, TEMPERATURE) | S(1, TOP_N_SIGMA) | S(2, TOP_H) | S(3, A) | S(4, B) | S(5, C) | \
     S(6, TYPICAL_P) | S(7, EPSILON_CUTOFF) | S(8, ETA_CUTOFF) | S(9, XTC))
    uint64_t stages = S(0, TOP_N_SIGMA) | S(1, TOP_H) | S(2, TOP_K) | S(3, TYPICAL_P) |
                      S(4, TOP_P) | S(5, MIN_P) | S(6, EPSILON_CUTOFF) | S(7, ETA_CUTOFF) |
                      S(8, XTC) | S(9, TEMPERATURE); /* LLAMACPP */
    if (order == LPSD_ORDER_JOINT)
        stages = TEMPERATURE_FIRST(TOP_P, TOP_K, MIN_P);
    else if (order == LPSD_ORDER_HF)
        stages = TEMPERATURE_FIRST(TOP_K, TOP_P, MIN_P);
    else if (order == LPSD_ORDER_VLLM)
        stages = TEMPERATURE_FIRST(MIN_P, TOP_K, TOP_P);
#undef TEMPERATURE_FIRST
#undef S
    return (lpsd_stage)(stages >> 4 * position & 0xF);
}

#endif
