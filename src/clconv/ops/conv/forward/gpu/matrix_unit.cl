// The implicit GEMM of gemm.cl in 16 bits, on the shared main loop. A is the im2col matrix, and B the packed weights.
//
// Expects main_loop.cl in front.

#include "../../epilogue.cl"
#include "gemm.cl"

#define STEPS ((GEMM_K + TILE_K - 1) / TILE_K)
#define RUN_COUNT(column) (OUT_C % RUN ? OUT_C - (column) : RUN)
// Accumulators may start from the bias and the residual, whose loads then all overlap. Where a lane has many rows,
// compilers spill over that.
#define STARTS_FROM_BIAS (!IS_SPLIT && UNIT_ROWS <= 2)

struct Operands {
    ConvArgs args;
    const global data_t *channels;
    WindowOrigin windows[A_PASSES];
    const global uint4 *weights;  // [step][column][chunk]
};

inline void fetch(uint4 *a, uint4 *b, const Operands *from, uint step) {
    const Tap tap = column_at(from->args, step * TILE_K + chunk_k(SIDE_A, 0));
    UNROLL for (uint pass = 0; pass < A_PASSES; pass++) {
        const WindowOrigin window = from->windows[pass];
        a[pass] = 0;
        if (has_chunk(SIDE_A, pass) & is_inside(from->args, window, tap))
            a[pass] = *(const global uint4 *)bytes_on(from->channels, window.offset + tap.offset);
    }
    const global uint4 *panel = from->weights + step * (TILE_N * CHUNKS);
    UNROLL for (uint pass = 0; pass < B_PASSES; pass++)
        if (has_chunk(SIDE_B, pass)) b[pass] = panel[chunk_row(SIDE_B, pass) * CHUNKS + chunk_k(SIDE_B, pass) / 8];
}

inline void start(Accumulators acc, const ConvArgs args, Tile tile) {
    UNROLL for (uint row = 0; row < OWN_ROWS; row++) {
        const Place at = place(args, min(tile.row + own_row(row), args.pixels - 1));
        UNROLL for (uint run = 0; run < OWN_RUNS; run++) {
            const int column = tile.column_tile * TILE_N + own_column(run), channel = tile.group * OUT_C + column;
            run_t value = OF_RUN(bias)(args, channel);
            if (HAS_RESIDUAL && (OUT_C % TILE_N == 0 || column < OUT_C))
                value += OF_RUN(residual)(args, at, channel, RUN_COUNT(column));
            set_run(acc, row, run, value);
        }
    }
}

inline void finish(Accumulators acc, const ConvArgs args, Tile tile, global acc_t *partials) {
    UNROLL for (uint row = 0; row < OWN_ROWS; row++) {
        const pixel_t pixel = tile.row + own_row(row);
        if (pixel >= args.pixels) continue;
        const Place at = place(args, pixel);
        UNROLL for (uint run = 0; run < OWN_RUNS; run++) {
            const int column = tile.column_tile * TILE_N + own_column(run), channel = tile.group * OUT_C + column;
            if (IS_SPLIT)
                *(global run_t *)partial_sums(partials, args, tile, pixel, column) = get_run(acc, row, run);
            else if (OUT_C % TILE_N && column >= OUT_C)
                continue;
            else if (STARTS_FROM_BIAS)
                OF_RUN(emit_summed)(args, at, channel, get_run(acc, row, run), RUN_COUNT(column));
            else
                OF_RUN(emit)(args, at, channel, get_run(acc, row, run) + OF_RUN(bias)(args, channel), RUN_COUNT(column));
        }
    }
}

LOOP_KERNEL void conv(CONV_PARAMETERS, global acc_t *partials, const global uint4 *weights) {
    DECLARE_BUFFERS(buffers);
    const ConvArgs args = CONV_ARGS;
    const Tile tile = tile_at(args, get_group_id(0));
    Operands operands = {args, args.x + tile.group * GATHERED_C};
    UNROLL for (uint pass = 0; pass < A_PASSES; pass++) operands.windows[pass] = row_at(args, tile.row + chunk_row(SIDE_A, pass));
    operands.weights = weights + (long)(tile.group * COLUMN_TILES + tile.column_tile) * STEPS * (TILE_N * CHUNKS);

    Accumulators acc;
    if (STARTS_FROM_BIAS) start(acc, args, tile);
    else clear(acc);
    main_loop(acc, buffers, &operands, first_step(tile.split, STEPS), first_step(tile.split + 1, STEPS));
    finish(acc, args, tile, partials);
}
