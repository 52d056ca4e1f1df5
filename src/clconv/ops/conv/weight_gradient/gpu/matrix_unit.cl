// The weight gradient in 16 bits, on the shared main loop.
//
//     A: rows (r, s, c)  [ x[window + tap] ]  times  B: [ gradient ]  columns k,      summed over the pixels
//
// A work-group owns one tile for one split of the pixels. Channels-last data has K, the pixels, outermost, so both
// operands are transposed.
//
// Expects main_loop.cl in front, and TRUE_PITCH.

#include "../../im2col.cl"
#include "split_k.cl"

#define ROW_TILES ((TAP_LINES * TAPS_W * IN_C + TILE_M - 1) / TILE_M)
#define COLUMN_TILES ((OUT_C + TILE_N - 1) / TILE_N)
#define TILES (ROW_TILES * COLUMN_TILES * GROUPS)
#define TILE_SLOTS (TILE_M * TILE_N / 4)

// Slots run over [tile][row][column]. The operands may be padded and folded copies, so a row's place among the weights
// follows from TRUE_PITCH, the rows of one tap.
inline Entry entry_at(slot_t slot, int i) {
    const uint tile = slot / TILE_SLOTS, within = slot % TILE_SLOTS * 4 + i;
    const uint row = tile % ROW_TILES * TILE_M + within / TILE_N, line = TAPS_W * IN_C, along = row % line;
    const Entry e = {tile / (ROW_TILES * COLUMN_TILES), tile / ROW_TILES % COLUMN_TILES * TILE_N + within % TILE_N,
                     along % TRUE_PITCH, row / line, along / TRUE_PITCH};
    return e;
}

struct Operands {
    ConvArgs args;
    const global data_t *inputs;
    Tap tap;
    int channel;  // the first of this work-item's chunks of the gradient, across all groups
    bool has_channel;
};

inline void fetch(uint4 *a, uint4 *b, const Operands *from, uint step) {
    const ConvArgs args = from->args;
    UNROLL for (uint pass = 0; pass < A_PASSES; pass++) {
        const pixel_t pixel = (pixel_t)step * TILE_K + chunk_k(SIDE_A, pass);
        const WindowOrigin window = window_at(args, pixel);
        a[pass] = 0;
        if (has_chunk(SIDE_A, pass) & pixel < args.pixels & is_inside(args, window, from->tap))
            a[pass] = *(const global uint4 *)bytes_on(from->inputs, window.offset + from->tap.offset);
    }
    UNROLL for (uint pass = 0; pass < B_PASSES; pass++) {
        const pixel_t pixel = (pixel_t)step * TILE_K + chunk_k(SIDE_B, pass);
        b[pass] = 0;
        if (from->has_channel & pixel < args.pixels) b[pass] = *(const global uint4 *)(place(args, pixel).y + from->channel);
    }
}

LOOP_KERNEL void sum_pixels(SPLIT_PARAMETERS) {
    DECLARE_BUFFERS(buffers);
    const ConvArgs args = CONV_ARGS;
    const uint tile = get_group_id(0) % TILES, split = get_group_id(0) / TILES, group = tile / (ROW_TILES * COLUMN_TILES);
    const uint row = tile % ROW_TILES * TILE_M + chunk_row(SIDE_A, 0);
    const uint column = tile / ROW_TILES % COLUMN_TILES * TILE_N + chunk_row(SIDE_B, 0);
    const Operands operands = {args, args.x + group * IN_C, tap_at(args, row, TAPS_W, TILE_M), group * OUT_C + column,
                               has_chunk(SIDE_B, 0) && column < OUT_C};
    const pixel_t steps = (args.pixels + TILE_K - 1) / TILE_K;

    Accumulators acc;
    clear(acc);
    main_loop(acc, buffers, &operands, first_step(split, split_k, steps), first_step(split + 1, split_k, steps));

    global acc_t *sums = (global acc_t *)(partials + split * slots + (slot_t)tile * TILE_SLOTS);
    UNROLL for (uint i = 0; i < OWN_ROWS; i++)
        UNROLL for (uint run = 0; run < OWN_RUNS; run++)
            *(global run_t *)(sums + own_row(i) * TILE_N + own_column(run)) = get_run(acc, i, run);
}
