// Direct convolution by Hopper's wgmma, for layers at stride 1 with at most 64 output channels. As an implicit GEMM, such
// a layer spends its time fetching each input again for every line of taps.
//
// A persistent work-group keeps all the weights in local memory. Each of its warpgroups takes tiles of its own, so that
// one's waits and stores overlap the others' products. A tile is BLOCKS_H x BLOCKS_W blocks of 8 x 8 pixels in one plane,
// and a block is the 64 rows of one wgmma. A step copies 32 channels of the tile's patch, which is the tile with its halo:
//
//     patch[chunk of 8 channels][line][pixel]     16 bytes each, with no swizzle
//
// Eight pixels along a line are then one of wgmma's core matrices, wherever they start. So a tap is only another start
// address in the descriptor.
//
// Expects BLOCKS_H, BLOCKS_W, WARPGROUPS, PATCH_H, PATCH_W, CHUNK_BYTES (the pitch of a chunk's pixels), TILE_N,
// multiply_rows, and the macros of tensor_cores.cl.

#include "tensor_cores.cl"

#define THREADS (WARPGROUPS * WARPGROUP)
#define BLOCKS (BLOCKS_H * BLOCKS_W)
#define CHANNEL_BLOCKS ((IN_C + 31) / 32)
#define STEPS (TAPS_D * CHANNEL_BLOCKS)
#define STEP_CHUNKS (IN_C > 16 ? 4 : 2)
#define PATCH_BYTES (STEP_CHUNKS * CHUNK_BYTES)
// The weights are packed as [plane of taps][line][block of channels][tap][column], in rows of 64 bytes.
#define TAP_BYTES (TILE_N * 64)
#define WEIGHT_BYTES (TAP_LINES * CHANNEL_BLOCKS * TAPS_W * TAP_BYTES)

// A tile's first pixel. One past the last tile lies below the image, so it has no inputs and no outputs.
inline Pixel corner_of(const ConvArgs args, uint index, uint tiles, uint tiles_h, uint tiles_w) {
    const uint tile = index >= tiles ? 0 : args.backwards ? tiles - 1 - index : index, line = tile / tiles_w, plane = line / tiles_h;
    const int top = index < tiles ? (line - plane * tiles_h) * 8 * BLOCKS_H : args.out_h + PATCH_H;
    return in_plane(args, plane, top, (tile - line * tiles_w) * 8 * BLOCKS_W);
}

inline void fetch_patch(local_address_t patch, const ConvArgs args, Pixel corner, uint step) {
    const uint thread = get_local_id(0) % WARPGROUP, chunk = thread % STEP_CHUNKS, at_once = WARPGROUP / STEP_CHUNKS;
    const int channel = step % CHANNEL_BLOCKS * 32 + chunk * 8, plane = corner.d - args.pad_front + step / CHANNEL_BLOCKS * DILATION_D;
    const int top = corner.h - args.pad_top, left = corner.w - args.pad_left;
    const uint lines = (IN_C % (8 * STEP_CHUNKS) == 0 || channel < IN_C) && (uint)plane < (uint)args.in_d ? args.in_h : 0;
    const global data_t *first = args.x + corner.n * args.x_n + plane * args.x_d + top * args.x_h + left * args.x_w + channel;
    patch += chunk * CHUNK_BYTES + thread / STEP_CHUNKS * 16;
    UNROLL for (uint done = 0; done < PATCH_H * PATCH_W; done += at_once) {
        const uint pixel = done + thread / STEP_CHUNKS;
        const int down = pixel / PATCH_W, along = pixel % PATCH_W;
        copy_async(patch + done * 16, bytes_on(first, down * IN_BYTES(args.x_h) + along * IN_BYTES(args.x_w)),
                   (uint)(top + down) < lines & (uint)(left + along) < (uint)args.in_w,
                   done + at_once <= PATCH_H * PATCH_W || pixel < PATCH_H * PATCH_W);
    }
    commit_copies();
}

inline void start_products(float (*acc)[ACCS], local_address_t patch, local_address_t weights, uint step) {
    weights += (step / CHANNEL_BLOCKS * TAPS_H * CHANNEL_BLOCKS + step % CHANNEL_BLOCKS) * TAPS_W * TAP_BYTES;
    const ulong a = opaque_descriptor(descriptor_of(patch, CHUNK_BYTES, PATCH_W * 16, NO_SWIZZLE));
    const ulong b = opaque_descriptor(descriptor_of(weights, 16, 8 * 64, SWIZZLE_64));
    wgmma_fence();
    UNROLL for (int r = 0; r < TAPS_H; r++)
        UNROLL for (int s = 0; s < TAPS_W; s++)
            UNROLL for (int chunk = 0; chunk < STEP_CHUNKS; chunk += 2)
                UNROLL for (int block = 0; block < BLOCKS; block++) {
                    const int down = block / BLOCKS_W * 8 + r * DILATION_H, along = block % BLOCKS_W * 8 + s * DILATION_W;
                    multiply_rows(acc[block], a + chunk * (CHUNK_BYTES / 16) + down * PATCH_W + along,
                                  b + (r * CHANNEL_BLOCKS * TAPS_W + s) * (TAP_BYTES / 16) + chunk);
                }
    wgmma_commit();
}

kernel MATRIX_KERNEL __attribute__((reqd_work_group_size(THREADS, 1, 1)))
void conv(CONV_PARAMETERS, const global uint4 *restrict packed, uint tiles, uint tiles_h, uint tiles_w) {
    local uint memory[(WEIGHT_BYTES + WARPGROUPS * 2 * PATCH_BYTES) / 4] __attribute__((aligned(1024)));
    const ConvArgs args = CONV_ARGS;
    const uint thread = get_local_id(0), lane = thread % WARP, warpgroup = from_first_lane(thread / WARPGROUP);
    const uint groups = get_num_groups(0), own = warpgroup * groups, column = run_start(lane, RUN);
    const local_address_t weights = LOCAL_ADDRESS(memory), patches = weights + WEIGHT_BYTES + warpgroup * 2 * PATCH_BYTES;

    Pixel corner = corner_of(args, get_group_id(0) + own, tiles, tiles_h, tiles_w);
    ROLLED for (uint i = thread; i < WEIGHT_BYTES / 16; i += THREADS) copy_async(weights + i * 16, packed + i, true, true);
    fetch_patch(patches, args, corner, 0);
    AWAIT_COPIES(0);
    fence_async_proxy();
    barrier(CLK_LOCAL_MEM_FENCE);

    // A warp has two lines of each block. A lane's i-th pixel is this far down and along from its first.
#define DOWN(i) ((i) / 2 / BLOCKS_W * 8 + (i) % 2)
#define ALONG(i) ((i) / 2 % BLOCKS_W * 8)
#define EXISTS(i) (first.h + DOWN(i) < args.out_h && first.w + ALONG(i) < args.out_w)
    uint patch = 0;
    ROLLED for (uint index = get_group_id(0) + own; index < tiles + WARPGROUPS_LEAVE_TOGETHER * own;) {
        const Pixel first = {corner.n, corner.d, corner.h + thread / WARP % 4 * 2, corner.w + acc_row(lane, 0)};
        const Place place = place_of(args, first);
        float acc[BLOCKS][ACCS];
        UNROLL for (int i = 0; i < 2 * BLOCKS; i++)
            start_row(acc[i / 2], i % 2, args, EXISTS(i) ? moved(args, place, DOWN(i), ALONG(i)) : place_at(args, 0, 0, 0), 0, column);
        FENCE_BLOCKS(acc);
        index += WARPGROUPS * groups;

        ROLLED for (uint step = 0; step < STEPS; step++, patch = PATCH_BYTES - patch) {
            // After this the step's patch is whole, and no warp still reads the other.
            AWAIT_COPIES(0);
            fence_async_proxy();
            sync_warpgroup(warpgroup);
            if (step == STEPS - 1) corner = corner_of(args, index, tiles, tiles_h, tiles_w);
            fetch_patch(patches + PATCH_BYTES - patch, args, corner, step == STEPS - 1 ? 0 : step + 1);
            start_products(acc, patches + patch, weights, step);
            WGMMA_WAIT(0);
            FENCE_BLOCKS(acc);
        }
        UNROLL for (int i = 0; i < 2 * BLOCKS; i++)
            if (EXISTS(i)) finish_row(acc[i / 2], i % 2, args, moved(args, place, DOWN(i), ALONG(i)), 0, column);
    }
    AWAIT_COPIES(0);
}
