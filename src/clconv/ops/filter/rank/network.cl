// A rank filter by a selection network, over up to three axes. A tile is HEIGHT rows of WIDTH elements of one plane.
// Its keys are staged with their halo: SIZE_Z planes of ROWS rows, PITCH apart. The network then gives RUN outputs
// above one another. A CPU's worker takes a tile a vector at a time, and a GPU's work-item takes one of its columns.
//
// Expects keys.cl's macros, NETWORK, HEIGHT, WIDTH, RUN, PITCH, CHANNELS, SIZE_Z, SIZE_Y and SIZE_X.

#include "keys.cl"

#define ROWS (HEIGHT + SIZE_Y - 1)
#define HALO ((SIZE_X - 1) * CHANNELS)
#define NETWORK_PARAMETERS RANK_PARAMETERS, const Axis z, const Axis y, const Axis x, uint strips, uint bands
#define at(down, deep, along) get_keys(corner + ((deep) * ROWS + (down)) * PITCH + (along) * CHANNELS)
#define emit(down, v) if (down < rows) write_result(v, to + down * line, count, coding)

// The offset of staged row r of the tile at row `top` of a `plane`, or -1 for the fill value.
inline index_t staged_row(const Axis z, const Axis y, index_t line, index_t plane, index_t top, int r) {
    const index_t down = source(y, top - y.before + r % ROWS);
    if (SIZE_Z > 1) {
        const index_t own = plane % z.length, deep = source(z, own - z.before + r / ROWS);
        plane = deep < 0 ? -1 : plane - own + deep;
    }
    return plane < 0 || down < 0 ? -1 : (plane * y.length + down) * line;
}

#if KEYS > 1

WORKER network(NETWORK_PARAMETERS, WORKER_PARAMETERS) {
    global key *staged = (global key *)OWN_SLAB;
    const index_t line = x.length * CHANNELS;
    FOR_EACH_TASK(task) {
        const index_t left = (index_t)(task % strips) * WIDTH, top = (index_t)(task / strips % bands) * HEIGHT;
        const index_t plane = task / strips / bands, first = (plane * y.length + top) * line + left;
        const int width = min(line - left, (index_t)WIDTH), rows = min(y.length - top, (index_t)HEIGHT);
        ROLLED for (int r = 0; r < SIZE_Z * ROWS; r++)
            stage_row(input + input_offset, staged_row(z, y, line, plane, top, r), x, CHANNELS,
                      left - x.before * CHANNELS, width + HALO, staged + r * PITCH, coding);
        // The rows that the next tile is the first to read.
        const global key *next = input + input_offset + first + (SIZE_Y - 1 - y.before) * line
                                 + (left + WIDTH < line ? WIDTH : HEIGHT * line - left);
        ROLLED for (int i = 0; i < width; i += KEYS) {
            const global key *corner = staged + i;
            global key *to = output + output_offset + first + i;
            const int count = width - i;
            UNROLL for (int r = 0; r < RUN; r++) fetch_soon(next + r * line + i);
            NETWORK
        }
    }
}

#else

kernel __attribute__((reqd_work_group_size(WIDTH, 1, 1)))
void network(NETWORK_PARAMETERS) {
    local key staged[SIZE_Z * ROWS * PITCH];
    const uint task = get_group_id(0);
    const int me = get_local_id(0);
    const index_t left = (index_t)(task % strips) * WIDTH, top = (index_t)(task / strips % bands) * HEIGHT;
    const index_t plane = task / strips / bands, line = x.length * CHANNELS, start = left - x.before * CHANNELS;
    input += input_offset;

    const index_t column = column_source(x, CHANNELS, start + me);
    const bool rows_are_inside = top >= y.before && top - y.before + ROWS <= y.length;
    ROLLED for (int first = 0; first < SIZE_Z * ROWS; first += ROWS) {
        const index_t row = staged_row(z, y, line, plane, top, first);
        if (rows_are_inside && row >= 0 && column >= 0) {
            keys values[ROWS];
            UNROLL for (int r = 0; r < ROWS; r++) values[r] = input[row + column + r * line];
            UNROLL for (int r = 0; r < ROWS; r++) staged[(first + r) * PITCH + me] = encoded(values[r]);
        } else {
            ROLLED for (int r = first; r < first + ROWS; r++)
                staged[r * PITCH + me] = key_at(input, staged_row(z, y, line, plane, top, r), column, coding);
        }
    }
#if HALO
    ROLLED for (int i = me; i < SIZE_Z * ROWS * HALO; i += WIDTH) {
        const int r = i / HALO, c = WIDTH + i % HALO;
        staged[r * PITCH + c] =
            key_at(input, staged_row(z, y, line, plane, top, r), column_source(x, CHANNELS, start + c), coding);
    }
#endif
    barrier(CLK_LOCAL_MEM_FENCE);

    const int height = left + me < line ? min(y.length - top, (index_t)HEIGHT) : 0, count = 1;
    ROLLED for (int r = 0; r < height; r += RUN) {
        const local key *corner = staged + r * PITCH + me;
        global key *to = output + output_offset + ((plane * y.length + top + r) * line + left + me);
        const int rows = height - r;
        NETWORK
    }
}

#endif
