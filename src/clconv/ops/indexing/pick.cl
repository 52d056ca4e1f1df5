// Unweighted resampling: copies the input from the row and the column that the tables give, and with HAS_PLANES from
// their plane, or writes `fill` where any is -1. This is the body of a pointwise map (see nest.cl), and expects vector_t.
inline void evaluate(const Arrays a, const offset_t *at) {
    const offset_t row = a.rows[at[AT_ROWS]], column = a.columns[at[AT_COLUMNS]];
    offset_t from = at[AT_INPUT] + row * (offset_t)a.rows_step + column * (offset_t)a.columns_step, signs = row | column;
#if HAS_PLANES
    const offset_t plane = a.planes[at[AT_PLANES]];
    from += plane * (offset_t)a.planes_step, signs |= plane;
#endif
    write_output(a, at[AT_OUTPUT], signs < 0 ? (vector_t)a.fill : read_input(a, from));
}
