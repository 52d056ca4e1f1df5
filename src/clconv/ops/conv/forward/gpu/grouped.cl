// Convolution groups of 8 to 24 channels, as in ResNeXt and RegNet, by mma.sync. One such group is less than a cache
// line of each pixel, so an implicit GEMM that takes one at a time wastes most of what it fetches.
//
// A work-group owns TILE_H x TILE_W output pixels of 2 * WARP_GROUPS neighbouring groups, and copies their patch of the
// input to local memory once. A warp keeps the weights of WARP_GROUPS groups in registers, and takes every second block of
// 16 pixels. K runs over (r, s, c) in chunks of eight channels, two to a step.
//
// Expects TILE_H, TILE_W, WARP_GROUPS, THREADS and STEPS; PIXEL_BYTES and LINE_BYTES, the pitches of the patch; and
// mma_operands.

#include "../../../common/matrix/quads.cl"
#include "../../epilogue.cl"

#define PATCH_H ((TILE_H - 1) * STRIDE_H + (TAPS_H - 1) * DILATION_H + 1)
#define PATCH_W ((TILE_W - 1) * STRIDE_W + (TAPS_W - 1) * DILATION_W + 1)
#define TILE_GROUPS (2 * WARP_GROUPS)
#define GROUP_TILES ((GROUPS + TILE_GROUPS - 1) / TILE_GROUPS)
#define GROUP_CHUNKS (IN_C / 8)
#define PIXEL_CHUNKS (TILE_GROUPS * GROUP_CHUNKS)
#define K_CHUNKS (TAPS_H * TAPS_W * GROUP_CHUNKS)
// Blocks of eight output channels: in a group, and in a warp, which has at most four.
#define GROUP_BLOCKS (OUT_C / FRAGMENT_N)
#define WARP_BLOCKS (WARP_GROUPS * GROUP_BLOCKS)

// A line of the patch is sorted by its columns' remainders, so that neighbouring outputs read neighbouring places at any stride.
inline uint place_in_patch(uint line, uint column) {
    return line * LINE_BYTES + (column % STRIDE_W * ((PATCH_W + STRIDE_W - 1) / STRIDE_W) + column / STRIDE_W) * PIXEL_BYTES;
}

inline void fetch_patch(local_address_t patch, const ConvArgs args, int image, int first_group, int top, int left) {
    const uint chunk = get_local_id(0) % PIXEL_CHUNKS, first_pixel = get_local_id(0) / PIXEL_CHUNKS, at_once = THREADS / PIXEL_CHUNKS;
    const bool has_group = GROUPS % TILE_GROUPS == 0 || first_group + chunk / GROUP_CHUNKS < GROUPS;
    const global data_t *channels = args.x + image * args.x_n + first_group * IN_C + chunk * 8;
    _Pragma("unroll 4") for (uint pixel = first_pixel; first_pixel < at_once && pixel < PATCH_H * PATCH_W; pixel += at_once) {
        const int h = top + pixel / PATCH_W, w = left + pixel % PATCH_W;
        copy_async(patch + place_in_patch(pixel / PATCH_W, pixel % PATCH_W) + chunk * 16,
                   bytes_on(channels, h * IN_BYTES(args.x_h) + w * IN_BYTES(args.x_w)),
                   has_group & (uint)h < (uint)args.in_h & (uint)w < (uint)args.in_w, true);
    }
    commit_copies();
}

// Where a chunk of K lies in the patch, from the window's first. Past the end of K it is the last again.
inline uint chunk_offset(uint chunk) {
    chunk = min(chunk, (uint)K_CHUNKS - 1);
    const uint tap = chunk / GROUP_CHUNKS;
    return place_in_patch(tap / TAPS_W * DILATION_H, tap % TAPS_W * DILATION_W) + chunk % GROUP_CHUNKS * 16;
}

// The eight channels of the block that has this lane's number in its quad, in the upper or `lower` of its two rows.
inline float8 own_block(const float (*acc)[FRAGMENT_ACCS], uint lower) {
    float8 channels;
#define OF_BLOCKS(i) (uint4)(as_uint(acc[0][i]), as_uint(acc[1][i]), as_uint(acc[2][i]), as_uint(acc[3][i]))
    channels.even = as_float4(transposed_in_quad(OF_BLOCKS(acc_index(lower, 0))));
    channels.odd = as_float4(transposed_in_quad(OF_BLOCKS(acc_index(lower, 1))));
    return channels;
}

kernel MATRIX_KERNEL __attribute__((reqd_work_group_size(THREADS, 1, 1)))
void conv(CONV_PARAMETERS, const global uint *restrict packed, uint tiles_h, uint tiles_w) {
    local uint memory[PATCH_H * LINE_BYTES / 4] __attribute__((aligned(16)));
    const ConvArgs args = CONV_ARGS;
    const uint lane = get_local_id(0) % WARP, warp = get_local_id(0) / WARP, tile = (uint)get_group_id(0) / GROUP_TILES;
    const int first_group = (uint)get_group_id(0) % GROUP_TILES * TILE_GROUPS, own_group = first_group + warp % 2 * WARP_GROUPS;
    const int image = tile / tiles_w / tiles_h, top = tile / tiles_w % tiles_h * TILE_H, left = tile % tiles_w * TILE_W;
    fetch_patch(LOCAL_ADDRESS(memory), args, image, first_group, top * STRIDE_H - args.pad_top, left * STRIDE_W - args.pad_left);

    // The weights are packed as [group][step][column][word].
    uint weights[WARP_BLOCKS][STEPS][2];
    UNROLL for (int block = 0; block < WARP_BLOCKS; block++) {
        const int group = min(own_group + block / GROUP_BLOCKS, GROUPS - 1), column = block % GROUP_BLOCKS * FRAGMENT_N + lane / 4;
        const global uint *from = packed + ((long)group * STEPS * OUT_C + column) * 8 + operand_word(lane);
        UNROLL for (int step = 0; step < STEPS; step++)
            weights[block][step][0] = from[step * OUT_C * 8], weights[block][step][1] = from[step * OUT_C * 8 + 4];
    }
    const int channel = own_group * OUT_C + lane % 4 * FRAGMENT_N;
    const bool has_channels = lane % 4 < WARP_BLOCKS && channel < GROUPS * OUT_C;
    const float8 offsets = bias8(args, has_channels ? channel : 0);
    const Place corner = place_at(args, image, top, left);
    const local_address_t own_channels = LOCAL_ADDRESS(memory) + warp % 2 * WARP_GROUPS * GROUP_CHUNKS * 16;
    AWAIT_COPIES(0);
    barrier(CLK_LOCAL_MEM_FENCE);

    const uint pixels = min(args.out_h - top, TILE_H) * TILE_W;
    ROLLED for (uint first = warp / 2 * FRAGMENT_M; first < pixels; first += THREADS / WARP / 2 * FRAGMENT_M) {
        const uint loaded = min(first + a_load_row(lane), pixels - 1);
        const local_address_t window = own_channels + loaded / TILE_W * STRIDE_H * LINE_BYTES + loaded % TILE_W * PIXEL_BYTES;
        float acc[4][FRAGMENT_ACCS] = {0};
        UNROLL for (int step = 0; step < STEPS; step++)
            UNROLL for (int group = 0; group < WARP_GROUPS; group++) {
                uint a[4];
                const uint offset = a_load_chunk(lane) ? chunk_offset(2 * step + 1) : chunk_offset(2 * step);
                load_fragment(a, window + offset + group * GROUP_CHUNKS * 16);
                if (2 * step + 1 == K_CHUNKS) a[2] = a[3] = 0;  // an infinity must not meet the zeros that pad the weights
                UNROLL for (int block = group * GROUP_BLOCKS; block < (group + 1) * GROUP_BLOCKS; block++)
                    mma_operands(acc[block], a, weights[block][step][0], weights[block][step][1]);
            }
        UNROLL for (uint lower = 0; lower < 2; lower++) {
            const float8 sums = own_block(acc, lower);
            const uint pixel = first + acc_row(lane, acc_index(lower, 0)), down = pixel / TILE_W, along = pixel % TILE_W;
            if (has_channels && pixel < pixels && left + (int)along < args.out_w)
                emit8(args, moved(args, corner, down, along), channel, sums + offsets, 8);
        }
    }
}
