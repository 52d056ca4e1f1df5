// Unweighted resampling: copies the input from the row and the column that the tables give, or writes `fill` where
// either is -1. This is the body of a pointwise map (see nest.cl), and expects vector_t.
inline void evaluate(const Arrays a, const offset_t *at) {
    const offset_t row = a.rows[at[AT_ROWS]], column = a.columns[at[AT_COLUMNS]];
    const offset_t from = at[AT_INPUT] + row * (offset_t)a.rows_step + column * (offset_t)a.columns_step;
    write_output(a, at[AT_OUTPUT], (row | column) < 0 ? (vector_t)a.fill : read_input(a, from));
}
