// Scatter for CPUs. A work-item owns `each` rows: it copies them, goes through all the updates, and applies its own.
//
// Expects what scatter.cl does, STORE(v, p) and `combined`.

#include "scatter.cl"

kernel void scatter(PARAMETERS, long each) {
    const long first = get_global_id(0) * each, end = min(first + each, rows);
    for (long i = first * width; i < end * width; i++) STORE(INITIAL(i), y + y_offset + i);
    for (long update = 0; update < count; update++) {
        const long row = targets[targets_offset + update];
        if (row < first || row >= end) continue;
        global data_t *line = y + y_offset + row * width;
        for (long i = 0; i < width; i++) STORE(combined(LOAD(line + i), UPDATE(update, i)), line + i);
    }
}
