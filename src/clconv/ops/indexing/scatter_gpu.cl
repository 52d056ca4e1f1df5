// Scatter for GPUs, turned into a gather: the last kernel gives each element of the output a work-item.
//
// To replace rows, `claim` finds each row's last update with an atomic maximum. To combine them, the updates' indices
// are first sorted by row, and `combine` finds its row's by binary search.
//
// Expects data_t, acc_t, LOAD(p), STORE(v, p) and `combined`.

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
    const global data_t *from = winner < 0 ? x + x_offset + at : updates + updates_offset + at + (winner - row) * width;
    STORE(LOAD(from), y + y_offset + at);
}

kernel void combine(PARAMETERS, const global long *order, long order_offset) {
    const long at = get_global_id(0), row = at / width;
    if (row >= rows) return;
    long low = 0, high = count;
    while (low < high) {
        const long middle = (low + high) / 2;
        if (targets[targets_offset + order[order_offset + middle]] < row) low = middle + 1;
        else high = middle;
    }
    acc_t value = LOAD(x + x_offset + at);
    for (; low < count && targets[targets_offset + order[order_offset + low]] == row; low++)
        value = combined(value, LOAD(updates + updates_offset + at + (order[order_offset + low] - row) * width));
    STORE(value, y + y_offset + at);
}
