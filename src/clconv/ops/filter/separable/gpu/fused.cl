// Both passes of a separable filter in one kernel. A work-group goes down a band, ROWS rows at a step. It filters
// them vertically into local memory, for its SPAN elements and HALO more on each side. Then each work-item filters
// runs of RUN elements horizontally, while the next step's rows are prefetched into registers. The rows that two
// steps share stay in registers too.
//
// Expects columns.cl's macros, those above, THREADS, LIMIT_REGISTERS, REGISTER_FILE, and ADDS for a box that uses
// `add_to_box`.
//
// HALO is X_HALO, the elements that the horizontal taps need on each side, rounded up to whole vectors.

#include "columns.cl"

// Four floats of padding after each run avoid bank conflicts between neighbouring work-items.
#define SLOT(i) (RUN > 4 ? (i) + (i) / RUN * 4 : (i))
#define PITCH SLOT(THREADS * ELEMENTS)
#define LOADED (ROWS + 2 * Y_RADIUS)
// The pieces of a word that may have different sources beyond a border.
#define PARTS (CHANNELS % PER_WORD ? PER_WORD : 1)

// Loads `count` rows of WORDS words.
inline void load_rows(const Plane p, const global input_t *image, uint fill_word, index_t first, index_t element,
                      int count, uint *rows) {
    const index_t line = p.x.length * CHANNELS;
    const bool columns_are_inside = element >= 0 && element + ELEMENTS <= line;
    if (columns_are_inside && first >= 0 && first + count <= p.y.length) {
        const global input_t *from = image + first * p.input_row + element;
        UNROLL for (int i = 0; i < count; i++, from += p.input_row) load_words(from, WORDS, rows + i * WORDS);
        return;
    }
    UNROLL for (int i = 0; i < count * WORDS; i++) rows[i] = fill_word;
    if (PARTS > 1 && columns_are_inside) {
        UNROLL for (int i = 0; i < count; i++) {
            const index_t y = source(p.y, first + i);
            if (y >= 0) load_words(image + y * p.input_row + element, WORDS, rows + i * WORDS);
        }
        return;
    }
    ROLLED for (int part = 0; part < PARTS && element < line + X_HALO; part++) {
        const uint shift = part * INPUT_BITS, others = ~(0xFFFFFFFFu >> (32 - INPUT_BITS) << shift);
        index_t x[WORDS];
        bool any_source = false;
        UNROLL for (int w = 0; w < WORDS; w++) {
            // The division must see a positive number.
            const index_t at = element + w * PER_WORD + part + 1024 * CHANNELS;
            x[w] = source(p.x, at / CHANNELS - 1024) * CHANNELS + at % CHANNELS;
            any_source |= x[w] >= 0;
        }
        if (any_source) UNROLL for (int i = 0; i < count; i++) {
            const index_t y = source(p.y, first + i);
            UNROLL for (int w = 0; w < WORDS; w++) {
                const global input_t *from = image + y * p.input_row + x[w];
                uint *word = rows + i * WORDS + w;
                if (y < 0 || x[w] < 0) continue;
                if (PARTS == 1) load_words(from, 1, word);
                else *word = *word & others | (uint)*(const global input_bits *)from << shift;
            }
        }
    }
}

// `add_tap` for a box, whose taps lie `stride` values apart. A window is a suffix of the first `count` values
// and a prefix of the rest, which `prefixes` gathers; so no sum holds a value from outside its window.
inline void add_to_box(int taps, int k, const float *values, float *acc, int count, int stride, float *prefixes) {
    if (k == 0) {
        UNROLL for (int i = count - 1; i >= 0; i--) acc[i] = i + stride < count ? values[i] + acc[i + stride] : values[i];
        return;
    }
    UNROLL for (int i = 0; i < stride; i++) {
        const int last = count - stride + i, complete = last - (taps - 1 - k) * stride;
        prefixes[i] = k == 1 ? values[last] : prefixes[i] + values[last];
        if (complete >= 0) acc[complete] += prefixes[i];
    }
}

inline void filter_down(const Plane p, const Taps taps, const uint *rows, local float *to) {
    float values[LOADED * ELEMENTS], acc[ROWS * ELEMENTS], prefixes[ELEMENTS];
    UNROLL for (int i = 0; i < ROWS - 1; i++) unpack_row(rows + i * WORDS, values + i * ELEMENTS);
    UNROLL for (int k = 0; k <= 2 * Y_RADIUS; k++) {
        unpack_row(rows + (k + ROWS - 1) * WORDS, values + (k + ROWS - 1) * ELEMENTS);
        if (ADDS && ROWS <= 2 * Y_RADIUS + 1)
            add_to_box(2 * Y_RADIUS + 1, k, values + k * ELEMENTS, acc, ROWS * ELEMENTS, ELEMENTS, prefixes);
        else
            add_tap(p.y, Y_RADIUS, Y_SURE, k, taps.y[k], values + k * ELEMENTS, acc, ROWS * ELEMENTS);
    }
    UNROLL for (int o = 0; o < ROWS; o++, to += PITCH) {
        const float *from = acc + o * ELEMENTS;
        if (ELEMENTS == 1) *to = from[0];
        if (ELEMENTS == 2) *(local float2 *)to = (float2)(from[0], from[1]);
        UNROLL for (int e = 0; e + 3 < ELEMENTS; e += 4)
            *(local float4 *)(to + e) = (float4)(from[e], from[e + 1], from[e + 2], from[e + 3]);
    }
}

inline void get_quad(const local float4 *line, int i, float *values) {
    const float4 v = line[SLOT(i) / 4];
    values[i] = v.x, values[i + 1] = v.y, values[i + 2] = v.z, values[i + 3] = v.w;
}

inline void filter_across(const Plane p, const Taps taps, const local float4 *line, float *acc) {
    float values[RUN + 2 * HALO], prefixes[CHANNELS];
    UNROLL for (int i = (HALO - X_HALO) / 4 * 4; i < HALO - X_HALO + RUN; i += 4) get_quad(line, i, values);
    UNROLL for (int k = 0; k <= 2 * X_RADIUS; k++) {
        // Each quad is read when a tap first needs it, so that few are held at once.
        const int first = HALO - X_HALO + k * CHANNELS, last = first + RUN - 1;
        if (k && last % 4 < CHANNELS) get_quad(line, last / 4 * 4, values);
        if (ADDS && RUN <= (2 * X_RADIUS + 1) * CHANNELS)
            add_to_box(2 * X_RADIUS + 1, k, values + first, acc, RUN, CHANNELS, prefixes);
        else
            add_tap(p.x, X_RADIUS, X_SURE, k, taps.x[k], values + first, acc, RUN);
    }
}

inline void finish(const Plane p, index_t y, index_t element, float *acc) {
    const index_t pixel = element / CHANNELS;
    if (!in_margin(p.y, y, y + 1) && !in_margin(p.x, pixel, pixel + (RUN + 2 * CHANNELS - 2) / CHANNELS)) {
        UNROLL for (int i = 0; i < RUN; i++) acc[i] = inner_mean(p, acc[i]);
        return;
    }
    const uint channel = RUN % CHANNELS ? element % CHANNELS : 0;
    UNROLL for (int i = 0; i < RUN; i++) {
        const float count = divisor(p.y, y) * divisor(p.x, pixel + (channel + i) / CHANNELS);
        acc[i] = quick_mean(acc[i], count, reciprocal(count));
    }
}

kernel REGISTER_FILE __attribute__((reqd_work_group_size(THREADS, 1, 1)))
void fused_filter(PLANE_PARAMETERS, const Taps taps, uint fill_word, int band_rows) {
    local float4 lines[ROWS][PITCH / 4];
    LIMIT_REGISTERS;
    const Plane p = PLANE;
    const Tile t = own_tile(p, band_rows, SPAN, p.x.length * CHANNELS);
    const uint thread = get_local_id(0);
    const index_t column = t.left - HALO + (int)thread * ELEMENTS, bottom = min(t.top + band_rows, p.y.length);
    const global input_t *image = p.input + t.plane * p.input_plane;

    uint rows[LOADED * WORDS];
    load_rows(p, image, fill_word, t.top - Y_RADIUS, column, LOADED, rows);
    ROLLED for (index_t top = t.top; top < bottom; top += ROWS) {
        filter_down(p, taps, rows, (local float *)lines + SLOT(thread * ELEMENTS));
        UNROLL for (int i = 0; i < 2 * Y_RADIUS * WORDS; i++) rows[i] = rows[i + ROWS * WORDS];
        if (top + ROWS < bottom)
            load_rows(p, image, fill_word, top + ROWS + Y_RADIUS, column, ROWS, rows + 2 * Y_RADIUS * WORDS);
        barrier(CLK_LOCAL_MEM_FENCE);

        ROLLED for (uint task = thread; task < ROWS * (SPAN / RUN); task += THREADS) {
            const int row = task / (SPAN / RUN), run = task % (SPAN / RUN);
            const index_t y = top + row, element = t.left + run * RUN;
            if (y >= p.y.length || element >= p.x.length * CHANNELS) continue;
            float acc[RUN];
            filter_across(p, taps, lines[row] + run * (SLOT(RUN) / 4), acc);
            finish(p, y, element, acc);
            global output_t *to = p.output + t.plane * p.output_plane + y * p.output_row + element;
            store_results(to, acc, RUN, p.x.length * CHANNELS - element);
        }
        barrier(CLK_LOCAL_MEM_FENCE);
    }
}
