// Any rank of a wide footprint, for CPUs, after Suomela, "Median Filtering is Equivalent to Sorting" (2014).
//
// The keys under a tile of outputs, its region, are sorted once, and each is replaced by its ordinal in that order. A
// window is then a set of bits. It snakes through the tile, and each move flips only the bits of the footprint's edges.
// The wanted bit is found by counting from the word that held the last one.
//
// Expects padded.cl's macros and workers.cl. The last tile along an axis is moved back to lie within the array.

#include "padded.cl"

#define DIGITS (KEY_BITS / 8)

typedef struct {
    index_t length, tile, padded_stride, output_stride;
} TiledAxis;

// One window of the snake. `edges` lists positions in pairs, from `first_edge` up to `end_edge`: one that leaves the
// window and one that enters it, counted from `corner`.
typedef struct {
    index_t output, corner, first_edge, end_edge;
} Move;

inline uint digit_of(key value, int digit) { return ((unsigned_key)value >> 8 * digit & 255) ^ (digit == DIGITS - 1) << 7; }

// A radix sort of the positions 0 to size - 1 by their keys. Returns `order` or `spare`, whichever then holds them.
inline global uint *sorted_positions(const global key *region, int size, global uint *order, global uint *spare) {
    uint starts[DIGITS][256];
    UNROLL for (int digit = 0; digit < DIGITS; digit++)
        for (int i = 0; i < 256; i++) starts[digit][i] = 0;
    for (int i = 0; i < size; i++) {
        order[i] = i;
        UNROLL for (int digit = 0; digit < DIGITS; digit++) starts[digit][digit_of(region[i], digit)]++;
    }
    UNROLL for (int digit = 0; digit < DIGITS; digit++) {
        if (starts[digit][digit_of(region[0], digit)] == size) continue;
        for (uint i = 0, total = 0; i < 256; i++) {
            const uint count = starts[digit][i];
            starts[digit][i] = total;
            total += count;
        }
        for (int i = 0; i < size; i++) {
            const uint position = order[i];
            spare[starts[digit][digit_of(region[position], digit)]++] = position;
        }
        global uint *done = spare;
        spare = order;
        order = done;
    }
    return order;
}

// The index of the set bit that has n set bits below it.
inline uint nth_bit(ulong word, uint n) {
    uint index = 0;
    UNROLL for (uint half_width = 32; half_width; half_width /= 2) {
        const uint count = popcount(word >> index & ((1ul << half_width) - 1)), is_above = -(uint)(n >= count);
        index += half_width & is_above;
        n -= count & is_above;
    }
    return index;
}

#define FLIP(ordinal) (window[(ordinal) / 64] ^= 1ul << (ordinal) % 64)

WORKER sliding(const global key *restrict padded, global key *restrict output, long output_offset, const Coding coding,
               const global TiledAxis *restrict axes, int axis_count, const global index_t *restrict region_offsets,
               int size, const global int *restrict cells, int taps, const global Move *restrict moves, int move_count,
               const global int *restrict edges, int rank, WORKER_PARAMETERS) {
    const int words = CEIL_DIV(size, 64);
    global ulong *window = (global ulong *)OWN_SLAB;
    global uint *one = (global uint *)(window + words), *other = one + 64 * words;
    global key *region = (global key *)(other + 64 * words);
    FOR_EACH_TASK(task) {
        const global key *from = padded;
        global key *to = output + output_offset;
        for (uint axis = axis_count, rest = task; axis--;) {
            const TiledAxis a = axes[axis];
            const uint tiles = CEIL_DIV(a.length, a.tile);
            const index_t start = min((index_t)(rest % tiles) * a.tile, a.length - a.tile);
            from += start * a.padded_stride;
            to += start * a.output_stride;
            rest /= tiles;
        }
        for (int i = 0; i < size; i++) region[i] = from[region_offsets[i]];
        const global uint *order = sorted_positions(region, size, one, other);
        global uint *ordinals = order == one ? other : one;
        for (int i = 0; i < size; i++) ordinals[order[i]] = i;

        for (int i = 0; i < words; i++) window[i] = 0;
        for (int t = 0; t < taps; t++) FLIP(ordinals[cells[t]]);
        uint word = 0;
        int below = 0;  // the bits that are set in the words before `word`
        for (const global Move *move = moves; move < moves + move_count; move++) {
            const global uint *corner = ordinals + move->corner;
            const uint pivot = 64 * word;
            for (const global int *edge = edges + move->first_edge, *end = edges + move->end_edge; edge < end; edge += 2) {
                const uint leaves = corner[edge[0]], enters = corner[edge[1]];
                FLIP(leaves);
                FLIP(enters);
                below += (enters < pivot) - (leaves < pivot);
            }
            while (below > rank) below -= popcount(window[--word]);
            for (int count; below + (count = popcount(window[word])) <= rank; word++) below += count;
            to[move->output] = decoded_one(region[order[64 * word + nth_bit(window[word], rank - below)]], coding);
        }
    }
}
