// Gather: copies the input from the position along one axis that `indices` give. An index out of range gives zero.
// This is the body of a pointwise map (see nest.cl).
//
// Expects vector_t, scalar_t, and:
//     IS_IN_RANGE   whether the indices are known to lie from 0 to the last position
//     BY_LANE       whether they vary within a vector, as those of a channel shuffle do
//     LANES(f)      f(0), f(1) and so on, for each lane

// The input's position for the index at `at`, or -1.
inline long place_at(const Arrays a, offset_t at) {
    const long given = a.indices[at], place = given < 0 ? given + a.length : given;
    return IS_IN_RANGE ? given : (ulong)place < (ulong)a.length ? place : -1;
}

#if BY_LANE
inline scalar_t lane_at(const Arrays a, const offset_t *at, int lane) {
    const long place = place_at(a, at[AT_INDICES] + lane * stride(a, 0, AT_INDICES));
    const offset_t from = at[AT_INPUT] + lane * stride(a, 0, AT_INPUT) + (offset_t)(place * a.step);
    return !IS_IN_RANGE && place < 0 ? 0 : read1_input(a, from);
}

#define LANE_AT(lane) lane_at(a, at, lane)
inline void evaluate(const Arrays a, const offset_t *at) { write_output(a, at[AT_OUTPUT], (vector_t)(LANES(LANE_AT))); }
#else
inline void evaluate(const Arrays a, const offset_t *at) {
    const long place = place_at(a, at[AT_INDICES]);
    write_output(a, at[AT_OUTPUT], place < 0 ? (vector_t)0 : read_input(a, at[AT_INPUT] + (offset_t)(place * a.step)));
}
#endif
