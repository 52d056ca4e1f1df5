// Convolution through the texture cache, which on a mobile GPU is the fastest way to memory.
//
// A texel holds a slice: four channels of one pixel. `to_image` writes the input as
//
//     x = slice * in_w + column,  y = image * in_h + row
//
// and a tap outside the picture reads coordinate -1, where the sampler gives zero. Each of the GROUP_SETS starts
// a new slice. A set is one convolution group, or four groups where the layer is depthwise.
//
// In `conv`, a work-item owns COLUMNS neighbouring pixels of one row, in OWN output slices. It reads the
// texels of ROW_TAPS neighbouring taps once. A work-group owns ACROSS x DOWN such blocks: slices by pixels.
//
// Expects the sizes named above, IS_DEPTHWISE, and for linking layers in a graph WRITES_OUTPUT, TARGET_PARAMETER and
// PUT_TEXEL.

#include "../../params.cl"

#define SET_IN_C (IS_DEPTHWISE ? 4 : IN_C)
#define SET_OUT_C (IS_DEPTHWISE ? 4 : OUT_C)
#define IN_SLICES ((SET_IN_C + 3) / 4)
#define TILES ((SET_OUT_C + 4 * OWN - 1) / (4 * OWN))
#define TILE_GROUPS ((GROUP_SETS * TILES + ACROSS - 1) / ACROSS)
#define SLOT_STEP (ROW_TAPS > 1 ? STRIDE_W : 1)  // texels from one output's first to the next one's
#define SLOTS ((COLUMNS - 1) * SLOT_STEP + ROW_TAPS)

constant sampler_t zero_outside = CLK_NORMALIZED_COORDS_FALSE | CLK_ADDRESS_CLAMP | CLK_FILTER_NEAREST;
constant sampler_t always_inside = CLK_NORMALIZED_COORDS_FALSE | CLK_ADDRESS_NONE | CLK_FILTER_NEAREST;

// A work-item owns one texel. Neighbours read neighbours in the input.
kernel void to_image(CONV_PARAMETERS, write_only image2d_t pixels) {
    const ConvArgs args = CONV_ARGS;
    const int index = get_global_id(0), line = get_global_id(1);
    if (index >= GROUP_SETS * IN_SLICES * args.in_w) return;
    const int slice = X_CONTIGUOUS ? index % (GROUP_SETS * IN_SLICES) : index / args.in_w;
    const int w = X_CONTIGUOUS ? index / (GROUP_SETS * IN_SLICES) : index % args.in_w;
    const int within = slice % IN_SLICES * 4, channel = slice / IN_SLICES * SET_IN_C + within;
    const int count = IS_DEPTHWISE ? GROUPS - channel : IN_C - within;
    const global data_t *from = args.x + line / args.in_h * args.x_n + line % args.in_h * args.x_h + w * args.x_w + channel * args.x_c;
    write_imagef(pixels, (int2)(slice * args.in_w + w, line), get_some4(from, args.x_c, X_LANES, count));
}

// image_pack.cl gives the layout of `weights`. In a graph, PUT_TEXEL may write the next layer's image.
kernel __attribute__((reqd_work_group_size(ACROSS * DOWN, 1, 1)))
void conv(CONV_PARAMETERS, read_only image2d_t pixels, read_only image2d_t weights TARGET_PARAMETER) {
    const ConvArgs args = CONV_ARGS;
    const size_t index = get_group_id(0);
    const int thread = get_local_id(0), tile = index % TILE_GROUPS * ACROSS + thread % ACROSS;
    const pixel_t spot = index / TILE_GROUPS * DOWN + thread / ACROSS, spots_in_row = (args.out_w + COLUMNS - 1) / COLUMNS;
    const pixel_t line = spot / spots_in_row, n = quotient(line, args.out_h, args.h_magic, args.h_shift);
    if (n >= args.batch || tile >= GROUP_SETS * TILES) return;
    const int h = line - n * args.out_h, w = (spot - line * spots_in_row) * COLUMNS, group_set = tile / TILES;

    float4 acc[COLUMNS][OWN];
    UNROLL for (int column = 0; column < COLUMNS; column++)
        UNROLL for (int k = 0; k < OWN; k++) acc[column][k] = 0;

    ROLLED for (int tap = 0; tap < TAPS_H * TAPS_W; tap += ROW_TAPS) {
        const uint row = (uint)h * STRIDE_H + tap / TAPS_W * DILATION_H - args.pad_top;
        const uint left = (uint)w * STRIDE_W + tap % TAPS_W * DILATION_W - args.pad_left;
        const int texel_y = row < (uint)args.in_h ? (int)(n * args.in_h + row) : -1;
        ROLLED for (int slice = 0; slice < IN_SLICES; slice++) {
            const int origin = (group_set * IN_SLICES + slice) * args.in_w;
            float4 inputs[SLOTS];
            UNROLL for (int slot = 0; slot < SLOTS; slot++) {
                const uint column = left + (uint)slot * (STRIDE_W / SLOT_STEP);
                const int texel_x = column < (uint)args.in_w ? origin + (int)column : -1;
                inputs[slot] = read_imagef(pixels, zero_outside, (int2)(texel_x, texel_y));
            }
            UNROLL for (int s = 0; s < ROW_TAPS; s++)
                UNROLL for (int k = 0; k < OWN; k++)
                    UNROLL for (int c = 0; c < (IS_DEPTHWISE ? 1 : IN_C < 4 ? IN_C : 4); c++) {
                        const int2 at = IS_DEPTHWISE ? (int2)(tap + s, tile)
                            : (int2)(slice * 4 + c, (tile * TAPS_H * TAPS_W + tap + s) * OWN + k);
                        const float4 weight = read_imagef(weights, always_inside, at);
                        UNROLL for (int column = 0; column < COLUMNS; column++) {
                            const float4 in = inputs[column * SLOT_STEP + s];
                            const float one = c == 0 ? in.x : c == 1 ? in.y : c == 2 ? in.z : in.w;
                            acc[column][k] += (IS_DEPTHWISE ? in : (float4)one) * weight;
                        }
                    }
        }
    }

    UNROLL for (int k = 0; k < OWN; k++) {
        const int within = (tile % TILES * OWN + k) * 4, channel = group_set * SET_OUT_C + within;
        const int count = IS_DEPTHWISE ? GROUPS - channel : OUT_C - within;
        if (count <= 0) continue;
        const float4 offset = bias4(args, channel);
        const bool is_whole = (IS_DEPTHWISE ? GROUPS : OUT_C) % 4 == 0;
        const int lanes = is_whole ? 4 : count;
        UNROLL for (int column = 0; column < COLUMNS; column++) {
            if (w + column >= args.out_w) continue;
            const Place at = place_at(args, n, h, w + column);
            float4 values = acc[column][k] + offset;
            if (HAS_RESIDUAL) values += residual4(args, at, channel, lanes);
            values = activated4(args, at, channel, values, lanes);
            if (WRITES_OUTPUT) put_some4(values, at.y + channel * args.y_c, args.y_c, Y_LANES, lanes);
            PUT_TEXEL((int2)(channel / 4 * args.out_w + w + column, n * args.out_h + h), (int4)(0, 1, 2, 3) < lanes ? values : 0);
        }
    }
}
