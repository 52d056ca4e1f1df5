// What the kernels of non-maximum suppression share. A *row* is one class of one image, and rows are independent.
//
// `sort_candidates` lists the boxes that pass the score threshold, best first. That list is then settled chunk by
// chunk. `select_boxes` goes through a chunk in order, which one work-group must do. `screen_boxes` then uses the whole
// device to drop the later candidates that this chunk's *fresh* boxes suppress.
//
// Expects lanes_t, which is float or a vector of floats, its mask_t, and `divide`, which rounds correctly.

#pragma once
#include "../common/unroll.cl"

// An overlap that lies exactly on the threshold must round as it does in other implementations.
#pragma OPENCL FP_CONTRACT OFF

// A row's numbers of candidates and of fresh boxes.
typedef struct { int candidates, fresh; } Progress;

// A row has `length` keys, `capacity` kept indices, and room for `room` fresh boxes. A chunk is from `first` to `end`.
#define PARAMETERS                                                                                                   \
    const global float *boxes, long boxes_offset, const global float *scores, long scores_offset,                    \
    const global long *most, long most_offset, const global float *overlap, long overlap_offset,                     \
    const global float *threshold, long threshold_offset, global int *kept, long kept_offset, global int *counts,    \
    long counts_offset, global ulong *keys, global Progress *progress, global float *fresh, long rows, int classes,  \
    int length, int capacity, int room, int has_threshold, int has_centres, int first, int end

#define LIMIT ((int)clamp(most[most_offset], 0L, (long)capacity))
#define MOST_OVERLAP fmin(fmax(overlap[overlap_offset], 0.0f), 1.0f)
#define BOXES_OF(row) (boxes + boxes_offset + (row) / classes * length * 4)

// Takes the place of a key whose box is suppressed.
#define DROPPED ULONG_MAX

// Keys rise as scores fall, and among equal scores with the index, which is the low word. A NaN comes last.
inline ulong key_of(float score, int index) {
    const uint bits = score == 0 ? 0 : as_uint(score);
    return upsample(isnan(score) ? UINT_MAX : bits >> 31 ? bits : bits ^ INT_MAX, (uint)index);
}

inline float area_of(float4 box) { return (box.z - box.x) * (box.w - box.y); }

// A key's box, as its low and its high corner. One without a finite area overlaps nothing, and becomes zero.
inline float4 box_of(const global float *boxes, ulong key, bool has_centres) {
    const float4 given = vload4((uint)key, boxes);
    const float4 box = has_centres ? (float4)(given.lo - given.hi * 0.5f, given.lo + given.hi * 0.5f)
                                   : (float4)(fmin(given.lo, given.hi), fmax(given.lo, given.hi));
    return box.z > box.x && box.w > box.y && isfinite(area_of(box)) ? box : (float4)0;
}

// Unlike fmin and fmax, these are one instruction on a CPU.
inline lanes_t lesser(lanes_t a, lanes_t b) { return a < b ? a : b; }
inline lanes_t greater(lanes_t a, lanes_t b) { return a > b ? a : b; }

// The length that an interval in each lane shares with one other. It is negative for a gap.
inline lanes_t shared_length(lanes_t low, lanes_t high, float other_low, float other_high) {
    return lesser(high, (lanes_t)other_high) - greater(low, (lanes_t)other_low);
}

// Whether the intersection over union of `box` and each lane's box exceeds `most`.
inline mask_t overlaps(float4 box, lanes_t x0, lanes_t y0, lanes_t x1, lanes_t y1, float most) {
    const lanes_t across = shared_length(x0, x1, box.x, box.z), down = shared_length(y0, y1, box.y, box.w);
    const lanes_t intersection = across * down;
    return across > 0 && down > 0 && divide(intersection, (x1 - x0) * (y1 - y0) + area_of(box) - intersection) > most;
}
