// Direct pooling. A work-item owns ROWS x COLUMNS x TASK_CHANNELS outputs of one plane, and reads each of their
// windows whole, WIDTH channels at a time. Overlapping windows rely on the cache for reuse.
//
// Expects params.cl's macros, those above, X_LANES, Y_LANES, IS_CPU, and FEW_CHANNELS: the number of channels if it
// is compiled in, else 0.

#include "params.cl"

DEFINE_POOL(pool_channels, vector_t, GET, X_LANES, MEAN)

inline void pool_pixel(const PoolArgs args, Point first, offset_t task_channels, bool is_inside) {
    for (offset_t c = 0; c < task_channels; c += WIDTH) {
        const Point at = {first.n, first.c + min(c, task_channels - WIDTH), first.d, first.h, first.w};
        PUT(pool_channels(args, at, is_inside), output_at(args, at), args.y_c, Y_LANES);
    }
}

KERNEL void pool(POOL_PARAMETERS, long channel_tasks, long row_tasks, long column_tasks) {
    const PoolArgs args = POOL_ARGS;
    const Point task = task_at(get_global_id(0), channel_tasks, args.out_d, row_tasks, column_tasks);
    if (task.n >= args.batch) return;
    // On a CPU the last vector steps back to end with the channels, so the last task takes all that are left.
    const offset_t task_channels = FEW_CHANNELS ? FEW_CHANNELS
        : IS_CPU && CHANNELS_INSIDE && task.c == channel_tasks - 1 ? args.channels - task.c * TASK_CHANNELS
        : TASK_CHANNELS;
    for (int row = 0; row < ROWS && task.h * ROWS + row < args.out_h; row++)
        for (int column = 0; column < COLUMNS && task.w * COLUMNS + column < args.out_w; column++) {
            const Point at = {task.n, task.c * TASK_CHANNELS, task.d, task.h * ROWS + row, task.w * COLUMNS + column};
            const offset_t left = left_of(args, at.w), right = left + (WINDOW_W - 1) * DILATION_W;
            if (IS_CPU && rows_are_inside(args, front_of(args, at.d), top_of(args, at.h)) && left >= 0 && right < args.in_w)
                pool_pixel(args, at, task_channels, true);
            else
                pool_pixel(args, at, task_channels, false);
        }
}
