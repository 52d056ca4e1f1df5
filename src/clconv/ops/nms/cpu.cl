// Non-maximum suppression on a CPU. A candidate is compared with a vector of fresh boxes at a time.
//
// Expects what nms.cl does, KERNEL, WIDTH, load_vector(p), and BLOCK, a multiple of WIDTH that divides `room`.

#include "nms.cl"

// Fresh boxes lie in blocks: BLOCK of each of the four coordinates, and then BLOCK of their `share_of`.
#define FIELDS 5
// `screen_boxes` takes so many fresh boxes at a time, which stay in the first-level cache.
#define CACHED 1024

// Two boxes overlap by over `most` only if their intersection exceeds the sum of their shares. The margin covers
// rounding.
inline float share_of(float4 box, float most) { return area_of(box) * (0.9999f * most / (1 + most)); }

// Whether a fresh box from `first` to before `end` suppresses this one. Blocks are filled up with zeros.
inline bool is_suppressed(float4 box, const global float *fresh, int first, int end, float most) {
    const float share = share_of(box, most);
    ROLLED for (const global float *block = fresh + (long)first * FIELDS; first < end; first += BLOCK, block += BLOCK * FIELDS) {
#define FIELD(n) load_vector(block + n * BLOCK + i)
        lanes_t excess = 0;
        UNROLL for (int i = 0; i < BLOCK; i += WIDTH) {
            const lanes_t across = shared_length(FIELD(0), FIELD(2), box.x, box.z);
            const lanes_t down = shared_length(FIELD(1), FIELD(3), box.y, box.w);
            excess = greater(mad(greater(across, (lanes_t)0), down, -FIELD(4)), excess);
        }
        if (!any(excess > share)) continue;
        mask_t found = 0;
        ROLLED for (int i = 0; i < BLOCK; i += WIDTH) found |= overlaps(box, FIELD(0), FIELD(1), FIELD(2), FIELD(3), most);
        if (any(found)) return true;
    }
    return false;
}

// A stable radix sort by the high words, a byte at a time. After its four passes the keys are back in `keys`.
inline void sort_keys(global ulong *keys, global ulong *spare, int count) {
    int starts[4][256] = {{0}};
    for (int i = 0; i < count; i++) {
        const ulong key = keys[i];
        UNROLL for (int byte = 0; byte < 4; byte++) starts[byte][key >> (32 + 8 * byte) & 255]++;
    }
    ROLLED for (int byte = 0; byte < 4; byte++) {
        for (int digit = 0, total = 0; digit < 256; digit++) {
            const int found = starts[byte][digit];
            starts[byte][digit] = total;
            total += found;
        }
        const global ulong *from = byte & 1 ? spare : keys;
        global ulong *to = byte & 1 ? keys : spare;
        for (int i = 0; i < count; i++) to[starts[byte][from[i] >> (32 + 8 * byte) & 255]++] = from[i];
    }
}

// Each work-item has `length` spare keys of its own, after those of the rows.
KERNEL void sort_candidates(PARAMETERS) {
    const float least = threshold[threshold_offset];
    ROLLED for (long row = get_global_id(0); row < rows; row += get_global_size(0)) {
        const global float *own = scores + scores_offset + row * length;
        global ulong *list = keys + row * length;
        int count = 0;
        ROLLED for (int start = 0; start < length; start += WIDTH) {
            if (has_threshold && start + WIDTH <= length && !any(load_vector(own + start) > least)) continue;
            ROLLED for (int i = start; i < min(start + WIDTH, length); i++) {
                list[count] = key_of(own[i], i);
                count += !has_threshold | (own[i] > least);
            }
        }
        if (count > 1) sort_keys(list, keys + (rows + get_global_id(0)) * length, count);
        progress[row].candidates = count;
        counts[counts_offset + row] = 0;
    }
}

KERNEL void select_boxes(PARAMETERS) {
    const long row = get_global_id(0);
    const int before = counts[counts_offset + row], wanted = LIMIT - before, stop = min(end, progress[row].candidates);
    const float most_overlap = MOST_OVERLAP;
    const global float *own_boxes = BOXES_OF(row);
    global float *own = fresh + row * room * FIELDS;
    int found = 0;
    ROLLED for (int i = first; i < stop && found < wanted; i++) {
        const ulong key = keys[row * length + i];
        if (key == DROPPED) continue;
        const float4 box = box_of(own_boxes, key, has_centres);
        if (is_suppressed(box, own, 0, found, most_overlap)) continue;
        global float *slot = own + (long)(found / BLOCK) * BLOCK * FIELDS + found % BLOCK;
        if (found % BLOCK == 0)
            for (int place = 0; place < BLOCK * FIELDS; place++) slot[place] = 0;
        slot[0] = box.x, slot[BLOCK] = box.y, slot[2 * BLOCK] = box.z, slot[3 * BLOCK] = box.w;
        slot[4 * BLOCK] = share_of(box, most_overlap);
        kept[kept_offset + row * capacity + before + found++] = (int)key;
    }
    counts[counts_offset + row] = before + found;
    progress[row].fresh = found < wanted ? found : 0;
}

// Each row's later candidates are divided evenly among its work-items.
KERNEL void screen_boxes(PARAMETERS) {
    const long parts = get_global_size(0) / rows, row = get_global_id(0) / parts, part = get_global_id(0) % parts;
    const long later = progress[row].candidates - end, count = later > 0 ? progress[row].fresh : 0;
    const float most_overlap = MOST_OVERLAP;
    const global float *own_boxes = BOXES_OF(row);
    global ulong *list = keys + row * length + end;
    const long start = later * part / parts, stop = later * (part + 1) / parts;
    ROLLED for (int done = 0; done < count; done += CACHED)
        ROLLED for (long i = start; i < stop; i++) {
            if (list[i] == DROPPED) continue;
            const float4 box = box_of(own_boxes, list[i], has_centres);
            if (is_suppressed(box, fresh + row * room * FIELDS, done, min(done + CACHED, (int)count), most_overlap))
                list[i] = DROPPED;
        }
}
