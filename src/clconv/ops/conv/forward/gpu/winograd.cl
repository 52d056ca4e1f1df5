// The two transforms around Winograd's products. A work-item owns one channel of one tile of OUTPUTS x OUTPUTS
// pixels, which lie a dilation apart. Both scratch arrays are [tile][point][channel], of acc_t.
//
// The transforms mix a whole tile, so an output whose window holds only zeros would get its neighbours' rounding
// errors. `zeros` is [tile][input channel]: bit `i * OUTPUTS + j` says that the window of output (i, j) holds only
// zeros in that channel. An output whose bit is set in every channel of its group is set to zero.
//
// The method is that of Lavin and Gray, "Fast Algorithms for Convolutional Neural Networks". Expects OUTPUTS, TAPS and
// POINTS, the sides of a tile, the filter and a transformed tile, and the transforms `input_row` and `output_row`.

#include "../../epilogue.cl"
#include "spacing.cl"

typedef struct { uint tile; int n, h, w, channel; long at; } Task;

inline Task task_at(int channels, int tiles_h, int tiles_w) {
    const uint id = get_global_id(0), tile = id / channels, down = tile / tiles_w % tiles_h, across = tile % tiles_w;
    const Task task = {tile, tile / tiles_w / tiles_h, spaced_start(down, OUTPUTS, DILATION_H),
                       spaced_start(across, OUTPUTS, DILATION_W), id % channels,
                       (long)tile * POINTS * POINTS * channels + id % channels};
    return task;
}

inline uint zero_windows(const acc_t *window) {
    uint occupied = 0;
    UNROLL for (int i = 0; i < POINTS; i++) {
        uint columns = 0;  // the outputs of one row that meet an occupied pixel in row i of the window
        UNROLL for (int j = 0; j < POINTS; j++)
            if (window[i * POINTS + j] != 0) columns |= ((1u << TAPS) - 1) << j >> (TAPS - 1) & (1u << OUTPUTS) - 1;
        UNROLL for (int row = 0; row < OUTPUTS; row++)
            if (row <= i && i < row + TAPS) occupied |= columns << row * OUTPUTS;
    }
    return ~occupied;
}

// The same over all channels of a group, for the outputs that exist. On most data the first few channels settle it.
inline uint zero_windows_in_group(const ConvArgs args, const Task task, const global ushort *zeros) {
    uint found = 0;
    UNROLL for (int i = 0; i < OUTPUTS * OUTPUTS; i++)
        if (task.h + i / OUTPUTS * DILATION_H < args.out_h && task.w + i % OUTPUTS * DILATION_W < args.out_w) found |= 1u << i;
    zeros += ((long)task.tile * GROUPS + task.channel / OUT_C) * IN_C;
    found &= zeros[0];
    ROLLED for (int c = 1; c < IN_C && found; c += 8)
        UNROLL for (int i = 0; i < 8; i++) found &= zeros[min(c + i, IN_C - 1)];
    return found;
}

kernel void transform_input(CONV_PARAMETERS, global acc_t *points, long offset, global ushort *zeros, int tiles_h, int tiles_w) {
    const ConvArgs args = CONV_ARGS;
    const Task task = task_at(GROUPS * IN_C, tiles_h, tiles_w);
    if (task.n >= args.batch) return;
    const global data_t *plane = args.x + task.n * args.x_n + task.channel * args.x_c;
    acc_t window[POINTS * POINTS], down[POINTS][POINTS];
    UNROLL for (int i = 0; i < POINTS; i++)
        UNROLL for (int j = 0; j < POINTS; j++) {
            const int h = task.h + i * DILATION_H - args.pad_top, w = task.w + j * DILATION_W - args.pad_left;
            const bool is_inside = (uint)h < (uint)args.in_h && (uint)w < (uint)args.in_w;
            window[i * POINTS + j] = is_inside ? load(plane + h * args.x_h + w * args.x_w) : 0;
        }
    zeros[get_global_id(0)] = zero_windows(window);
    UNROLL for (int i = 0; i < POINTS; i++)
        UNROLL for (int j = 0; j < POINTS; j++) down[i][j] = input_row(i, window + j, POINTS);
    UNROLL for (int i = 0; i < POINTS; i++)
        UNROLL for (int j = 0; j < POINTS; j++)
            points[task.at + (i * POINTS + j) * GROUPS * IN_C] = input_row(j, down[i], 1);
}

kernel void transform_output(CONV_PARAMETERS, const global acc_t *points, long offset, const global ushort *zeros,
                             int tiles_h, int tiles_w) {
    const ConvArgs args = CONV_ARGS;
    const Task task = task_at(GROUPS * OUT_C, tiles_h, tiles_w);
    if (task.n >= args.batch) return;
    acc_t products[POINTS * POINTS], down[OUTPUTS][POINTS];
    UNROLL for (int i = 0; i < POINTS * POINTS; i++) products[i] = points[task.at + i * GROUPS * OUT_C];
    const acc_t start = bias1(args, task.channel);
    const uint is_zero = zero_windows_in_group(args, task, zeros);
    UNROLL for (int i = 0; i < OUTPUTS; i++)
        UNROLL for (int j = 0; j < POINTS; j++) down[i][j] = output_row(i, products + j, POINTS);
    UNROLL for (int i = 0; i < OUTPUTS; i++)
        UNROLL for (int j = 0; j < OUTPUTS; j++) {
            const int h = task.h + i * DILATION_H, w = task.w + j * DILATION_W;
            const acc_t sum = is_zero >> (i * OUTPUTS + j) & 1 ? 0 : output_row(j, down[i], 1);
            if (h < args.out_h && w < args.out_w) emit1(args, place_at(args, task.n, h, w), task.channel, start + sum, 1);
        }
}
