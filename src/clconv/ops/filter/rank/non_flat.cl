// Grey erosion or dilation with a non-flat structure, in SciPy's arithmetic: the first sum is taken in a wide type, and
// the others in the element's own, where integers wrap. The padded array holds elements, not keys.
//
// Expects padded.cl's macros; value_t, sum_t (the same, or unsigned), wide_t and result_t; their vectors, such as
// `values`, with as_values and to_values; and narrowed, get_values and set_results.

#include "padded.cl"

// The lesser or the greater of two. NaN sorts last.
#define EXTREME(a, b) (is_minimum ? ((b) < (a) || (a) != (a) ? (b) : (a)) : ((b) > (a) || (b) != (b) ? (b) : (a)))

KERNEL non_flat(WINDOW_PARAMETERS, const global sum_t *restrict heights, wide_t first_height, int is_minimum) {
    FOR_EACH_STEP(i) {
        const global value_t *corner = (const global value_t *)padded + i;
        values best[RUN];
        EACH(v) best[v] = 0;
        for (int t = 1; t < taps; t++)
            EACH(v) {
                const values sum = as_values((sums)(as_sums(get_values(corner + offsets[t] + v * APART)) + heights[t]));
                best[v] = t == 1 ? sum : EXTREME(best[v], sum);
            }
        EACH(v) {
            const wides own = to_wides(get_values(corner + offsets[0] + v * APART)) + first_height;
            const wides others = to_wides(best[v]);
            const results found = narrowed(taps > 1 ? EXTREME(own, others) : own);
            const index_t at = i + v * APART;
            if (at + KEYS <= end) {
                set_results(found, output + at);
            } else {
                result_t lanes[KEYS];
                set_results(found, lanes);
                ROLLED for (int lane = 0; lane < end - at; lane++) output[at + lane] = lanes[lane];
            }
        }
    }
}
