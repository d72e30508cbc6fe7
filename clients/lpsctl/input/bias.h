/* Logit biases: 5:1.5,7:-inf or {"5": 1.5} for every row, or a list with an object or a null for
 * each. With sequences, a key may be several ids with spaces between them. */
#ifndef LPSCTL_BIAS_H
#define LPSCTL_BIAS_H

#include "core/base/bytes.h"
#include "core/base/fault.h"

/* Row r's entries are those from starts[r] on, lens[r] of them. */
struct bias_lists {
    struct bytes ids;    /* int64_t */
    struct bytes values; /* double */
    struct bytes starts; /* int64_t */
    struct bytes lens;   /* int64_t */
    uint32_t rows;
    bool sequences; /* each key's ids are followed by -1, and all of them carry its value */
};

/* `bias` starts zeroed but for `sequences`. Release it with bias_free, after a failure too. */
lpsd_code bias_parse(const void *bytes, size_t size, struct bias_lists *bias, struct fault *fault);
void bias_free(struct bias_lists *bias);

#endif
