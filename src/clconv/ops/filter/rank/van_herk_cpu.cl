// The maximum over a box in a plane, for CPUs. A task is a band of rows of a strip, which streams through the cache.
//
// Along a row, each pass widens every element's span fourfold, which suits vectors better than a running maximum does.
// Down the columns it is van Herk's (1992) and Gil and Werman's (1993) method: rows form blocks of the box's height,
// and a window is a suffix of one block and a prefix of the next. That takes three comparisons for any height.
//
// Expects keys.cl's macros and workers.cl. A slab holds the staged row, the prefix, and a block's rows, `pitch` apart.

#include "keys.cl"

#define MOST_LAST_TAPS 5

WORKER van_herk(RANK_PARAMETERS, const Axis y, const Axis x, int channels, uint strips, uint bands, int strip, int band,
                int pitch, int staged_size, WORKER_PARAMETERS) {
    global key *staged = (global key *)OWN_SLAB, *prefix = staged + staged_size, *block = prefix + pitch;
    const index_t line = x.length * channels;
    FOR_EACH_TASK(task) {
        const index_t left = (index_t)(task % strips) * strip, top = (index_t)(task / strips % bands) * band;
        const index_t first_row = task / strips / bands * y.length;
        const int width = min(line - left, (index_t)strip), rows = min(y.length - top, (index_t)band) + y.size - 1;
        for (int r = 0, place = 0; r < rows; r++) {
            const index_t down = source(y, top - y.before + r), row = down < 0 ? -1 : (first_row + down) * line;
            stage_row(input + input_offset, row, x, channels, left - x.before * channels,
                      width + (x.size - 1) * channels, staged, coding);
            int span = 1;
            for (; span * MOST_LAST_TAPS < x.size; span *= 4) {
                const int step = span * channels, count = width + (x.size - 4 * span) * channels;
                for (global key *p = staged; p < staged + count; p += KEYS) {
                    const keys near = higher(get_keys(p), get_keys(p + step));
                    const keys far = higher(get_keys(p + 2 * step), get_keys(p + 3 * step));
                    set_keys(higher(near, far), p);
                }
            }
            const global key *taps[MOST_LAST_TAPS];
            UNROLL for (int t = 0; t < MOST_LAST_TAPS; t++) taps[t] = staged + min(t * span, (int)x.size - span) * channels;

            const bool ends_block = place == y.size - 1, has_output = r >= y.size - 1;
            global key *own = block + (index_t)place * pitch;
            const global key *before = place ? prefix : staged, *suffix = ends_block ? staged : own + pitch;
            const global key *next = input + input_offset + row + line + left;
            global key *to = output + output_offset + (first_row + top + r - (y.size - 1)) * line + left;
            // Where there is no prefix or suffix, the staged row stands in: it is part of the window anyway.
            ROLLED for (int i = 0; i < width; i += KEYS) {
                keys across = get_keys(taps[0] + i);
                UNROLL for (int t = 1; t < MOST_LAST_TAPS; t++) across = higher(across, get_keys(taps[t] + i));
                const keys running = higher(across, get_keys(before + i));
                fetch_soon(next + i);
                set_keys(across, own + i);
                set_keys(running, prefix + i);
                if (has_output) write_result(higher(running, get_keys(suffix + i)), to + i, width - i, coding);
            }
            place = ends_block ? 0 : place + 1;
            if (ends_block && r + 1 < rows)
                for (global key *p = own - pitch; p > block; p -= pitch)
                    for (int i = 0; i < width; i += KEYS) set_keys(higher(get_keys(p + i), get_keys(p + pitch + i)), p + i);
        }
    }
}
