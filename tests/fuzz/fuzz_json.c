/* The JSON in which lpsctl takes logits, parameters, lists and biases. */
#include "clients/lpsctl/input/bias.h"
#include "core/batch/task.h"
#include "tests/fuzz/tensors.h"

static void bias_exercise(const uint8_t *data, size_t size, bool sequences)
{
    struct bias_lists bias = {.sequences = sequences};
    struct fault fault = {0};
    if (accepted(bias_parse(data, size, &bias, &fault), &fault)) {
        const int64_t *starts = bias.starts.data, *lens = bias.lens.data;
        REQUIRE(bias.ids.size == bias.values.size);
        for (uint32_t row = 0; row < bias.rows; row++)
            REQUIRE((size_t)(starts[row] + lens[row]) * sizeof(int64_t) <= bias.ids.size);
    }
    bias_free(&bias);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static const struct tensor_rules RULES[] = {
        {.member = "logits"},
        {.ragged = true, .bare = true},
        {.entropy = true, .bare = true},
        {.name_of = order_name, .bare = true},
    };
    for (size_t i = 0; i < sizeof RULES / sizeof *RULES; i++)
        tensor_exercise(data, size, &RULES[i]);
    bias_exercise(data, size, false);
    bias_exercise(data, size, true);
    return 0;
}
