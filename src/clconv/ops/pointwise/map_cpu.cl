// The pointwise map for CPUs: calls `evaluate` on every vector. A piece is `run` vectors of one line, and a
// work-item owns `each` pieces. Pieces are numbered along axis 1 first, so that a transposition is blocked for the
// cache.
//
// Expects nest.cl's macros, `evaluate`, and FIXED, a bit mask of the arrays that are broadcast along axis 1.
// A map in place must visit each element once. It defines HAS_SCALAR_TAIL, and `evaluate1` for single elements.

#include "nest.cl"

KERNEL void map(PARAMETERS, long run, long pieces, long each) {
    const Arrays a = ARRAYS_GIVEN;
    const long vectors = vectors_of(a), runs = (vectors + run - 1) / run, lines = length_of(a, 1);
    const long last = length_of(a, 0) - WIDTH, end = min((long)(get_global_id(0) + 1) * each, pieces);
    offset_t down[ARRAYS];
    EACH_ARRAY(i) down[i] = FIXED >> i & 1 ? 0 : stride(a, 1, i);
    ROLLED for (long piece = get_global_id(0) * each; piece < end;) {
        const long line = piece % lines, count = min(lines - line, end - piece);
        const long first = piece / lines % runs * run * WIDTH, stop = min(first + run * WIDTH, vectors * WIDTH);
        offset_t start[ARRAYS] = {0}, at[ARRAYS];
        locate(a, start, piece / lines / runs, 2, AXES, 0);
        move(a, start, start, 1, line, FIXED);
        ROLLED for (long done = 0; done < count; done++) {
#ifdef HAS_SCALAR_TAIL
            long along = first;
            ROLLED for (; along < min(stop, last + 1); along += WIDTH) {
                move(a, at, start, 0, along, 0);
                evaluate(a, at);
            }
            ROLLED for (; along < min(stop, last + WIDTH); along++) {
                move(a, at, start, 0, along, 0);
                evaluate1(a, at);
            }
#else
            // The last vector may overlap the one before. Both then write equal values.
            ROLLED for (long along = first; along < stop; along += WIDTH) {
                move(a, at, start, 0, min(along, last), 0);
                evaluate(a, at);
            }
#endif
            EACH_ARRAY(i) start[i] += down[i];
        }
        piece += count;
    }
}
