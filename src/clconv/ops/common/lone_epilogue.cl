// Applies an epilogue to plain numbers. A work-item owns one. Expects acc_t, REAL, and BODY: the epilogue's statements.

typedef acc_t T;

inline T epilogue(const T x, const T slope, const T shift, const T z) { BODY }

kernel void apply(const global T *rows, long rows_offset, global T *y, long y_offset, long count) {
    const long i = get_global_id(0);
    const global T *row = rows + rows_offset + 4 * i;
    if (i < count) y[y_offset + i] = epilogue(row[0], row[1], row[2], row[3]);
}
