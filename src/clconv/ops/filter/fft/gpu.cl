// Overlap-save on a GPU, with one launch for each axis of the tiles and back. They lie in C order in global memory.
//
//   OUTER   z of a volume, or else y.   `forward` reads the input, and `inverse` writes the output.
//   MIDDLE  y of a volume.              `forward` and `inverse`
//   INNER   x.                          `forward` multiplies by the spectrum and goes back as well.
//
// A work-group transforms LINES neighbouring lines of LENGTH. Its first pass reads global memory and its last writes it.
// Only between passes do the elements lie in local memory.
//
// Expects what transforms.cl does, ROLE, THREADS, LINES, LENGTH, and the radices of its PASSES, RADIX0 to RADIX3.

#include "transforms.cl"

#define OUTER 0
#define MIDDLE 1
#define INNER 2

#define LAST_RADIX (PASSES == 1 ? RADIX0 : PASSES == 2 ? RADIX1 : PASSES == 3 ? RADIX2 : RADIX3)
// A gap after each block of the last pass spreads that pass over the banks.
#define SLOT(i) ((i) + (i) / LAST_RADIX)
#define LOCAL_SIZE (PASSES > 1 ? SLOT(LENGTH) * LINES : 1)

#define TILE_PARAMETERS \
    global acc_t *spectra, long spectra_offset, global Complex *work, const global Tile *restrict tiles, \
    const global acc2 *restrict roots, const global acc_t *restrict snaps, const Geometry g, const Options options, \
    int weight_sets, int first_pair

// What a work-group works on. Along the grid's last axis, `weight_sets` sets of weights come before the pairs of tiles.
typedef struct {
    const global Tile *tile;
    bool is_weights;
    acc_t snap;
    // Its first line, and that line in the spectrum.
    global Complex *data;
    const global Complex *spectrum;
    // From one element of a line to the next.
    int step;
    // Its first line's place along x and along the other axis, or for INNER its number.
    int x, other;
    const global acc2 *roots, *folding;
    const global index_t *borders;
    const global input_t *input;
    const global acc_t *weights;
    global output_t *output;
    const global output_t *operand;
} Lines;

// Oclgrind cannot inline a function with `restrict` parameters.
inline void find_lines(Lines *lines, global acc_t *spectra, global Complex *work, const global Tile *tiles, const global acc2 *roots,
                       const global acc_t *snaps, const Geometry g, const Options options, int weight_sets, int first_pair) {
    const int slot = get_group_id(2), pair = slot - weight_sets, plane = g.size.y * g.size.x;
    const long size = (long)g.size.z * plane;
    lines->is_weights = pair < 0;
    lines->tile = tiles + (pair < 0 ? slot : weight_sets + 2 * pair);
    lines->snap = options.is_guarded ? snaps[pair < 0 ? 0 : 1 + first_pair + pair] : 0;
    lines->x = get_group_id(0) * LINES, lines->other = get_group_id(1);
    const bool is_along_z = ROLE == OUTER && g.size.z > 1;
    lines->step = ROLE == INNER ? 1 : is_along_z ? plane : g.size.x;
    const int start = ROLE == INNER ? lines->x * LENGTH : lines->x + lines->other * (is_along_z ? g.size.x : plane);
    global Complex *spectrum = (global Complex *)spectra + lines->tile->spectrum * size + start;
    lines->spectrum = spectrum;
    lines->data = pair < 0 ? spectrum : work + pair * size + start;
    lines->roots = roots;
}

// An OUTER line as a walk through a tile: its element t lies at `first + t * hop` along one axis.
typedef struct { int first, hop; } Walk;

inline Walk walk_of(const Geometry g, int x) {
    const Walk walk = {g.is_folded ? x : 0, g.is_folded ? (int)g.size.x : 1};
    return walk;
}

#define ALONG(of, field) (g.is_folded ? of.x field : g.size.z > 1 ? of.z field : of.y field)

// The line's length within `extent`, which is zero if it misses that.
inline index_t reach(const Geometry g, const global Point *extent, int x, int y) {
    return g.is_folded || (x < extent->x && y < extent->y) ? ALONG((*extent), ) : 0;
}

inline void read_weights(Complex *v, const Lines *lines, const Geometry g, acc_t scale, int x, int first, int span, int radix) {
    const Walk walk = walk_of(g, x);
    const index_t end = reach(g, &lines->tile->inputs, x, lines->other), stride = ALONG(g, .weight_stride);
    const global acc_t *line = lines->weights + lines->tile->input + (g.is_folded ? 0 : x * g.x.weight_stride + lines->other * g.y.weight_stride);
    UNROLL for (int q = 0; q < radix; q++) {
        const int at = walk.first + (first + q * span) * walk.hop;
        v[q].re = at < end ? line[at * stride] * scale : 0;
        v[q].im = at < end && g.weight_part ? line[at * stride + g.weight_part] * -scale : 0;
    }
}

inline void read_input(acc_t *v, const Lines *lines, const global Tile *tile, const Geometry g, const Options options, int x,
                       int first, int span, int radix) {
    const Walk walk = walk_of(g, x);
    const Axis axis = {ALONG(g, .length), 0, ALONG(g, .before), ALONG(g, .input_stride), 0, 0, ALONG(g, .border)};
    const index_t end = reach(g, &tile->inputs, x, lines->other), origin = ALONG(tile->origin, );
    const index_t column = g.is_folded || !end ? 0 : source(g.x, lines->borders, tile->origin.x + x);
    const index_t row = g.size.z == 1 || !end ? 0 : source(g.y, lines->borders, tile->origin.y + lines->other);
    const Row line = {lines->input + tile->input + row * g.y.input_stride + column * g.x.input_stride, row < 0 || column < 0};
    const int start = walk.first + first * walk.hop, hop = span * walk.hop;
    const index_t shift = origin - axis.before;
    // Without branches, all the loads are under way at once.
    if (axis.border < 0 || (shift + start >= 0 && shift + min((index_t)(start + (radix - 1) * hop), end - 1) < axis.length)) {
        const index_t low = -shift, high = line.is_fill ? 0 : min(end, axis.length - shift);
        UNROLL for (int q = 0; q < radix; q++) {
            const int at = start + q * hop;
            v[q] = at < end ? options.fill : 0;
            if (at >= low && at < high) v[q] = load1(line.start + (shift + at) * axis.input_stride);
        }
    } else {
        UNROLL for (int q = 0; q < radix; q++)
            v[q] = start + q * hop < end ? element_at(axis, lines->borders, options.fill, line, origin + start + q * hop) : 0;
    }
    UNROLL for (int q = 0; q < radix; q++) v[q] = cleaned(options, v[q]);
}

inline void write_output(acc_t *v, const Lines *lines, const global Tile *tile, const Geometry g, const Options options, int x,
                         int first, int span, int radix) {
    const Walk walk = walk_of(g, x);
    const index_t end = reach(g, &tile->outputs, x, lines->other), stride = ALONG(g, .output_stride);
    const index_t line = tile->output + tile->origin.z * g.z.output_stride + (tile->origin.y + lines->other) * g.y.output_stride
                         + (tile->origin.x + (g.is_folded ? 0 : x)) * g.x.output_stride;
    const int start = walk.first + first * walk.hop, hop = span * walk.hop;
    if (lines->snap > 0) {
        UNROLL for (int q = 0; q < radix; q++) v[q] = snapped(options, v[q], lines->snap);
    }
#if HAS_OTHER
    if (options.step != PLAIN) {
        acc_t others[MOST_RADIX];
        UNROLL for (int q = 0; q < radix; q++) others[q] = start + q * hop < end ? lines->operand[line + (start + q * hop) * stride] : 0;
        UNROLL for (int q = 0; q < radix; q++) v[q] = combined(options, v[q], others[q]);
    }
#endif
    UNROLL for (int q = 0; q < radix; q++)
        if (start + q * hop < end) store(v[q], lines->output + line + (start + q * hop) * stride);
}

// The twiddle factors between the two transforms of a folded tile, from `folding_table`.
inline void twiddle_row(Complex *v, const Lines *lines, int lane, int first, int span, int radix) {
    const global acc2 *factors = lines->folding + (lines->x + lane) * (FINE_FACTORS + LENGTH / FINE_FACTORS);
    UNROLL for (int q = 0; q < radix; q++) {
        const uint x = first + q * span;
        v[q] = times(v[q], times(in_all_lanes(factors[x % FINE_FACTORS]), in_all_lanes(factors[FINE_FACTORS + x / FINE_FACTORS])));
    }
}

// Elements first, first + span, ... of the line `lane`, from global memory and to it.
inline void read_global(Complex *v, const Lines *lines, const Geometry g, const Options options, int lane, int first, int span,
                        int radix, bool is_inverse) {
    if (ROLE == OUTER && !is_inverse) {
        if (lines->is_weights) read_weights(v, lines, g, options.scale, lines->x + lane, first, span, radix);
        else {
            acc_t re[MOST_RADIX], im[MOST_RADIX];
            read_input(re, lines, lines->tile, g, options, lines->x + lane, first, span, radix);
            read_input(im, lines, lines->tile + 1, g, options, lines->x + lane, first, span, radix);
            UNROLL for (int q = 0; q < radix; q++) v[q] = complex_of(re[q], im[q]);
        }
        return;
    }
    const global acc2 *from = (const global acc2 *)lines->data + (ROLE == INNER ? lane * LENGTH : lane) + first * lines->step;
    UNROLL for (int q = 0; q < radix; q++) v[q] = in_all_lanes(from[q * span * lines->step]);
    if (ROLE == INNER && g.is_folded) twiddle_row(v, lines, lane, first, span, radix);
}

inline void write_global(Complex *v, const Lines *lines, const Geometry g, const Options options, int lane, int first, int span,
                         int radix, bool is_inverse) {
    if (ROLE == OUTER && is_inverse) {
        acc_t re[MOST_RADIX], im[MOST_RADIX];
        UNROLL for (int q = 0; q < radix; q++) re[q] = v[q].re, im[q] = -v[q].im;
        write_output(re, lines, lines->tile, g, options, lines->x + lane, first, span, radix);
        write_output(im, lines, lines->tile + 1, g, options, lines->x + lane, first, span, radix);
        return;
    }
    if (ROLE == INNER && g.is_folded) twiddle_row(v, lines, lane, first, span, radix);
    global acc2 *to = (global acc2 *)lines->data + (ROLE == INNER ? lane * LENGTH : lane) + first * lines->step;
    UNROLL for (int q = 0; q < radix; q++) to[q * span * lines->step] = (acc2)(v[q].re, v[q].im);
}

// Between the forward and the inverse transform of a row. A spectrum's row is ordered so that neighbouring work-items
// read neighbouring elements.
inline void multiply(Complex *v, const Lines *lines, int lane, int number) {
    const int first = lane * LENGTH + number;
    UNROLL for (int q = 0; q < LAST_RADIX; q++) {
        const int at = first + q * (LENGTH / LAST_RADIX);
        if (lines->is_weights) ((global acc2 *)lines->data)[at] = (acc2)(v[q].re, v[q].im);
        else v[q] = times(conjugate(v[q]), in_all_lanes(((const global acc2 *)lines->spectrum)[at]));
    }
    composite_butterfly(v, LAST_RADIX);
}

// One pass, over blocks of radix * span elements. Neighbouring work-items take what is neighbouring in global memory.
inline void pass(local acc2 *z, const Lines *lines, const Geometry g, const Options options, int radix, int span, bool is_inverse) {
    const uint butterflies = LENGTH / radix, across = ROLE == INNER ? 1 : LINES;
    const bool is_widest = radix * span == LENGTH, is_turn = ROLE == INNER && span == 1;
    const bool reads_global = is_inverse ? span == 1 : is_widest;
    const bool writes_global = is_inverse || is_turn ? is_widest : span == 1;
    if (!reads_global) barrier(CLK_LOCAL_MEM_FENCE | (is_turn ? CLK_GLOBAL_MEM_FENCE : 0));
    ROLLED for (uint i = get_local_id(0); i < LINES * butterflies; i += THREADS) {
        const uint lane = ROLE == INNER ? i / butterflies : i % LINES, number = ROLE == INNER ? i % butterflies : i / LINES;
        const uint k = number % span, first = number / span * span * radix + k;
        local acc2 *own = z + SLOT(first) * across + (ROLE == INNER ? lane * SLOT(LENGTH) : lane);
        Complex v[MOST_RADIX];
        if (reads_global) read_global(v, lines, g, options, lane, first, span, radix, is_inverse);
        else {
            UNROLL for (int q = 0; q < radix; q++) v[q] = in_all_lanes(own[SLOT(q * span) * across]);
        }
        twiddled_butterfly(v, radix, span, k, lines->roots, LENGTH, is_inverse);
        if (is_turn) multiply(v, lines, lane, number);
        if (!writes_global) {
            UNROLL for (int q = 0; q < radix; q++) own[SLOT(q * span) * across] = (acc2)(v[q].re, v[q].im);
        } else if (!(ROLE == INNER && lines->is_weights)) write_global(v, lines, g, options, lane, first, span, radix, is_inverse);
    }
}

#define SPAN0 (LENGTH / RADIX0)
#define SPAN1 (SPAN0 / RADIX1)
#define SPAN2 (SPAN1 / RADIX2)

inline void forward_passes(local acc2 *z, const Lines *lines, const Geometry g, const Options options) {
    pass(z, lines, g, options, RADIX0, SPAN0, false);
    if (PASSES > 1) pass(z, lines, g, options, RADIX1, SPAN1, false);
    if (PASSES > 2) pass(z, lines, g, options, RADIX2, SPAN2, false);
    if (PASSES > 3) pass(z, lines, g, options, RADIX3, 1, false);
}

// The first `count` passes, backwards.
inline void inverse_passes(local acc2 *z, const Lines *lines, const Geometry g, const Options options, int count) {
    if (count > 3) pass(z, lines, g, options, RADIX3, 1, true);
    if (count > 2) pass(z, lines, g, options, RADIX2, SPAN2, true);
    if (count > 1) pass(z, lines, g, options, RADIX1, SPAN1, true);
    if (count > 0) pass(z, lines, g, options, RADIX0, SPAN0, true);
}

#define KERNEL kernel __attribute__((reqd_work_group_size(THREADS, 1, 1))) void
#define START \
    local acc2 z[LOCAL_SIZE]; \
    Lines lines; \
    find_lines(&lines, spectra + spectra_offset, work, tiles, roots, snaps, g, options, weight_sets, first_pair); \
    if (lines.snap < 0) return

#if ROLE == OUTER
KERNEL forward(TILE_PARAMETERS, const global input_t *restrict input, long input_offset, const global acc_t *restrict weights,
               long weights_offset, const global index_t *restrict borders) {
    START;
    lines.input = input + input_offset, lines.weights = weights + weights_offset, lines.borders = borders;
    forward_passes(z, &lines, g, options);
}

KERNEL inverse(TILE_PARAMETERS, global output_t *output, long output_offset, const global output_t *other, long other_offset) {
    START;
    lines.output = output + output_offset, lines.operand = other + other_offset;
    inverse_passes(z, &lines, g, options, PASSES);
}
#elif ROLE == MIDDLE
KERNEL forward(TILE_PARAMETERS) {
    START;
    forward_passes(z, &lines, g, options);
}

KERNEL inverse(TILE_PARAMETERS) {
    START;
    inverse_passes(z, &lines, g, options, PASSES);
}
#else
KERNEL forward(TILE_PARAMETERS, const global acc2 *restrict folding) {
    START;
    lines.folding = folding;
    forward_passes(z, &lines, g, options);
    inverse_passes(z, &lines, g, options, PASSES - 1);
}
#endif
