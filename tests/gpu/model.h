/* One step of an imagined model: logits and masks in host memory, and settings to sample them. */
#ifndef LPSD_MODEL_H
#define LPSD_MODEL_H

#include "tests/gpu/rig.h"

/* As in tests/conformance/rows.py. */
enum model_shape {
    MODEL_CHAT,
    MODEL_PROSE,
    MODEL_FLAT,
    MODEL_SHAPES
};

extern const char *const model_shape_names[MODEL_SHAPES];

struct model_setting {
    const char *name;
    double temperature;
    int top_k;
    double top_p, min_p;
    lpsd_order order;
};

#define MODEL_SETTINGS 6
extern const struct model_setting model_settings[MODEL_SETTINGS];

/* A batch of F32 or BF16 `logits`, a `bitmask` that allows half of the tokens, `tokens` and
 * `status`, under the first setting. */
lpsd_batch model_new(uint32_t rows, uint32_t vocab, lpsd_type type, enum model_shape shape);
void model_apply(lpsd_batch *batch, const struct model_setting *setting);
void model_free(const lpsd_batch *batch);

#endif
