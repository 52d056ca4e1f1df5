// A blur of bytes on tensor cores: each pass multiplies by a banded matrix of taps, in integers.
// A group owns a band of rows, and goes down it 16 rows at a step, staging each channel apart in local memory.
// A warp owns 16 pixels of those rows. What it sums across stays in its registers, as the operand of the pass
// downwards: banded.py orders each matrix to suit the places where the values already lie.
// With SPLIT, taps are a high and a signed low byte. Sums across are always two bytes.

#define THREADS (32 * WARPS)
#define X_BLOCKS (1 + X_RADIUS / 8)
#define Y_BLOCKS (1 + Y_RADIUS / 8)
#define QUADS (4 * WARPS + X_RADIUS / 2)  // of four pixels, in a staged row
#define PITCH ((QUADS + 7) / 16 * 16 + 8)  // four rows then fall on different banks
#define SHARE ((16 * QUADS + THREADS - 1) / THREADS)
#define HIGH 0
#define LOW 1

// sums += band * values, over `blocks` blocks of 16 terms.
inline void multiply(uint sums[4], const uint band[][2], const uint *values, int blocks, bool band_is_signed) {
    UNROLL for (int b = 0; b + 1 < blocks; b += 2)
        mma32(sums, band[b][0], band[b][1], band[b + 1][0], band[b + 1][1], values[b], values[b + 1], band_is_signed);
    if (blocks % 2) mma16(sums, band[blocks - 1][0], band[blocks - 1][1], values[blocks - 1], band_is_signed);
}

inline void load_quad(const Plane p, const global input_t *image, uint fill_word, index_t position, index_t x,
                      uint words[CHANNELS]) {
    const index_t y = source(p.y, position);
    const global input_t *row = image + y * p.input_row;
    if (y >= 0 && x >= 0 && x + 4 <= p.x.length) {
        load_words(row + x * CHANNELS, CHANNELS, words);
        return;
    }
    UNROLL for (int w = 0; w < CHANNELS; w++) words[w] = fill_word;
    if (y < 0 || x >= p.x.length + X_RADIUS) return;
    UNROLL for (int pixel = 0; pixel < 4; pixel++) {
        const index_t from = source(p.x, x + pixel);
        if (from < 0) continue;
        if (CHANNELS == 4) load_words(row + from * 4, 1, words + pixel);
        else UNROLL for (int c = 0; c < CHANNELS; c++) {
            const int at = pixel * CHANNELS + c;
            words[at / 4] = permute(words[at / 4], row[from * CHANNELS + c], 0x3210 + ((4 - at % 4) << 4 * (at % 4)));
        }
    }
}

// Asks for 16 rows of a strip, so that they are in the cache when their step comes.
inline void prefetch_rows(const Plane p, const global input_t *image, index_t top, index_t first) {
    const int share = THREADS / 16, thread = get_local_id(0);
    const index_t y = clamp(top + thread / share, (index_t)0, p.y.length - 1);
    UNROLL for (int i = 0; i < 4 * QUADS * CHANNELS; i += 64 * share) {
        const int at = i + thread % share * 64;
        if (at < 4 * QUADS * CHANNELS)
            prefetch_line(image + y * p.input_row + clamp(first * CHANNELS + at, (index_t)0, p.x.length * CHANNELS - 1));
    }
}

// Channel c of four pixels.
inline uint channel_of(const uint words[CHANNELS], int c) {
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
    return bits_of(quick_mean(sum_of(total), count, 1 / count)) << 8 * RESULT_BYTE;
}

// With SPLIT, a scale brings the sum of that axis's taps to 2^24.
kernel __attribute__((reqd_work_group_size(THREADS, 1, 1)))
void banded(PLANE_PARAMETERS, const global uint *restrict bands, uint y_scale, uint x_scale, uint fill_word, int rows) {
    local uint staged[2][CHANNELS][16][PITCH] __attribute__((aligned(16)));
    const Plane p = PLANE;
    const uint thread = get_local_id(0), warp = thread / 32, lane = thread % 32, group = get_group_id(0);
    const uint strips = (p.x.length + 16 * WARPS - 1) / (16 * WARPS), band_count = (p.y.length + rows - 1) / rows;
    // The strips at the two borders are slower, so they start first.
    const uint outer = min(strips, 2u), outer_groups = get_num_groups(0) / strips * outer;
    const uint band = group < outer_groups ? group / outer : (group - outer_groups) / (strips - 2);
    const uint strip = group < outer_groups ? group % outer * (strips - 1) : 1 + (group - outer_groups) % (strips - 2);
    const index_t left = (index_t)strip * 16 * WARPS, top = (index_t)(band % band_count) * rows;
    const index_t plane = band / band_count, x = left + 16 * warp + lane % 4 * 4;
    const int steps = (min((index_t)rows, p.y.length - top) + 15) / 16 + Y_BLOCKS - 1;
    const global input_t *image = p.input + plane * p.input_plane;

    uint across[1 + SPLIT][X_BLOCKS][2], down[1 + SPLIT][Y_BLOCKS][2];
    bands += lane;
    UNROLL for (int part = 0; part <= SPLIT; part++) {
        UNROLL for (int i = 0; i < 2 * X_BLOCKS; i++, bands += 32) across[part][i / 2][i % 2] = *bands;
        UNROLL for (int i = 0; i < 2 * Y_BLOCKS; i++, bands += 32) down[part][i / 2][i % 2] = *bands;
    }
    // For each channel, each half of the warp's pixels and each byte of the sums: the latest blocks of rows.
    uint lines[CHANNELS][2][2][Y_BLOCKS] = {0};
    uint quads[SHARE][CHANNELS];

    ROLLED for (int step = -1; step < steps; step++) {
        if (step >= 0) {
            UNROLL for (int i = 0; i < SHARE; i++) {
                const uint quad = thread + i * THREADS;
                if (quad < 16 * QUADS) UNROLL for (int c = 0; c < CHANNELS; c++)
                    staged[step & 1][c][quad / QUADS][quad % QUADS] = channel_of(quads[i], c);
            }
        }
        // The next step's input travels during this one.
        const index_t next = top - Y_RADIUS + 16 * (step + 1), first = left - X_RADIUS;
        const bool is_inside = next >= 0 && next + 16 <= p.y.length && first >= 0 && first + 4 * QUADS <= p.x.length;
        if (step + 1 < steps && is_inside) {
            const global input_t *corner = image + next * p.input_row + first * CHANNELS;
            UNROLL for (int i = 0; i < SHARE; i++) {
                const int quad = thread + i * THREADS;
                if (quad < 16 * QUADS) load_words(corner + (quad / QUADS * p.input_row + quad % QUADS * 4 * CHANNELS), CHANNELS, quads[i]);
            }
        } else if (step + 1 < steps) {
            UNROLL for (int i = 0; i < SHARE; i++) {
                const int quad = anew(thread) + i * THREADS;
                if (quad < 16 * QUADS) load_quad(p, image, fill_word, next + quad / QUADS, first + quad % QUADS * 4, quads[i]);
            }
        }
        if (AHEAD && step + 1 + AHEAD < steps) prefetch_rows(p, image, next + 16 * AHEAD, first);
        if (step < 0) continue;
        barrier(CLK_LOCAL_MEM_FENCE);

        UNROLL for (int c = 0; c < CHANNELS; c++) {
            uint sums[2][4];
            UNROLL for (int eight = 0; eight < 2; eight++) {
                const local uint *row = staged[step & 1][c][8 * eight + lane / 4] + 4 * warp;
                uint values[X_BLOCKS], high[4] = {0}, low[4] = {0};
                UNROLL for (int b = 0; b + 1 < X_BLOCKS; b += 2) {
                    const uint2 pair = ((const local uint2 *)row)[2 * b + lane % 4];
                    values[b] = pair.x, values[b + 1] = pair.y;
                }
                if (X_BLOCKS % 2) values[X_BLOCKS - 1] = row[4 * (X_BLOCKS - 1) + lane % 4];
                multiply(high, across[HIGH], values, X_BLOCKS, false);
                if (SPLIT) multiply(low, across[SPLIT], values, X_BLOCKS, true);
                UNROLL for (int i = 0; i < 4; i++)
                    sums[eight][i] = SPLIT ? high[i] * (x_scale << 8) + (low[i] * x_scale + 0x8000) : high[i];
            }
            UNROLL for (int side = 0; side < 2; side++) {
                const uint upper = permute(sums[0][2 * side], sums[0][2 * side + 1], SPLIT ? 0x7362 : 0x5140);
                const uint lower = permute(sums[1][2 * side], sums[1][2 * side + 1], SPLIT ? 0x7362 : 0x5140);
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
        const index_t block_top = top + 16 * (step - Y_BLOCKS + 1);
        const bool loses_taps = in_margin(p.y, block_top, block_top + 16) || in_margin(p.x, x, x + 4);
        UNROLL for (int eight = 0; eight < 2; eight++) {
            const index_t y = block_top + 8 * eight + lane / 4;
            if (y >= p.y.length || x >= p.x.length) continue;
            uint *results = totals[eight];
            if (loses_taps) {
                const index_t column = x + anew(0);
                UNROLL for (int i = 0; i < 4 * CHANNELS; i++)
                    results[i] = edge_result(results[i], divisor(p.y, y) * divisor(p.x, column + i / CHANNELS));
            } else {
                UNROLL for (int i = 0; i < 4 * CHANNELS; i++) results[i] = inner_result(p, results[i]);
            }
            global output_t *to = p.output + plane * p.output_plane + y * p.output_row + x * CHANNELS;
            uint words[CHANNELS];
            UNROLL for (int w = 0; w < CHANNELS; w++) words[w] = pick_bytes(results + 4 * w, RESULT_BYTE);
            store_words(to, words, CHANNELS, (p.x.length - x) * CHANNELS);
        }
    }
}
