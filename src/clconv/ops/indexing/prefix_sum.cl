// Prefix sums along the middle axis of a dense (outer, length, inner) array. A work-item owns one chunk of one line.
// `sum_chunks` stores each chunk's total. `scan_chunks` adds up the totals before its chunk, and then walks through it.
//
// Expects data_t, result_t, acc_t, LOAD(p), STORE(v, p), IS_EXCLUSIVE, IS_REVERSED and IS_PRODUCT. Products are
// inclusive, and a line of them is one chunk.

#define PARAMETERS                                                                                    \
    const global data_t *x, long x_offset, global result_t *y, long y_offset, global acc_t *totals,   \
    long length, long inner, long chunk, long chunks, long items

// A chunk's index within its line, the offset of its first term, the step to the next, and the number of terms.
typedef struct { long index, first, step, count; } Chunk;

inline Chunk chunk_of(long item, long length, long inner, long chunk, long chunks) {
    const long index = item / inner % chunks, start = index * chunk;
    const long first = (item / inner / chunks * length + (IS_REVERSED ? length - 1 - start : start)) * inner + item % inner;
    const Chunk found = {index, first, IS_REVERSED ? -inner : inner, min(chunk, length - start)};
    return found;
}

kernel void sum_chunks(PARAMETERS) {
    const long item = get_global_id(0);
    if (item >= items) return;
    const Chunk own = chunk_of(item, length, inner, chunk, chunks);
    acc_t total = 0;
    for (long i = 0; i < own.count; i++) total += LOAD(x + x_offset + own.first + i * own.step);
    totals[item] = total;
}

kernel void scan_chunks(PARAMETERS) {
    const long item = get_global_id(0);
    if (item >= items) return;
    const Chunk own = chunk_of(item, length, inner, chunk, chunks);
    acc_t before = 0, within = IS_PRODUCT;
    for (long back = own.index; back > 0; back--) before += totals[item - back * inner];
    for (long i = 0; i < own.count; i++) {
        const long at = own.first + i * own.step;
        const acc_t term = LOAD(x + x_offset + at), next = IS_PRODUCT ? within * term : within + term;
        STORE(IS_PRODUCT ? next : before + (IS_EXCLUSIVE ? within : next), y + y_offset + at);
        within = next;
    }
}
