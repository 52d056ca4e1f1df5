// On a GPU the gradients take two launches of one kernel, so that no two work-groups add to the same result. A
// work-group owns a tile of rows and visits all the others. It owns queries in the first launch, and keys in the second.
//
//                                             first      second
//     scores     = OWN_QK OTHER_QKᵀ            q kᵀ        k qᵀ
//     of_weights = OWN_GV OTHER_GVᵀ            g vᵀ        v gᵀ
//     RESULT    += of_scores OTHER_QK           dq          dk
//     dv        += weights OTHER_GV                         dv
//
// The first launch also works out each query's delta, and leaves it for the second.
//
// Expects OWNS_KEYS.

#pragma once

// Each names a field of GradientHead: a matrix or, with `_row` or `_column`, its stride.
#if OWNS_KEYS
#define OWN_QK(part) k##part
#define OWN_GV(part) v##part
#define OTHER_QK(part) q##part
#define OTHER_GV(part) g##part
#define RESULT(part) dk##part
#define OWN_ROWS keys
#define OTHER_ROWS queries
#else
#define OWN_QK(part) q##part
#define OWN_GV(part) g##part
#define OTHER_QK(part) k##part
#define OTHER_GV(part) v##part
#define RESULT(part) dq##part
#define OWN_ROWS queries
#define OTHER_ROWS keys
#endif

// The work-group's head and its first row, given the rows of a tile. Under a causal mask the longest tasks go first.
// The second launch starts with the last heads, which may still be in the cache.
inline uint head_of(uint task, uint tasks, int rows, int tile) { return (OWNS_KEYS ? tasks - 1 - task : task) / ((rows + tile - 1u) / tile); }
inline int top_of(uint task, int rows, int tile) {
    const uint tiles = (rows + tile - 1u) / tile;
    return (OWNS_KEYS ? task % tiles : tiles - 1 - task % tiles) * tile;
}

// The other rows that have a weight with any of the own rows from `top` on start here, and end there.
inline int first_seen(int top) { return IS_CAUSAL && OWNS_KEYS ? top : 0; }
inline int end_of_seen(const GradientHead *head, int top, int own_rows) {
    return IS_CAUSAL && !OWNS_KEYS ? min(head->keys, top + own_rows) : head->OTHER_ROWS;
}
