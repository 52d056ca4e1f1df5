// Both passes in one kernel. A group sums ROWS rows downwards into local memory, HALO elements wider on each
// side than its SPAN. Then each work-item filters runs of RUN elements across.

// Four floats of padding after each run keep neighbouring work-items on different banks.
#define SLOT(i) ((i) + (i) / RUN * 4)
#define PITCH SLOT(THREADS * ELEMENTS)
#define LOADED (ROWS + 2 * Y_RADIUS)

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

// Rolled, so that the sums wait in memory and the code stays short: few work-items come here.
inline void finish_edge(const Plane p, index_t y, index_t element, float sums[RUN]) {
    float waiting[RUN];
    UNROLL for (int i = 0; i < RUN; i++) waiting[i] = sums[i];
    ROLLED for (int i = 0; i < RUN; i++)
        waiting[i] = mean(waiting[i], divisor(p.y, y) * divisor(p.x, (element + i) / CHANNELS));
    UNROLL for (int i = 0; i < RUN; i++) sums[i] = waiting[i];
}

inline void get_quad(const local float4 *line, int i, float *values) {
    const float4 v = line[SLOT(i) / 4];
    values[i] = v.x, values[i + 1] = v.y, values[i + 2] = v.z, values[i + 3] = v.w;
}

kernel __attribute__((reqd_work_group_size(THREADS, 1, 1)))
void fused(PLANE_PARAMETERS, const Taps taps, uint fill_word) {
    local float4 lines[ROWS][PITCH / 4];
    const Plane p = PLANE;
    const Tile t = tile_at(p, get_group_id(0), ROWS, SPAN, p.x.length * CHANNELS);
    const uint thread = get_local_id(0);

    uint rows[LOADED][WORDS];
    float loaded[LOADED * ELEMENTS], down[ROWS * ELEMENTS];
    load_rows(p, fill_word, t.plane, t.top, t.left - HALO + (int)thread * ELEMENTS, rows);
    UNROLL for (int i = 0; i < ROWS - 1; i++) unpack_row(rows[i], loaded + i * ELEMENTS);
    UNROLL for (int k = 0; k <= 2 * Y_RADIUS; k++) {
        unpack_row(rows[k + ROWS - 1], loaded + (k + ROWS - 1) * ELEMENTS);
        add_tap(p.y, Y_RADIUS, Y_SURE, k, taps.y[k], loaded + k * ELEMENTS, down, ROWS * ELEMENTS);
    }
    UNROLL for (int o = 0; o < ROWS; o++) {
        local float *to = (local float *)lines[o] + SLOT(thread * ELEMENTS);
        const float *from = down + o * ELEMENTS;
        if (ELEMENTS == 1) *to = from[0];
        if (ELEMENTS == 2) *(local float2 *)to = (float2)(from[0], from[1]);
        UNROLL for (int e = 0; e + 3 < ELEMENTS; e += 4)
            *(local float4 *)(to + e) = (float4)(from[e], from[e + 1], from[e + 2], from[e + 3]);
    }
    barrier(CLK_LOCAL_MEM_FENCE);

    ROLLED for (uint task = thread; task < ROWS * (SPAN / RUN); task += THREADS) {
        const int row = task / (SPAN / RUN), run = task % (SPAN / RUN);
        const index_t y = t.top + row, element = t.left + run * RUN;
        if (y >= p.y.length || element >= p.x.length * CHANNELS) continue;
        const local float4 *line = lines[row] + run * (RUN / 4 + 1);
        float values[RUN + 2 * HALO], sums[RUN];
        UNROLL for (int i = (HALO - REACH) / 4 * 4; i < HALO - REACH + RUN; i += 4) get_quad(line, i, values);
        UNROLL for (int k = 0; k <= 2 * X_RADIUS; k++) {
            // Each quad is read when a tap first needs it, so that few are held at once.
            const int first = HALO - REACH + k * CHANNELS, last = first + RUN - 1;
            if (k && last % 4 < CHANNELS) get_quad(line, last / 4 * 4, values);
            add_tap(p.x, X_RADIUS, X_SURE, k, taps.x[k], values + first, sums, RUN);
        }
        if (in_margin(p.y, y, y + 1) || in_margin(p.x, element / CHANNELS, (element + RUN - 1) / CHANNELS + 1))
            finish_edge(p, y, element, sums);
        else
            UNROLL for (int i = 0; i < RUN; i++) sums[i] = inner_mean(p, sums[i]);
        global output_t *to = p.output + t.plane * p.output_plane + y * p.output_row + element;
        store_results(to, sums, RUN, p.x.length * CHANNELS - element);
    }
}
