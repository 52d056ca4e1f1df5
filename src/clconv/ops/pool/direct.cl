// A work-item owns a box of outputs, ROWS x COLUMNS x DEPTH channels, and reads each of their windows
// whole, WIDTH channels at a time. Windows that overlap meet in the cache.

#include "params.cl"

DEFINE_POOL(pool_channels, vector_t, GET, X_LANES, MEAN)

inline void pool_pixel(const Frame f, Point first, offset_t depth, bool is_inside) {
    for (offset_t c = 0; c < depth; c += WIDTH) {
        const Point at = {first.n, first.c + min(c, depth - WIDTH), first.h, first.w};
        PUT(pool_channels(f, at, is_inside), output_at(f, at), f.y_c, Y_LANES);
    }
}

KERNEL void pool(POOL_PARAMETERS, long channel_tasks, long row_tasks, long column_tasks) {
    const Frame f = FRAME;
    const Point task = task_at(get_global_id(0), channel_tasks, row_tasks, column_tasks);
    if (task.n >= f.batch) return;
    // On a CPU the last vector steps back to end with the channels, so the last task takes all that are left.
    const offset_t depth = FEW_CHANNELS ? FEW_CHANNELS
        : IS_CPU && CHANNELS_INSIDE && task.c == channel_tasks - 1 ? f.channels - task.c * DEPTH : DEPTH;
    for (int row = 0; row < ROWS && task.h * ROWS + row < f.out_h; row++)
        for (int column = 0; column < COLUMNS && task.w * COLUMNS + column < f.out_w; column++) {
            const Point at = {task.n, task.c * DEPTH, task.h * ROWS + row, task.w * COLUMNS + column};
            const offset_t left = left_of(f, at.w), right = left + (WINDOW_W - 1) * DILATION_W;
            if (IS_CPU && rows_are_inside(f, top_of(f, at.h)) && left >= 0 && right < f.in_w)
                pool_pixel(f, at, depth, true);
            else
                pool_pixel(f, at, depth, false);
        }
}
