/* The grammar is widened to an automaton: a rule returns to all of its callers, and a repeat has no
 * count. Two positions are a pair if one text can lead to both. A lexeme hides an end if, in a
 * pair, it can go on with a character that the other position reads only after its own lexeme has
 * ended. */
#include "grammar/translate/lexemes.h"

#define MAX_NODES 65535
#define MAX_PAIRS (UINT32_C(1) << 20)
#define MAX_WORK 50000000
#define MAX_ROUNDS 24

/* Each ASCII character is a symbol, and so is each of these. */
enum {
    SYMBOL_NOT_ASCII = 128,
    SYMBOL_TOKEN,
    SYMBOL_REGEX
};

struct symbols {
    uint64_t words[3];
};

struct graph_edge {
    struct graph_edge *next;
    uint32_t to;
};

struct graph_node {
    struct graph_edge *edges;
    bool is_position; /* it reads one of `reads` */
    bool ends_lexeme;
    struct symbols reads;
    struct expr *lexeme; /* that holds the position; NULL for a lexeme of one symbol */

    bool explored; /* the rest is known */
    struct bytes followers;
    struct symbols inside; /* what can follow in the same lexeme */
    struct symbols outside;
    uint32_t visited[2]; /* by which position + 1, before and after the end of its lexeme */
};

struct lexeme_graph {
    struct bytes nodes;
    uint32_t instance; /* rules are built once for each */
    uint32_t last_instance;
    uint64_t work;
    bool too_large;
};

/* Joins neighbours that are regular, since one lexeme has no ends inside it to hide. */
static void sequence_regroup(struct expr *sequence, struct expr *child, struct expr **run)
{
    for (struct expr *next; child; child = next) {
        next = child->next;
        if (child->regular) {
            if (!*run) {
                expr_add(sequence, *run = expr_new(EXPR_SEQUENCE));
                (*run)->regular = true;
            }
            expr_add(*run, child);
        } else if (child->kind == EXPR_SEQUENCE) {
            sequence_regroup(sequence, child->child, run);
        } else {
            expr_add(sequence, child);
            *run = NULL;
        }
    }
}

static bool classify(struct expr *expr)
{
    if (expr->kind == EXPR_RULE) {
        /* A body that is still being classified is not regular yet, and recursion keeps it so. */
        bool first = !expr->rule->classified;
        expr->rule->classified = true;
        return expr->regular = first ? classify(expr->rule->body) : expr->rule->body->regular;
    }
    bool regular = expr->kind != EXPR_TOKENS && expr->kind != EXPR_JSON;
    struct expr *children = expr->kind == EXPR_FREE ? NULL : expr->child;
    for (struct expr *child = children; child; child = child->next)
        regular &= classify(child);
    if (!regular && expr->kind == EXPR_SEQUENCE) {
        expr->child = NULL;
        sequence_regroup(expr, children, &(struct expr *){NULL});
    }
    return expr->regular = regular;
}

static void symbols_add(struct symbols *set, uint32_t first, uint32_t last)
{
    for (uint32_t symbol = first; symbol <= last; symbol++)
        set->words[symbol / 64] |= UINT64_C(1) << symbol % 64;
}

static uint32_t symbol_of(uint32_t character)
{
    return character < SYMBOL_NOT_ASCII ? character : SYMBOL_NOT_ASCII;
}

static bool symbols_meet(const struct symbols *a, const struct symbols *b)
{
    return (a->words[0] & b->words[0]) | (a->words[1] & b->words[1]) | (a->words[2] & b->words[2]);
}

static struct graph_node *node_at(const struct lexeme_graph *graph, uint32_t index)
{
    return (struct graph_node *)graph->nodes.data + index;
}

static uint32_t node_count(const struct lexeme_graph *graph)
{
    return (uint32_t)(graph->nodes.size / sizeof(struct graph_node));
}

static void edge_add(struct lexeme_graph *graph, uint32_t from, uint32_t to)
{
    struct graph_edge *edge = scratch_alloc(sizeof *edge);
    *edge = (struct graph_edge){node_at(graph, from)->edges, to};
    node_at(graph, from)->edges = edge;
}

static uint32_t node_add(struct lexeme_graph *graph, struct graph_node node)
{
    graph->too_large |= node_count(graph) == MAX_NODES;
    if (!graph->too_large)
        scratch_append(&graph->nodes, &node, sizeof node);
    return node_count(graph) - 1;
}

static uint32_t node_after(struct lexeme_graph *graph, uint32_t from, struct graph_node node)
{
    uint32_t index = node_add(graph, node);
    edge_add(graph, from, index);
    return index;
}

static struct symbols symbols_of_leaf(const struct expr *expr)
{
    struct symbols reads = {{0}};
    if (expr->kind == EXPR_CLASS) {
        RANGES_FOREACH (range, &expr->set)
            symbols_add(&reads, symbol_of(range->first), symbol_of(range->last));
    } else if (expr->kind == EXPR_JSON) {
        for (const char *first = "{[\"-0123456789tfn"; *first; first++)
            symbols_add(&reads, (uint32_t)*first, (uint32_t)*first);
    } else {
        uint32_t symbol = expr->kind == EXPR_TOKENS ? SYMBOL_TOKEN : SYMBOL_REGEX;
        symbols_add(&reads, symbol, symbol);
    }
    return reads;
}

static uint32_t graph_add(struct lexeme_graph *graph, struct expr *expr, uint32_t from,
                          struct expr *lexeme);

static uint32_t graph_add_rule(struct lexeme_graph *graph, struct rule *rule, uint32_t from,
                               struct expr *lexeme)
{
    if (lexeme && rule->body->regular)
        return graph_add(graph, rule->body, from, lexeme);
    if (rule->instance != graph->instance) {
        rule->instance = graph->instance;
        rule->entry = node_add(graph, (struct graph_node){0});
        rule->exit = node_add(graph, (struct graph_node){0});
        edge_add(graph, graph_add(graph, rule->body, rule->entry, lexeme), rule->exit);
    }
    edge_add(graph, from, rule->entry);
    return node_after(graph, rule->exit, (struct graph_node){0});
}

/* Adds an expression that starts at the node `from`, and returns the node at which it ends. */
static uint32_t graph_add(struct lexeme_graph *graph, struct expr *expr, uint32_t from,
                          struct expr *lexeme)
{
    graph->too_large |= ++graph->work > MAX_WORK;
    if (graph->too_large)
        return from;
    if (!lexeme && expr_is_lexeme(expr))
        return node_after(graph, graph_add(graph, expr, from, expr),
                          (struct graph_node){.ends_lexeme = true});
    struct graph_node position = {.is_position = true, .lexeme = lexeme};
    uint32_t end = from;
    switch (expr->kind) {
    case EXPR_TEXT:
        for (const char *at = expr->text; *at && !graph->too_large;) {
            uint32_t symbol = symbol_of(doc_next_character(&at));
            position.reads = (struct symbols){{0}};
            symbols_add(&position.reads, symbol, symbol);
            end = node_after(graph, end, position);
        }
        return end;
    case EXPR_SEQUENCE:
        for (struct expr *child = expr->child; child; child = child->next)
            end = graph_add(graph, child, end, lexeme);
        return end;
    case EXPR_CHOICE:
        end = node_add(graph, (struct graph_node){0});
        for (struct expr *child = expr->child; child; child = child->next)
            edge_add(graph, graph_add(graph, child, from, lexeme), end);
        return end;
    case EXPR_REPEAT: {
        uint32_t entry = node_after(graph, from, (struct graph_node){0});
        uint32_t exit = graph_add(graph, expr->child, entry, lexeme);
        if (expr->most > 1)
            edge_add(graph, exit, entry);
        end = node_after(graph, exit, (struct graph_node){0});
        if (expr->least == 0)
            edge_add(graph, from, end);
        return end;
    }
    case EXPR_FREE: {
        uint32_t outer = graph->instance;
        graph->instance = ++graph->last_instance;
        end = graph_add(graph, expr->child, from, lexeme);
        graph->instance = outer;
        return end;
    }
    case EXPR_RULE:
        return graph_add_rule(graph, expr->rule, from, lexeme);
    default:
        position.reads = symbols_of_leaf(expr);
        return node_after(graph, from, position);
    }
}

/* Collects the positions that the edges of `from` lead to, as followers of `origin`. */
static void followers_find(struct lexeme_graph *graph, uint32_t origin, uint32_t from, bool ended)
{
    struct graph_node *position = node_at(graph, origin);
    for (const struct graph_edge *edge = node_at(graph, from)->edges; edge; edge = edge->next) {
        struct graph_node *node = node_at(graph, edge->to);
        graph->work++;
        if (node->visited[ended] == origin + 1)
            continue;
        node->visited[ended] = origin + 1;
        if (!node->is_position) {
            followers_find(graph, origin, edge->to, ended || node->ends_lexeme);
            continue;
        }
        scratch_append(&position->followers, &edge->to, sizeof edge->to);
        struct symbols *follows = ended ? &position->outside : &position->inside;
        for (size_t i = 0; i < sizeof follows->words / sizeof *follows->words; i++)
            follows->words[i] |= node->reads.words[i];
    }
}

static const struct graph_node *position_explore(struct lexeme_graph *graph, uint32_t index)
{
    struct graph_node *position = node_at(graph, index);
    if (!position->explored)
        followers_find(graph, index, index, !position->lexeme);
    position->explored = true;
    return position;
}

/* The pairs found so far, in order and in a hash table. Node 0 is the start, so no other pair is 0.
 */
struct pair_set {
    struct bytes list;
    uint32_t *table;
    uint32_t size;
};

static void pair_add(struct pair_set *pairs, uint32_t a, uint32_t b)
{
    uint32_t pair = a < b ? a << 16 | b : b << 16 | a;
    uint32_t at = (uint32_t)(bytes_hash(&pair, sizeof pair) % pairs->size);
    for (; pairs->table[at] != 0; at = (at + 1) % pairs->size)
        if (pairs->table[at] == pair)
            return;
    pairs->table[at] = pair;
    scratch_append(&pairs->list, &pair, sizeof pair);
}

static void pair_follow(struct lexeme_graph *graph, struct pair_set *pairs,
                        const struct graph_node *a, const struct graph_node *b)
{
    const uint32_t *after_a = a->followers.data;
    const uint32_t *after_b = b->followers.data;
    for (uint32_t i = 0; i < bytes_tokens(&a->followers); i++) {
        for (uint32_t j = 0; j < bytes_tokens(&b->followers); j++) {
            graph->too_large |= ++graph->work > MAX_WORK || bytes_tokens(&pairs->list) >= MAX_PAIRS;
            if (graph->too_large)
                return;
            if (symbols_meet(&node_at(graph, after_a[i])->reads,
                             &node_at(graph, after_b[j])->reads))
                pair_add(pairs, after_a[i], after_b[j]);
        }
    }
}

static bool split_if_hiding(const struct graph_node *position, const struct graph_node *other)
{
    if (!position->lexeme || !symbols_meet(&position->inside, &other->outside))
        return false;
    return position->lexeme->split = true;
}

/* Whether any lexeme had to be split. */
static bool graph_split_lexemes(struct lexeme_graph *graph)
{
    uint32_t possible = node_count(graph) * node_count(graph);
    struct pair_set pairs = {.size = 2 * (possible < MAX_PAIRS ? possible : MAX_PAIRS) + 1};
    pairs.table = scratch_alloc(pairs.size * sizeof *pairs.table);
    scratch_append(&pairs.list, &(uint32_t){0}, sizeof(uint32_t));
    bool split = false;
    for (uint32_t i = 0; i < bytes_tokens(&pairs.list) && !graph->too_large; i++) {
        uint32_t pair = ((const uint32_t *)pairs.list.data)[i];
        const struct graph_node *a = position_explore(graph, pair >> 16);
        const struct graph_node *b = position_explore(graph, pair & UINT16_MAX);
        split |= split_if_hiding(a, b);
        split |= split_if_hiding(b, a);
        pair_follow(graph, &pairs, a, b);
    }
    return split;
}

bool lexemes_choose(struct expr *root)
{
    if (classify(root))
        return true;
    struct lexeme_graph graph = {0};
    for (int round = 0; round < MAX_ROUNDS && !graph.too_large; round++) {
        graph.nodes.size = 0;
        graph.instance = ++graph.last_instance;
        graph_add(&graph, root, node_add(&graph, (struct graph_node){0}), NULL);
        if (!graph_split_lexemes(&graph))
            return !graph.too_large;
    }
    return false;
}
