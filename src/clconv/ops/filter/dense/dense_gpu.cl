// The dense filter for GPUs. A work-group owns a tile, and stages the input under each slab in local memory. A
// work-item owns RUN outputs above one another, so that COLUMN weights above one another share most of their loads.
//
// Expects dense.cl's macros, THREADS and COLUMN.

#include "dense.cl"

#define RUN (HEIGHT * WIDTH / THREADS)

kernel __attribute__((reqd_work_group_size(THREADS, 1, 1)))
void dense(DENSE_PARAMETERS) {
    local acc_t staged[STAGED];
    // A skipped tile has no slabs and no rows. After a return ahead of the barriers, PoCL 7 lets every work-item
    // take the first one's branches, and so stores beyond the tile.
    Tile t = {{0}};
    if (IS_SKIPPED(get_group_id(0))) slab_count = 0;
    else t = tile_at(axes, channels, get_group_id(0));
    const int element = get_local_id(0) % WIDTH, part = get_local_id(0) / WIDTH;
    const local acc_t *mine = staged + part * RUN * PITCH + element;
    acc_t totals[RUN] = {0};
    for (int number = 0; number < slab_count; number++) {
        const global Slab *slab = slabs + number;
        index_t plane;
        const bool has_plane = find_plane(axes, t, slab, &plane);
        const int count = t.elements + (slab->pixels - 1) * channels, rows = t.rows + slab->rows - 1;
        const index_t top = t.at[Y] + slab->start[Y], row_stride = axes[Y].input_stride;
        const bool rows_are_inside = top >= 0 && top + rows <= axes[Y].length;
        for (int i = element; i < count; i += WIDTH) {
            const index_t x = column_source(axes, channels, t.at[X] + slab->start[X], i);
            const global input_t *column = input + input_offset + plane + x;
            if (has_plane && x >= 0 && rows_are_inside) {
                _Pragma("unroll 4") for (int r = part; r < rows; r += THREADS / WIDTH)
                    staged[r * PITCH + i] = load1(column + (top + r) * row_stride);
            } else {
                ROLLED for (int r = part; r < rows; r += THREADS / WIDTH) {
                    const index_t y = source(axes, Y, top + r);
                    staged[r * PITCH + i] = has_plane && x >= 0 && y >= 0 ? load1(column + y * row_stride) : fill;
                }
            }
        }
        barrier(CLK_LOCAL_MEM_FENCE);

        acc_t acc[RUN] = {0};
        const global acc_t *weight = weights + slab->first_weight;
        for (int term = slab->first_term; term < slab->first_single; term++, weight += COLUMN) {
            acc_t values[RUN + COLUMN - 1];
            UNROLL for (int i = 0; i < RUN + COLUMN - 1; i++) values[i] = mine[offsets[term] + i * PITCH];
            UNROLL for (int k = 0; k < COLUMN; k++)
                UNROLL for (int o = 0; o < RUN; o++) acc[o] += weight[k] * values[k + o];
        }
        for (int term = slab->first_single; term < slab->end_term; term++, weight++)
            UNROLL for (int o = 0; o < RUN; o++) acc[o] += *weight * mine[offsets[term] + o * PITCH];
        UNROLL for (int o = 0; o < RUN; o++) totals[o] += acc[o];
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    global output_t *to = output + output_offset + t.output + element;
    UNROLL for (int o = 0; o < RUN; o++)
        if (element < t.elements && part * RUN + o < t.rows) store(totals[o], to + (part * RUN + o) * axes[Y].output_stride);
}
