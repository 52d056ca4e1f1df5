// Both passes of a small separable filter in registers. A work-item goes down a band with a sliding window of rows,
// and gets its neighbours' vertical sums by sub-group shuffles. The MARGIN work-items at each end of a sub-group are
// its halo, and store nothing. A work-group owns SPAN elements of each row, which its sub-groups share out.
//
// The bands keep clear of the left and right borders. The last work-groups filter what is left there, the frame,
// with a work-item for each element.
//
//     | frame | span | span | ... | frame |
//     0      FRAME          FRAME + inner
//
// Expects columns.cl's macros, those above, THREADS, LIMIT_REGISTERS, AHEAD (the rows to prefetch), and shuffle.py's
// sub-group macros with `from_below` and `from_above`.

#include "columns.cl"

#define TAPS (2 * Y_RADIUS + 1)

inline void filter_frame(const Plane p, const Taps taps, uint fill_word, index_t inner, index_t task) {
    const index_t width = p.x.length * CHANNELS - inner, column = task % width;
    const index_t y = task / width % p.y.length, plane = task / width / p.y.length;
    const index_t element = column < FRAME ? column : column + inner, pixel = element / CHANNELS;
    if (plane >= p.planes) return;
    const global input_bits *image = (const global input_bits *)p.input + plane * p.input_plane + element % CHANNELS;
    const float count = divisor(p.y, y) * divisor(p.x, pixel);
    index_t rows[TAPS], columns[2 * X_RADIUS + 1];
    UNROLL for (int k = 0; k < TAPS; k++) rows[k] = source(p.y, y - Y_RADIUS + k);
    UNROLL for (int j = 0; j <= 2 * X_RADIUS; j++) columns[j] = source(p.x, pixel - X_RADIUS + j);
    float sum;
    UNROLL for (int j = 0; j <= 2 * X_RADIUS; j++) {
        const index_t x = columns[j];
        float down;
        UNROLL for (int k = 0; k < TAPS; k++) {
            const float value = unpack((x | rows[k]) < 0 ? fill_word : image[rows[k] * p.input_row + x * CHANNELS], 0);
            add_tap(p.y, Y_RADIUS, Y_SURE, k, taps.y[k], &value, &down, 1);
        }
        add_tap(p.x, X_RADIUS, X_SURE, j, taps.x[j], &down, &sum, 1);
    }
    sum = quick_mean(sum, count, reciprocal(count));
    store_results(p.output + plane * p.output_plane + y * p.output_row + element, &sum, 1, 1);
}

inline void load_row(const Plane p, const global input_t *column, uint fill_word, index_t position, bool is_inside,
                     uint *row) {
    const index_t y = is_inside ? position : source(p.y, position);
    if (is_inside || y >= 0) load_words(column + y * p.input_row, WORDS, row);
    else UNROLL for (int w = 0; w < WORDS; w++) row[w] = fill_word;
}

// Filters one band. `is_inside` is a compile-time constant. It promises that the band is a multiple of TAPS rows and
// that its halo crosses no border.
inline void filter_band(const Plane p, const Taps taps, uint fill_word, const global input_t *column,
                        global output_t *to, index_t top, index_t bottom, bool writes, bool is_inside) {
    uint loaded[TAPS][WORDS], *next = loaded[TAPS - 1];
    float latest[TAPS][ELEMENTS];
    UNROLL for (int i = 0; i < TAPS; i++) load_row(p, column, fill_word, top - Y_RADIUS + i, is_inside, loaded[i]);
    if (is_inside) UNROLL for (int i = 1; i <= AHEAD; i++) prefetch_line(column + (top + Y_RADIUS + i) * p.input_row);
    UNROLL for (int i = 0; i < TAPS - 1; i++) unpack_row(loaded[i], latest[i]);
    ROLLED for (index_t first = top; first < bottom; first += TAPS) {
        UNROLL for (int i = 0; i < TAPS; i++) {
            const index_t y = first + i;
            float values[ELEMENTS + 2 * X_HALO], acc[ELEMENTS], *own = values + X_HALO;
            unpack_row(next, latest[(i + TAPS - 1) % TAPS]);
            if (i + 1 < TAPS || y + 1 < bottom) load_row(p, column, fill_word, y + 1 + Y_RADIUS, is_inside, next);
            if (AHEAD && is_inside && y + 1 + AHEAD < bottom)
                prefetch_line(column + (y + 1 + AHEAD + Y_RADIUS) * p.input_row);
            UNROLL for (int k = 0; k < TAPS; k++)
                add_tap(p.y, Y_RADIUS, Y_SURE, k, taps.y[k], latest[(i + k) % TAPS], own, ELEMENTS);
            UNROLL for (int e = 0; e < X_HALO; e++) {
                own[-1 - e] = from_below(own[ELEMENTS - 1 - e % ELEMENTS], 1 + e / ELEMENTS);
                own[ELEMENTS + e] = from_above(own[e % ELEMENTS], 1 + e / ELEMENTS);
            }
            UNROLL for (int k = 0; k <= 2 * X_RADIUS; k++)
                add_tap(p.x, X_RADIUS, X_SURE, k, taps.x[k], values + k * CHANNELS, acc, ELEMENTS);
            if (is_inside || !in_margin(p.y, y, y + 1)) {
                UNROLL for (int e = 0; e < ELEMENTS; e++) acc[e] = inner_mean(p, acc[e]);
            } else {
                const float count = divisor(p.y, y) * divisor(p.x, p.x.head), inverse = reciprocal(count);
                UNROLL for (int e = 0; e < ELEMENTS; e++) acc[e] = quick_mean(acc[e], count, inverse);
            }
            if (writes && (is_inside || y < bottom)) store_results(to + y * p.output_row, acc, ELEMENTS, ELEMENTS);
        }
    }
}

kernel __attribute__((reqd_work_group_size(THREADS, 1, 1))) SUB_GROUP_ATTRIBUTE
void shuffle_filter(PLANE_PARAMETERS, const Taps taps, uint fill_word, int rows, long inner, int band_groups) {
    LIMIT_REGISTERS;
    const Plane p = PLANE;
    const uint group = get_group_id(0);
    if (group >= band_groups) {
        filter_frame(p, taps, fill_word, inner, (index_t)(group - band_groups) * THREADS + get_local_id(0));
        return;
    }
    const uint spans = ((index_t)inner + SPAN - 1) / SPAN;
    const Tile t = tile_at(p, group / spans, rows, (index_t)(group % spans) * SPAN);
    const int piece = (SUB_GROUP_SIZE - 2 * MARGIN) * ELEMENTS;
    const index_t end = FRAME + min(t.left + SPAN, (index_t)inner), bottom = min(t.top + rows, p.y.length);
    ROLLED for (index_t left = FRAME + t.left + SUB_GROUP * piece; left < end; left += SUB_GROUPS * piece) {
        const index_t element = min(left + (LANE - MARGIN) * ELEMENTS, end + (MARGIN - 1) * ELEMENTS);
        const bool writes = LANE >= MARGIN && left + (LANE - MARGIN) * ELEMENTS < min(left + piece, end);
        const global input_t *column = p.input + t.plane * p.input_plane + element;
        global output_t *to = p.output + t.plane * p.output_plane + element;
        if (t.top >= Y_RADIUS && t.top + rows + Y_RADIUS <= p.y.length)
            filter_band(p, taps, fill_word, column, to, t.top, bottom, writes, true);
        else
            filter_band(p, taps, fill_word, column, to, t.top, bottom, writes, false);
    }
}
