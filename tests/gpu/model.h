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

#define MODEL_MAX_ROWS 300 /* outputs, under a setting with arrays */

struct model_setting {
    const char *name;
    double temperature;
    int top_k;
    double top_p, min_p;
    lpsd_order order;
    lpsd_draw draw;
    void (*extend)(lpsd_batch *batch); /* adds host arrays, which last until the next setting's */
};

#define MODEL_FILTERS 9 /* the first settings, which have no arrays */
#define MODEL_SETTINGS 19
extern const struct model_setting model_settings[MODEL_SETTINGS];

const struct model_setting *model_setting(const char *name);

/* A setting that adds arrays can be taken back only by starting from an earlier copy of the batch.
 */
void model_apply(lpsd_batch *batch, const struct model_setting *setting);

/* A batch of F32 or BF16 `logits`, a `bitmask` that allows half of the tokens, `tokens` and
 * `status`, under the first setting. */
lpsd_batch model_new(uint32_t rows, uint32_t vocab, lpsd_type type, enum model_shape shape);
void model_free(const lpsd_batch *batch);

#endif
