// Copies the input from the row and the column that the tables give. Where either is -1, it writes `fill`.
inline void evaluate(const Arrays a, const offset_t *at) {
    const offset_t row = a.rows[at[AT_ROWS]], column = a.columns[at[AT_COLUMNS]];
    const offset_t from = at[AT_INPUT] + row * (offset_t)a.rows_step + column * (offset_t)a.columns_step;
    write_output(a, at[AT_OUTPUT], (row | column) < 0 ? (vector_t)a.fill : read_input(a, from));
}
