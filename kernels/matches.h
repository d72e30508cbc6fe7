/* Finds sequences and repetitions in a row's history, in time linear in its length. */
#ifndef LPSD_MATCHES_H
#define LPSD_MATCHES_H

#include "kernels/lanes.h"
#include "kernels/row.h"

/* Whether the ids of a sequence that lie before its entry `end` are the last ids of
 * history[from:to]. */
LANES_INLINE bool sequence_matches(const struct row *row, const struct id_list *list, uint32_t end,
                                   uint32_t from, uint32_t to)
{
    for (; end > 0; end--, to--) {
        int64_t id = list_id(list, end - 1);
        if (id < 0)
            break;
        if (to == from || row_history_id(row, to - 1) != id)
            return false;
    }
    return true;
}

/* A scan for repetitions is the Z algorithm, run from the history's end toward its start. At each
 * distance d it gives how many ids agree, backwards, between the end and the place d before it. */
struct repeat_scan {
    const struct row *row;
    const uint16_t *known; /* the lengths at the distances below `longest` */
    uint32_t window;       /* ids that may be looked at */
    uint32_t longest;      /* a longer repetition counts as this long */
    int64_t last_id;
    uint32_t distance, end; /* this lane's stretch */
    uint32_t left, right;   /* the repetition that reaches furthest, as distances */
};

/* The id `distance` before the history's last. */
LANES_INLINE int64_t history_back(const struct row *row, uint32_t distance)
{
    return row_history_id(row, row->history_len - 1 - distance);
}

LANES_INLINE uint32_t repeat_length(struct repeat_scan *scan)
{
    uint32_t distance = scan->distance;
    uint32_t length = 0;
    if (distance < scan->right) {
        length = scan->known[distance - scan->left];
        if (length < scan->right - distance)
            return length;
        length = scan->right - distance;
    } else if (history_back(scan->row, distance) != scan->last_id) {
        return 0;
    }
    uint32_t most = min_u32(scan->longest, scan->window - distance);
    while (length < most &&
           history_back(scan->row, distance + length) == history_back(scan->row, length))
        length++;
    scan->left = distance;
    scan->right = distance + length;
    return length;
}

/* Starts this lane's part of a scan of history[from:], which is not empty. `known` is shared by the
 * lanes, and has LPSD_MAX_MATCH entries. */
LANES_INLINE struct repeat_scan repeat_scan_start(const struct row *row, uint32_t from,
                                                  uint32_t longest, uint16_t *known)
{
    uint32_t window = row->history_len - from;
    struct repeat_scan scan = {row, known, window, longest, history_back(row, 0), 1, 0, 0, 0};
    lanes_sync();
    for (; lane_index() == 0 && scan.distance < min_u32(longest, window); scan.distance++)
        known[scan.distance] = (uint16_t)repeat_length(&scan);
    lanes_sync();
    uint32_t stretch = (window + lane_count() - 1) / lane_count();
    scan.distance = 1 + lane_index() * stretch;
    scan.end = min_u32(scan.distance + stretch, window);
    scan.left = scan.right = 0;
    return scan;
}

/* Skips the places that do not hold the last id, which are most. Only a history of I32, the usual
 * type, has this fast loop. */
LANES_INLINE void repeat_scan_skip(struct repeat_scan *scan)
{
    const struct row *row = scan->row;
    uint32_t distance = scan->distance;
    if (row->history.type != LPSD_I32 || distance < row->drafts.len || distance < scan->right)
        return;
    const int32_t *ids = (const int32_t *)row->history.row + row->history.start;
    uint32_t at = row->history_len - 1 - distance;
    for (; distance + 1 < scan->end && ids[at] != scan->last_id; at--)
        distance++;
    scan->distance = distance;
}

/* Finds the next place where at least `least` ids repeat, and gives the id that followed there. */
LANES_INLINE bool repeat_scan_next(struct repeat_scan *scan, uint32_t least, uint32_t *length,
                                   int64_t *follower)
{
    for (; scan->distance < scan->end; scan->distance++) {
        if (least > 0)
            repeat_scan_skip(scan);
        *length = repeat_length(scan);
        if (*length >= least) {
            *follower = history_back(scan->row, scan->distance++ - 1);
            return true;
        }
    }
    return false;
}

#endif
