// Non-maximum suppression on a GPU. A work-group sorts a row, or selects from it, with a work-item for each candidate.
//
// Expects what nms.cl does, and THREADS, the size of every work-group.

#include "nms.cl"

#define KERNEL kernel __attribute__((reqd_work_group_size(THREADS, 1, 1)))
#define WORDS ((THREADS + 31) / 32)

inline bool suppresses(float4 other, float4 box, float most) {
    return overlaps(box, other.x, other.y, other.z, other.w, most);
}

// It leaves the loop only between groups of boxes, so that their loads overlap.
inline bool is_suppressed(float4 box, const global float4 *fresh, int count, float most) {
    bool is_found = false;
    ROLLED for (int start = 0; start < count && !is_found; start += 4) {
        float4 others[4];
        UNROLL for (int i = 0; i < 4; i++) others[i] = fresh[min(start + i, count - 1)];
        UNROLL for (int i = 0; i < 4; i++) is_found |= suppresses(others[i], box, most);
    }
    return is_found;
}

// The candidates arrive in any order, but their keys all differ, so the result is always the same. The sort is the form
// of Batcher's bitonic network whose comparisons all point one way, so it needs no padding to a power of two.
KERNEL void sort_candidates(PARAMETERS) {
    local int arrived;
    const long row = get_group_id(0);
    const int thread = get_local_id(0);
    const float least = threshold[threshold_offset];
    global ulong *list = keys + row * length;
    if (thread == 0) arrived = 0;
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int i = thread; i < length; i += THREADS) {
        const float score = scores[scores_offset + row * length + i];
        if (!has_threshold || score > least) list[atomic_inc(&arrived)] = key_of(score, i);
    }
    barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);
    const int count = arrived;
    for (int run = 1; run < count; run *= 2)
        for (int distance = run; distance; distance /= 2) {
            for (int pair = thread; pair + (pair & -distance) < count; pair += THREADS) {
                const int low = pair + (pair & -distance), high = low ^ (distance == run ? 2 * run - 1 : distance);
                if (high < count) {
                    const ulong a = list[low], b = list[high];
                    if (a > b) list[low] = b, list[high] = a;
                }
            }
            barrier(CLK_GLOBAL_MEM_FENCE);
        }
    if (thread == 0) progress[row].candidates = count, counts[counts_offset + row] = 0;
}

// Within a tile of THREADS candidates, a box lives if none of its rivals does: the earlier ones that overlap it. All
// apply that rule at once until nothing changes. Each round settles at least one more box, and a few settle them all.
KERNEL void select_boxes(PARAMETERS) {
    local float4 tile[THREADS];
    local uint alive[WORDS];
    local int last_change;
    const long row = get_group_id(0);
    const int thread = get_local_id(0);
    const int before = counts[counts_offset + row], wanted = LIMIT - before, stop = min(end, progress[row].candidates);
    const float most_overlap = MOST_OVERLAP;
    global float4 *own = (global float4 *)fresh + row * room;
    int found = 0;
    for (int start = first; start < stop && found < wanted; start += THREADS) {
        const ulong key = start + thread < stop ? keys[row * length + start + thread] : DROPPED;
        const float4 box = key != DROPPED ? box_of(BOXES_OF(row), key, has_centres) : (float4)0;
        const bool is_candidate = key != DROPPED && !is_suppressed(box, own, found, most_overlap);
        tile[thread] = is_candidate ? box : (float4)0;
        if (thread < WORDS) alive[thread] = 0;
        if (thread == 0) last_change = -1;
        barrier(CLK_LOCAL_MEM_FENCE);

        uint rivals[WORDS];
        UNROLL for (int word = 0; word < WORDS; word++) {
            uint bits = 0;
            for (int bit = 0; is_candidate && bit < min(32, thread - 32 * word); bit++)
                bits |= (uint)suppresses(tile[32 * word + bit], box, most_overlap) << bit;
            rivals[word] = bits;
        }
        bool is_alive = false;
        for (int round = 0, changed = -1; changed == round - 1; round++) {
            uint living = 0;
            UNROLL for (int word = 0; word < WORDS; word++) living |= rivals[word] & alive[word];
            barrier(CLK_LOCAL_MEM_FENCE);
            if (is_alive != (is_candidate && !living)) {
                is_alive = !is_alive;
                atomic_xor(&alive[thread / 32], 1u << thread % 32);
                atomic_max(&last_change, round);
            }
            barrier(CLK_LOCAL_MEM_FENCE);
            changed = last_change;
        }

        int place = found + popcount(alive[thread / 32] & ((1u << thread % 32) - 1));
        UNROLL for (int word = 0; word < WORDS; word++) {
            place += word < thread / 32 ? popcount(alive[word]) : 0;
            found += popcount(alive[word]);
        }
        if (is_alive && place < wanted) own[place] = box, kept[kept_offset + row * capacity + before + place] = (int)key;
        barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);
    }
    barrier(CLK_GLOBAL_MEM_FENCE);
    if (thread == 0) counts[counts_offset + row] = before + min(found, wanted), progress[row].fresh = found < wanted ? found : 0;
}

// Each row has the same number of work-groups, which take its later candidates in turn.
KERNEL void screen_boxes(PARAMETERS) {
    const int parts = get_num_groups(0) / rows, part = get_group_id(0) % parts;
    const long row = get_group_id(0) / parts;
    const int count = progress[row].fresh, stop = count ? progress[row].candidates : 0;
    global ulong *list = keys + row * length;
    for (int i = end + part * THREADS + get_local_id(0); i < stop; i += parts * THREADS) {
        if (list[i] == DROPPED) continue;
        const float4 box = box_of(BOXES_OF(row), list[i], has_centres);
        if (is_suppressed(box, (const global float4 *)fresh + row * room, count, MOST_OVERLAP)) list[i] = DROPPED;
    }
}
