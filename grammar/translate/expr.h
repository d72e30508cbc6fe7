/* A grammar over characters and tokens, as a tree in the scratch. GBNF, structural tags, tools and
 * choices are all read into one, which lark_writer.c writes for the engine. */
#ifndef LPSD_GRAMMAR_EXPR_H
#define LPSD_GRAMMAR_EXPR_H

#include "grammar/translate/document.h"
#include "grammar/translate/ranges.h"

#define EXPR_UNBOUNDED UINT32_MAX
#define EXPR_MAX_REPEAT 100000

enum expr_kind {
    EXPR_TEXT,   /* `text`, which is written as a document's strings are */
    EXPR_CLASS,  /* one character of `set` */
    EXPR_TOKENS, /* one token of `set` */
    EXPR_REGEX,  /* `text` is in the engine's syntax */
    EXPR_JSON,   /* `text` is a translated schema */
    EXPR_FREE,   /* free text: `text` says it as a Lark terminal, and `child` as rules */
    EXPR_SEQUENCE,
    EXPR_CHOICE,
    EXPR_REPEAT,
    EXPR_RULE
};

/* An expression has one parent. Put it in a rule to use it twice. */
struct expr {
    enum expr_kind kind;
    struct expr *child;
    struct expr *last_child;
    struct expr *next;
    const char *text;
    struct ranges set;
    uint32_t least;
    uint32_t most;
    struct rule *rule;

    bool regular; /* it has no token, JSON or recursion, so it could be one lexeme */
    bool split;   /* but the engine's lexer would then lose some of the grammar's texts */
};

struct rule {
    struct expr *body;
    bool classified;
    uint32_t names[2]; /* the writer's numbers for it, as a rule and as a terminal; 0 for none */
    uint32_t instance; /* of the lexeme graph, to which `entry` and `exit` belong */
    uint32_t entry;
    uint32_t exit;
};

struct expr *expr_new(enum expr_kind kind);
struct expr *expr_with_text(enum expr_kind kind, const char *text);
struct expr *expr_with_set(enum expr_kind kind, struct ranges set);

static inline struct expr *expr_text(const char *text)
{
    return expr_with_text(EXPR_TEXT, text);
}

/* Children, and then NULL. */
struct expr *expr_sequence(struct expr *first, ...);
struct expr *expr_either(struct expr *one, struct expr *other);
struct expr *expr_repeat(struct expr *child, uint32_t least, uint32_t most);
void expr_add(struct expr *parent, struct expr *child);

struct rule *rule_new(struct expr *body);
struct expr *expr_rule(struct rule *rule);

/* One or more of a rule, with the separator between them. */
struct expr *expr_list(struct rule *item, struct expr *separator);

static inline bool expr_is_lexeme(const struct expr *expr)
{
    return expr->regular && !expr->split;
}

#endif
