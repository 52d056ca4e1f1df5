// The maximum over a box in a plane, for GPUs, by van Herk's method in registers. Consecutive windows share their
// middle, and differ by a suffix of what lies before it and a prefix of what follows.
//
// A tile is HEIGHT rows of `strip` elements. First each work-item takes a column of the tile or its halo, from global
// into local memory. Then it takes a stretch of a row. Last it writes a column, so that stores are coalesced.
//
// Expects keys.cl's macros, THREADS, HEIGHT, and RUN_Y and RUN_X: how many windows share a middle. Each divides HEIGHT
// and is at most the box's size.

#include "keys.cl"

// An odd number of words, so that the rows start in different banks.
#define PITCH (THREADS + (KEY_BITS < 32 ? 32 / KEY_BITS : 1))

// Sets best[0] to best[run - 1] to the maxima of `size` elements from READ(first), READ(first + 1), and so on.
#define MAXIMA(best, run, size, first, READ)                                                        \
    {                                                                                               \
        keys running = READ(first + run - 1);                                                       \
        _Pragma("unroll 4") for (int k = run; k < size; k++) running = higher(running, READ(first + k)); \
        (best)[run - 1] = running;                                                                  \
        UNROLL for (int o = run - 2; o >= 0; o--) (best)[o] = higher((best)[o + 1], READ(first + o)); \
        UNROLL for (int o = 1; o < run; o++) {                                                      \
            running = higher(running, READ(first + size + o - 1));                                  \
            (best)[o] = higher((best)[o], running);                                                 \
        }                                                                                           \
    }

inline keys key_inside(const global key *p, const Coding coding) {
    const keys value = *p;
    return encoded(value);
}

inline keys key_anywhere(const global key *plane, const Axis y, index_t line, index_t down, index_t column,
                         const Coding coding) {
    return key_at(plane, source(y, down) * line, column, coding);
}

kernel __attribute__((reqd_work_group_size(THREADS, 1, 1)))
void van_herk(RANK_PARAMETERS, const Axis y, const Axis x, int channels, uint strips, uint bands, int strip) {
    local key staged[HEIGHT * PITCH];
    const uint task = get_group_id(0);
    const int me = get_local_id(0), size_y = y.size, size_x = x.size;
    const index_t left = (index_t)(task % strips) * strip, top = (index_t)(task / strips % bands) * HEIGHT;
    const index_t line = x.length * channels, first_row = task / strips / bands * y.length, highest = top - y.before;
    const global key *plane = input + input_offset + first_row * line;
    keys best[HEIGHT];

    const index_t column = column_source(x, channels, left - x.before * channels + me);
    if (column >= 0 && highest >= 0 && highest + HEIGHT + size_y - 1 <= y.length) {
        const global key *own = plane + (highest * line + column);
#define INSIDE(r) key_inside(own + (r) * line, coding)
        UNROLL for (int r = 0; r < HEIGHT; r += RUN_Y) MAXIMA(best + r, RUN_Y, size_y, r, INSIDE)
        UNROLL for (int r = 0; r < HEIGHT; r++) staged[r * PITCH + me] = best[r];
    } else {
#define ANYWHERE(r) key_anywhere(plane, y, line, highest + (r), column, coding)
        ROLLED for (int r = 0; r < HEIGHT && top + r < y.length; r += RUN_Y) {
            MAXIMA(best, RUN_Y, size_y, r, ANYWHERE)
            UNROLL for (int o = 0; o < RUN_Y; o++) staged[(r + o) * PITCH + me] = best[o];
        }
    }
    barrier(CLK_LOCAL_MEM_FENCE);

    // A stretch is HEIGHT pixels of one channel, and a strip holds whole stretches.
    const int stretch = me / HEIGHT, start = stretch / channels * HEIGHT * channels + stretch % channels;
    local key *mine = staged + me % HEIGHT * PITCH + start;
    const bool has_stretch = size_x > 1 && start < strip;
#define STAGED(c) get_keys(mine + (c) * channels)
    if (has_stretch) {
        UNROLL for (int c = 0; c < HEIGHT; c += RUN_X) MAXIMA(best + c, RUN_X, size_x, c, STAGED)
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    if (has_stretch) {
        UNROLL for (int c = 0; c < HEIGHT; c++) mine[c * channels] = best[c];
    }
    barrier(CLK_LOCAL_MEM_FENCE);

    const int rows = me < strip && left + me < line ? min(y.length - top, (index_t)HEIGHT) : 0;
    global key *to = output + output_offset + ((first_row + top) * line + left + me);
    UNROLL for (int r = 0; r < HEIGHT; r++)
        if (r < rows) write_result(staged[r * PITCH + me], to + r * line, 1, coding);
}
