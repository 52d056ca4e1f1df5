// What every pooling kernel shares. Strides are in elements.
// COMBINE(a, b) is the sum or the larger of two values, and keeps a NaN. NEUTRAL changes neither.
// MEAN(total, count) divides a vector with correct rounding, and MEAN1 a scalar. Both leave a maximum as it is.
//
// `params_source` defines those, and WINDOW_, STRIDE_ and DILATION_ D, H and W (constants, or fields of `args`),
// IS_VOLUME, IS_MEAN, COUNTS_PADDING, CHANNELS_INSIDE (channels-last), UNROLL_WINDOW, UNROLL_PLANES, KERNEL,
// offset_t, task_t, WIDTH, and vector_t with its GET and PUT.

#pragma once
#include "../common/unroll.cl"

// An image is a volume of one plane, as constants. A volume's sizes are one struct, to keep within 31 parameters.
typedef struct { long x_d, y_d, in_d, out_d, window_d, stride_d, pad_front, pad_back; } Depth;
#if IS_VOLUME
#define DEPTH_PARAMETER , const Depth depth
#define DEPTH_FIELDS depth.x_d, depth.y_d, depth.in_d, depth.out_d, depth.window_d, depth.stride_d, depth.pad_front, depth.pad_back
#else
#define DEPTH_PARAMETER
#define DEPTH_FIELDS 0, 0, 1, 1, 1, 1, 0, 0
#endif

#define POOL_PARAMETERS                                                                \
    const global data_t *x, long x_offset, long x_n, long x_c, long x_h, long x_w,     \
    global data_t *y, long y_offset, long y_n, long y_c, long y_h, long y_w,           \
    long batch, long channels, long in_h, long in_w, long out_h, long out_w,           \
    long window_h, long window_w, long stride_h, long stride_w,                        \
    long pad_top, long pad_bottom, long pad_left, long pad_right DEPTH_PARAMETER

typedef struct {
    const global data_t *x;
    offset_t x_n, x_c, x_h, x_w;
    global data_t *y;
    offset_t y_n, y_c, y_h, y_w;
    offset_t batch, channels, in_h, in_w, out_h, out_w, window_h, window_w, stride_h, stride_w;
    offset_t pad_top, pad_bottom, pad_left, pad_right;
    offset_t x_d, y_d, in_d, out_d, window_d, stride_d, pad_front, pad_back;
} PoolArgs;

#define POOL_ARGS {                                                                                  \
    x + x_offset, x_n, x_c, x_h, x_w, y + y_offset, y_n, y_c, y_h, y_w, batch, channels, in_h, in_w, \
    out_h, out_w, window_h, window_w, stride_h, stride_w, pad_top, pad_bottom, pad_left, pad_right, \
    DEPTH_FIELDS }

typedef struct { offset_t n, c, d, h, w; } Point;

// Numbers a grid of tasks in the input's memory order. An index past the last gives n >= batch.
inline Point task_at(task_t index, task_t channels, task_t planes, task_t rows, task_t columns) {
    Point at;
    if (CHANNELS_INSIDE) { at.c = index % channels; index /= channels; }
    at.w = index % columns; index /= columns;
    at.h = index % rows; index /= rows;
    at.d = index % planes; index /= planes;
    if (!CHANNELS_INSIDE) { at.c = index % channels; index /= channels; }
    at.n = index;
    return at;
}

inline global data_t *output_at(const PoolArgs args, Point at) {
    return args.y + (at.n * args.y_n + at.c * args.y_c + at.d * args.y_d + at.h * args.y_h + at.w * args.y_w);
}

inline offset_t front_of(const PoolArgs args, offset_t plane) { return IS_VOLUME ? plane * STRIDE_D - args.pad_front : 0; }
inline offset_t top_of(const PoolArgs args, offset_t row) { return row * STRIDE_H - args.pad_top; }
inline offset_t left_of(const PoolArgs args, offset_t column) { return column * STRIDE_W - args.pad_left; }
inline bool is_within(offset_t position, offset_t length) { return position >= 0 && position < length; }

// How much of a window counts toward a mean's divisor, along one axis.
inline acc_t counted(offset_t first, offset_t size, offset_t length, offset_t pad_after) {
    return COUNTS_PADDING ? min(first + size, length + pad_after) - first
                          : min(first + size, length) - max(first, (offset_t)0);
}

// The same for the depth and the height together.
inline acc_t counted_rows(const PoolArgs args, offset_t front, offset_t top) {
    return counted(front, WINDOW_D, args.in_d, args.pad_back) * counted(top, WINDOW_H, args.in_h, args.pad_bottom);
}

inline acc_t divisor(const PoolArgs args, Point at) {
    return counted_rows(args, front_of(args, at.d), top_of(args, at.h)) * counted(left_of(args, at.w), WINDOW_W, args.in_w, args.pad_right);
}

inline bool rows_are_inside(const PoolArgs args, offset_t front, offset_t top) {
    return front >= 0 && front + (WINDOW_D - 1) * DILATION_D < args.in_d && top >= 0 && top + (WINDOW_H - 1) * DILATION_H < args.in_h;
}

// Defines NAME, which pools one window for a vector of channels. A constant `is_inside` removes the bounds checks.
#define DEFINE_POOL(NAME, type, get, lanes, mean)                                                                         \
    inline type NAME##_plane(const PoolArgs args, Point at, offset_t plane, bool is_inside) {                             \
        const offset_t top = top_of(args, at.h), left = left_of(args, at.w);                                              \
        const global data_t *corner =                                                                                     \
            args.x + (at.n * args.x_n + at.c * args.x_c + plane * args.x_d + top * args.x_h + left * args.x_w);           \
        type total = NEUTRAL;                                                                                             \
        UNROLL_WINDOW for (offset_t r = 0; r < WINDOW_H; r++) {                                                           \
            type line = NEUTRAL;                                                                                          \
            UNROLL_WINDOW for (offset_t s = 0; s < WINDOW_W; s++) {                                                       \
                const offset_t down = r * DILATION_H, across = s * DILATION_W;                                            \
                const type value = is_inside || (is_within(top + down, args.in_h) && is_within(left + across, args.in_w)) \
                    ? get(corner + (down * args.x_h + across * args.x_w), args.x_c, lanes) : (type)NEUTRAL;               \
                line = s ? COMBINE(line, value) : value;                                                                  \
            }                                                                                                             \
            total = r ? COMBINE(total, line) : line;                                                                      \
        }                                                                                                                 \
        return total;                                                                                                     \
    }                                                                                                                     \
    inline type NAME(const PoolArgs args, Point at, bool is_inside) {                                                     \
        type total = NEUTRAL;                                                                                             \
        UNROLL_PLANES for (offset_t q = 0; q < WINDOW_D; q++) {                                                           \
            const offset_t plane = front_of(args, at.d) + q * DILATION_D;                                                 \
            if (!is_inside && !is_within(plane, args.in_d)) continue;                                                     \
            const type value = NAME##_plane(args, at, plane, is_inside);                                                  \
            total = q ? COMBINE(total, value) : value;                                                                    \
        }                                                                                                                 \
        return mean(total, is_inside ? WINDOW_D * WINDOW_H * WINDOW_W : divisor(args, at));                               \
    }
