// A network's first layer, whose few channels fill no 16-byte chunk, by mma.sync.
//
// A work-group owns TILE_H x TILE_W output pixels of one plane. It copies their patch of each input plane that they
// read, from any layout, into local memory as channels-last. The taps and channels along a line are then one unbroken
// run of K, from which each lane picks its own operands. Weights come straight from the cache.
//
// Expects TILE_H, TILE_W, TILE_N and THREADS; STEPS, the mma steps over K; PITCH, the elements in a line of the patch;
// IS_PAIRED, whether two 16-bit neighbours along K are one aligned word; bits_t and UNROLL_STEPS.

#include "tensor_cores.cl"

#define PATCH_H ((TILE_H - 1) * STRIDE_H + (TAPS_H - 1) * DILATION_H + 1)
#define PATCH_W ((TILE_W - 1) * STRIDE_W + (TAPS_W - 1) * DILATION_W + 1)
#define PLACES (PATCH_W * IN_C)
#define BLOCKS (TILE_H * TILE_W * 2 / THREADS)
#define ACROSS (PLACES < THREADS ? PLACES : THREADS)
#define LINES_AT_ONCE (THREADS / ACROSS)
#define LOADS_AT_ONCE 24
#define IS_IN_PATCH(line) ((line) + LINES_AT_ONCE <= PATCH_H || ((line) < PATCH_H && (line) + first_line < PATCH_H))

// A work-item keeps to a few places along the patch's lines, so that it works out each only once.
inline void load_patch(local bits_t *patch, const ConvArgs args, int image, int plane, int top, int left) {
    const uint first_line = get_local_id(0) / ACROSS, first_place = get_local_id(0) % ACROSS;
    if (first_line >= LINES_AT_ONCE) return;
    UNROLL for (uint start = 0; start < PLACES; start += ACROSS) {
        const uint place = start + first_place;
        if (place >= PLACES) break;
        const int w = left + place / IN_C;
        const uint lines = (uint)w < (uint)args.in_w && (uint)plane < (uint)args.in_d ? args.in_h : 0;
        const global data_t *column = args.x + image * args.x_n + plane * args.x_d + w * args.x_w + place % IN_C * args.x_c;
        UNROLL for (int batch = 0; batch < PATCH_H; batch += LOADS_AT_ONCE * LINES_AT_ONCE) {
            uint values[LOADS_AT_ONCE];
            UNROLL for (int i = 0; i < LOADS_AT_ONCE && batch + i * LINES_AT_ONCE < PATCH_H; i++) {
                const int line = batch + i * LINES_AT_ONCE, h = top + line + first_line;
                values[i] = load_bits_if(IS_IN_PATCH(line) && (uint)h < lines, bytes_on(column, h * IN_BYTES(args.x_h)), sizeof(data_t));
            }
            UNROLL for (int i = 0; i < LOADS_AT_ONCE && batch + i * LINES_AT_ONCE < PATCH_H; i++) {
                const int line = batch + i * LINES_AT_ONCE;
                if (IS_IN_PATCH(line)) patch[(line + first_line) * PITCH + place] = values[i];
            }
        }
    }
}

// One register of a fragment: a float, or two halves. `places` holds their offsets in the window, in bytes.
// Where K is padded, `mask` drops the neighbour, whose NaN would otherwise meet a zero weight.
inline uint operand(const local uchar *window, uint places, uint mask) {
    if (sizeof(data_t) == 4 || IS_PAIRED) return *(const local uint *)(window + places) & mask;
    return (*(const local ushort *)(window + (places & 0xFFFF)) | *(const local ushort *)(window + (places >> 16)) << 16) & mask;
}

kernel MATRIX_KERNEL __attribute__((reqd_work_group_size(THREADS, 1, 1)))
void conv(CONV_PARAMETERS, const global uint2 *restrict weights, const global uint4 *restrict taps, uint tiles_h, uint tiles_w) {
    local bits_t patch[TAPS_D * PATCH_H * PITCH] __attribute__((aligned(16)));
    const ConvArgs args = CONV_ARGS;
    const uint tile = get_group_id(0), lane = get_local_id(0) % WARP, warp = get_local_id(0) / WARP;
    const int top = tile / tiles_w % tiles_h * TILE_H, left = tile % tiles_w * TILE_W;
    const Pixel corner = in_plane(args, tile / tiles_w / tiles_h, top, left);
    UNROLL for (int q = 0; q < TAPS_D; q++)
        load_patch(patch + q * PATCH_H * PITCH, args, corner.n, corner.d * STRIDE_D - args.pad_front + q * DILATION_D,
                   top * STRIDE_H - args.pad_top, left * STRIDE_W - args.pad_left);
    barrier(CLK_LOCAL_MEM_FENCE);

    // A warp owns whole lines of the tile, or a part of one. A lane's i-th pixel is this far down and along from its first.
#define DOWN(i) ((i) * 8 / TILE_W)
#define ALONG(i) ((i) * 8 % TILE_W)
    const int h = DOWN(warp * 2 * BLOCKS), w = ALONG(warp * 2 * BLOCKS) + acc_row(lane, 0);
    if (top + h >= args.out_h) return;
    const local bits_t *window = patch + h * STRIDE_H * PITCH + w * STRIDE_W * IN_C;
    const Place first = moved(args, place_of(args, corner), h, w);
#define EXISTS(i) (top + h + DOWN(i) < args.out_h && left + w + ALONG(i) < args.out_w)
    weights += lane;

    ROLLED for (int column = run_start(lane, RUN), done = 0; done < OUT_C; done += TILE_N, column += TILE_N) {
        float acc[BLOCKS][ACCS];
        UNROLL for (int i = 0; i < 2 * BLOCKS; i++)
            start_row(acc[i / 2], i % 2, args, EXISTS(i) ? moved(args, first, DOWN(i), ALONG(i)) : place_at(args, 0, 0, 0), 0, column);
        UNROLL_STEPS for (uint step = 0; step < STEPS; step++, weights += PARTS * TILE_N * 4) {
            const uint4 tap = taps[step * 4 + operand_word(lane)];
            uint a[BLOCKS][4 * PARTS];
            UNROLL for (int block = 0; block < BLOCKS; block++) {
                UNROLL for (int i = 0; i < 4; i++) {
                    const int pixel = 2 * block + i % 2;
                    const local bits_t *own = window + DOWN(pixel) * STRIDE_H * PITCH + ALONG(pixel) * STRIDE_W * IN_C;
                    a[block][i] = operand((const local uchar *)own, i < 2 ? tap.x : tap.z, i < 2 ? tap.y : tap.w);
                }
                prepare_fragment(a[block]);
            }
            UNROLL for (int part = 0; part < PARTS; part++)
                UNROLL for (int j = 0; j < TILE_N / FRAGMENT_N; j++) {
                    const uint2 b = weights[part * TILE_N * 4 + j * WARP];
                    UNROLL for (int block = 0; block < BLOCKS; block++)
                        multiply_block(acc[block] + j * FRAGMENT_ACCS, a[block] + part * 4, b.x, b.y, part);
                }
        }
        UNROLL for (int i = 0; i < 2 * BLOCKS; i++)
            if (EXISTS(i)) finish_row(acc[i / 2], i % 2, args, moved(args, first, DOWN(i), ALONG(i)), 0, column);
    }
}
