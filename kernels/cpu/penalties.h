/* Penalties, which here include the bias. They touch few ids, so each is filed under its tile, and
 * a tile is rewritten only when a pass asks for it or when its maximum may have changed. */
#ifndef LPSD_CPU_PENALTIES_H
#define LPSD_CPU_PENALTIES_H

#include "kernels/cpu/view.h"
#include "kernels/row.h"

#define PENALTY_REPEATED (1U << 31)

struct penalty {
    uint32_t next;   /* in the same tile; 0 ends the chain */
    uint32_t what;   /* the id, and what happens to it */
    uint32_t amount; /* a count, or the bits of a bias */
};

struct penalised_tile {
    uint32_t first; /* 0 if the tile has no penalty */
    uint32_t slot;  /* 1 + its place in `values`, once rewritten */
};

struct penalties {
    const struct row *row;
    uint32_t end;      /* entries are numbered from 1 */
    uint32_t bias_end; /* the biases come first */
    uint32_t slots;
    struct penalty *entries;
    struct penalised_tile *tiles;
    float *values;
};

static inline bool row_has_penalties(const struct row *row)
{
    return row->bias_ids.len > 0 || row->termed || row->repetition_from < row->history_len ||
           row->count_from < row->history_len;
}

static inline bool row_penalties_lower(const struct row *row)
{
    return row->repetition_penalty >= 1 && row->frequency_penalty >= 0 &&
           row->presence_penalty >= 0;
}

/* The row with only those of its penalties that raise. */
static inline struct row row_raising(const struct row *row)
{
    struct row raising = *row;
    raising.repetition_penalty = row->repetition_penalty < 1 ? row->repetition_penalty : 1;
    raising.frequency_penalty = row->frequency_penalty < 0 ? row->frequency_penalty : 0;
    raising.presence_penalty = row->presence_penalty < 0 ? row->presence_penalty : 0;
    return raising;
}

/* At least what the penalties make of a value whose id occurs at most `count` times. It never falls
 * as the value or the count rises. */
static inline float raised(const struct row *raising, float value, uint32_t count)
{
    return row_adjust(raising, value, 0, true, count > 1 ? count : 1);
}

struct token_bias {
    uint32_t id;
    float value;
};

/* False if the bias is BAD_PARAM. `seen` starts zeroed, with a bit for each id. */
ALWAYS_INLINE bool bias_read(const struct row *row, uint32_t index, uint32_t *seen,
                             struct token_bias *bias)
{
    int64_t id = list_id(&row->bias_ids, index);
    bias->id = (uint32_t)id;
    bias->value = row_bias_value(row, index);
    if (!row_bias_valid(row, id, bias->value) || seen[bias->id / 32] >> bias->id % 32 & 1)
        return false;
    seen[bias->id / 32] |= 1U << bias->id % 32;
    return true;
}

/* A stretch of the history and drafts in which every id is treated alike. */
struct stretch {
    struct id_list list;
    uint32_t repeated; /* 0 or PENALTY_REPEATED */
    uint32_t count;    /* 0 or 1 */
};

#define MOST_STRETCHES 4

/* First come the ids that only one kind of penalty sees, and then those that both do. */
void history_split(const struct row *row, struct stretch stretches[MOST_STRETCHES]);

/* Most histories are of I32, so their loop has no branch on the type. */
static inline uint64_t stretch_id(const struct stretch *stretch, uint32_t index)
{
    struct id_list list = stretch->list;
    return (uint64_t)(list.type == LPSD_I32 ? integer_at(list.row, LPSD_I32, list.start + index)
                                            : list_id(&list, index));
}

/* Files a row's penalties. `scratch` has a word for each id. False if a bias is BAD_PARAM. */
bool penalties_load(struct penalties *penalties, const struct row *row, uint32_t *scratch);

/* Lays them over a loaded view and corrects its maxima. False if a value became NaN or +inf. */
bool penalties_attach(struct penalties *penalties, struct view *view);

const float *penalties_tile(const struct view *view, uint32_t tile);

static inline bool view_tile_penalised(const struct view *view, uint32_t tile)
{
    return view->penalties && view->penalties->tiles[tile].first;
}

#endif
