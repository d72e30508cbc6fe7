/* Logits to measure with. What a row costs depends on its shape. */
#ifndef LPSCTL_SYNTHETIC_H
#define LPSCTL_SYNTHETIC_H

#include "core/base/fault.h"

/* At temperature 0.8 and 128,256 tokens, top-p 0.9 keeps about 2, 30 and 66,000 of them. */
enum shape {
    SHAPE_CHAT,
    SHAPE_PROSE,
    SHAPE_FLAT
};

const char *shape_name(int shape);

/* Fills a dense table of F32, F16 or BF16 with rows that are seeded from `first` on,
 * and so the same in every process. */
lpsd_code synthetic_fill(const lpsd_array *logits, enum shape shape, uint64_t first,
                         struct fault *fault);

/* The next number of the stream that `state` seeds. */
uint64_t synthetic_random(uint64_t *state);

#endif
