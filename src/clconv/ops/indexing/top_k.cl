// Top-k by a merge sort of indices that keeps only the best k of each sorted run. `sort_runs` sorts runs of
// FIRST_RUN elements, and each launch of `merge_runs` merges pairs of runs. A run's list of indices is stored at the
// run's own offset. A work-item owns one element: it finds its rank, by counting or by binary search, and writes its
// index there. The last launch, whose run is the whole row, writes to the output.
//
// Expects data_t, key_t, KEY(p), which loads an element as a key_t, LARGEST, FIRST_RUN and HAS_HEAP. With COLUMNS
// above 1 there is one row, whose elements are that many keys each, and are compared lexicographically.

#define PARAMETERS                                                                                        \
    const global data_t *x, long x_offset, global long *y, long y_offset, const global int *lists,        \
    global int *longer_lists, int length, int k, int run, long each_row, long items

// A NaN is the largest, and of equals the earlier comes first.
inline bool precedes(const global data_t *row, int i, int j) {
    const global data_t *one = row + (long)(LARGEST ? i : j) * COLUMNS, *other = row + (long)(LARGEST ? j : i) * COLUMNS;
    key_t a = KEY(one), b = KEY(other);
    for (int column = 1; column < COLUMNS && (a == b || (a != a && b != b)); column++)
        a = KEY(one + column), b = KEY(other + column);
    return a == b || (a != a && b != b) ? i < j : a > b || a != a;
}

inline void settle(global long *y, global int *list, bool is_last, int rank, int k, int place) {
    if (rank >= k) return;
    if (is_last) y[rank] = place;
    else list[rank] = place;
}

kernel void sort_runs(PARAMETERS) {
    const long row = get_global_id(0) / each_row;
    const int place = get_global_id(0) % each_row, first = place / FIRST_RUN * FIRST_RUN;
    if (get_global_id(0) >= items || place >= length) return;
    int rank = 0;
    for (int other = first; other < min(first + FIRST_RUN, length); other++)
        rank += precedes(x + x_offset + row * length, other, place);
    settle(y + y_offset + row * k, longer_lists + row * length + first, length <= FIRST_RUN, rank, k, place);
}

kernel void merge_runs(PARAMETERS) {
    const long row = get_global_id(0) / each_row;
    const int kept = min(run, k), index = get_global_id(0) % each_row, own = index / kept, rank = index % kept;
    if (get_global_id(0) >= items || (long)own * run + rank >= length) return;
    const long partner = (long)(own ^ 1) * run;
    const global int *list = lists + row * length;
    const int place = list[own * run + rank];
    int low = 0, high = clamp(length - partner, 0L, (long)kept);
    while (low < high) {
        const int middle = (low + high) / 2;
        if (precedes(x + x_offset + row * length, list[partner + middle], place)) low = middle + 1;
        else high = middle;
    }
    settle(y + y_offset + row * k, longer_lists + row * length + (own & ~1) * run, length <= 2L * run, rank + low, k, place);
}

#if HAS_HEAP
// Puts `place` into the gap at `parent`, or below it, in a heap whose root is the last in order.
inline void sift_down(const global data_t *row, global long *heap, int size, int parent, int place) {
    for (int child = 2 * parent + 1; child < size; child = 2 * parent + 1) {
        child += child + 1 < size && precedes(row, heap[child], heap[child + 1]);
        if (!precedes(row, place, heap[child])) break;
        heap[parent] = heap[child];
        parent = child;
    }
    heap[parent] = place;
}

// For a CPU and a small k. A work-item owns a row, and keeps its best k so far as a heap in the output. Most elements
// then take one comparison, with the root. A heapsort puts the k in order.
kernel void select_by_heap(const global data_t *x, long x_offset, global long *y, long y_offset, int length, int k,
                           long rows) {
    for (long row = get_global_id(0); row < rows; row += get_global_size(0)) {
        const global data_t *own = x + x_offset + row * length;
        global long *heap = y + y_offset + row * k;
        for (int place = k - 1; place >= 0; place--) sift_down(own, heap, k, place, place);
        for (int place = k; place < length; place++)
            if (precedes(own, place, heap[0])) sift_down(own, heap, k, 0, place);
        for (int size = k - 1; size > 0; size--) {
            const int place = heap[size];
            heap[size] = heap[0];
            sift_down(own, heap, size, 0, place);
        }
    }
}
#endif
