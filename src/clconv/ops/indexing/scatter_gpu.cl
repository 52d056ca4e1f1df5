// Scatter for GPUs, turned into a gather: the last kernel gives each element of the output a work-item.
//
// To replace rows, `claim` finds each row's last update with an atomic maximum. To combine them, the updates' indices
// are first sorted by row, which makes it a segmented reduction. `prepare` finds where each row's segment starts. It
// also reduces each chunk of sorted updates that lies within one segment, so that a row with many updates is not left
// to a single work-item. `combine` then takes a segment's whole chunks, and the updates before and after them.
//
// Expects what scatter.cl does, acc_t, STORE(v, p) and `combined`.

#include "scatter.cl"

kernel void clear(PARAMETERS, global int *winners) {
    if (get_global_id(0) < rows) winners[get_global_id(0)] = -1;
}

kernel void claim(PARAMETERS, global int *winners) {
    if (get_global_id(0) >= count) return;
    const long row = targets[targets_offset + get_global_id(0)];
    if (row >= 0 && row < rows) atomic_max(winners + row, (int)get_global_id(0));
}

kernel void replace(PARAMETERS, global int *winners) {
    const long at = get_global_id(0), row = at / width;
    if (row >= rows) return;
    const long winner = winners[row];
    const acc_t value = winner < 0 ? INITIAL(at) : UPDATE(winner, at - row * width);
    STORE(value, y + y_offset + at);
}

// `order` has the updates' indices, sorted by row. `starts` is (rows + 1), and `partials` is (whole chunks, width).
#define SORTED_PARAMETERS \
    PARAMETERS, const global long *order, long order_offset, global int *starts, global acc_t *partials, int chunk_bits
#define SORTED(rank) order[order_offset + (rank)]
#define ROW_OF(rank) targets[targets_offset + SORTED(rank)]

kernel void prepare(SORTED_PARAMETERS) {
    const long at = get_global_id(0);
    if (at <= rows) {
        int low = 0, high = count;
        while (low < high) {
            const int middle = low + (high - low) / 2;
            if (ROW_OF(middle) < at) low = middle + 1;
            else high = middle;
        }
        starts[at] = low;
    }
    if (at >= (count >> chunk_bits) * width) return;
    const int first = (int)(at / width) << chunk_bits, end = first + (1 << chunk_bits);
    if (ROW_OF(first) != ROW_OF(end - 1)) return;
    const long column = at % width;
    acc_t value = UPDATE(SORTED(first), column);
    for (int rank = first + 1; rank < end; rank++) value = combined(value, UPDATE(SORTED(rank), column));
    partials[at] = value;
}

kernel void combine(SORTED_PARAMETERS) {
    const long at = get_global_id(0), row = at / width, column = at - row * width;
    if (row >= rows) return;
    const int start = starts[row], end = starts[row + 1];
    const int first_chunk = (start + (1 << chunk_bits) - 1) >> chunk_bits, end_chunk = end >> chunk_bits;
    const int head_end = min(first_chunk << chunk_bits, end), tail_start = max(end_chunk << chunk_bits, head_end);
    acc_t value = INITIAL(at);
    for (int rank = start; rank < head_end; rank++) value = combined(value, UPDATE(SORTED(rank), column));
    for (int chunk = first_chunk; chunk < end_chunk; chunk++) value = combined(value, partials[chunk * width + column]);
    for (int rank = tail_start; rank < end; rank++) value = combined(value, UPDATE(SORTED(rank), column));
    STORE(value, y + y_offset + at);
}
