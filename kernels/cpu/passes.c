/* The passes over a view. The build compiles this file once for each instruction set. */
#include "kernels/cpu/passes_gather.h"
#include "kernels/cpu/passes_mask.h"
#include "kernels/cpu/passes_race.h"
#include "kernels/cpu/passes_rough.h"
#include "kernels/cpu/passes_span.h"
#include "kernels/cpu/passes_split.h"
#include "kernels/cpu/passes_tile_max.h"
#include "kernels/cpu/passes_weigh.h"

const struct cpu_ops ISA_SYMBOL = {
    .name = ISA_NAME,
    .tile_max = view_tile_max,
    .read = view_read,
    .weigh = view_weigh,
    .weigh_roughly = view_weigh_roughly,
    .gather = view_gather,
    .split = view_split,
    .race = view_race,
    .top = span_top,
    .count = span_count,
    .mass = span_mass,
    .pick = span_pick,
    .locate = span_locate,
    .strike = span_strike,
    .sort = span_sort,
    .weights = span_weights,
    .list = mask_list,
    .ban = row_ban,
};
