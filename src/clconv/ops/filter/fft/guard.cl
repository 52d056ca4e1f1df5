// The two launches that decide, before the transforms, where an FFT is accurate enough. guard.py has the reasoning.
//
// Expects `types_source`, SURVEY_THREADS, the judge's THREADS, and first_t and last_t: the types of the transforms.

#include "tiles.cl"

// The blocks of one item of the batch. They cut its extended input, and the cells cut its output at the same places.
typedef struct {
    Point shift;     // log2 of a block's size
    Point count;
    Point extended;  // the extended input's size
    Point reach;     // how many further blocks the windows of a cell touch
    Point mark_size, mark_stride;  // the tiles of the direct sum
} Blocks;

// In magnitudes: the largest finite element, and the least one that is not zero, or -1 if one is not finite.
typedef struct { acc_t largest, least; } Block;

#define ACROSS1(f, v) (v)
#define ACROSS2(f, v) f((v).lo, (v).hi)
#define ACROSS4(f, v) ACROSS2(f, f((v).lo, (v).hi))
#define ACROSS8(f, v) ACROSS4(f, f((v).lo, (v).hi))
#define ACROSS16(f, v) ACROSS8(f, f((v).lo, (v).hi))
#define ACROSS(lanes) ACROSS##lanes
#define ACROSS_ALL(lanes) ACROSS(lanes)
#define ACROSS_LANES ACROSS_ALL(LANES)
#define LARGER(a, b) ((a) > (b) ? (a) : (b))
#define LESSER(a, b) ((a) < (b) ? (a) : (b))

inline void note(vec v, vec *largest, vec *least) {
    const vec finite = fabs(v) < (vec)INFINITY ? fabs(v) : (vec)-1, not_zero = finite == (vec)0 ? (vec)INFINITY : finite;
    *largest = LARGER(finite, *largest);
    *least = LESSER(not_zero, *least);
}

// A work-item takes `each` blocks. It also clears its share of what the judge sets.
kernel __attribute__((reqd_work_group_size(SURVEY_THREADS, 1, 1), vec_type_hint(vec)))
void survey(const global input_t *restrict input, long input_offset, const global index_t *restrict items,
            const global index_t *restrict borders, global Block *restrict blocks, global uint *restrict marks,
            global first_t *first_snaps, global last_t *last_snaps, const Geometry g, const Blocks b, acc_t fill,
            index_t block_count, index_t each, index_t mark_count) {
    if (get_global_id(0) == 0) first_snaps[0] = -1, last_snaps[0] = -1;
    for (index_t i = get_global_id(0); i < mark_count; i += get_global_size(0)) marks[i] = 0;
    const index_t first = get_global_id(0) * each, end = min(first + each, block_count);
    index_t column = first % b.count.x, line = first / b.count.x % b.count.y;
    index_t plane = first / b.count.x / b.count.y % b.count.z, item = first / b.count.x / b.count.y / b.count.z;
    ROLLED for (index_t number = first; number < end; number++) {
        const global input_t *start = input + input_offset + items[2 * item];
        const index_t left = column << b.shift.x, right = min((column + 1) << b.shift.x, b.extended.x);
        const index_t top = line << b.shift.y, bottom = min((line + 1) << b.shift.y, b.extended.y);
        const bool is_inside = g.x.input_stride == 1 && right - left == 1 << b.shift.x && left >= g.x.before
                               && right - g.x.before <= g.x.length && top >= g.y.before && bottom - g.y.before <= g.y.length;
        vec largest = 0, least = INFINITY;
        ROLLED for (index_t z = plane << b.shift.z; z < min((plane + 1) << b.shift.z, b.extended.z); z++) {
            const Row corner = row_at(g, borders, start, z, top);
            if (is_inside && !corner.is_fill) {
                const int row_shift = b.shift.x - (31 - clz(LANES));
                _Pragma("unroll 4") for (int i = 0; i < (bottom - top) << row_shift; i++) {
                    const index_t x = left - g.x.before + (i & ((1 << row_shift) - 1)) * LANES;
                    note(load(corner.start + (i >> row_shift) * g.y.input_stride + x), &largest, &least);
                }
                continue;
            }
            ROLLED for (index_t y = top; y < bottom; y++) {
                const Row row = row_at(g, borders, start, z, y);
                ROLLED for (index_t x = left; x < right; x += LANES) note(vector_at(g.x, borders, fill, row, x, right - x), &largest, &least);
            }
        }
        blocks[number].largest = ACROSS_LANES(LARGER, largest);
        blocks[number].least = ACROSS_LANES(LESSER, least);
        if (++column < b.count.x) continue;
        column = 0;
        if (++line < b.count.y) continue;
        line = 0;
        if (++plane == b.count.z) plane = 0, item++;
    }
}

// What a transform of one type can take. See `_Tier`.
typedef struct { acc_t error, ratio, harmless, lowest, highest; } Tier;

inline bool is_in_range(const Tier tier, acc_t largest) {
    return largest == 0 || (largest >= tier.lowest && largest <= tier.highest);
}

// A window's largest magnitude must exceed this.
inline acc_t needed(const Tier tier, acc_t largest) { return largest <= tier.harmless ? -1 : largest * tier.ratio; }

#define LEAST 0
#define LARGEST 1
#define SUM 2

// One of those, over the work-group's values.
inline acc_t group_total(local acc_t *shared, acc_t own, int kind) {
    if (THREADS == 1) return own;
    local acc_t *mine = shared + get_local_id(0);
    barrier(CLK_LOCAL_MEM_FENCE);
    *mine = own;
    UNROLL for (int distance = THREADS / 2; distance; distance /= 2) {
        barrier(CLK_LOCAL_MEM_FENCE);
        if (get_local_id(0) < distance)
            *mine = kind == SUM ? *mine + mine[distance] : kind == LARGEST ? fmax(*mine, mine[distance]) : fmin(*mine, mine[distance]);
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    return shared[0];
}

// Shares out the blocks or cells that a pair's `extent` touches. The body sees `tile`, z, y, x, and its row's first block, `line`.
// The work-item's number is an int, since Intel's CPU runtime vectorises these loops wrongly over a size_t.
#define ITEM ((int)get_local_id(0))
#define ROW_THREADS (THREADS < 32 ? THREADS : 32)
#define FIRST(axis) (tile->origin.axis >> b.shift.axis)
#define COUNT(extent, axis) (((tile->origin.axis + tile->extent.axis - 1) >> b.shift.axis) + 1 - FIRST(axis))
#define FOR_EACH_BLOCK(extent)                                                                                           \
    ROLLED for (const global Tile *tile = pair; tile < pair + 2 && tile->outputs.x; tile++)                              \
        ROLLED for (int row = ITEM / ROW_THREADS, rows = COUNT(extent, y); row < COUNT(extent, z) * rows;                \
                    row += THREADS / ROW_THREADS)                                                                        \
            ROLLED for (index_t z = FIRST(z) + row / rows, y = FIRST(y) + row % rows, end = FIRST(x) + COUNT(extent, x), \
                                line = ((tile->item * b.count.z + z) * b.count.y + y) * b.count.x,                       \
                                x = FIRST(x) + ITEM % ROW_THREADS; x < end; x += ROW_THREADS)

// A magnitude that every window of a cell reaches. It stops looking once that exceeds `enough`.
inline acc_t in_core(const global Block *block, const global index_t *core, int core_size, acc_t enough) {
    acc_t found = 0;
    ROLLED for (int i = 0; i < core_size && found <= enough; i++) found = max(found, block[core[i]].largest);
    return found;
}

// The least `least` of the blocks that a cell's windows touch.
inline acc_t least_touched(const global Block *block, const Blocks b, index_t z, index_t y, index_t x) {
    acc_t least = INFINITY;
    ROLLED for (index_t k = 0; k <= min(b.reach.z, b.count.z - 1 - z); k++)
        ROLLED for (index_t j = 0; j <= min(b.reach.y, b.count.y - 1 - y) && least >= 0; j++)
            ROLLED for (index_t i = 0; i <= min(b.reach.x, b.count.x - 1 - x); i++)
                least = LESSER(block[(k * b.count.y + j) * b.count.x + i].least, least);
    return least;
}

// Whether a cell needs the direct sum. `is_finite` says that its whole pair of tiles is.
inline bool fails(const global Block *block, const Blocks b, index_t z, index_t y, index_t x, const global index_t *core,
                  int core_size, acc_t enough, bool is_finite) {
    const bool is_ample = in_core(block, core, core_size, enough) > enough;
    if (is_ample && is_finite) return false;
    const acc_t touched = least_touched(block, b, z, y, x);
    return touched < 0 || (!is_ample && touched <= enough);
}

// Marks the tiles of the direct sum that hold the outputs of a cell, as far as they lie in `tile`.
#define EACH_MARK(i, axis)                                                                                 \
    ROLLED for (index_t i = max(axis << b.shift.axis, tile->origin.axis) / b.mark_size.axis;               \
                i * b.mark_size.axis < min((axis + 1) << b.shift.axis, tile->origin.axis + tile->outputs.axis); i++)
inline void mark(global uint *marks, const Blocks b, const global Tile *tile, index_t z, index_t y, index_t x) {
    EACH_MARK(k, z) EACH_MARK(j, y) EACH_MARK(i, x) atomic_or(marks + k * b.mark_stride.z + j * b.mark_stride.y + i * b.mark_stride.x, 1u);
}

// A work-group judges one pair of tiles. It writes the pair's `snap` for each tier, which is -1 for the one that skips it.
kernel __attribute__((reqd_work_group_size(THREADS, 1, 1)))
void judge(const global Tile *restrict tiles, const global index_t *restrict items, const global Block *restrict blocks,
           const global index_t *restrict core, int core_size, global uint *marks, global first_t *first_snaps,
           global last_t *last_snaps, const Blocks b, const Tier first, const Tier last, int has_two_tiers, int is_whole) {
    local acc_t shared[THREADS];
    const global Tile *pair = tiles + 2 * get_group_id(0);
    acc_t largest = 0, weakest = INFINITY, least = INFINITY;
    FOR_EACH_BLOCK(inputs) {
        const acc_t own = blocks[line + x].largest;
        largest = LARGER(largest, own), weakest = LESSER(weakest, own), least = LESSER(least, blocks[line + x].least);
    }
    largest = group_total(shared, largest, LARGEST);
    weakest = group_total(shared, weakest, LEAST);
    least = group_total(shared, least, LEAST);

    // From here on, `weakest` is a magnitude that every window reaches.
    const acc_t ample = needed(first, largest);
    if (!core_size) weakest = 0;
    else if (weakest <= ample) {
        weakest = INFINITY;
        FOR_EACH_BLOCK(outputs) weakest = fmin(weakest, in_core(blocks + line + x, core, core_size, ample));
    }
    weakest = group_total(shared, weakest, LEAST);

    const bool takes_first = !has_two_tiers || (is_in_range(first, largest) && weakest > ample);
    const acc_t enough = takes_first ? ample : needed(last, largest), error = takes_first ? first.error : last.error;
    const bool is_finite = least >= 0, is_clear = is_finite && fmax(weakest, least) > enough;

    // Where a quarter of the cells fail, in a sample, the direct sum would overwrite nearly all. Then it takes the pair.
    acc_t failures = 0;
    if (!is_clear) {
        FOR_EACH_BLOCK(outputs)
            if ((x + y + z) % 8 == 0) failures += fails(blocks + line + x, b, z, y, x, core, core_size, enough, is_finite) ? 3 : -1;
    }
    failures = group_total(shared, failures, SUM);
    const bool is_usable = failures <= 0 && (takes_first ? is_in_range(first, largest) : is_in_range(last, largest));

    if (get_local_id(0) == 0) {
        const last_t snap = !is_usable ? -1 : is_whole || weakest <= enough ? (last_t)largest * error : 0;
        first_snaps[1 + get_group_id(0)] = takes_first ? snap : -1;
        if (has_two_tiers) last_snaps[1 + get_group_id(0)] = takes_first ? -1 : snap;
        // Zero bits are a snap of zero, which has the tier transform the weights.
        global uint *words = takes_first ? (global uint *)first_snaps : (global uint *)last_snaps;
        for (int i = 0; is_usable && i < (takes_first ? sizeof(first_t) : sizeof(last_t)) / 4; i++) atomic_and(words + i, 0u);
    }
    if (is_usable && is_clear) return;
    FOR_EACH_BLOCK(outputs)
        if (!is_usable || fails(blocks + line + x, b, z, y, x, core, core_size, enough, is_finite))
            mark(marks + items[2 * tile->item + 1], b, tile, z, y, x);
}
