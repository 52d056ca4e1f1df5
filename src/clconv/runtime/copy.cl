// Copies between any two layouts, and converts. A work-item owns RUN elements along the innermost axis.
// `axes` holds (length, source stride, target stride) for each axis, innermost first.
// Expects source_t, target_t, RUN, and GET(p) and PUT(v, p), which load, and convert and store, one element.
// A CPU may also have COPY_VECTOR(from, to), which does both for WIDTH adjacent elements.

kernel void copy(const global source_t *x, long x_offset, global target_t *y, long y_offset,
                 const global long *axes, int rank, long tasks) {
    long task = get_global_id(0);
    if (task >= tasks) return;
    const long runs = (axes[0] + RUN - 1) / RUN, first = task % runs * RUN;
    task /= runs;
    for (int axis = 1; axis < rank; axis++) {
        const long position = task % axes[3 * axis];
        task /= axes[3 * axis];
        x_offset += position * axes[3 * axis + 1];
        y_offset += position * axes[3 * axis + 2];
    }
    const long last = min(first + RUN, axes[0]), x_step = axes[1], y_step = axes[2];
    long i = first;
#ifdef COPY_VECTOR
    if (x_step == 1 && y_step == 1)
        for (; i + WIDTH <= last; i += WIDTH) COPY_VECTOR(x + x_offset + i, y + y_offset + i);
#endif
    for (; i < last; i++) PUT(GET(x + x_offset + i * x_step), y + y_offset + i * y_step);
}
