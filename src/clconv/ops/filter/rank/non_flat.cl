// Grey erosion or dilation with a non-flat structure, in SciPy's arithmetic: the first sum is taken in a wide type, and
// the others in the element's own, where integers wrap. The padded array holds elements, not keys.
//
// Expects padded.cl's macros; value_t, sum_t (the same, or unsigned) and wide_t; `values`, `sums` and `wides`, their
// vectors; as_values, as_sums, to_wides and narrowed, which convert; and get_values and as_keys.

#include "padded.cl"

// The lesser or the greater of two. NaN sorts last.
#define EXTREME(a, b) (is_minimum ? ((b) < (a) || (a) != (a) ? (b) : (a)) : ((b) > (a) || (b) != (b) ? (b) : (a)))

KERNEL non_flat(WINDOW_PARAMETERS, const global sum_t *restrict heights, wide_t first_height, int is_minimum) {
    FOR_EACH_STEP(i) {
        const global value_t *corner = (const global value_t *)padded + i;
        values best[RUN];
        keys results[RUN];
        EACH(v) best[v] = 0;
        for (int t = 1; t < taps; t++)
            EACH(v) {
                const values sum = as_values((sums)(as_sums(get_values(corner + offsets[t] + v * APART)) + heights[t]));
                best[v] = t == 1 ? sum : EXTREME(best[v], sum);
            }
        EACH(v) {
            const wides own = to_wides(get_values(corner + offsets[0] + v * APART)) + first_height;
            const wides others = to_wides(best[v]);
            results[v] = as_keys(narrowed(taps > 1 ? EXTREME(own, others) : own));
        }
        WRITE_STEP(i, results);
    }
}
