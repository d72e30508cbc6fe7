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
#define S(NAME) LPSD_STAGE_##NAME
#define TEMPERATURE_FIRST(A, B, C)                                                \
    {                                                                             \
        S(TEMPERATURE), S(TOP_N_SIGMA), S(TOP_H), S(A), S(B), S(C), S(TYPICAL_P), \
            S(EPSILON_CUTOFF), S(ETA_CUTOFF), S(XTC)                              \
    }
    const uint8_t stages[][ORDER_STAGES] = {
        TEMPERATURE_FIRST(TOP_P, TOP_K, MIN_P), /* JOINT */
        TEMPERATURE_FIRST(TOP_K, TOP_P, MIN_P), /* HF */
        TEMPERATURE_FIRST(MIN_P, TOP_K, TOP_P), /* VLLM */
        {S(TOP_N_SIGMA), S(TOP_H), S(TOP_K), S(TYPICAL_P), S(TOP_P), S(MIN_P), S(EPSILON_CUTOFF),
         S(ETA_CUTOFF), S(XTC), S(TEMPERATURE)}, /* LLAMACPP */
    };
#undef TEMPERATURE_FIRST
#undef S
    return (lpsd_stage)stages[order][position];
}

#endif
