#include "core/batch/arguments.h"

#include "core/batch/names.h"

#define F32 BIT(LPSD_F32)
#define LOGITS (F32 | BIT(LPSD_F16) | BIT(LPSD_BF16))
#define FLOATS (LOGITS | BIT(LPSD_F64))
#define BYTES BIT(LPSD_U8)
#define WORDS (BIT(LPSD_I32) | BIT(LPSD_U32))
#define SIGNED (BIT(LPSD_I32) | BIT(LPSD_I64))
#define IDS (SIGNED | BIT(LPSD_U32) | BIT(LPSD_U64))
#define INTEGERS (IDS | BIT(LPSD_U8))
#define NUMBERS (FLOATS | INTEGERS)

#define ONLY(op) BIT(LPSD_OP_##op)
#define DRAWING (ONLY(SAMPLE) | ONLY(VERIFY))
#define SCORING_IDS (ONLY(SAMPLE) | ONLY(SCORE))
#define SCORING (DRAWING | ONLY(SCORE))
#define FILTERING (SCORING | ONLY(FILTER))
#define EVERY_OP (~0U)

#define RESULT ARGUMENT_RESULT
#define REAL ARGUMENT_REAL
#define WRAPS ARGUMENT_WRAPS
#define VALUES ARGUMENT_VALUES
#define SEQUENCES ARGUMENT_SEQUENCES
#define STEP ARGUMENT_STEP
#define CHAIN ARGUMENT_CHAIN
#define RULE ARGUMENT_RULE

/* A list is a table and the three columns that follow it, where list_load looks for them. */
#define LIST(table, prefix, flags, column_flags)                        \
    ARGUMENT(table, TABLE, IDS, FILTERING, ARGUMENT_LIST | (flags))     \
    ARGUMENT(prefix##_rows, COLUMN, INTEGERS, FILTERING, column_flags)  \
    ARGUMENT(prefix##_start, COLUMN, INTEGERS, FILTERING, column_flags) \
    ARGUMENT(prefix##_len, COLUMN, INTEGERS, FILTERING, column_flags)

const struct argument argument_table[] = {
#define ARGUMENT(field, form, type_set, op_set, ...) \
    {#field, SHAPE_##form, type_set, op_set, .flags = __VA_ARGS__},
#include "core/batch/arguments.def"
#undef ARGUMENT
};

/* The table's lines are numbered, and each is checked against the struct. */
enum {
#define ARGUMENT(field, ...) LINE_##field,
#include "core/batch/arguments.def"
#undef ARGUMENT
    LINES
};
_Static_assert(LINES == ARGUMENT_COUNT, "arguments.def has a line for each array of lpsd_batch");

#define ARGUMENT(field, ...) \
    _Static_assert(LINE_##field == ARGUMENT_ID(field), #field " is out of order");
#include "core/batch/arguments.def"
#undef ARGUMENT

const struct operation op_table[OP_END] = {
#define OP(NAME, name, flags, ...) [LPSD_OP_##NAME] = {flags, {__VA_ARGS__}},
#include "core/batch/ops.def"
#undef OP
};

uint64_t array_span(const lpsd_array *array)
{
    if (array->place <= LPSD_VALUE || array->rows == 0 || array->cols == 0)
        return 0;
    uint64_t span;
    if (__builtin_mul_overflow(array->stride, array->rows - 1, &span) ||
        __builtin_add_overflow(span, array->cols * lpsd_type_size(array->type), &span))
        return UINT64_MAX;
    return span;
}
