// Overlap-save on a CPU. A task takes one pair of tiles from the input to the output, within its worker's slab.
//
// A *plane* of the pair is a row of *strips*, each LANES columns wide, whose elements are vectors. So the transforms
// along y need no shuffles. For those along x, LANES rows at a time are transposed into a *line*. An image's line is
// transformed, multiplied by the spectrum and transformed back while it is in the first cache. A volume's lines wait in
// a *stack*, whose columns along z then get that treatment.
//
// Lengths are arguments, so one kernel serves every size. Expects what transforms.cl and workers.cl do.

#include "../../common/cpu/quads.cl"
#include "transforms.cl"

// The passes of one axis. `radices` has a byte for each, with the first in the lowest, and `reversed` the other order.
typedef struct { ulong radices, reversed; long length, roots; } Passes;

// How many rows ahead the copies prefetch.
#define AHEAD 4

inline void butterfly_at(global Complex *z, int radix, int span, int k, const global acc2 *roots, int length, bool is_inverse) {
    Complex v[MOST_RADIX];
    UNROLL for (int q = 0; q < radix; q++) v[q] = z[q * (long)span];
    twiddled_butterfly(v, radix, span, k, roots, length, is_inverse);
    UNROLL for (int q = 0; q < radix; q++) z[q * (long)span] = v[q];
}

inline void pass(global Complex *z, int radix, int span, const global acc2 *roots, int length, bool is_inverse) {
    ROLLED for (int first = 0; first < length; first += radix * span)
        ROLLED for (int k = 0; MOSTLY(k < span); k++) butterfly_at(z + first + k, radix, span, k, roots, length, is_inverse);
}

// A pass that is not the last, and so has twiddle factors.
inline void twiddled_pass(global Complex *z, int radix, int span, const global acc2 *roots, int length, bool is_inverse) {
    if (span <= 1) return;
#define PASS_OF(r) case r: pass(z, r, span, roots, length, is_inverse); break;
    switch (radix) { PASS_OF(3) PASS_OF(4) PASS_OF(5) PASS_OF(8) }
}

// The last pass, which is its own transpose. With a spectrum, it goes on to the product and the inverse's first pass.
inline void last_pass(global Complex *line, const global Complex *spectrum, int radix, int length, bool multiplies) {
    ROLLED for (int first = 0; MOSTLY(first < length); first += radix) {
        Complex v[MOST_RADIX];
        UNROLL for (int q = 0; q < radix; q++) v[q] = line[first + q];
        butterfly(v, radix);
        if (multiplies) {
            UNROLL for (int q = 0; q < radix; q++) v[q] = times(conjugate(v[q]), spectrum[first + q]);
            butterfly(v, radix);
        }
        UNROLL for (int q = 0; q < radix; q++) line[first + q] = v[q];
    }
}

#define FORWARD 1
#define INVERSE 2

// One of the two directions, or both with the product by `spectrum` between them.
inline void transform_line(global Complex *line, const global Complex *spectrum, const Passes passes, const global acc2 *roots, int directions) {
    const int length = passes.length, last_radix = passes.reversed & 255;
    ulong radices = passes.radices, reversed = passes.reversed >> 8;
    ROLLED for (int span = length; directions & FORWARD && span > last_radix; radices >>= 8) {
        span /= (int)(radices & 255);
        twiddled_pass(line, radices & 255, span, roots + passes.roots, length, false);
    }
    if (directions == (FORWARD | INVERSE)) {
        if (last_radix == 8) last_pass(line, spectrum, 8, length, true);
        else last_pass(line, spectrum, 4, length, true);
    } else if (last_radix == 8) last_pass(line, spectrum, 8, length, false);
    else last_pass(line, spectrum, 4, length, false);
    ROLLED for (int span = last_radix; directions & INVERSE && span < length; span *= reversed & 255, reversed >>= 8)
        twiddled_pass(line, reversed & 255, span, roots + passes.roots, length, true);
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

// One plane of the weights' conjugates, in the corner of a plane of zeros.
inline void load_weights(global Complex *plane, int pitch, const Geometry g, acc_t scale, const global acc_t *weights, int z) {
    const Point window = {g.z.window, g.y.window, g.x.window};
    ROLLED for (int i = 0; i < g.size.x / LANES * pitch; i++) plane[i] = complex_of((vec)0, (vec)0);
    ROLLED for (int y = 0; y < g.size.y; y++) {
        const global acc_t *row = weights + z * g.z.weight_stride + y * g.y.weight_stride + row_start(g, y) * g.x.weight_stride;
        ROLLED for (int x = 0, count = row_count(g, window, z, y); x < count; x++) {
            global acc_t *to = (global acc_t *)(plane + x / LANES * pitch + y) + x % LANES;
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

inline void fetch_square(const global Complex *square) {
    UNROLL for (int i = 0; i < 2 * LANES * LANES; i += LINE) fetch_soon((const global acc_t *)square + i);
}

// From LANES rows of a plane to a line. It prefetches as much from `needed_next`.
inline void gather_rows(global Complex *line, const global Complex *rows, int pitch, int strips, const global Complex *needed_next) {
    ROLLED for (int strip = 0; strip < strips; strip++) {
        fetch_square(needed_next + strip * LANES);
        transpose_square(line + strip * LANES, rows + strip * pitch);
    }
}

// And back, as far as `columns`.
inline void scatter_rows(global Complex *rows, int pitch, const global Complex *line, int strips, int columns, bool is_in_stack) {
    ROLLED for (int strip = 0; strip < strips; strip++) {
        fetch_square(is_in_stack ? line + (strips + strip) * LANES : rows + strip * pitch + LANES);
        if (strip * LANES < columns) transpose_square(rows + strip * pitch, line + strip * LANES);
    }
}

// From the stack, which holds the planes from `first` to before `end`, to a line.
inline void gather_column(global Complex *line, const global Complex *from, int pitch, int first, int end, int length,
                          const global Complex *needed_next) {
    ROLLED for (int z = 0; z < length; z++) {
        fetch_soon(needed_next + z);
        if (z < first || z >= end) line[z] = complex_of((vec)0, (vec)0);
        else {
            fetch_soon(from + 2);
            line[z] = *from;
            from += pitch;
        }
    }
}

// The first plane of a tile that is not a border of zeros, and the end of those.
inline int2 planes_of(const Geometry g, const Options options, const global Tile *tile) {
    const index_t first = g.z.before - tile->origin.z, inputs = tile->inputs.z;
    if (g.z.border >= 0 || options.fill != 0) return (int2)(0, inputs);
    return (int2)(clamp(first, (index_t)0, inputs), clamp(first + g.z.length, (index_t)0, inputs));
}

// With `makes_spectra` a task is a set of weights, whose offset is its tile's `input`. Otherwise it is a pair of tiles.
WORKER overlap_save(WORKER_PARAMETERS, const global input_t *input, long input_offset, global output_t *output, long output_offset,
                    const global output_t *other, long other_offset, const global acc_t *weights, long weights_offset,
                    global acc_t *spectra, long spectra_offset, const global Tile *tiles, const global index_t *borders,
                    const global acc2 *roots, const global acc_t *folding, const global acc_t *snaps, const Geometry g,
                    const Passes along_z, const Passes along_y, const Passes along_x, const Options options, int makes_spectra) {
    // The pitches are odd, so that neighbouring strips and planes use different sets of a cache.
    const int strips = g.size.x / LANES, strip_pitch = g.size.y + 1, plane_size = strips * g.size.y, stack_pitch = plane_size | 1;
    const bool is_volume = g.size.z > 1;
    global Complex *plane = (global Complex *)OWN_SLAB, *line = plane + strips * strip_pitch, *stack = line + max(g.size.x, g.size.z);
    FOR_EACH_TASK(task) {
        const global Tile *tile = tiles + (makes_spectra ? task : 2 * task), *second = tile + !makes_spectra;
        const acc_t snap = options.is_guarded ? snaps[makes_spectra ? 0 : 1 + task] : 0;
        if (snap < 0) continue;
        global Complex *spectrum = (global Complex *)(spectra + spectra_offset) + (long)tile->spectrum * plane_size * g.size.z;
        // Planes and columns beyond these hold only zeros, or no output.
        const int2 ours = planes_of(g, options, tile), theirs = second->inputs.z ? planes_of(g, options, second) : ours;
        const int first_plane = makes_spectra || !is_volume ? 0 : min(ours.x, theirs.x);
        const int end_plane = makes_spectra || !is_volume ? g.z.window : max(ours.y, theirs.y);
        const int columns = min(max(tile->inputs.x, second->inputs.x), g.size.x);
        const int output_planes = max(tile->outputs.z, second->outputs.z);
        const int output_columns = min(max(tile->outputs.x, second->outputs.x), g.size.x);
        const int turn = makes_spectra ? FORWARD : FORWARD | INVERSE;

        // A step is a plane on its way in, or all the columns of the stack, or a plane on its way out. They share one
        // loop so that there is one call of `transform_line`, since PoCL inlines every call.
        const int turning_step = max(end_plane - first_plane, 0);
        ROLLED for (int step = 0; step <= turning_step + output_planes; step++) {
            const bool goes_in = step < turning_step, goes_out = step > turning_step;
            const int z = goes_in ? first_plane + step : step - turning_step - 1;
            global Complex *layer = stack + (long)(goes_in ? step : z) * stack_pitch;
            if (goes_in && makes_spectra) load_weights(plane, strip_pitch, g, options.scale, weights + weights_offset + tile->input, z);
            ROLLED for (int y = 0; goes_in && !makes_spectra && y < g.size.y; y++)
                ROLLED for (int part = 0; part < 2; part++)
                    load_row((global vec *)(plane + y) + part, 2 * strip_pitch, g, options, borders, input + input_offset, tile + part, z, y);

            const int used_strips = goes_in || goes_out ? CEIL_DIV(goes_in ? columns : output_columns, LANES) : 0;
            const int others = !goes_in && !is_volume ? 0 : goes_in || goes_out ? g.size.y / LANES : plane_size;
            ROLLED for (int number = 0; number < used_strips + others; number++) {
                const bool is_strip = goes_in ? number < used_strips : number >= others;
                const bool is_column = !goes_in && !goes_out, is_image_row = !is_volume && !is_strip;
                const int i = goes_in == is_strip ? number : number - (goes_in ? used_strips : others);
                global Complex *factors = spectrum + (long)i * (is_column ? g.size.z : g.size.x), *rows = plane + i * LANES;
                global Complex *own = is_strip ? plane + i * strip_pitch
                                    : is_column || is_image_row ? (makes_spectra ? factors : line) : layer + i * g.size.x;
                if (is_column) gather_column(own, stack + i, stack_pitch, first_plane, end_plane, g.size.z, factors + g.size.z);
                else if (goes_in && !is_strip) gather_rows(own, rows, strip_pitch, strips, is_volume ? own + g.size.x : factors);

                const global acc_t *twiddles = folding + (FINE_FACTORS + g.size.x / FINE_FACTORS) * 2 * LANES * i;
                if (is_image_row && g.is_folded) twiddle_line(own, twiddles, g.size.x);
                transform_line(own, factors, is_strip ? along_y : is_column ? along_z : along_x, roots,
                               is_column || is_image_row ? turn : goes_in ? FORWARD : INVERSE);
                if (is_strip || makes_spectra) continue;
                if (g.is_folded) twiddle_line(own, twiddles, g.size.x);

                if (is_column) {
                    ROLLED for (long k = 0; k < output_planes; k++) stack[k * stack_pitch + i] = own[k];
                } else if (goes_out || is_image_row) scatter_rows(rows, strip_pitch, own, strips, output_columns, is_volume);
            }

            ROLLED for (int y = 0; goes_out && y < g.size.y; y++)
                ROLLED for (int part = 0; part < 2; part++)
                    store_row((global vec *)(plane + y) + part, 2 * strip_pitch, part ? -1 : 1, snap, g, options, output + output_offset,
                              other + other_offset, tile + part, z, y);
        }
    }
}
