// Applies batch normalisation and its activation, with the coefficients from terms.cl. The array is a set of lines
// along the output's innermost axis. A work-item owns RUN vectors of each of `lines` lines. They are neighbours on a
// CPU; a GPU INTERLEAVES them with other work-items', so that accesses are coalesced.
//
// `axes` lists the RANK axes that number the lines, innermost first. With CHANNELS_INSIDE the channels cycle
// along a line; without, a line has one channel.
//
// Also expects the definitions of `vector_source`, KERNEL, index_t, UNROLL_RUN, WIDTH, vector_t with its GET and
// PUT, X_LANES, Y_LANES, EPILOGUE, HAS_SLOPES, LOAD_TERMS and TERMS_ARE_ALIGNED.

typedef struct { long length, x_step, y_step, channel_step; } Axis;

inline vector_t terms_at(const global acc_t *p) {
    if (!CHANNELS_INSIDE) return *p;
    return TERMS_ARE_ALIGNED ? *(const global vector_t *)p : LOAD_TERMS(p);
}

// The mean is taken off first: folded into the bias, a large one would cancel the result's digits.
#define NORMALIZED(value, read, p) ((value - read(p)) * read(p + pitch) + read(p + 2 * pitch))
#define SLOPE(read, p) (HAS_SLOPES ? read(p + 3 * pitch) : 0)

KERNEL void normalize_lines(const global data_t *x, long x_offset, global data_t *y, long y_offset,
                            const global acc_t *restrict terms, const global Axis *restrict axes, long pitch,
                            long channels, long length, long x_step, long y_step, long chunks, long lines,
                            long line_tasks, long channel_jump, long tasks) {
    index_t task = get_global_id(0);
    if (task >= tasks) return;
    const index_t chunk = task % (index_t)chunks;
    task /= (index_t)chunks;
    const Axis outer = axes[0];
    const index_t first_line = (RANK > 1 ? task % (index_t)line_tasks : task) * (index_t)lines;
    task /= (index_t)line_tasks;
    _Pragma("unroll") for (int i = 1; i < RANK; i++) {
        const index_t position = i < RANK - 1 ? task % (index_t)axes[i].length : task;
        task /= (index_t)axes[i].length;
        x_offset += position * axes[i].x_step;
        y_offset += position * axes[i].y_step;
        terms += position * axes[i].channel_step;
    }

    const index_t first = chunk * (INTERLEAVES ? WIDTH : RUN * WIDTH), jump = INTERLEAVES ? chunks * WIDTH : WIDTH;
    const index_t first_channel = CHANNELS_INSIDE ? first % (index_t)channels : 0;
    const index_t end_line = INTERLEAVES ? first_line + 1 : min((long)first_line + lines, outer.length);
    for (index_t line = first_line; line < end_line; line++) {
        const global data_t *from = x + x_offset + line * outer.x_step;
        global data_t *to = y + y_offset + line * outer.y_step;
        const global acc_t *line_terms = terms + line * outer.channel_step;
        // x and y may alias, so the compiler cannot move a load above a store. On a GPU, issue all the loads first.
        vector_t ahead[INTERLEAVES ? RUN : 1];
        if (INTERLEAVES)
            UNROLL_RUN for (int i = 0; i < RUN; i++)
                if (first + i * jump + WIDTH <= length) ahead[i] = GET(from + (first + i * jump) * x_step, x_step, X_LANES);

        index_t at = first, channel = first_channel;
        int i = 0;
        UNROLL_RUN for (; i < RUN && at + WIDTH <= length; i++, at += jump) {
            const global acc_t *p = line_terms + channel;
            const vector_t value = INTERLEAVES ? ahead[i] : GET(from + at * x_step, x_step, X_LANES);
            PUT(EPILOGUE(NORMALIZED(value, terms_at, p), SLOPE(terms_at, p), 0, 0), to + at * y_step, y_step, Y_LANES);
            if (CHANNELS_INSIDE && (channel += channel_jump) >= channels) channel -= channels;
        }
        if (WIDTH > 1 && i < RUN)
            for (const global acc_t *p = line_terms + channel; at < length; at++, p += CHANNELS_INSIDE)
                store(epilogue1(NORMALIZED(load(from + at * x_step), *, p), SLOPE(*, p), 0, 0), to + at * y_step);
    }
}
