// Direct pooling. A work-item owns ROWS x COLUMNS x TASK_CHANNELS outputs of one plane, and reads each of their
// windows whole, WIDTH channels at a time. Overlapping windows rely on the cache for reuse.
//
// Expects params.cl's macros, those above, X_LANES, Y_LANES, IS_CPU, and FEW_CHANNELS: the number of channels if it
// is compiled in, else 0. PACKED_MAX may name PTX's maximum of pairs of 16-bit floats, for aligned vectors of eight.
// PACKED_LOWEST is then the word that holds minus infinity twice.

#include "params.cl"

// A maximum needs no conversion, and takes one instruction for two channels.
#ifdef PACKED_MAX
inline uint larger1(uint a, uint b) {
    uint both;
    asm(PACKED_MAX " %0, %1, %2;" : "=r"(both) : "r"(a), "r"(b));
    return both;
}
inline uint4 larger(uint4 a, uint4 b) { return (uint4)(larger1(a.x, b.x), larger1(a.y, b.y), larger1(a.z, b.z), larger1(a.w, b.w)); }

#undef vector_t
#undef GET
#undef PUT
#undef COMBINE
#undef NEUTRAL
#define vector_t uint4
#define GET(p, step, lanes) (*(const global uint4 *)(p))
#define PUT(v, p, step, lanes) (*(global uint4 *)(p) = (v))
#define COMBINE larger
#define NEUTRAL PACKED_LOWEST
#endif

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
