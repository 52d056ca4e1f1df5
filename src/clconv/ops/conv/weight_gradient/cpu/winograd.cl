// The weight gradient by Winograd's method: the forward transforms, run backward from the outputs to the weights.
//
// A task has STAGED_C input channels and CHUNK_BLOCKS blocks of output channels. All of it happens in the worker's slab:
//
//     input windows   -> inputs [product][tile][segment][channel]           for each box of tiles
//     gradient tiles  -> gradients [product][block][tile][vector]
//     inputs times gradients, summed over the tiles -> totals [product]     a GEMM for each of the PRODUCTS
//     totals          -> weights                                            once
//
// Expects the macros of tiles.cl, `gradient_along_*`, `weight_along_*`, the register block (COLUMNS, VECTORS),
// STAGED_TILES and the slab's pitches, from winograd.py.

#include "../../forward/cpu/tiles.cl"
#include "outer_products.cl"
#include "prefetch.cl"

#define BLOCK_CHUNKS CEIL_DIV(CEIL_DIV(OUT_C, BLOCK), CHUNK_BLOCKS)
#define SLICES CEIL_DIV(IN_C, STAGED_C)
#define PARTS (GROUPS * BLOCK_CHUNKS * SLICES)

inline void transform_gradients(const ConvArgs args, const Tile tile, int channel, int channels, global vector *to) {
    const int planes = outputs_from(tile.d, args.out_d, TILE_D, DILATION_D), rows = outputs_from(tile.h, args.out_h, TILE_H, DILATION_H);
    const int columns = outputs_from(tile.w, args.out_w, TILE_W, DILATION_W);
    const global data_t *corner = place_of_tile(args, tile).y;
    ROLLED for (uint k = 0; k < CEIL_DIV(channels, BLOCK) * BLOCK; k += LANES) {
        vector halfway[TILE_H][PRODUCTS_W][PRODUCTS_D];
        ROLLED for (int i = 0; i < TILE_H; i++) {
            vector lines[TILE_D][PRODUCTS_W];
            UNROLL_READS for (int q = 0; q < TILE_D; q++) {
                const global data_t *from = corner + q * args.y_d * DILATION_D + i * args.y_h * DILATION_H;
                const int present = q < planes && i < rows && k < channels ? columns : 0;
                vector row[TILE_W];
                UNROLL for (int j = 0; j < TILE_W; j++)
                    row[j] = j < present ? gradient_at(args, from + j * args.y_w * DILATION_W, channel + k, channels - k) : (vector)0;
                gradient_along_w(row, lines[q]);
            }
            UNROLL for (int j = 0; j < PRODUCTS_W; j++) {
                vector pillar[TILE_D];
                UNROLL for (int q = 0; q < TILE_D; q++) pillar[q] = lines[q][j];
                gradient_along_d(pillar, halfway[i][j]);
            }
        }
        global vector *own = to + k / BLOCK * PANEL + k % BLOCK / LANES;
        ROLLED for (int j = 0; j < PRODUCTS_W; j++)
            ROLLED for (int q = 0; q < PRODUCTS_D; q++) {
                vector column[TILE_H], spectrum[PRODUCTS_H];
                UNROLL for (int i = 0; i < TILE_H; i++) column[i] = halfway[i][j][q];
                gradient_along_h(column, spectrum);
                UNROLL for (int i = 0; i < PRODUCTS_H; i++) own[PRODUCT(q, i, j) * GRADIENTS_PITCH] = spectrum[i];
            }
    }
}

// Transforms the inputs and the gradients of a box of tiles, and returns how many it has. Windows that cannot be read in
// place are staged, up to STAGED_TILES neighbours at once.
inline int transform_box(const ConvArgs args, const Grid grid, const Box box, int in_channel, int in_channels, int out_channel,
                         int out_channels, global acc_t *staged, global acc_t *inputs, global vector *gradients) {
    int tiles = 0;
    ROLLED for (int n = 0; n < box.images; n++)
        ROLLED for (int d = 0; d < box.planes; d++) ROLLED for (int h = 0; h < box.rows; h++)
            ROLLED for (int w = 0; w < box.columns;) {
                Tile tile = tile_in(grid, box.n + n, box.d + d, box.h + h, box.w + w);
                const int count = min(min(box.columns - w, tile.in_line), STAGED_TILES);
                Window window = open_window(args, region_of(args, tile, count, in_channel, in_channels), staged);
                ROLLED for (int i = 0; i < count; i++, w++, tiles++, tile.w += (long)TILE_W * DILATION_W, move_to_next_tile(&window)) {
                    transform_window(window, in_channels, inputs + tiles * TILE_PITCH, INPUTS_PITCH);
                    transform_gradients(args, tile, out_channel, out_channels, gradients + tiles * VECTORS);
                }
            }
    return tiles;
}

inline Ahead ahead_of_tiles(const ConvArgs args, const Grid grid, const Box box, int in_channel, int in_channels, int out_channel,
                            int out_channels, int calls) {
    const Tile tile = tile_in(grid, box.n, box.d, box.h, box.w);
    const Box outputs = {tile.n, tile.d, tile.h, tile.w, 1, box.planes * TILE_D, box.rows * TILE_H, box.columns * TILE_W};
    Region window = region_of(args, tile, box.columns, in_channel, in_channels);
    window.planes += (box.planes - 1) * TILE_D * STRIDE_D, window.rows += (box.rows - 1) * TILE_H * STRIDE_H;
    return ahead_of(args, window, outputs, (int3)(DILATION_D, DILATION_H, DILATION_W), out_channel, out_channels, calls);
}

// Hands over the taps of one segment, from the entry `first` on.
inline void transform_totals(const Result result, global vector *partials, const Entry first, const global vector *totals) {
    vector halfway[PRODUCTS_W][PRODUCTS_D][SEGMENT_TAPS_H];
    ROLLED for (int j = 0; j < PRODUCTS_W; j++)
        ROLLED for (int q = 0; q < PRODUCTS_D; q++) {
            vector column[PRODUCTS_H];
            UNROLL for (int i = 0; i < PRODUCTS_H; i++) column[i] = totals[PRODUCT(q, i, j) * TOTALS_PITCH];
            weight_along_h(column, halfway[j][q]);
        }
    ROLLED for (int r = 0; r < SEGMENT_TAPS_H; r++) {
        vector pillars[PRODUCTS_W][SEGMENT_TAPS_D];
        UNROLL for (int j = 0; j < PRODUCTS_W; j++) {
            vector pillar[PRODUCTS_D];
            UNROLL for (int q = 0; q < PRODUCTS_D; q++) pillar[q] = halfway[j][q][r];
            weight_along_d(pillar, pillars[j]);
        }
        ROLLED for (int q = 0; q < SEGMENT_TAPS_D; q++) {
            vector row[PRODUCTS_W], taps[SEGMENT_TAPS_W];
            UNROLL for (int j = 0; j < PRODUCTS_W; j++) row[j] = pillars[j][q];
            weight_along_w(row, taps);
            Entry e = {first.group, first.k, first.c, first.r + q * TAPS_H + r * PHASES, first.s};
            ROLLED for (int s = 0; s < SEGMENT_TAPS_W; s++, e.s += PHASES)
                if (PHASES == 1 || (e.r < TAPS_H && e.s < TAPS_W)) hand_over(result, partials, e, taps[s]);
        }
    }
}

WORKER conv(TASK_PARAMETERS) {
    const ConvArgs args = CONV_ARGS;
    const Result result = RESULT;
    const Grid grid = grid_of(args);
    const Box all_tiles = {0, 0, 0, 0, args.batch, grid.deep, grid.down, grid.across};
    global acc_t *inputs = OWN_SLAB;
    global vector *gradients = (global vector *)(inputs + PRODUCTS * INPUTS_PITCH), *totals = gradients + PRODUCTS * GRADIENTS_PITCH;
    global acc_t *window = (global acc_t *)(totals + PRODUCTS * TOTALS_PITCH);
    // Channels beyond the last are multiplied too, and denormals there would be slow.
    clear(inputs, PRODUCTS * INPUTS_PITCH);
    clear(window, inputs + slab_size - window);
    FOR_EACH_TASK(task) {
        const uint split = task / PARTS, group = task % PARTS / (BLOCK_CHUNKS * SLICES);
        const int first_k = task % BLOCK_CHUNKS * CHUNK_BLOCKS * BLOCK, channels = min(OUT_C - first_k, CHUNK_BLOCKS * BLOCK);
        const int first_c = task / BLOCK_CHUNKS % SLICES * STAGED_C, present = min(IN_C - first_c, STAGED_C);
        const int passes = CEIL_DIV((SEGMENTS - 1) * STAGED_C + present, COLUMNS);
        bool is_first = true;
        FOR_EACH_BOX(index, split) {
            const int tiles = transform_box(args, grid, BOX_IN(all_tiles, index), group * IN_C + first_c, present,
                                            group * OUT_C + first_k, channels, window, inputs, gradients);
            Ahead ahead = ahead_of_tiles(args, grid, BOX_IN(all_tiles, index + 1), group * IN_C + first_c, present,
                                         group * OUT_C + first_k, channels, PRODUCTS * passes);
            ROLLED for (int product = 0; MOSTLY(product < PRODUCTS); product++)
                ROLLED for (int j = 0; j < passes; j++) {
                    fetch_some(&ahead);
                    ROLLED for (int block = 0; block * BLOCK < channels; block++)
                        add_products(totals + product * TOTALS_PITCH + (j * CHUNK_BLOCKS + block) * BLOCK_ACCS, is_first,
                                     inputs + product * INPUTS_PITCH + j * COLUMNS, 0, TILE_PITCH,
                                     gradients + product * GRADIENTS_PITCH + block * PANEL, tiles);
                }
            is_first = false;
        }

        ROLLED for (uint k = 0; k < channels; k += LANES)
            ROLLED for (int segment = 0; segment < SEGMENTS; segment++)
                ROLLED for (uint c = 0, column = segment * STAGED_C; c < present; c++, column++) {
                    const Entry e = {group, first_k + k, first_c + c, SEGMENT_PLANE(segment) * TAPS_H + SEGMENT_ROW(segment), SEGMENT_COLUMN(segment)};
                    transform_totals(result, OWN_PARTIALS(split), e, totals + (column / COLUMNS * CHUNK_BLOCKS + k / BLOCK) * BLOCK_ACCS
                                                                     + column % COLUMNS * VECTORS + k % BLOCK / LANES);
                }
    }
}
