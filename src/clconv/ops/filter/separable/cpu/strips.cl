// Cache blocking for the CPU's separable kernels. A task is a band of rows within a strip of columns, which is
// narrow enough for the rows under the filter to stay in cache. Each work-item loops over tasks, and has its own
// slot of scratch memory.
//
// Expects plane.cl's macros and CPU_KERNEL. strips.py also defines the type in which rows are kept in scratch
// memory: `kept_t`, its vector `kept`, `keep` and `keep1`, which load the input as those, and `as_acc`, which widens
// one.

#pragma once
#include "../plane.cl"

#define STRIP_PARAMETERS global acc_t *restrict scratch, long slot, long band, int strip, int pitch

// Prefetches `count` elements; any address is harmless. OpenCL's own `prefetch` does nothing on PoCL, and is a slow
// call on Intel's runtime.
#if defined(__x86_64__) || defined(__aarch64__) || defined(cl_intel_subgroups)
#define fetch_soon(p, count) \
    UNROLL for (int byte = 0; byte < (count) * (int)sizeof(*(p)); byte += 64) __builtin_prefetch((const global char *)(p) + byte)
#else
#define fetch_soon(p, count)
#endif

typedef struct {
    const global input_t *input;  // the plane
    global output_t *output;      // the strip's first element in the plane's first row
    index_t top, bottom, left;
    int pixels, elements;
} Task;

inline long task_count(const Plane p, long band, int strip) {
    return p.planes * ((p.y.length + band - 1) / band) * ((p.x.length + strip - 1) / strip);
}

inline Task task_at(const Plane p, long band, int strip, long number) {
    const long strips = (p.x.length + strip - 1) / strip, bands = (p.y.length + band - 1) / band;
    const long plane = number / strips / bands;
    Task t;
    t.left = number % strips * strip;
    t.top = number / strips % bands * band;
    t.bottom = min(t.top + band, (long)p.y.length);
    t.pixels = min((index_t)strip, p.x.length - t.left);
    t.elements = t.pixels * p.channels;
    t.input = p.input + plane * p.input_plane;
    t.output = p.output + plane * p.output_plane + t.left * p.channels;
    return t;
}

inline void fill_line(global acc_t *line, int count, acc_t value) {
    for (int i = 0; i < count; i += LANES) put((vec)value, line + i);
}

// Roughly where `load_line` will read, for prefetching. It skips the part that overlaps the strip to the left.
inline const global input_t *row_start(const Plane p, const Task t, index_t position) {
    return t.input + position * p.input_row + (t.left + p.x.taps - 1 - p.x.before) * p.channels;
}

inline void fill_kept(global kept_t *line, int count, acc_t value) {
    for (int i = 0; i < count; i += LANES) put((kept)(kept_t)value, line + i);
}

inline void load_border(const Plane p, const global input_t *row, const global index_t *sources, int pixels,
                        global kept_t *to) {
    ROLLED for (int c = 0; c < p.channels && pixels > 0; c++)
        ROLLED for (int i = 0; i < pixels; i++)
            to[i * p.channels + c] = sources[i] < 0 ? (kept_t)p.fill : keep1(row + sources[i] * p.channels + c);
}

// Converts the strip's part of a row, with its halo on either side.
inline void load_line(const Plane p, const Task t, index_t position, global kept_t *line) {
    const index_t y = source(p.y, position), first = t.left - p.x.before, end = first + t.pixels + p.x.taps - 1;
    if (y < 0) {
        fill_kept(line, (end - first) * p.channels, p.fill);
        return;
    }
    const global input_t *row = t.input + y * p.input_row;
    const index_t inner = max(first, (index_t)0), inner_end = min(end, p.x.length);
    const global input_t *from = row + inner * p.channels;
    global kept_t *to = line + (inner - first) * p.channels;
    const int count = (inner_end - inner) * p.channels;
    int i = 0;
    for (; i + 4 * LANES <= count; i += 4 * LANES)
        UNROLL for (int v = 0; v < 4; v++) put(keep(from + i + v * LANES), to + i + v * LANES);
    if (count >= LANES) {
        ROLLED for (; i < count; i += LANES) put(keep(from + min(i, count - LANES)), to + min(i, count - LANES));
    } else {
        ROLLED for (; i < count; i++) to[i] = keep1(from + i);
    }
    const global index_t *behind = p.x.border + p.x.before + 1;
    load_border(p, row, behind - (inner - first), inner - first, line);
    load_border(p, row, behind, end - inner_end, to + count);
}

// The range of a strip's elements that lose no taps to the border, and the divisor of every element.
typedef struct {
    int first, end;
    const global acc_t *divisors;
} Columns;

inline Columns columns_of(const Plane p, const Task t, global acc_t *divisors, int pitch) {
    fill_line(divisors, pitch, divisor(p.x, t.left + t.pixels / 2));
    if (in_margin(p.x, t.left, t.left + t.pixels))
        ROLLED for (int pixel = 0; pixel < t.pixels; pixel++) {
            const acc_t value = divisor(p.x, t.left + pixel);
            ROLLED for (int c = 0; c < p.channels; c++) divisors[pixel * p.channels + c] = value;
        }
    Columns columns;
    columns.first = clamp(p.x.head - t.left, (index_t)0, (index_t)t.pixels) * p.channels;
    columns.end = clamp(p.x.length - p.x.tail - t.left, (index_t)0, (index_t)t.pixels) * p.channels;
    columns.divisors = divisors;
    return columns;
}

// The slow path for borders and row ends: divides and stores `count` vectors of row y, from element i on.
inline void store_edge(const Plane p, const Task t, const Columns columns, index_t y, int i, const vec *acc, int count) {
    global output_t *to = t.output + y * p.output_row;
    const acc_t row_divisor = divisor(p.y, y);
    ROLLED for (int v = 0; v < count && i < t.elements; v++, i += LANES) {
        const vec result = mean(acc[v], row_divisor * get(columns.divisors + i));
        if (i + LANES <= t.elements) {
            store(result, to + i);
        } else {
            output_t last[LANES];
            store_in(private, result, last);
            ROLLED for (int j = 0; j < t.elements - i; j++) to[i + j] = last[j];
        }
    }
}

