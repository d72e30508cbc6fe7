#include "core/batch/names.h"

#include "lpsd_batch.h"

#define LOOK_UP(names, number) \
    ((number) >= 0 && (size_t)(number) < sizeof(names) / sizeof(names)[0] ? (names)[number] : NULL)
#define NAME_ENTRY(name, number, text) [number] = #name,
#define TEXT_ENTRY(name, number, text) [number] = (text),

const char *op_name(int op)
{
    static const char *const names[] = {
#define OP(NAME, name, ...) [LPSD_OP_##NAME] = #name,
#include "core/batch/ops.def"
#undef OP
    };
    return LOOK_UP(names, op);
}

const char *type_name(int type)
{
    static const char *const names[] = {NULL,  "f32", "f16", "bf16", "f64",
                                        "i32", "i64", "u32", "u64",  "u8"};
    return LOOK_UP(names, type);
}

const char *order_name(int order)
{
    static const char *const names[] = {"joint", "hf", "vllm", "llamacpp"};
    return LOOK_UP(names, order);
}

const char *top_p_rule_name(int rule)
{
    static const char *const names[] = {"cover", "exceed", "within"};
    return LOOK_UP(names, rule);
}

const char *logprobs_mode_name(int mode)
{
    static const char *const names[] = {"raw", "masked", "scaled", "processed"};
    return LOOK_UP(names, mode);
}

const char *draw_name(int draw)
{
    static const char *const names[] = {"cdf", "race"};
    return LOOK_UP(names, draw);
}

const char *stage_name(int stage)
{
    static const char *const names[] = {LPSD_STAGE_MAP(TEXT_ENTRY)};
    return LOOK_UP(names, stage);
}

const char *status_name(int status)
{
    static const char *const names[] = {LPSD_STATUS_MAP(NAME_ENTRY)};
    return LOOK_UP(names, status);
}

const char *code_name(int code)
{
    static const char *const names[] = {LPSD_CODE_MAP(NAME_ENTRY)};
    return LOOK_UP(names, code);
}
