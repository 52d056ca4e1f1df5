// The weight gradient by Winograd's method: the forward transforms, run backward from the outputs to the weights.
//
// A task has STAGED_C input channels and CHUNK_BLOCKS blocks of output channels. All of it happens in the worker's slab:
//
//     input windows   -> inputs [product][tile][channel]                    for each box of tiles
//     gradient tiles  -> gradients [product][block][tile][vector]
//     inputs times gradients, summed over the tiles -> totals [product]     a GEMM for each of the PRODUCTS
//     totals          -> weights                                            once
//
// Expects the transforms as functions, the tile's sizes (TILE_*, WINDOW_*, PRODUCTS_*), the register block (COLUMNS,
// VECTORS) and the slab's pitches, from winograd.py.

#include "../../forward/cpu/stage.cl"
#include "outer_products.cl"

#define PRODUCTS (PRODUCTS_H * PRODUCTS_W)
#define BLOCK_CHUNKS CEIL_DIV(CEIL_DIV(OUT_C, BLOCK), CHUNK_BLOCKS)
#define SLICES CEIL_DIV(IN_C, STAGED_C)
#define PARTS (GROUPS * BLOCK_CHUNKS * SLICES)

inline void transform_window(const global acc_t *from, long row_pitch, int channels, global acc_t *to) {
    ROLLED for (int c = 0; c < channels; c += LANES) {
        vector halfway[WINDOW_H][PRODUCTS_W];
        ROLLED for (int i = 0; i < WINDOW_H; i++) {
            vector row[WINDOW_W];
            UNROLL for (int j = 0; j < WINDOW_W; j++) row[j] = read_vector(from + i * row_pitch + j * STAGED_C + c);
            input_along_w(row, halfway[i]);
        }
        ROLLED for (int j = 0; j < PRODUCTS_W; j++) {
            vector column[WINDOW_H], spectrum[PRODUCTS_H];
            UNROLL for (int i = 0; i < WINDOW_H; i++) column[i] = halfway[i][j];
            input_along_h(column, spectrum);
            UNROLL for (int i = 0; i < PRODUCTS_H; i++) write_vector(spectrum[i], to + (j * PRODUCTS_H + i) * INPUTS_PITCH + c);
        }
    }
}

inline void transform_gradients(const ConvArgs args, int n, int h, int w, int channel, int channels, global vector *to) {
    const global data_t *corner = place_at(args, n, h, w).y;
    ROLLED for (uint k = 0; k < CEIL_DIV(channels, BLOCK) * BLOCK; k += LANES) {
        vector halfway[TILE_H][PRODUCTS_W];
        ROLLED for (int i = 0; i < TILE_H; i++) {
            const int present = h + i < args.out_h && k < channels ? args.out_w - w : 0;
            vector row[TILE_W];
            UNROLL for (int j = 0; j < TILE_W; j++)
                row[j] = j < present ? gradient_at(args, corner + i * args.y_h + j * args.y_w, channel + k, channels - k) : (vector)0;
            gradient_along_w(row, halfway[i]);
        }
        global vector *own = to + k / BLOCK * PANEL + k % BLOCK / LANES;
        ROLLED for (int j = 0; j < PRODUCTS_W; j++) {
            vector column[TILE_H], spectrum[PRODUCTS_H];
            UNROLL for (int i = 0; i < TILE_H; i++) column[i] = halfway[i][j];
            gradient_along_h(column, spectrum);
            UNROLL for (int i = 0; i < PRODUCTS_H; i++) own[(j * PRODUCTS_H + i) * GRADIENTS_PITCH] = spectrum[i];
        }
    }
}

inline void transform_totals(const Result result, global vector *partials, Entry e, const global vector *totals) {
    vector halfway[PRODUCTS_W][TAPS_H];
    ROLLED for (int j = 0; j < PRODUCTS_W; j++) {
        vector column[PRODUCTS_H];
        UNROLL for (int i = 0; i < PRODUCTS_H; i++) column[i] = totals[(j * PRODUCTS_H + i) * TOTALS_PITCH];
        weight_along_h(column, halfway[j]);
    }
    ROLLED for (e.r = 0; e.r < TAPS_H; e.r++) {
        vector row[PRODUCTS_W], taps[TAPS_W];
        UNROLL for (int j = 0; j < PRODUCTS_W; j++) row[j] = halfway[j][e.r];
        weight_along_w(row, taps);
        ROLLED for (e.s = 0; e.s < TAPS_W; e.s++) hand_over(result, partials, e, taps[e.s]);
    }
}

WORKER conv(TASK_PARAMETERS) {
    const ConvArgs args = CONV_ARGS;
    const Result result = RESULT;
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
        bool is_first = true;
        FOR_EACH_BOX(index, split) {
            const Box box = BOX_AT(args, index);
            const int across = CEIL_DIV(box.columns, TILE_W), columns = WINDOW_W + (across - 1) * TILE_W * STRIDE_W;
            int tiles = 0;
            ROLLED for (int n = box.n; n < box.n + box.images; n++)
                ROLLED for (int h = box.h; h < box.h + box.rows; h += TILE_H) {
                    const Region strip = {n, group * IN_C + first_c, present, (long)h * STRIDE_H - args.pad_top,
                                          (long)box.w * STRIDE_W - args.pad_left, WINDOW_H, columns};
                    stage(args, strip, window, columns * STAGED_C);
                    ROLLED for (int i = 0; i < across; i++, tiles++) {
                        transform_window(window + i * TILE_W * STRIDE_W * STAGED_C, columns * STAGED_C, present, inputs + tiles * TILE_PITCH);
                        transform_gradients(args, n, h, box.w + i * TILE_W, group * OUT_C + first_k, channels, gradients + tiles * VECTORS);
                    }
                }
            ROLLED for (int product = 0; product < PRODUCTS; product++)
                ROLLED for (int j = 0; j * COLUMNS < present; j++)
                    ROLLED for (int block = 0; block * BLOCK < channels; block++)
                        add_products(totals + product * TOTALS_PITCH + (j * CHUNK_BLOCKS + block) * BLOCK_ACCS, is_first,
                                     inputs + product * INPUTS_PITCH + j * COLUMNS, 0, TILE_PITCH,
                                     gradients + product * GRADIENTS_PITCH + block * PANEL, tiles);
            is_first = false;
        }

        ROLLED for (uint k = 0; k < channels; k += LANES)
            ROLLED for (uint c = 0; c < present; c++) {
                const Entry e = {group, first_k + k, first_c + c, 0, 0};
                transform_totals(result, OWN_PARTIALS(split), e,
                                 totals + (c / COLUMNS * CHUNK_BLOCKS + k / BLOCK) * BLOCK_ACCS + c % COLUMNS * VECTORS + k % BLOCK / LANES);
            }
    }
}
