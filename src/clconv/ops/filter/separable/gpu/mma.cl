// A blur of bytes on tensor cores: each pass is an integer product with a banded Toeplitz matrix of taps. A
// work-group goes down a band, 16 rows at a step, and stages them in local memory, double-buffered and with the
// channels apart. A warp owns 16 pixels of those rows. The horizontal pass's accumulators stay in registers and
// become the operand of the vertical pass: mma.py permutes each matrix to suit the lanes in which the values already
// lie.
//
// Expects words.cl's macros, the matrix unit's, WARPS, Y_RADIUS and X_RADIUS (multiples of 8), and SPLIT. With
// SPLIT, each tap is split into a high byte and a signed low byte; without, the taps are the ones of an exact box.
// The results of the horizontal pass always have two bytes.

#include "../../../common/matrix/fragments.cl"
#include "words.cl"

#define THREADS (WARP * WARPS)
#define X_BLOCKS (1 + X_RADIUS / 8)
#define Y_BLOCKS (1 + Y_RADIUS / 8)
#define QUADS (4 * WARPS + X_RADIUS / 2)  // of four pixels, in a staged row
#define PITCH ((QUADS + 7) / 16 * 16 + 8)  // four rows then fall on different banks
// A work-item stages SHARE quads of one row, STRIDE apart.
#define STRIDE (2 * WARPS)
#define SHARE ((QUADS + STRIDE - 1) / STRIDE)
#define HIGH 0
#define LOW 1

// acc += band * values, over `blocks` blocks of 16 terms.
inline void multiply(uint acc[4], const uint band[][2], const uint *values, int blocks, bool band_is_signed) {
    UNROLL for (int b = 0; b + 1 < blocks; b += 2) {
        const uint a[4] = {band[b][0], band[b][1], band[b + 1][0], band[b + 1][1]};
        mma_bytes(acc, a, values[b], values[b + 1], band_is_signed);
    }
    if (blocks % 2) mma_bytes_k16(acc, band[blocks - 1], values[blocks - 1], band_is_signed);
}

// Four pixels near a border, from `x` on. `columns` holds their sources.
inline void gather_quad(const Plane p, const global input_t *row, index_t x, const local index_t *columns, uint *words) {
    if (x >= 0 && x + 4 <= p.x.length) {
        load_words(row + x * CHANNELS, CHANNELS, words);
        return;
    }
    UNROLL for (int pixel = 0; pixel < 4; pixel++) {
        const index_t from = columns[pixel];
        if (from < 0) continue;
        if (CHANNELS == 4) load_words(row + from * 4, 1, words + pixel);
        else UNROLL for (int c = 0; c < CHANNELS; c++) {
            const int at = pixel * CHANNELS + c;
            words[at / 4] = permute(words[at / 4], row[from * CHANNELS + c], 0x3210 + ((4 - at % 4) << 4 * (at % 4)));
        }
    }
}

// A work-item's quads of the row at `position`, from `quad` on. The staged row starts at pixel `first`.
inline void load_share(const Plane p, const global input_t *image, uint fill_word, index_t position, index_t first,
                       int quad, const local index_t *columns, bool prefetches, uint *words) {
    const index_t y = source(p.y, position), x = first + 4 * quad;
    const global input_t *row = image + y * p.input_row;
    if (y >= 0 && first >= 0 && first + 4 * QUADS <= p.x.length) {
        const global input_t *from = row + x * CHANNELS, *later = from + 16 * p.input_row;
        UNROLL for (int i = 0; i < SHARE; i++) {
            if ((i + 1) * STRIDE > QUADS && quad + i * STRIDE >= QUADS) continue;
            load_words(from + i * STRIDE * 4 * CHANNELS, CHANNELS, words + i * CHANNELS);
            if (prefetches && y + 16 < p.y.length) prefetch_line(later + i * STRIDE * 4 * CHANNELS);
        }
        return;
    }
    UNROLL for (int w = 0; w < SHARE * CHANNELS; w++) words[w] = fill_word;
    if (y >= 0) UNROLL for (int i = 0; i < SHARE; i++)
        if (quad + i * STRIDE < QUADS)
            gather_quad(p, row, (int)opaque(x) + 4 * i * STRIDE, columns + 4 * (quad + i * STRIDE), words + i * CHANNELS);
}

// Channel c of four pixels.
inline uint channel_of(const uint *words, int c) {
    if (CHANNELS == 1) return words[0];
    if (CHANNELS == 2) return permute(words[0], words[1], 0x6420 + 0x1111 * c);
    if (CHANNELS == 3) return permute(permute(words[0], words[1], c == 0 ? 0x630 : c == 1 ? 0x741 : 0x52), words[2],
                                      c == 0 ? 0x5210 : c == 1 ? 0x6210 : 0x7410);
    const uint pairs = c < 2 ? 0x5140 : 0x7362;
    return permute(permute(words[0], words[1], pairs), permute(words[2], words[3], pairs), c % 2 ? 0x7632 : 0x5410);
}

// A result has its byte at RESULT_BYTE. With SPLIT a total is in 8.24 fixed point, and half a unit too high;
// without, it is a float of 2^23 plus the sum.
#define RESULT_BYTE (SPLIT ? 3 : 0)
inline float sum_of(uint total) { return SPLIT ? total * 0x1p-24f - 0.5f : as_float(total) - 0x1p23f; }
inline uint inner_result(const Plane p, uint total) { return SPLIT ? total : bits_of(inner_mean(p, sum_of(total))); }
inline uint edge_result(uint total, float count) {
    return bits_of(quick_mean(sum_of(total), count, reciprocal(count))) << 8 * RESULT_BYTE;
}

// Writes the first `wanted` bytes of a lane's four pixels. Every lane of the warp must call it.
inline void store_quad(global output_t *to, const uint *words, index_t wanted) {
    if (CHANNELS != 3 || OUTPUT_ALIGNMENT < 16) {
        if (wanted > 0) store_words(to, words, CHANNELS, wanted);
        return;
    }
    // Stores of 12 bytes would write each sector three times, so three lanes write the 48 bytes of four.
    const uint place = get_local_id(0) % 4;
    uint both[6], gathered[4];
    UNROLL for (int w = 0; w < 3; w++) both[w] = words[w], both[3 + w] = from_next_lane(words[w]);
    UNROLL for (int w = 0; w < 4; w++) gathered[w] = place == 0 ? both[w] : place == 1 ? both[w + 1] : both[w + 2];
    if (wanted > 0 && place < 3) store_words(to + 4 * place, gathered, 4, 16);
}

// With SPLIT, a scale brings the sum of that axis's taps to 2^24.
kernel MATRIX_KERNEL __attribute__((reqd_work_group_size(THREADS, 1, 1)))
void banded(PLANE_PARAMETERS, const global uint *restrict bands, uint y_scale, uint x_scale, uint fill_word, int rows) {
    local uint staged[2][CHANNELS][16][PITCH] __attribute__((aligned(16)));
    // Tables that the borders need at every step. In global memory, the stream of pixels would evict them from
    // cache.
    local index_t columns[4 * QUADS];
    local float column_divisors[16 * WARPS];
    const Plane p = PLANE;
    const Tile t = own_tile(p, rows, 16 * WARPS, p.x.length);
    const uint thread = get_local_id(0), warp = thread / WARP, lane = thread % WARP;
    const uint own_row = thread / 8 % 16, own_quad = thread % 8 + thread / 128 * 8, own_pixel = 16 * warp + run_start(lane, 4);
    const index_t first = t.left - X_RADIUS, x = t.left + own_pixel;
    const int steps = (min((index_t)rows, p.y.length - t.top) + 15) / 16 + Y_BLOCKS - 1;
    const global input_t *image = p.input + t.plane * p.input_plane;
    global output_t *to = p.output + t.plane * p.output_plane + x * CHANNELS;
    if (first < 0 || first + 4 * QUADS > p.x.length) {
        for (int i = thread; i < 4 * QUADS; i += THREADS) columns[i] = source(p.x, first + i);
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    uint quads[SHARE * CHANNELS] = {0};
    load_share(p, image, fill_word, t.top - Y_RADIUS + (int)own_row, first, own_quad, columns, steps > 1, quads);
    if (thread < 16 * WARPS) column_divisors[thread] = divisor(p.x, t.left + thread);
    const float inner_divisor = divisor(p.y, p.y.head);
    const bool columns_lose_taps = in_margin(p.x, x, x + 4);

    uint across[1 + SPLIT][X_BLOCKS][2], down[1 + SPLIT][Y_BLOCKS][2];
    bands += lane;
    UNROLL for (int part = 0; part <= SPLIT; part++) {
        UNROLL for (int i = 0; i < 2 * X_BLOCKS; i++, bands += 32) across[part][i / 2][i % 2] = *bands;
        UNROLL for (int i = 0; i < 2 * Y_BLOCKS; i++, bands += 32) down[part][i / 2][i % 2] = *bands;
    }
    // For each channel, each half of the warp's pixels and each byte of the sums: the latest blocks of rows.
    uint lines[CHANNELS][2][2][Y_BLOCKS] = {0};

    ROLLED for (int step = 0; step < steps; step++) {
        UNROLL for (int i = 0; i < SHARE; i++)
            if ((i + 1) * STRIDE <= PITCH || own_quad + i * STRIDE < QUADS) UNROLL for (int c = 0; c < CHANNELS; c++)
                staged[step & 1][c][own_row][own_quad + i * STRIDE] = channel_of(quads + i * CHANNELS, c);
        // Software pipelining: loads the next step's input into registers, and prefetches the one after it into L2.
        const index_t next = t.top - Y_RADIUS + 16 * (step + 1) + (int)own_row;
        if (step + 1 < steps) load_share(p, image, fill_word, next, first, own_quad, columns, step + 2 < steps, quads);
        barrier(CLK_LOCAL_MEM_FENCE);

        UNROLL for (int c = 0; c < CHANNELS; c++) {
            uint acc[2][4];
            UNROLL for (int eight = 0; eight < 2; eight++) {
                const local uint *row = staged[step & 1][c][acc_row(lane, acc_index(eight, 0))] + 4 * warp;
                uint values[X_BLOCKS], high[4] = {0}, low[4] = {0};
                UNROLL for (int b = 0; b + 1 < X_BLOCKS; b += 2) {
                    const uint2 pair = ((const local uint2 *)row)[2 * b + operand_word(lane)];
                    values[b] = pair.x, values[b + 1] = pair.y;
                }
                if (X_BLOCKS % 2) values[X_BLOCKS - 1] = row[4 * (X_BLOCKS - 1) + operand_word(lane)];
                multiply(high, across[HIGH], values, X_BLOCKS, false);
                if (SPLIT) multiply(low, across[SPLIT], values, X_BLOCKS, true);
                UNROLL for (int i = 0; i < 4; i++)
                    acc[eight][i] = SPLIT ? high[i] * (x_scale << 8) + (low[i] * x_scale + 0x8000) : high[i];
            }
            UNROLL for (int side = 0; side < 2; side++) {
                const uint upper = permute(acc[0][2 * side], acc[0][2 * side + 1], SPLIT ? 0x7362 : 0x5140);
                const uint lower = permute(acc[1][2 * side], acc[1][2 * side + 1], SPLIT ? 0x7362 : 0x5140);
                UNROLL for (int part = HIGH; part <= LOW; part++) {
                    uint *line = lines[c][side][part];
                    UNROLL for (int b = 0; b + 1 < Y_BLOCKS; b++) line[b] = line[b + 1];
                    line[Y_BLOCKS - 1] = permute(upper, lower, part == HIGH ? 0x7632 : 0x5410);
                }
            }
        }
        if (step < Y_BLOCKS - 1) continue;

        // For the lane's two rows, its four pixels. The product of the two low bytes is too small to matter.
        uint totals[2][4 * CHANNELS];
        UNROLL for (int c = 0; c < CHANNELS; c++)
            UNROLL for (int side = 0; side < 2; side++) {
                uint high[4] = {0}, low[4] = {0};
                multiply(high, down[HIGH], lines[c][side][HIGH], Y_BLOCKS, false);
                if (!SPLIT) UNROLL for (int i = 0; i < 4; i++) low[i] = high[i] * 256 + 0x4B000000;
                multiply(low, down[HIGH], lines[c][side][LOW], Y_BLOCKS, false);
                if (SPLIT) multiply(low, down[SPLIT], lines[c][side][HIGH], Y_BLOCKS, true);
                UNROLL for (int i = 0; i < 4; i++)
                    totals[i / 2][(2 * side + i % 2) * CHANNELS + c] =
                        SPLIT ? high[i] * (y_scale << 8) + (low[i] * y_scale + 0x800000) : low[i];
            }
        const index_t top = t.top + 16 * (step - Y_BLOCKS + 1);
        const bool rows_lose_taps = in_margin(p.y, top, top + 16);
        UNROLL for (int eight = 0; eight < 2; eight++) {
            const index_t y = top + acc_row(lane, acc_index(eight, 0));
            uint *results = totals[eight], words[CHANNELS];
            if (rows_lose_taps || columns_lose_taps) {
                const float row_divisor = rows_lose_taps ? divisor(p.y, y) : inner_divisor;
                UNROLL for (int i = 0; i < 4 * CHANNELS; i++)
                    results[i] = edge_result(results[i], row_divisor * column_divisors[own_pixel + i / CHANNELS]);
            } else {
                UNROLL for (int i = 0; i < 4 * CHANNELS; i++) results[i] = inner_result(p, results[i]);
            }
            UNROLL for (int w = 0; w < CHANNELS; w++) words[w] = pick_bytes(results + 4 * w, RESULT_BYTE);
            store_quad(to + y * p.output_row, words, y < p.y.length ? (p.x.length - x) * CHANNELS : 0);
        }
    }
}
