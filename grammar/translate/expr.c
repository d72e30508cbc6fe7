#include "grammar/translate/expr.h"

#include <stdarg.h>

struct expr *expr_new(enum expr_kind kind)
{
    struct expr *expr = scratch_alloc(sizeof *expr);
    expr->kind = kind;
    return expr;
}

struct expr *expr_with_text(enum expr_kind kind, const char *text)
{
    struct expr *expr = expr_new(kind);
    expr->text = text;
    return expr;
}

struct expr *expr_with_set(enum expr_kind kind, struct ranges set)
{
    struct expr *expr = expr_new(kind);
    expr->set = set;
    return expr;
}

void expr_add(struct expr *parent, struct expr *child)
{
    *(parent->child ? &parent->last_child->next : &parent->child) = child;
    parent->last_child = child;
    child->next = NULL;
}

struct expr *expr_sequence(struct expr *first, ...)
{
    struct expr *sequence = expr_new(EXPR_SEQUENCE);
    va_list rest;
    va_start(rest, first);
    for (struct expr *child = first; child; child = va_arg(rest, struct expr *))
        expr_add(sequence, child);
    va_end(rest);
    return sequence;
}

struct expr *expr_either(struct expr *one, struct expr *other)
{
    struct expr *choice = expr_new(EXPR_CHOICE);
    expr_add(choice, one);
    expr_add(choice, other);
    return choice;
}

struct expr *expr_repeat(struct expr *child, uint32_t least, uint32_t most)
{
    if (most == 0)
        return expr_text("");
    struct expr *repeat = expr_new(EXPR_REPEAT);
    repeat->least = least;
    repeat->most = most;
    expr_add(repeat, child);
    return repeat;
}

struct rule *rule_new(struct expr *body)
{
    struct rule *rule = scratch_alloc(sizeof *rule);
    rule->body = body;
    return rule;
}

struct expr *expr_rule(struct rule *rule)
{
    struct expr *expr = expr_new(EXPR_RULE);
    expr->rule = rule;
    return expr;
}

struct expr *expr_list(struct rule *item, struct expr *separator)
{
    return expr_sequence(
        expr_rule(item),
        expr_repeat(expr_sequence(separator, expr_rule(item), NULL), 0, EXPR_UNBOUNDED), NULL);
}
