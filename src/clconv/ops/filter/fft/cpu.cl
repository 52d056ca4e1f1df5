// Overlap-save on a CPU. A task takes one pair of tiles from the input to the output, within its worker's slab.
//
// The slab is a row of *strips*, each LANES columns wide, whose elements are vectors. So the transforms along y and z
// need no shuffles. For those along x, LANES rows at a time are transposed into a line that stays in the first cache,
// where they are transformed, multiplied by the spectrum, and transformed back.
//
// Lengths are arguments, so one kernel serves every size. Expects what transforms.cl and workers.cl do.

#include "../../common/cpu/quads.cl"
#include "transforms.cl"

// The passes of one axis. `radices` has a byte for each, with the first in the lowest, and `reversed` the other order.
typedef struct { ulong radices, reversed; long length, roots; } Passes;

typedef struct {
    Passes z, y, x;
    // In vectors. They are odd, so that neighbouring planes and strips use different sets of a cache.
    long plane_pitch, strip_pitch;
} Slab;

// How many rows ahead the copies prefetch.
#define AHEAD 4

inline void butterfly_at(global Complex *z, long stride, int radix, int span, int k, const global acc2 *roots, int length, bool is_inverse) {
    Complex v[MOST_RADIX];
    UNROLL for (int q = 0; q < radix; q++) v[q] = z[q * stride];
    twiddled_butterfly(v, radix, span, k, roots, length, is_inverse);
    UNROLL for (int q = 0; q < radix; q++) z[q * stride] = v[q];
}

inline void pass(global Complex *z, long step, int radix, int span, const global acc2 *roots, int length, bool is_inverse) {
    if (span == 1) {
        ROLLED for (int first = 0; first < length; first += radix)
            butterfly_at(z + first * step, step, radix, 1, 0, roots, length, is_inverse);
        return;
    }
    ROLLED for (int first = 0; first < length; first += radix * span)
        ROLLED for (int k = 0; k < span; k++)
            butterfly_at(z + (first + k) * step, span * step, radix, span, k, roots, length, is_inverse);
}

inline void any_pass(global Complex *z, long step, int radix, int span, const global acc2 *roots, int length, bool is_inverse) {
#define PASS_OF(r) case r: pass(z, step, r, span, roots, length, is_inverse); break;
    switch (radix) { PASS_OF(2) PASS_OF(3) PASS_OF(4) PASS_OF(5) PASS_OF(6) PASS_OF(8) }
}

// The passes of a line whose elements lie `step` apart, down to blocks of `block` elements.
static __attribute__((noinline, min_vector_width(512)))
void forward(global Complex *z, long step, ulong radices, int length, const global acc2 *roots, int block) {
    ROLLED for (int span = length; span > block; radices >>= 8) {
        span /= (int)(radices & 255);
        any_pass(z, step, radices & 255, span, roots, length, false);
    }
}

static __attribute__((noinline, min_vector_width(512)))
void inverse(global Complex *z, long step, ulong reversed, int length, const global acc2 *roots, int block) {
    ROLLED for (int span = block; span < length; span *= reversed & 255, reversed >>= 8)
        any_pass(z, step, reversed & 255, span, roots, length, true);
}

// The last pass of the forward transform, the product with the spectrum, and the first pass of the inverse.
inline void multiply(global Complex *line, const global Complex *spectrum, int radix, int length) {
    ROLLED for (int first = 0; first < length; first += radix) {
        Complex v[MOST_RADIX];
        UNROLL for (int q = 0; q < radix; q++) v[q] = line[first + q];
        butterfly(v, radix);
        UNROLL for (int q = 0; q < radix; q++) v[q] = times(conjugate(v[q]), spectrum[first + q]);
        butterfly(v, radix);
        UNROLL for (int q = 0; q < radix; q++) line[first + q] = v[q];
    }
}

// Transposes the real and the imaginary parts of LANES vectors.
#define QUAD_OF(i, j, k, l, from, at) vload4(0, from + (0x##i + at) * 2 * LANES)
inline void transpose_square(global Complex *to, const global Complex *from) {
    UNROLL for (int part = 0; part < 2; part++)
        UNROLL for (int column = 0; column < LANES; column += 4) {
            const global acc_t *quads = (const global acc_t *)from + part * LANES + column;
            vec v[4];
            UNROLL for (int i = 0; i < 4; i++) v[i] = (vec)(EACH_QUAD(QUAD_OF, quads, i));
            transpose_quads(v);
            UNROLL for (int i = 0; i < 4; i++) ((global vec *)(to + column + i))[part] = v[i];
        }
}

// The twiddle factors between the two transforms of a folded tile, from `folding_table`.
inline void twiddle_line(global Complex *line, const global acc_t *factors, int length) {
    const global acc_t *coarse = factors + FINE_FACTORS * 2 * LANES;
    ROLLED for (int first = 0; first < length; first += FINE_FACTORS, coarse += 2 * LANES) {
        const Complex common = complex_of(get(coarse), get(coarse + LANES));
        ROLLED for (int i = 0; i < FINE_FACTORS; i++) {
            const Complex fine = complex_of(get(factors + 2 * i * LANES), get(factors + (2 * i + 1) * LANES));
            line[first + i] = times(line[first + i], times(common, fine));
        }
    }
}

// Where row y of a tile starts, from its origin, and how many of `extent`'s elements it has.
inline index_t row_start(const Geometry g, int y) { return g.is_folded ? y * g.size.x : 0; }
inline index_t row_count(const Geometry g, const Point extent, int z, int y) {
    if (g.is_folded) return clamp(extent.x - row_start(g, y), (index_t)0, g.size.x);
    return z < extent.z && y < extent.y ? extent.x : 0;
}

inline void load_row(global vec *to, long pitch, const Geometry g, const Options options, const global index_t *borders,
                     const global input_t *input, const global Tile *tile, int z, int y) {
    const index_t count = row_count(g, tile->inputs, z, y), start = tile->origin.x + row_start(g, y);
    int x = 0;
    if (count) {
        const Row row = row_at(g, borders, input + tile->input, tile->origin.z + z, g.is_folded ? 0 : tile->origin.y + y);
        const bool is_plain = g.x.input_stride == 1 && !row.is_fill;
        const index_t first = start - g.x.before, last = is_plain ? min(count, g.x.length - first) - LANES : -1;
        const long ahead = AHEAD * (g.is_folded ? g.size.x : g.y.input_stride);
        ROLLED for (; x < count; x += LANES, to += pitch) {
            ROLLED for (; MOSTLY(x <= last && first + x >= 0); x += LANES, to += pitch) {
                fetch_soon(row.start + first + x + ahead);
                *to = cleaned(options, load(row.start + first + x));
            }
            if (x >= count) break;
            *to = cleaned(options, vector_at(g.x, borders, options.fill, row, start + x, count - x));
        }
    }
    ROLLED for (; x < g.size.x; x += LANES, to += pitch) *to = (vec)0;
}

// The weights' conjugates, in the corner of a tile of zeros.
inline void load_weights(global Complex *slab, const Slab s, const Geometry g, acc_t scale, const global acc_t *weights) {
    const Point window = {g.z.window, g.y.window, g.x.window};
    ROLLED for (long i = 0; i < g.size.x / LANES * s.strip_pitch; i++) slab[i] = complex_of((vec)0, (vec)0);
    ROLLED for (int z = 0; z < window.z; z++)
        ROLLED for (int y = 0; y < g.size.y; y++) {
            const global acc_t *row = weights + z * g.z.weight_stride + y * g.y.weight_stride + row_start(g, y) * g.x.weight_stride;
            ROLLED for (int x = 0, count = row_count(g, window, z, y); x < count; x++) {
                global acc_t *to = (global acc_t *)(slab + x / LANES * s.strip_pitch + z * s.plane_pitch + y) + x % LANES;
                to[0] = row[x * g.x.weight_stride] * scale;
                if (g.weight_part) to[LANES] = row[x * g.x.weight_stride + g.weight_part] * -scale;
            }
        }
}

inline void store_row(const global vec *from, long pitch, acc_t sign, acc_t snap, const Geometry g, const Options options,
                      global output_t *output, const global output_t *other, const global Tile *tile, int z, int y) {
    const index_t count = row_count(g, tile->outputs, z, y), step = g.x.output_stride;
    const long offset = tile->output + (tile->origin.z + z) * g.z.output_stride + (tile->origin.y + y) * g.y.output_stride
                        + (tile->origin.x + row_start(g, y)) * step;
    const long ahead = AHEAD * (g.is_folded ? g.size.x : g.y.output_stride);
    output += offset, other += offset;
    int x = 0;
    ROLLED for (; MOSTLY(step == 1 && x + LANES <= count); x += LANES, from += pitch) {
        vec v = snapped(options, *from * sign, snap);
        fetch_soon(output + x + ahead);
#if HAS_OTHER
        if (options.step != PLAIN) {
            fetch_soon(other + x + ahead);
            v = combined(options, v, get(other + x));
        }
#endif
        store(v, output + x);
    }
    ROLLED for (; x < count; x += LANES, from += pitch) {
        const int lanes = min((index_t)LANES, count - x);
        output_t values[LANES] = {0};
        vec v = snapped(options, *from * sign, snap);
#if HAS_OTHER
        if (options.step != PLAIN) {
            UNROLL for (int i = 0; i < LANES; i++) values[i] = other[(x + min(i, lanes - 1)) * step];
            v = combined(options, v, get(values));
        }
#endif
        store_in(private, v, values);
        UNROLL for (int i = 0; i < LANES; i++)
            if (i < lanes) output[(x + i) * step] = values[i];
    }
}

// With `makes_spectra` a task is a set of weights, whose offset is its tile's `input`. Otherwise it is a pair of tiles.
WORKER overlap_save(WORKER_PARAMETERS, const global input_t *input, long input_offset, global output_t *output, long output_offset,
                    const global output_t *other, long other_offset, const global acc_t *weights, long weights_offset,
                    global acc_t *spectra, long spectra_offset, const global Tile *tiles, const global index_t *borders,
                    const global acc2 *roots, const global acc_t *folding, const global acc_t *snaps, const Geometry g,
                    const Slab s, const Options options, int makes_spectra) {
    global Complex *slab = (global Complex *)OWN_SLAB, *line = slab + g.size.x / LANES * s.strip_pitch;
    const int strips = g.size.x / LANES, last_radix = s.x.reversed & 255;
    FOR_EACH_TASK(task) {
        const global Tile *tile = tiles + (makes_spectra ? task : 2 * task);
        const acc_t snap = options.is_guarded && !makes_spectra ? snaps[task] : 0;
        if (snap < 0) continue;
        global Complex *spectrum = (global Complex *)(spectra + spectra_offset) + (long)tile->spectrum * strips * g.size.y * g.size.z;

        // Planes and strips beyond these hold only zeros, or no output.
        int planes = g.z.window, columns = g.x.window;
        if (makes_spectra) load_weights(slab, s, g, options.scale, weights + weights_offset + tile->input);
        else {
            planes = max(tile[0].inputs.z, tile[1].inputs.z), columns = min(max(tile[0].inputs.x, tile[1].inputs.x), g.size.x);
            ROLLED for (int z = 0; z < g.size.z; z++)
                ROLLED for (int y = 0; y < g.size.y; y++)
                    ROLLED for (int part = 0; part < 2; part++)
                        load_row((global vec *)(slab + z * s.plane_pitch + y) + part, 2 * s.strip_pitch, g, options, borders,
                                 input + input_offset, tile + part, z, y);
        }
        ROLLED for (int strip = 0; strip < strips && strip * LANES < columns; strip++) {
            global Complex *own = slab + strip * s.strip_pitch;
            ROLLED for (int z = 0; z < planes; z++) forward(own + z * s.plane_pitch, 1, s.y.radices, s.y.length, roots + s.y.roots, 1);
            ROLLED for (int y = 0; y < g.size.y && g.size.z > 1; y++)
                forward(own + y, s.plane_pitch, s.z.radices, s.z.length, roots + s.z.roots, 1);
        }

        planes = max(tile[0].outputs.z, tile[!makes_spectra].outputs.z);
        columns = min(max(tile[0].outputs.x, tile[!makes_spectra].outputs.x), g.size.x);
        ROLLED for (int z = 0; z < g.size.z; z++)
            ROLLED for (int y = 0; y < g.size.y; y += LANES, spectrum += g.size.x) {
                global Complex *rows = slab + z * s.plane_pitch + y, *to = makes_spectra ? spectrum : line;
                const global acc_t *factors = folding + (FINE_FACTORS + g.size.x / FINE_FACTORS) * 2 * y;
                ROLLED for (int strip = 0; strip < strips; strip++) {
                    UNROLL for (int i = 0; i < 2 * LANES * LANES; i += LINE)
                        fetch_soon((global acc_t *)(rows + strip * s.strip_pitch + LANES) + i);
                    transpose_square(to + strip * LANES, rows + strip * s.strip_pitch);
                }
                if (g.is_folded) twiddle_line(to, factors, g.size.x);
                forward(to, 1, s.x.radices, s.x.length, roots + s.x.roots, makes_spectra ? 1 : last_radix);
                if (makes_spectra) continue;
                if (last_radix == 8) multiply(line, spectrum, 8, s.x.length);
                else multiply(line, spectrum, 4, s.x.length);
                inverse(line, 1, s.x.reversed >> 8, s.x.length, roots + s.x.roots, last_radix);
                if (g.is_folded) twiddle_line(line, factors, g.size.x);
                ROLLED for (int strip = 0; strip * LANES < columns; strip++)
                    transpose_square(rows + strip * s.strip_pitch, line + strip * LANES);
            }
        if (makes_spectra) continue;

        ROLLED for (int strip = 0; strip * LANES < columns; strip++) {
            global Complex *own = slab + strip * s.strip_pitch;
            ROLLED for (int y = 0; y < g.size.y && g.size.z > 1; y++)
                inverse(own + y, s.plane_pitch, s.z.reversed, s.z.length, roots + s.z.roots, 1);
            ROLLED for (int z = 0; z < planes; z++) inverse(own + z * s.plane_pitch, 1, s.y.reversed, s.y.length, roots + s.y.roots, 1);
        }
        ROLLED for (int z = 0; z < planes; z++)
            ROLLED for (int y = 0; y < g.size.y; y++)
                ROLLED for (int part = 0; part < 2; part++)
                    store_row((global vec *)(slab + z * s.plane_pitch + y) + part, 2 * s.strip_pitch, part ? -1 : 1, snap, g, options,
                              output + output_offset, other + other_offset, tile + part, z, y);
    }
}
