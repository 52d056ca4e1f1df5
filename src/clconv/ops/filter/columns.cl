// What the fused and the shuffle kernels share. A work-item loads ROWS rows of WORDS words, with those
// that their taps reach, and sums them downwards in registers.

#define ELEMENTS (WORDS * PER_WORD)
#define LOADED (ROWS + 2 * Y_RADIUS)
#define REACH (X_RADIUS * CHANNELS)

// Passed by value, taps lie where a multiply-add can read them for free. One kernel serves several radii.
typedef struct {
    float y[2 * Y_RADIUS + 1], x[2 * X_RADIUS + 1];
} Taps;

inline void load_rows(const Plane p, uint fill_word, index_t plane, index_t top, index_t element, uint rows[LOADED][WORDS]) {
    const global input_t *image = p.input + plane * p.input_plane;
    const index_t first = top - Y_RADIUS, line = p.x.length * CHANNELS;
    const bool columns_are_inside = element >= 0 && element + ELEMENTS <= line;
    if (columns_are_inside && first >= 0 && first + LOADED <= p.y.length) {
        const global input_t *from = image + first * p.input_row + element;
        UNROLL for (int i = 0; i < LOADED; i++, from += p.input_row) load_words(from, WORDS, rows[i]);
        return;
    }
    UNROLL for (int i = 0; i < LOADED; i++) UNROLL for (int w = 0; w < WORDS; w++) rows[i][w] = fill_word;
    if (columns_are_inside) {
        UNROLL for (int i = 0; i < LOADED; i++) {
            const index_t y = source(p.y, first + i);
            if (y >= 0) load_words(image + y * p.input_row + element, WORDS, rows[i]);
        }
    } else if (element < line + REACH) {
        ROLLED for (int part = 0; part < PER_WORD; part++) {
            const uint shift = part * INPUT_BITS, others = ~(0xFFFFFFFFu >> (32 - INPUT_BITS) << shift);
            index_t x[WORDS];
            bool any_source = false;
            UNROLL for (int w = 0; w < WORDS; w++) {
                // The division must see a positive number.
                const index_t at = element + w * PER_WORD + part + 1024 * CHANNELS;
                x[w] = source(p.x, at / CHANNELS - 1024) * CHANNELS + at % CHANNELS;
                any_source |= x[w] >= 0;
            }
            if (!any_source) continue;
            UNROLL for (int i = 0; i < LOADED; i++) {
                const index_t y = source(p.y, first + i);
                UNROLL for (int w = 0; w < WORDS; w++) {
                    const global input_bits *from = (const global input_bits *)image + y * p.input_row + x[w];
                    if (y >= 0 && x[w] >= 0) rows[i][w] = rows[i][w] & others | (uint)*from << shift;
                }
            }
        }
    }
}

inline void unpack_row(const uint row[WORDS], float values[ELEMENTS]) {
    UNROLL for (int e = 0; e < ELEMENTS; e++) values[e] = unpack(row[e / PER_WORD], e % PER_WORD);
}

// Applies tap k of `radius` to `count` sums. Tap 0 starts them.
inline void add_tap(const Axis a, int radius, int sure, int k, float tap, const float *values, float *sums, int count) {
    const int offset = k - radius;
    // Taps within `sure` of the centre always count. A zero in place of the others would pass on NaN.
    const bool counts = offset < -sure ? offset >= -a.before : offset <= sure || offset < a.taps - a.before;
    if (k == 0) UNROLL for (int i = 0; i < count; i++) sums[i] = counts ? tap * values[i] : 0;
    else if (counts) UNROLL for (int i = 0; i < count; i++) sums[i] += tap * values[i];
}

inline bool loses_taps(const Plane p, index_t top, int rows, index_t element, int count) {
    return in_margin(p.y, top, top + rows) || in_margin(p.x, element / CHANNELS, (element + count - 1) / CHANNELS + 1);
}

// Rolled, so that they wait in memory: few work-items need them.
inline void find_divisors(const Plane p, index_t element, int count, float *divisors) {
    ROLLED for (int i = 0; i < count; i++) divisors[i] = divisor(p.x, (element + i) / CHANNELS);
}

inline void store_sums(const Plane p, index_t plane, index_t y, index_t element, const float *sums, int count,
                       bool is_edge, const float *divisors) {
    uint results[32];
    if (is_edge) {
        const float row_divisor = divisor(p.y, y);
        UNROLL for (int i = 0; i < count; i++) results[i] = bits_of(mean(sums[i], row_divisor * divisors[i]));
    } else {
        UNROLL for (int i = 0; i < count; i++) results[i] = bits_of(inner_mean(p, sums[i]));
    }
    global output_t *to = p.output + plane * p.output_plane + y * p.output_row + element;
    store_elements(to, results, 0, count, p.x.length * CHANNELS - element);
}

typedef struct {
    index_t plane, top, left;
} Tile;

// A group's tile is ROWS rows of `span` elements.
inline Tile tile_of(const Plane p, int span) {
    const uint spans = (p.x.length * CHANNELS + span - 1) / span, bands = (p.y.length + ROWS - 1) / ROWS;
    const uint group = get_group_id(0), band = group / spans;
    const Tile t = {band / bands, (index_t)(band % bands) * ROWS, (index_t)(group % spans) * span};
    return t;
}

