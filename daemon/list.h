/* A circular list whose nodes lie inside their items. A node that is in no list is an empty one. */
#ifndef LPSD_LIST_H
#define LPSD_LIST_H

#include <stdbool.h>
#include <stddef.h>

struct list_node {
    struct list_node *next, *previous;
};

#define LIST_ITEM(node, type, member) ((type *)((char *)(node)-offsetof(type, member)))

/* The body may remove `node`, and no other. */
#define foreach(node, head)                                                                 \
    for (struct list_node * (node) = (head)->next, *after = (node)->next; (node) != (head); \
         (node) = after, after = (node)->next)

static inline void list_init(struct list_node *list)
{
    list->next = list->previous = list;
}

static inline bool list_is_empty(const struct list_node *list)
{
    return list->next == list;
}

static inline bool list_is_linked(const struct list_node *node)
{
    return !list_is_empty(node);
}

/* Harmless on a node that is in no list. */
static inline void list_remove(struct list_node *node)
{
    node->previous->next = node->next;
    node->next->previous = node->previous;
    list_init(node);
}

/* Moves the node from wherever it is to the list's end. */
static inline void list_append(struct list_node *list, struct list_node *node)
{
    list_remove(node);
    node->next = list;
    node->previous = list->previous;
    list->previous->next = node;
    list->previous = node;
}

/* Makes `to` the list that `from` was, and empties `from`. */
static inline void list_take_all(struct list_node *to, struct list_node *from)
{
    list_init(to);
    list_append(from, to);
    list_remove(from);
}

#endif
