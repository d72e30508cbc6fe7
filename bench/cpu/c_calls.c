/* Calls from C: what the Python package's overhead is measured against, and the way to time two
 * builds of liblpsd alike. */
#include <lpsd.h>

struct c_settings {
    double temperature, top_p, min_p;
    int64_t top_k, order;
};

typedef lpsd_code sample_function(lpsd_sampler *, const lpsd_batch *);

lpsd_code c_sample(sample_function *sample, lpsd_sampler *sampler, const float *logits,
                   uint32_t rows, uint32_t vocab, const struct c_settings *settings, int64_t offset,
                   int64_t *tokens);
lpsd_code c_calls(const float *logits, uint32_t vocab, uint32_t calls);

/* `sample` and `sampler` may be any build's. */
lpsd_code c_sample(sample_function *sample, lpsd_sampler *sampler, const float *logits,
                   uint32_t rows, uint32_t vocab, const struct c_settings *settings, int64_t offset,
                   int64_t *tokens)
{
    lpsd_batch batch = LPSD_BATCH_INIT;
    batch.size = offsetof(lpsd_batch, draw); /* the first release's, which every build takes */
    batch.logits = lpsd_table(logits, LPSD_F32, rows, vocab);
    batch.temperature = lpsd_real(settings->temperature);
    batch.top_k = lpsd_integer(settings->top_k);
    batch.top_p = lpsd_real(settings->top_p);
    batch.min_p = lpsd_real(settings->min_p);
    batch.order = lpsd_integer(settings->order);
    batch.seed = lpsd_integer(1);
    batch.offset = lpsd_integer(offset);
    batch.tokens = lpsd_column(tokens, LPSD_I64, rows);
    return sample(sampler, &batch);
}

lpsd_code c_calls(const float *logits, uint32_t vocab, uint32_t calls)
{
    static const struct c_settings settings = {.temperature = 0.8, .top_p = 0.9, .top_k = 50};
    static lpsd_sampler *sampler;
    lpsd_code code = sampler ? LPSD_OK : lpsd_embedded(NULL, &sampler);
    for (uint32_t call = 0; call < calls && code == LPSD_OK; call++) {
        int64_t token;
        code = c_sample(lpsd_sample, sampler, logits, 1, vocab, &settings, call, &token);
    }
    return code;
}
