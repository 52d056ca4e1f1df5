// Winograd's convolution, after Lavin and Gray, "Fast Algorithms for Convolutional Neural Networks".
//
// A task is a batch of tiles and a chunk of one group's output channels. All of it happens in the worker's slab:
//
//     input windows -> spectra [product][tile][segment][input channel]     once for each batch
//     spectra times weights -> results [tile][product][channel of chunk]   a GEMM for each of the PRODUCTS
//     results -> outputs
//
// Expects the macros of tiles.cl, `output_along_*`, the register block (ROWS, VECTORS) and the slab's pitches, from
// winograd.py; and what to prefetch: FETCHES_AHEAD, IS_STREAMED or neither. IN_C, OUT_C, SUM_BLOCK and SPECTRUM_PITCH may
// be `Counts`. SUM_STEP divides both TERMS and SUM_BLOCK.

#include "zero_windows.cl"

#define BLOCK (VECTORS * LANES)
#define BLOCKS CEIL_DIV(OUT_C, BLOCK)
#define TERMS (SEGMENTS * IN_C)        // of one product's sum
#define PANEL ((long)TERMS * VECTORS)  // the weights of one block and one product
#define RESULT_PITCH (CHUNK_BLOCKS * VECTORS)
#if SUM_STEP > 1
#define UNROLL_SUM ROLLED
#else
#define UNROLL_SUM _Pragma("unroll 2")
#endif

inline Tile tile_at(const Grid grid, pixel_t index) {
    const pixel_t line = index / grid.across, layer = line / grid.down;
    return tile_in(grid, layer / grid.deep, layer % grid.deep, line % grid.down, index % grid.across);
}

// Windows that cannot be read in place are staged, up to STAGED_TILES neighbours at once.
inline void transform_inputs(const ConvArgs args, const Grid grid, pixel_t first, int tiles, int group, global acc_t *staged,
                             global acc_t *spectra, long product_pitch, Zeros *zeros) {
    ROLLED for (int t = 0; t < tiles;) {
        const Tile tile = tile_at(grid, first + t);
        const int count = min(min(tiles - t, tile.in_line), STAGED_TILES);
        Window window = open_window(args, region_of(args, tile, count, group * IN_C, IN_C), staged);
        ROLLED for (int i = 0; i < count; i++, t++, move_to_next_tile(&window)) {
            transform_window(window, IN_C, spectra + (long)t * SPECTRUM_PITCH, product_pitch);
            find_zero_windows(window, zeros + t);
        }
    }
}

// Prefetch streams for a signal: the next batch's input, and this batch's output and residual. Each is one stretch of
// memory. They advance a little on every other step of the GEMM, so that the memory works while the core multiplies.
typedef struct { const global char *x, *y, *z; long x_step, y_step; } Streams;

// `share` of `shares` is the task's part of them, and `steps` the number of its GEMMs' steps.
inline Streams streams_of(const ConvArgs args, const Grid grid, pixel_t first, int tiles, int share, int shares, int steps) {
    const long n = first / grid.across, outputs = tiles * TILE_W, own = CEIL_DIV(outputs, shares);
    const long w = (first % grid.across + DILATION_W - 1L) * TILE_W + share * own;
    const long later = (w + outputs) * STRIDE_W + (TAPS_W - 1L) * DILATION_W - args.pad_left;
    const long bytes = 2 * own * sizeof(data_t);
    const Streams streams = {
        (const global char *)(args.x + n * args.x_n + later * IN_C), (const global char *)(args.y + n * args.y_n + w * OUT_C),
        (const global char *)(args.z + n * args.z_n + w * OUT_C), CEIL_DIV(bytes * STRIDE_W * IN_C, steps), CEIL_DIV(bytes * OUT_C, steps)};
    return streams;
}

inline void advance(const ConvArgs args, Streams *streams) {
    fetch_soon(streams->x);
    fetch_soon(streams->y);
    if (HAS_RESIDUAL) fetch_soon(streams->z);
    streams->x += streams->x_step, streams->y += streams->y_step, streams->z += streams->y_step;
}

// `rows` is a constant. Sums are cut at SUM_BLOCK terms, since the output transform magnifies their rounding.
// Meanwhile it prefetches a signal's `streams`, or else the weights at `ahead`, which are needed soon.
inline void multiply_rows(const ConvArgs args, int rows, const global acc_t *spectra, const global vector *weights,
                          global vector *results, const global char *ahead, long ahead_step, Streams *streams) {
    ROLLED for (int first = 0; first < TERMS; first += SUM_BLOCK) {
        vector acc[ROWS][VECTORS];
        UNROLL for (int t = 0; t < ROWS; t++) UNROLL for (int v = 0; v < VECTORS; v++) acc[t][v] = 0;
        int left = min(TERMS - first, SUM_BLOCK);
        UNROLL_SUM do {
            UNROLL for (int c = 0; c < SUM_STEP; c++, spectra++, weights += VECTORS, ahead += ahead_step) {
                if (!IS_STREAMED) fetch_soon(ahead);
                else if (SUM_STEP > 1 ? c % 2 == 0 : left % 2) advance(args, streams);
                vector filters[VECTORS];
                UNROLL for (int v = 0; v < VECTORS; v++) filters[v] = weights[v];
                UNROLL for (int t = 0; t < ROWS; t++)
                    if (t < rows) UNROLL for (int v = 0; v < VECTORS; v++) acc[t][v] += spectra[(long)t * SPECTRUM_PITCH] * filters[v];
            }
        } while (MOSTLY((left -= SUM_STEP) > 0));
        if (first > 0)
            UNROLL for (int t = 0; t < ROWS; t++)
                if (t < rows) UNROLL for (int v = 0; v < VECTORS; v++) acc[t][v] += results[t * TILE_PITCH + v];
        UNROLL for (int t = 0; t < ROWS; t++)
            if (t < rows) UNROLL for (int v = 0; v < VECTORS; v++) results[t * TILE_PITCH + v] = acc[t][v];
    }
}

// The GEMM for one element of the transformed tile. Passes of ROWS, ROWS - 1 or ROWS - 2 tiles cover nearly any number
// without waste, and together they prefetch the weights of the block after their own.
inline void multiply(const ConvArgs args, const global acc_t *spectra, const global vector *weights, global vector *results, int tiles,
                     int blocks, Streams *streams) {
    const int passes = CEIL_DIV(tiles, ROWS), fewest = tiles / passes, longer = tiles % passes;
    const long ahead_step = CEIL_DIV((int)sizeof(vector) * VECTORS, passes);
    ROLLED for (int block = 0; block < blocks; block++, weights += PANEL, results += VECTORS) {
        const global char *ahead = (const global char *)(weights + PANEL);
        int pass = 0, t = 0;
        UNROLL for (int rows = ROWS; rows >= ROWS - 2; rows--) {
            const int end = rows <= max(fewest, ROWS - 2) ? passes : rows == fewest + 1 ? longer : 0;
            ROLLED for (; MOSTLY(pass < end); pass++, t += rows, ahead += TERMS * ahead_step)
                multiply_rows(args, rows, spectra + (long)t * SPECTRUM_PITCH, weights, results + t * TILE_PITCH, ahead, ahead_step, streams);
        }
    }
}

// What is worth prefetching while a tile is multiplied: its outputs, and the input of the tile one batch later, from the
// first row that the tile above that one does not read.
typedef struct { const global data_t *y, *x; } Ahead;
#define FETCHED_LINES (REACH_D * TILE_H)

inline Ahead ahead_of(const ConvArgs args, const Grid grid, pixel_t index, int tiles) {
    const global data_t *later = corner_of(args, region_of(args, tile_at(grid, index + tiles), 1, 0, IN_C));
    const Ahead ahead = {place_of_tile(args, tile_at(grid, index)).y, later + (TAPS_H - STRIDE_H) * args.x_h};
    return ahead;
}

inline void fetch_pixels(const global data_t *first, int pixels, int channels, long step, bool adjoin) {
    if (adjoin) fetch_run(first, pixels * channels);
    else ROLLED for (int j = 0; j < pixels; j++) fetch_run(first + j * step, channels);
}

inline void fetch_line(const ConvArgs args, const Ahead ahead, uint line) {
    const uint plane = line / TILE_H, row = line % TILE_H;
    const global data_t *y = ahead.y + plane * args.y_d + row * args.y_h;
    if (plane < TILE_D) fetch_pixels(y, TILE_W, OUT_C, DILATION_W * args.y_w, args.y_w == OUT_C && DILATION_W == 1);
    if (CAN_READ_IN_PLACE)
        ROLLED for (int i = 0; i < min(STRIDE_H, TAPS_H); i++)
            fetch_pixels(ahead.x + plane * args.x_d + (row * STRIDE_H + i) * args.x_h, TILE_W * STRIDE_W, IN_C, DILATION_W * args.x_w,
                         DILATION_W == 1);
}

inline void transform_results(const ConvArgs args, const Tile tile, const global vector *results, const Zeros *zeros, int channel,
                              int channels) {
    const int planes = outputs_from(tile.d, args.out_d, TILE_D, DILATION_D), rows = outputs_from(tile.h, args.out_h, TILE_H, DILATION_H);
    const int columns = outputs_from(tile.w, args.out_w, TILE_W, DILATION_W);
    const Place corner = place_of_tile(args, tile);
    ROLLED for (int k = 0; k < channels; k += LANES, results++) {
        vector halfway[PRODUCTS_W][PRODUCTS_D][TILE_H];
        ROLLED for (int j = 0; j < PRODUCTS_W; j++)
            ROLLED for (int q = 0; q < PRODUCTS_D; q++) {
                vector column[PRODUCTS_H];
                UNROLL for (int i = 0; i < PRODUCTS_H; i++) column[i] = results[PRODUCT(q, i, j) * RESULT_PITCH];
                output_along_h(column, halfway[j][q]);
            }
        const vector bias = WIDE(bias)(args, channel + k);
        ROLLED for (int i = 0; i < rows; i++) {
            vector pillars[PRODUCTS_W][TILE_D];
            UNROLL for (int j = 0; j < PRODUCTS_W; j++) {
                vector pillar[PRODUCTS_D];
                UNROLL for (int q = 0; q < PRODUCTS_D; q++) pillar[q] = halfway[j][q][i];
                output_along_d(pillar, pillars[j]);
            }
            UNROLL_EPILOGUE for (int d = 0; d < TILE_D; d++) {
                if (d > 0 && d >= planes) break;
                vector row[PRODUCTS_W], acc[TILE_W];
                UNROLL for (int j = 0; j < PRODUCTS_W; j++) row[j] = pillars[j][d];
                output_along_w(row, acc);
                const ulong is_zero = zeros->planes[d];
                if (is_zero) UNROLL for (int j = 0; j < TILE_W; j++) acc[j] = is_zero >> (i * TILE_W + j) & 1 ? (vector)0 : acc[j];
                Place at = {corner.y + d * args.y_d * DILATION_D + i * args.y_h * DILATION_H,
                            corner.z + d * args.z_d * DILATION_D + i * args.z_h * DILATION_H};
                UNROLL_EPILOGUE for (int j = 0; j < TILE_W; j++, at.y += DILATION_W * args.y_w, at.z += DILATION_W * args.z_w)
                    if (j < columns) WIDE(emit)(args, at, channel + k, acc[j] + bias, OUT_C % LANES ? channels - k : LANES);
            }
        }
    }
}

WORKER conv(CONV_PARAMETERS, WORKER_PARAMETERS, const global vector *weights, uint batches, long product_pitch,
            long results_offset, long staged_offset) {
    const ConvArgs args = CONV_ARGS;
    const Grid grid = grid_of(args);
    const ulong all_tiles = (ulong)args.batch * grid.deep * grid.down * grid.across;
    const uint chunks = CEIL_DIV(BLOCKS, CHUNK_BLOCKS);
    global acc_t *spectra = OWN_SLAB;
    global vector *results = (global vector *)(spectra + results_offset);
    uint prepared = UINT_MAX;
    Zeros zeros[MAX_BATCH];  // these two are for each tile of the prepared batch
    Ahead ahead[MAX_BATCH];
    FOR_EACH_TASK(task) {
        const uint part = task / chunks, index = part % batches;
        const pixel_t first = all_tiles * index / batches;
        const int tiles = all_tiles * (index + 1) / batches - first, group = part / batches;
        const int chunk = task % chunks, block = chunk * CHUNK_BLOCKS;
        if (part != prepared) {
            transform_inputs(args, grid, first, tiles, group, spectra + staged_offset, spectra, product_pitch, zeros);
            if (FETCHES_AHEAD) ROLLED for (int t = 0; t < tiles; t++) ahead[t] = ahead_of(args, grid, first + t, tiles);
        }
        prepared = part;
        const int blocks = min(BLOCKS - block, CHUNK_BLOCKS), lines_each = CEIL_DIV(tiles * FETCHED_LINES, PRODUCTS * chunks);
        const global vector *panels = weights + ((long)group * BLOCKS + block) * PRODUCTS * PANEL;
        Streams streams = streams_of(args, grid, first, tiles, chunk, chunks, PRODUCTS * blocks * CEIL_DIV(tiles, ROWS) * TERMS);
        ROLLED for (int product = 0, line = chunk * PRODUCTS * lines_each; product < PRODUCTS; product++) {
            if (FETCHES_AHEAD)
                ROLLED for (int i = 0; i < lines_each && line < tiles * FETCHED_LINES; i++, line++)
                    fetch_line(args, ahead[(uint)line / FETCHED_LINES], (uint)line % FETCHED_LINES);
            multiply(args, spectra + product * product_pitch, panels + product * blocks * PANEL, results + product * RESULT_PITCH, tiles,
                     blocks, &streams);
        }
        ROLLED for (int t = 0; t < tiles; t++) {
            const Tile tile = tile_at(grid, first + t);
            if (tile.d < args.out_d && tile.h < args.out_h && tile.w < args.out_w)
                transform_results(args, tile, results + t * TILE_PITCH, zeros + t, group * OUT_C + block * BLOCK,
                                  min(OUT_C - block * BLOCK, CHUNK_BLOCKS * BLOCK));
        }
    }
}
