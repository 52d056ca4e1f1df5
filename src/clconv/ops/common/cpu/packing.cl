// Copies between a matrix of any type and strides and a packed one in a worker's slab.
//
// A packed matrix is `lines` lines of `width` values of acc_t, `pitch` apart. Its lines start on whole vectors, and are
// padded to whole vectors. In the other matrix, lines lie `line_step` apart and a line's elements `step` apart. `order`
// is a constant that says what is known of those two, from `order_of`.

#pragma once
#include "quads.cl"

#define STRIDED 0
#define CONTIGUOUS 1  // step == 1
#define TRANSPOSED 2  // line_step == 1
#define BROADCAST 3   // step == 0

// Defines `name`, which packs a matrix of `type`. `read1`, `read4` and `read` load one element, four and a vector. A last
// step that would pass the matrix's end overlaps the one before, so nothing outside it is read.
#define READ_QUAD(i, j, k, l, read4, starts, at) read4(starts[0x##i + at] + line)
#define DEFINE_PACK(name, type, read1, read4, read)                                                                      \
    inline void name(global acc_t *to, long pitch, const global type *from, long line_step, long step, int lines,        \
                     int width, int order) {                                                                             \
        if (order == TRANSPOSED && lines >= 4) {                                                                         \
            ROLLED for (int first = 0; first < width; first += LANES) {                                                  \
                const global type *starts[LANES];                                                                        \
                UNROLL for (int i = 0; i < LANES; i++) starts[i] = from + min(first + i, width - 1) * step;              \
                ROLLED for (int next = 0; next < lines; next += 4) {                                                     \
                    const long line = min(next, lines - 4);                                                              \
                    vector v[4];                                                                                         \
                    UNROLL for (int i = 0; i < 4; i++) v[i] = (vector)(EACH_QUAD(READ_QUAD, read4, starts, i));          \
                    transpose_quads(v);                                                                                  \
                    UNROLL for (int i = 0; i < 4; i++) write_vector(v[i], to + (line + i) * pitch + first);              \
                }                                                                                                        \
            }                                                                                                            \
            return;                                                                                                      \
        }                                                                                                                \
        ROLLED for (int line = 0; line < lines; line++, to += pitch, from += line_step) {                                \
            if (order != BROADCAST && width % LANES) write_vector((vector)0, to + width / LANES * LANES);                \
            if (order == BROADCAST) {                                                                                    \
                ROLLED for (int i = 0; i < width; i += LANES) write_vector((vector)read1(from), to + i);                 \
            } else if (order == CONTIGUOUS && width >= LANES) {                                                          \
                for (int i = 0; i < width - LANES; i += LANES) write_vector(read(from + i), to + i);                     \
                write_vector(read(from + width - LANES), to + width - LANES);                                            \
            } else {                                                                                                     \
                ROLLED for (int i = 0; i < width; i++) to[i] = read1(from + i * step);                                   \
            }                                                                                                            \
        }                                                                                                                \
    }

DEFINE_PACK(pack, data_t, load, load4, WIDE(load))

// Zeroes the vectors that hold the first `count` values.
inline void clear_vectors(global acc_t *to, int count) {
    ROLLED for (int i = 0; i < count; i += LANES) write_vector((vector)0, to + i);
}

// The reverse of `pack`.
#define WRITE_QUAD(i, j, k, l, v, at) \
    first + 0x##i + at < width ? (void)store4(v[at].s##i##j##k##l, to + (first + 0x##i + at) * step + line) : (void)0
inline void unpack(global data_t *to, long line_step, long step, const global acc_t *from, long pitch, int lines, int width, int order) {
    if (order == TRANSPOSED && lines >= 4) {
        ROLLED for (int first = 0; first < width; first += LANES)
            ROLLED for (int next = 0; next < lines; next += 4) {
                const long line = min(next, lines - 4);
                vector v[4];
                UNROLL for (int i = 0; i < 4; i++) v[i] = read_vector(from + (line + i) * pitch + first);
                transpose_quads(v);
                UNROLL for (int at = 0; at < 4; at++) EACH_QUAD(WRITE_QUAD, v, at);
            }
        return;
    }
    ROLLED for (int line = 0; line < lines; line++, to += line_step, from += pitch) {
        if (order == CONTIGUOUS && width >= LANES) {
            ROLLED for (int i = 0; i < width - LANES; i += LANES) WIDE(store)(read_vector(from + i), to + i);
            WIDE(store)(read_vector(from + width - LANES), to + width - LANES);
        } else {
            ROLLED for (int i = 0; i < width; i++) store(from[i], to + i * step);
        }
    }
}

// A matrix that is soon to be packed or unpacked, as runs of neighbouring elements. A processor's own prefetcher misses
// short runs, so a kernel prefetches them a few at a time, between calls of the microkernel.
typedef struct { const global data_t *next; long step; int runs, length; } Upcoming;

inline Upcoming upcoming(const global data_t *first, long line_step, long step, int lines, int width, int order) {
    const Upcoming by_lines = {first, line_step, order == CONTIGUOUS ? lines : 0, width}, across = {first, step, lines > 0 ? width : 0, lines};
    return order == TRANSPOSED ? across : by_lines;
}

inline void fetch_runs(Upcoming *matrix, int runs) {
    ROLLED for (; runs > 0 && matrix->runs > 0; runs--, matrix->runs--, matrix->next += matrix->step) {
        fetch_run(matrix->next, matrix->length);
        fetch_soon(matrix->next + matrix->length - 1);  // a run need not start where a cache line does
    }
}
