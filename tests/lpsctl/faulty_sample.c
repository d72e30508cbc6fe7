/* Linked into a second lpsctl, between it and lpsd_sample, to give bench wrong tokens. */
#include "lpsd.h"

lpsd_code real_sample(lpsd_sampler *sampler, const lpsd_batch *batch) __asm__("__real_lpsd_sample");
lpsd_code faulty_sample(lpsd_sampler *sampler,
                        const lpsd_batch *batch) __asm__("__wrap_lpsd_sample");

/* In each client, spoils the last token of the first measured call. The reference's calls come
 * before it, on another sampler. */
lpsd_code faulty_sample(lpsd_sampler *sampler, const lpsd_batch *batch)
{
    static uintptr_t reference;
    static unsigned calls;
    if (!reference)
        reference = (uintptr_t)sampler;
    lpsd_code code = real_sample(sampler, batch);
    if ((uintptr_t)sampler != reference && calls++ == 0)
        ((int32_t *)batch->tokens.data)[batch->tokens.rows - 1] ^= 1;
    return code;
}
