// Weighted resampling: sums the input over the rows and the columns that the tables give, by their weights. A tap of
// -1 is not read. This is the body of a pointwise map (see nest.cl), and expects vector_t, ROWS_TAPS and
// COLUMNS_TAPS.
inline void evaluate(const Arrays a, const offset_t *at) {
    vector_t total = 0;
    for (int r = 0; r < ROWS_TAPS; r++) {
        const offset_t row = a.rows[at[AT_ROWS] + r];
        if (row < 0) continue;
        const offset_t start = at[AT_INPUT] + row * (offset_t)a.rows_step;
        vector_t line = 0;
        for (int s = 0; s < COLUMNS_TAPS; s++) {
            const offset_t column = a.columns[at[AT_COLUMNS] + s];
            if (column >= 0)
                line += a.columns_weights[at[AT_COLUMNS] + s] * read_input(a, start + column * (offset_t)a.columns_step);
        }
        total += a.rows_weights[at[AT_ROWS] + r] * line;
    }
    write_output(a, at[AT_OUTPUT], total);
}
