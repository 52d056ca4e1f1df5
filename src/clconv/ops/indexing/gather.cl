// Gather: copies the input from the position along one axis that `indices` give. An index out of range gives zero.
// This is the body of a pointwise map (see nest.cl), and expects vector_t.
inline void evaluate(const Arrays a, const offset_t *at) {
    const long given = a.indices[at[AT_INDICES]], place = given < 0 ? given + a.length : given;
    const bool exists = place >= 0 && place < a.length;
    write_output(a, at[AT_OUTPUT], exists ? read_input(a, at[AT_INPUT] + (offset_t)(place * a.step)) : (vector_t)0);
}
