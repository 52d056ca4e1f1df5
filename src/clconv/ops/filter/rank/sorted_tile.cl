// Any rank of a wide box of up to three axes, for GPUs.
//
// A work-group sorts the keys under a tile of outputs, its region, once. For each window along each axis it then makes
// a mask, with a bit for each sorted key: whether that key's coordinate lies in the window. The AND of an output's
// three masks is its window in sorted order, and counting bits passes over 32 keys at a time.
//
// Expects padded.cl's macros, THREADS, MASK_WORDS, and LOCAL_SIZE: the region's size if it lies in local memory, or 0 if
// it lies in the work-group's slab. A region's sides are powers of two.

#include "padded.cl"

#if LOCAL_SIZE
#define SPACE local
#define synchronise() barrier(CLK_LOCAL_MEM_FENCE)
#else
#define SPACE global
#define synchronise() barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE)
#endif

#define FOUND 0xFFFF

typedef struct {
    index_t length, padded_stride, output_stride, size;
    index_t tile, shift, mask;  // a position in the region has the coordinate `position >> shift & mask`
} TiledAxis;

#define coordinate(a, position) ((int)(position) >> (int)a.shift & (int)a.mask)
// Beyond the padded array, any element will do: no window holds it.
#define padded_offset(a, start, position) (min(start + coordinate(a, position), a.length + a.size - 2) * a.padded_stride)

// The first output along the axis of the tile with this `number`, which it leaves as that of the outer axes.
#define take_start(a, start, number)                              \
    const uint start##_tiles = (a.length + a.tile - 1) / a.tile;  \
    const index_t start = (index_t)(number % start##_tiles) * a.tile; \
    number /= start##_tiles

kernel __attribute__((reqd_work_group_size(THREADS, 1, 1)))
void sorted_tile(const global key *restrict padded, global key *restrict output, long output_offset, const Coding coding,
                 const TiledAxis z, const TiledAxis y, const TiledAxis x, int channels, int size, int rank, uint tasks,
                 global uchar *slabs) {
    local uint masks[MASK_WORDS];
#if LOCAL_SIZE
    local key sorted[LOCAL_SIZE];
    local ushort positions[LOCAL_SIZE], remaining[LOCAL_SIZE];
#else
    global key *sorted = (global key *)(slabs + get_group_id(0) * size * (sizeof(key) + 4));
    global ushort *positions = (global ushort *)(sorted + size), *remaining = positions + size;
#endif
    const int me = get_local_id(0), tile_z = z.tile, tile_y = y.tile, tile_x = x.tile;
    const int windows = tile_x + tile_y + tile_z, outputs = tile_x * tile_y * tile_z, words = size / 32;
    const int chunk = MASK_WORDS / windows;

    for (uint task = get_group_id(0); task < tasks; task += get_num_groups(0)) {
        uint number = task / channels;
        take_start(x, left, number);
        take_start(y, top, number);
        take_start(z, front, number);
        const global key *volume = padded + (index_t)number * (z.length + z.size - 1) * z.padded_stride + task % channels;
        global key *to = output + output_offset + (index_t)number * z.length * z.output_stride + task % channels;
        for (int i = me; i < size; i += THREADS) {
            sorted[i] = volume[padded_offset(z, front, i) + padded_offset(y, top, i) + padded_offset(x, left, i)];
            positions[i] = i;
            remaining[i] = rank;
        }
        synchronise();

        // A bitonic sort.
        for (int run = 2; run <= size; run *= 2)
            for (int apart = run / 2; apart; apart /= 2) {
                for (int pair = me; pair < size / 2; pair += THREADS) {
                    const int i = 2 * pair - (pair & (apart - 1));
                    const int low = i & run ? i + apart : i, high = low ^ apart;
                    const key a = sorted[low], b = sorted[high];
                    if (a > b) {
                        const ushort position = positions[low];
                        sorted[low] = b, sorted[high] = a;
                        positions[low] = positions[high], positions[high] = position;
                    }
                }
                synchronise();
            }

        for (int first = 0; first < words; first += chunk) {
            const int count = min(chunk, words - first);
            for (int i = me; i < count * windows; i += THREADS) {
                const int window = i % windows;
                const bool is_x = window < tile_x, is_y = window < tile_x + tile_y;
                const int start = is_x ? window : is_y ? window - tile_x : window - tile_x - tile_y;
                const int shift = is_x ? x.shift : is_y ? y.shift : z.shift, mask = is_x ? x.mask : is_y ? y.mask : z.mask;
                const uint side = is_x ? x.size : is_y ? y.size : z.size;
                const SPACE ushort *own = positions + 32 * (first + i / windows);
                uint bits = 0;
                UNROLL for (int bit = 0; bit < 32; bit++) bits |= (uint)((uint)((own[bit] >> shift & mask) - start) < side) << bit;
                masks[i] = bits;
            }
            synchronise();

            for (int i = me; i < outputs; i += THREADS) {
                uint to_pass = remaining[i], bits = 0;
                if (to_pass == FOUND) continue;
                const int along = i % tile_x, down = i / tile_x % tile_y, deep = i / tile_x / tile_y;
                int word = 0;
                for (const local uint *row = masks; word < count; word++, row += windows) {
                    bits = row[along] & row[tile_x + down] & row[tile_x + tile_y + deep];
                    if (popcount(bits) > to_pass) break;
                    to_pass -= popcount(bits);
                }
                remaining[i] = word < count ? FOUND : to_pass;
                if (word == count || left + along >= x.length || top + down >= y.length || front + deep >= z.length) continue;
                for (; to_pass; to_pass--) bits &= bits - 1;
                const key result = sorted[32 * (first + word) + 31 - clz(bits & -bits)];
                to[(front + deep) * z.output_stride + (top + down) * y.output_stride + (left + along) * x.output_stride] =
                    decoded_one(result, coding);
            }
            synchronise();
        }
    }
}
