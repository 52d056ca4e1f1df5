// The pointwise map for GPUs: calls `evaluate` on every vector. Neighbouring work-items own neighbouring vectors, so
// that accesses are coalesced. Each takes the lines that lie `starts` apart along axis 1.
//
// Expects nest.cl's macros, `evaluate`, and FIXED, a bit mask of the arrays that are broadcast along axis 1. A
// work-item reads those only once.

#include "nest.cl"

KERNEL void map(PARAMETERS, long starts, long items) {
    const Arrays a = ARRAYS_GIVEN;
    if (get_global_id(0) >= items) return;
    const index_t item = get_global_id(0), line = item / vectors_of(a);
    const index_t outer = AXES > 2 ? line / (index_t)starts : 0;
    offset_t start[ARRAYS] = {0}, at[ARRAYS];
    move(a, start, start, 0, start_of(a, item - line * vectors_of(a)), 0);
    locate(a, start, outer, 2, AXES, 0);
    index_t down = line - outer * (index_t)starts;
    // As a `do` loop with this pragma, it would crash Mesa 25's compiler.
    ROLLED for (bool goes_on = true; goes_on;) {
        move(a, at, start, 1, down, FIXED);
        evaluate(a, at);
        goes_on = FIXED && (down += (index_t)starts) < length_of(a, 1);
    }
}
