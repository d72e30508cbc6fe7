#include "kernels/cpu/raiser.h"

void raiser_make(struct raiser *raiser, const struct row *row)
{
    raiser->row = row_raising(row);
    raiser->most = 1;
    if (row->frequency_penalty >= 0)
        return;
    memset(raiser->counts, 0, sizeof raiser->counts);
    for (uint32_t i = row->count_from; i < row->history_len; i++)
        raiser->counts[(uint64_t)row_history_id(row, i) % RAISER_COUNTS]++;
    for (size_t slot = 0; slot < RAISER_COUNTS; slot++)
        raiser->most = raiser->counts[slot] > raiser->most ? raiser->counts[slot] : raiser->most;
}

float raiser_lowest(const struct raiser *raiser, float threshold)
{
    uint32_t low = float_key(LOWEST_VALUE);
    uint32_t high = float_key(threshold);
    while (low < high) {
        uint32_t middle = low + (high - low) / 2;
        if (raised(&raiser->row, float_from_key(middle), raiser->most) < threshold)
            low = middle + 1;
        else
            high = middle;
    }
    return float_from_key(high);
}
