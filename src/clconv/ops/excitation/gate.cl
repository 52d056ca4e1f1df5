// The gate of squeeze-and-excite (Hu, Shen and Sun, 2018), with a work-group for each image:
//
//     y = second(first(mean of x's pixels * w1 + b1) * w2 + b2)
//
// The mean and both layers are weighted sums of a matrix's rows, whose lengths are multiples of 8.
//
// Expects THREADS; LONGEST, a bound on those lengths; LANES, the elements in 16 bytes; and FIRST and SECOND, the
// activations as expressions in the float `x`.

#include "../common/unroll.cl"

#if THREADS > 1
#define SHARED local
#define SYNC() barrier(CLK_LOCAL_MEM_FENCE)
#else
#define SHARED
#define SYNC()
#endif

// More would make the serial sum over their partial sums long.
#define MOST_PARTS 128

inline float first(float x) { return FIRST; }
inline float second(float x) { return SECOND; }

// The work-items that share each vector of columns.
inline int parts_for(int columns) { return clamp(THREADS * 8 / columns, 1, MOST_PARTS); }

// Leaves a row of partial sums for each part. Without `is_weighted` it does not read the `weights`.
inline void sum_rows(SHARED float8 *partials, const global data_t *matrix, int rows, int columns, int pitch,
                     const SHARED float *weights, bool is_weighted) {
    const int vectors = columns / 8, parts = parts_for(columns);
    ROLLED for (int slot = get_local_id(0); slot < vectors * parts; slot += THREADS) {
        const global data_t *column = matrix + slot % vectors * 8;
        float8 sum = 0;
        // Four loads are in flight together. Those past the last row repeat it, and are not added.
        ROLLED for (int row = slot / vectors; row < rows; row += 4 * parts) {
            float8 terms[4];
            UNROLL for (int i = 0; i < 4; i++) {
                const int own = min(row + i * parts, rows - 1);
                terms[i] = get8(column + own * pitch, 1, LANES) * (is_weighted ? weights[own] : 1);
            }
            UNROLL for (int i = 0; i < 4; i++) sum += as_float8(as_int8(terms[i]) & -(row + i * parts < rows));
        }
        partials[slot] = sum;
    }
    SYNC();
}

inline float column_sum(const SHARED float8 *partials, int column, int rows, int columns) {
    float sum = 0;
    for (int part = 0; part < min(parts_for(columns), rows); part++) sum += ((const SHARED float *)partials)[part * columns + column];
    return sum;
}

kernel __attribute__((reqd_work_group_size(THREADS, 1, 1)))
void gate(const global data_t *x, long x_offset, long x_n, const global data_t *w1, long w1_offset,
          const global data_t *b1, long b1_offset, const global data_t *w2, long w2_offset,
          const global data_t *b2, long b2_offset, global data_t *y, long y_offset, long y_n,
          int pixels, int pitch, int channels, int hidden, int outputs) {
    SHARED float8 partials[THREADS > LONGEST / 8 ? THREADS : LONGEST / 8];
    SHARED float values[LONGEST];
    const int thread = get_local_id(0);
    const long image = get_group_id(0);

    sum_rows(partials, x + x_offset + image * x_n, pixels, channels, pitch, values, false);
    ROLLED for (int c = thread; c < channels; c += THREADS) values[c] = column_sum(partials, c, pixels, channels) / pixels;
    SYNC();
    sum_rows(partials, w1 + w1_offset, channels, hidden, hidden, values, true);
    ROLLED for (int c = thread; c < hidden; c += THREADS)
        values[c] = first(load(b1 + b1_offset + c) + column_sum(partials, c, channels, hidden));
    SYNC();
    sum_rows(partials, w2 + w2_offset, hidden, outputs, outputs, values, true);
    ROLLED for (int c = thread; c < outputs; c += THREADS)
        store(second(load(b2 + b2_offset + c) + column_sum(partials, c, hidden, outputs)), y + y_offset + image * y_n + c);
}
