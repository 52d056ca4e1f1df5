// The weight gradient in 16 bits on tensor cores.
//
//     columns (r, s, c)  [ x[window + tap] ]  times  [ gradient ]  channels k,      summed over the pixels
//
// A work-group owns one tile for one split of the pixels. A warpgroup owns BLOCKS blocks of 64 columns by all
// TILE_N channels. A stage holds STEP pixels of both operands, as panels of [pixel][64 values], swizzled. That is how
// channels-last data lies in memory, and the transpose of what tensor cores take: the loads transpose it.
//
// Unless the unit MULTIPLIES_STAGES as they lie, the input passes through registers, so a lane may take its pixel from
// anywhere. Where SHARED_TAPS > 1, one panel then serves all the taps along a line, each from a shifted place or from
// the row of zeros.
//
// mma.cl or wgmma.cl goes in front, and supplies `await_stage`, `multiply` or `multiply_stage`, `await_multiplying` and
// `finish_multiplying`.
//
// Expects THREADS, BLOCKS, TILE_N, STEP, SHARED_TAPS and TRUE_PITCH; STAGES, the length of the cp.async pipeline;
// AHEAD, the stages in flight; and IS_SPLIT, without which the kernel stores the result itself.

#include "../../../common/matrix/fragments.cl"
#include "../../im2col.cl"
#include "split_k.cl"

#define BLOCKS_IN_TILE (THREADS / WARPGROUP * BLOCKS)
#define PANELS (BLOCKS_IN_TILE / SHARED_TAPS)
#define FETCHED_TAPS_W (TAPS_W / SHARED_TAPS)
#define COLUMN_TILES ((TAP_LINES * FETCHED_TAPS_W * IN_C + PANELS * 64 - 1) / (PANELS * 64))
#define CHANNEL_TILES ((OUT_C + TILE_N - 1) / TILE_N)
#define TILES (COLUMN_TILES * CHANNEL_TILES * GROUPS)
#define Y_PANELS ((TILE_N + 63) / 64)
#define X_ROWS (STEP + (SHARED_TAPS - 1) * DILATION_W)
#define ROWS_PER_PASS (THREADS / 8)
#define PASSES ((X_ROWS + ROWS_PER_PASS - 1) / ROWS_PER_PASS)

// Local memory, in bytes from its start.
#define Y_BYTES (Y_PANELS * STEP * 128)
#define X_BYTES (PANELS * X_ROWS * 128)
#define X_AT (STAGES * Y_BYTES)
#define ZEROS_AT (X_AT + STAGES * X_BYTES)

// The weight of the i-th accumulator for the j-th eight channels, in a work-item of a warpgroup. The operands may be
// padded and folded copies, so a column's place among the weights follows from TRUE_PITCH, the columns of one tap.
inline Entry entry_of(uint tile, uint block, uint j, uint thread, int i) {
    const uint lane = thread % WARP, k = tile / COLUMN_TILES % CHANNEL_TILES * TILE_N + j * FRAGMENT_N + acc_column(lane, i);
    const uint column = (tile % COLUMN_TILES * PANELS + block / SHARED_TAPS) * 64 + thread / WARP % 4 * FRAGMENT_M + acc_row(lane, i);
    const uint line = FETCHED_TAPS_W * IN_C, along = column % line;
    const Entry e = {tile / (COLUMN_TILES * CHANNEL_TILES), k, along % TRUE_PITCH, column / line,
                     along / TRUE_PITCH + block % SHARED_TAPS};
    return e;
}

// Slots run over [tile][block][8 channels][work-item of the warpgroup], in register order.
inline Entry entry_at(slot_t slot, int i) {
    const uint tile = slot / (BLOCKS_IN_TILE * TILE_N * 16), within = slot % (BLOCKS_IN_TILE * TILE_N * 16);
    return entry_of(tile, within / (TILE_N * 16), within / WARPGROUP % (TILE_N / FRAGMENT_N), within % WARPGROUP, i);
}

// Starts to copy one pass of a step's rows. It has no branch: between multiplications, one would make them all wait.
inline void fetch(const ConvArgs args, const global data_t *inputs, const Tap *taps, long first_channel, int channels,
                  pixel_t first, bool is_needed, int pass, local_address_t x_slot, local_address_t y_slot) {
    const int start = pass * ROWS_PER_PASS, lead = SHARED_TAPS > 1 ? args.pad_left : 0;
    const uint row = start + get_local_id(0) / 8;
    const pixel_t pixel = first + row;
    WindowOrigin window = window_at(args, pixel - lead);
    const bool is_pixel = pixel - lead < args.pixels;  // before the first pixel, the index wraps around
    window.offset += lead * IN_BYTES(args.x_w);
    if (SHARED_TAPS > 1) window.w = 0;
    UNROLL for (int i = 0; i < PANELS; i++)
        copy_async(x_slot + (i * X_ROWS + start) * 128, bytes_on(inputs, window.offset + taps[i].offset),
                   is_pixel & is_inside(args, window, taps[i]), is_needed & (start + ROWS_PER_PASS <= X_ROWS || row < X_ROWS));
    const global data_t *gradients = place(args, pixel).y + first_channel;
    UNROLL for (int i = 0; i < Y_PANELS && start < STEP; i++)
        copy_async(y_slot + (i * STEP + start) * 128, gradients + i * 64,
                   pixel < args.pixels & (OUT_C % TILE_N + TILE_N % 64 == 0 || i * 64 < channels),
                   is_needed & (start + ROWS_PER_PASS <= STEP || row < STEP));
}

kernel MATRIX_KERNEL __attribute__((reqd_work_group_size(THREADS, 1, 1)))
#if IS_SPLIT
void sum_pixels(SPLIT_PARAMETERS) {
#else
void sum_pixels(CONV_PARAMETERS, RESULT_PARAMETERS) {
    const int split_k = 1;
#endif
    local uint memory[ZEROS_AT / 4 + 32] __attribute__((aligned(1024)));
    const local_address_t base = LOCAL_ADDRESS(memory);
    const ConvArgs args = CONV_ARGS;
    const uint tile = get_group_id(0) % TILES, split = get_group_id(0) / TILES, group = tile / (COLUMN_TILES * CHANNEL_TILES);
    const uint thread = get_local_id(0), lane = thread % WARP, chunk = thread % 8;
    const uint first_block = from_first_lane(thread / WARPGROUP * BLOCKS);
    const pixel_t steps = (args.pixels + STEP - 1) / STEP;
    const pixel_t first = first_step(split, split_k, steps), last = first_step(split + 1, split_k, steps);
    if (thread < 32) memory[ZEROS_AT / 4 + thread] = 0;

    const int first_channel = tile / COLUMN_TILES % CHANNEL_TILES * TILE_N;
    const local_address_t slot = base + thread / 8 * 128 + (chunk ^ thread / 8 % 8) * 16;
    Tap taps[PANELS];
    UNROLL for (int i = 0; i < PANELS; i++) taps[i] = tap_at(args, (tile % COLUMN_TILES * PANELS + i) * 64 + chunk * 8, FETCHED_TAPS_W, PANELS * 64);
#define FETCH(step, pass, stage)                                                                                                        \
    fetch(args, args.x + group * IN_C, taps, group * OUT_C + first_channel + chunk * 8, min(OUT_C - first_channel, TILE_N) - chunk * 8, \
          (step) * STEP, (step) < last, pass, slot + X_AT + (stage) * X_BYTES, slot + (stage) * Y_BYTES)
    ROLLED for (int ahead = 0; ahead < AHEAD; ahead++) {
        UNROLL for (int pass = 0; pass < PASSES; pass++) FETCH(first + ahead, pass, ahead);
        commit_copies();
    }

    // For each block, the pixel and the eight columns whose address this lane gives to `load_fragment_transposed`.
    const uint own_row = transposed_a_load_row(lane), own_chunk = thread / WARP % 4 * 2 + transposed_a_load_chunk(lane);
    local_address_t rows_at[BLOCKS];
    int shifts[BLOCKS];
    float acc[BLOCKS][TILE_N / 2];
    UNROLL for (int block = 0; block < BLOCKS; block++) {
        shifts[block] = (first_block + block) % SHARED_TAPS * DILATION_W;
        const uint row = own_row + shifts[block];
        rows_at[block] = base + X_AT + ((first_block + block) / SHARED_TAPS * X_ROWS + row) * 128 + (own_chunk ^ row % 8) * 16;
        UNROLL for (int i = 0; i < TILE_N / 2; i++) acc[block][i] = 0;
    }

    uint stage = 0, filling = AHEAD;
    pixel_t step = first;
    FENCE_BLOCKS(acc);
    ROLLED do {
        await_stage();
#if MULTIPLIES_STAGES
        multiply_stage(acc, base + X_AT + stage * X_BYTES + first_block * STEP * 128, base + stage * Y_BYTES);
        UNROLL for (int pass = 0; pass < PASSES; pass++) FETCH(step + AHEAD, pass, filling);
        await_multiplying();
#else
        UNROLL for (int k = 0; k < STEP; k += 16) {
            const pixel_t pixel = step * STEP + k + own_row;
            const int left = locate(args, pixel).w - args.pad_left;
            uint a[BLOCKS][4];
            UNROLL for (int block = 0; block < BLOCKS; block++) {
                const bool is_present = SHARED_TAPS == 1 || (pixel < args.pixels & (uint)(left + shifts[block]) < (uint)args.in_w);
                // The same banks in the row of zeros, so that it conflicts with no other lane's.
                load_fragment_transposed(a[block], is_present ? rows_at[block] + stage * X_BYTES + k * 128 : base + ZEROS_AT + rows_at[block] % 128);
            }
            multiply(acc, a, base + stage * Y_BYTES + k * 128);
            // The next stage's copies are spread over the multiplications. If there is only one pass, it follows the
            // second multiplication: after the first, ptxas would make each multiplication wait for the one before.
            UNROLL for (int pass = k / 16 ^ (PASSES == 1); pass < PASSES; pass += STEP / 16) FETCH(step + AHEAD, pass, filling);
            await_multiplying();
        }
#endif
        commit_copies();
        stage = stage == STAGES - 1 ? 0 : stage + 1;
        filling = filling == STAGES - 1 ? 0 : filling + 1;
    } while (++step < last);
    finish_multiplying();
    FENCE_BLOCKS(acc);

    UNROLL for (int block = 0; block < BLOCKS; block++)
        UNROLL for (int j = 0; j < TILE_N / FRAGMENT_N; j++) {
#if IS_SPLIT
            const slot_t own = (slot_t)tile * (BLOCKS_IN_TILE * TILE_N * 16) + ((first_block + block) * (TILE_N / FRAGMENT_N) + j) * WARPGROUP + thread % WARPGROUP;
            if (MERGED_GROUPS == 1 || is_wanted(own)) partials[split * slots + own] = vload4(j, acc[block]);
#else
            // An even lane takes the upper rows of two, and an odd one the lower. A store then covers 16 neighbouring
            // columns, and so whole sectors of the L2 cache.
            const Result result = RESULT;
            const bool is_odd = thread % 2;
            UNROLL for (int i = 0; i < 2; i++) {
                const float upper = acc[block][j * FRAGMENT_ACCS + acc_index(0, i)], lower = acc[block][j * FRAGMENT_ACCS + acc_index(1, i)];
                const float other = as_float(shuffle_xor(as_uint(is_odd ? upper : lower), 1));
                deliver(result, entry_of(tile, first_block + block, j, thread & ~1, acc_index(is_odd, i)), is_odd ? other : upper);
                deliver(result, entry_of(tile, first_block + block, j, thread | 1, acc_index(is_odd, i)), is_odd ? lower : other);
            }
#endif
        }
}
