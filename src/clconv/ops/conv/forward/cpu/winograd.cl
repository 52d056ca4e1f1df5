// Winograd's convolution. A tile of TILE_H x TILE_W outputs takes PRODUCTS products for each pair of channels.
//
// A task is a batch of tiles and a chunk of one group's output channels. All of it happens in the worker's slab:
//
//     input windows -> spectra [product][tile][input channel]              once for each batch
//     spectra times weights -> results [tile][product][channel of chunk]   a GEMM for each of the PRODUCTS
//     results -> outputs
//
// With dilation, a tile's outputs lie that far apart, which makes its filter a dense one.
//
// The transforms mix a whole tile, so an output whose window holds only zeros would get its neighbours' rounding
// errors. The input transform notes such outputs in a bit mask, and the output transform sets them to zero.
//
// The method is that of Lavin and Gray, "Fast Algorithms for Convolutional Neural Networks". Expects the transforms as
// functions, the tile's sizes (TILE_*, WINDOW_*, PRODUCTS_*), the register block (ROWS, VECTORS) and the slab's
// pitches, from winograd.py.

#include "stage.cl"

#define PRODUCTS (PRODUCTS_H * PRODUCTS_W)
#define BLOCK (VECTORS * LANES)
#define BLOCKS CEIL_DIV(OUT_C, BLOCK)
#define PANEL ((long)IN_C * VECTORS)  // the weights of one block and one product
#define RESULT_PITCH (CHUNK_BLOCKS * VECTORS)

// How many tiles cover an axis: for each phase of the dilation, and for all.
typedef struct { uint down_phase, across_phase, down, across; } Grid;

inline Grid grid_of(const ConvArgs args) {
    const uint down = CEIL_DIV(CEIL_DIV((uint)args.out_h, DILATION_H), TILE_H);
    const uint across = CEIL_DIV(CEIL_DIV((uint)args.out_w, DILATION_W), TILE_W);
    const Grid grid = {down, across, down * min(args.out_h, DILATION_H), across * min(args.out_w, DILATION_W)};
    return grid;
}

// A tile's first output, and how many tiles from this one on continue each other along the row.
typedef struct { int n, in_line; long h, w; } Tile;

inline Tile tile_at(const Grid grid, pixel_t index) {
    const uint across = index % grid.across, down = index / grid.across % grid.down;
    const uint phase_h = DILATION_H > 1 ? down / grid.down_phase : 0;
    const uint phase_w = DILATION_W > 1 ? across / grid.across_phase : 0;
    const uint i = down - phase_h * grid.down_phase, j = across - phase_w * grid.across_phase;
    const Tile tile = {index / grid.across / grid.down, grid.across_phase - j,
                       phase_h + (long)i * TILE_H * DILATION_H, phase_w + (long)j * TILE_W * DILATION_W};
    return tile;
}

inline void transform_window(const global acc_t *from, long row_pitch, long column_pitch, global acc_t *to, long product_pitch) {
    ROLLED for (int next = 0; next < IN_C; next += LANES) {
        const int c = min(next, STAGED_C - LANES);  // the last vector overlaps the one before
        vector halfway[WINDOW_H][PRODUCTS_W];
        ROLLED for (int i = 0; i < WINDOW_H; i++) {
            vector row[WINDOW_W];
            UNROLL for (int j = 0; j < WINDOW_W; j++) row[j] = read_vector(from + i * row_pitch + j * column_pitch + c);
            input_along_w(row, halfway[i]);
        }
        ROLLED for (int j = 0; j < PRODUCTS_W; j++) {
            vector column[WINDOW_H], spectrum[PRODUCTS_H];
            UNROLL for (int i = 0; i < WINDOW_H; i++) column[i] = halfway[i][j];
            input_along_h(column, spectrum);
            UNROLL for (int i = 0; i < PRODUCTS_H; i++) write_vector(spectrum[i], to + (j * PRODUCTS_H + i) * product_pitch + c);
        }
    }
}

// Whether any channel of a pixel is other than zero. On most data the first vector settles it.
inline bool is_occupied(const global acc_t *pixel) {
    if (IN_C < LANES) {
        ROLLED for (int c = 0; c < IN_C; c++)
            if (pixel[c] != 0) return true;
        return false;
    }
    ROLLED for (int next = 0; next < IN_C; next += LANES)
        if (any(read_vector(pixel + min(next, IN_C - LANES)) != 0)) return true;
    return false;
}

// The outputs of a tile whose windows hold only zeros: bit `i * TILE_W + j` is for row i and column j.
inline ulong zero_windows(const global acc_t *from, long row_pitch, long column_pitch) {
    // Every window holds one pixel of a sparse lattice. Where all of those are occupied, no other need be read.
    bool is_covered = true;
    ROLLED for (int i = 0; i < TILE_H && is_covered; i += CEIL_DIV(TAPS_H, STRIDE_H))
        ROLLED for (int j = 0; j < TILE_W && is_covered; j += CEIL_DIV(TAPS_W, STRIDE_W))
            is_covered = is_occupied(from + (i * STRIDE_H + TAPS_H - 1) * row_pitch + (j * STRIDE_W + TAPS_W - 1) * column_pitch);
    if (is_covered) return 0;

    uint occupied[WINDOW_H];  // a bit for each column
    ROLLED for (int i = 0; i < WINDOW_H; i++) {
        occupied[i] = 0;
        ROLLED for (int j = 0; j < WINDOW_W; j++) occupied[i] |= (uint)is_occupied(from + i * row_pitch + j * column_pitch) << j;
    }
    ulong zeros = 0;
    ROLLED for (int i = 0; i < TILE_H; i++) {
        uint columns = 0;
        UNROLL for (int r = 0; r < TAPS_H; r++) columns |= occupied[i * STRIDE_H + r];
        UNROLL for (int j = 0; j < TILE_W; j++)
            zeros |= (ulong)((columns >> j * STRIDE_W & (1u << TAPS_W) - 1) == 0) << (i * TILE_W + j);
    }
    return zeros;
}

// Windows that cannot be read in place are staged, up to STAGED_TILES neighbours at once.
inline void transform_inputs(const ConvArgs args, const Grid grid, pixel_t first, int tiles, int group, global acc_t *staged,
                             global acc_t *spectra, long product_pitch, ulong *zeros) {
    ROLLED for (int t = 0; t < tiles;) {
        const Tile tile = tile_at(grid, first + t);
        const int count = min(min(tiles - t, tile.in_line), STAGED_TILES);
        const Region window = {tile.n, group * IN_C, IN_C, tile.h * STRIDE_H - args.pad_top, tile.w * STRIDE_W - args.pad_left,
                               WINDOW_H, WINDOW_W + (count - 1) * TILE_W * STRIDE_W};
        const global acc_t *from = staged;
        long row_pitch = (long)window.columns * STAGED_C, column_pitch = STAGED_C;
        if (CAN_READ_IN_PLACE && window.top >= 0 && window.top + ROW_AT(WINDOW_H - 1L) < args.in_h
            && window.left >= 0 && window.left + COLUMN_AT(window.columns - 1L) < args.in_w) {
            from = (const global acc_t *)args.x + window.n * args.x_n + window.top * args.x_h + window.left * args.x_w + window.channel;
            row_pitch = DILATION_H * args.x_h, column_pitch = DILATION_W * args.x_w;
        } else {
            stage(args, window, staged, row_pitch);
        }
        ROLLED for (int i = 0; i < count; i++, t++, from += TILE_W * STRIDE_W * column_pitch) {
            transform_window(from, row_pitch, column_pitch, spectra + (long)t * SPECTRUM_PITCH, product_pitch);
            zeros[t] = zero_windows(from, row_pitch, column_pitch);
        }
    }
}

// `rows` is a constant. Sums are cut at SUM_BLOCK terms, since the output transform magnifies their rounding.
// Meanwhile `ahead` prefetches weights that are needed soon.
inline void multiply_rows(int rows, const global acc_t *spectra, const global vector *weights, global vector *results,
                          const global char *ahead, long ahead_step) {
    ROLLED for (int first = 0; first < IN_C; first += SUM_BLOCK) {
        vector acc[ROWS][VECTORS];
        UNROLL for (int t = 0; t < ROWS; t++) UNROLL for (int v = 0; v < VECTORS; v++) acc[t][v] = 0;
        const int channels = IN_C % SUM_BLOCK ? min(IN_C - first, SUM_BLOCK) : SUM_BLOCK;
        _Pragma("unroll 2") for (int c = 0; c < channels; c++, spectra++, weights += VECTORS, ahead += ahead_step) {
            fetch_soon(ahead);
            vector filters[VECTORS];
            UNROLL for (int v = 0; v < VECTORS; v++) filters[v] = weights[v];
            UNROLL for (int t = 0; t < ROWS; t++)
                if (t < rows) UNROLL for (int v = 0; v < VECTORS; v++) acc[t][v] += spectra[t * SPECTRUM_PITCH] * filters[v];
        }
        if (first > 0)
            UNROLL for (int t = 0; t < ROWS; t++)
                if (t < rows) UNROLL for (int v = 0; v < VECTORS; v++) acc[t][v] += results[t * TILE_PITCH + v];
        UNROLL for (int t = 0; t < ROWS; t++)
            if (t < rows) UNROLL for (int v = 0; v < VECTORS; v++) results[t * TILE_PITCH + v] = acc[t][v];
    }
}

// The GEMM for one element of the transformed tile. Passes of ROWS, ROWS - 1 or ROWS - 2 tiles cover nearly any number
// without waste, and together they prefetch the weights of the block after their own.
inline void multiply(const global acc_t *spectra, const global vector *weights, global vector *results, int tiles, int blocks) {
    const int passes = CEIL_DIV(tiles, ROWS), fewest = tiles / passes, longer = tiles % passes;
    const long ahead_step = CEIL_DIV((int)sizeof(vector) * VECTORS, passes);
    ROLLED for (int block = 0; block < blocks; block++, weights += PANEL, results += VECTORS) {
        const global char *ahead = (const global char *)(weights + PANEL);
        ROLLED for (int pass = 0, t = 0; pass < passes; pass++, ahead += IN_C * ahead_step) {
            const int rows = fewest + (pass < longer);
            const global acc_t *from = spectra + (long)t * SPECTRUM_PITCH;
            global vector *to = results + t * TILE_PITCH;
            if (rows == ROWS) multiply_rows(ROWS, from, weights, to, ahead, ahead_step);
            else if (rows == ROWS - 1) multiply_rows(ROWS - 1, from, weights, to, ahead, ahead_step);
            else multiply_rows(ROWS - 2, from, weights, to, ahead, ahead_step);
            t += rows;
        }
    }
}

// Prefetches one row of a tile's outputs, and what is new in that row of the tile one batch later.
inline void fetch_row(const ConvArgs args, const Grid grid, pixel_t index, int tiles, int row) {
    const Tile tile = tile_at(grid, index), later = tile_at(grid, index + tiles);
    const global data_t *y = place_at(args, tile.n, tile.h + row, tile.w).y;
    const global data_t *x = args.x + later.n * args.x_n + ((later.h + row) * STRIDE_H + TAPS_H - STRIDE_H - args.pad_top) * args.x_h
                             + (later.w * STRIDE_W - args.pad_left) * args.x_w;
    fetch_run(y, TILE_W * OUT_C);
    if (CAN_READ_IN_PLACE) ROLLED for (int i = 0; i < STRIDE_H; i++) fetch_run(x + i * args.x_h, TILE_W * STRIDE_W * IN_C);
}

inline void transform_results(const ConvArgs args, const Tile tile, const global vector *results, ulong zeros, int channel,
                              int channels) {
    const int rows = min(CEIL_DIV(args.out_h - tile.h, DILATION_H), (long)TILE_H);
    const int columns = min(CEIL_DIV(args.out_w - tile.w, DILATION_W), (long)TILE_W);
    const Place corner = place_at(args, tile.n, tile.h, tile.w);
    ROLLED for (int k = 0; k < channels; k += LANES, results++) {
        vector halfway[PRODUCTS_W][TILE_H];
        ROLLED for (int j = 0; j < PRODUCTS_W; j++) {
            vector column[PRODUCTS_H];
            UNROLL for (int i = 0; i < PRODUCTS_H; i++) column[i] = results[(j * PRODUCTS_H + i) * RESULT_PITCH];
            output_along_h(column, halfway[j]);
        }
        const vector bias = WIDE(bias)(args, channel + k);
        ROLLED for (int i = 0; i < rows; i++) {
            vector row[PRODUCTS_W], acc[TILE_W];
            UNROLL for (int j = 0; j < PRODUCTS_W; j++) row[j] = halfway[j][i];
            output_along_w(row, acc);
            if (zeros)
                UNROLL for (int j = 0; j < TILE_W; j++) acc[j] = zeros >> (i * TILE_W + j) & 1 ? (vector)0 : acc[j];
            Place at = {corner.y + i * args.y_h * DILATION_H, corner.z + i * args.z_h * DILATION_H};
            UNROLL_EPILOGUE for (int j = 0; j < TILE_W; j++, at.y += DILATION_W * args.y_w, at.z += DILATION_W * args.z_w)
                if (j < columns) WIDE(emit)(args, at, channel + k, acc[j] + bias, OUT_C % LANES ? channels - k : LANES);
        }
    }
}

WORKER conv(CONV_PARAMETERS, WORKER_PARAMETERS, const global vector *weights, uint batches, long product_pitch,
            long results_offset, long staged_offset) {
    const ConvArgs args = CONV_ARGS;
    const Grid grid = grid_of(args);
    const ulong all_tiles = (ulong)args.batch * grid.down * grid.across;
    const uint chunks = CEIL_DIV(BLOCKS, CHUNK_BLOCKS);
    global acc_t *spectra = OWN_SLAB;
    global vector *results = (global vector *)(spectra + results_offset);
    uint prepared = UINT_MAX;
    ulong zeros[MAX_BATCH];  // `zero_windows` of each tile of the prepared batch
    FOR_EACH_TASK(task) {
        const uint part = task / chunks, index = part % batches;
        const pixel_t first = all_tiles * index / batches;
        const int tiles = all_tiles * (index + 1) / batches - first, group = part / batches;
        const int chunk = task % chunks, block = chunk * CHUNK_BLOCKS;
        if (part != prepared)
            transform_inputs(args, grid, first, tiles, group, spectra + staged_offset, spectra, product_pitch, zeros);
        prepared = part;
        const int blocks = min(BLOCKS - block, CHUNK_BLOCKS), rows_each = CEIL_DIV(tiles * TILE_H, PRODUCTS * chunks);
        const global vector *panels = weights + ((long)group * BLOCKS + block) * PRODUCTS * PANEL;
        ROLLED for (int product = 0, row = chunk * PRODUCTS * rows_each; product < PRODUCTS; product++) {
            if (FETCHES_AHEAD)
                ROLLED for (int i = 0; i < rows_each && row < tiles * TILE_H; i++, row++)
                    fetch_row(args, grid, first + row / TILE_H, tiles, row % TILE_H);
            multiply(spectra + product * product_pitch, panels + product * blocks * PANEL, results + product * RESULT_PITCH, tiles, blocks);
        }
        ROLLED for (int t = 0; t < tiles; t++) {
            const Tile tile = tile_at(grid, first + t);
            if (tile.h < args.out_h && tile.w < args.out_w)
                transform_results(args, tile, results + t * TILE_PITCH, zeros[t], group * OUT_C + block * BLOCK,
                                  min(OUT_C - block * BLOCK, CHUNK_BLOCKS * BLOCK));
        }
    }
}
