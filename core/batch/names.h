/* The names that users write, such as "hf" or "bf16". NULL for an unknown number. */
#ifndef LPSD_NAMES_H
#define LPSD_NAMES_H

const char *op_name(int op);
const char *type_name(int type);
const char *order_name(int order);
const char *top_p_rule_name(int rule);
const char *logprobs_mode_name(int mode);
const char *draw_name(int draw);
const char *stage_name(int stage);
const char *status_name(int status);
const char *code_name(int code);

#endif
