// What the rank kernels share: keys and borders. A key is a signed integer of an element's size that sorts as the
// element does, so one kernel serves several types, needs no floating-point support, and returns an input's very bits.
//
// Expects index_t, KEY (the keys' C type), KEY_BITS, KEYS (the lanes of a vector, 1 on a GPU) and MAY_BE_FLOAT.

#pragma once
#include "../../common/unroll.cl"

#define GLUED(a, b) a##b
#define GLUE(a, b) GLUED(a, b)

typedef KEY key;
typedef GLUE(u, KEY) unsigned_key;

// `keys` is what a work-item computes with. `get_keys` and `set_keys` need only an element's alignment.
#if KEYS == 1
#if KEY_BITS == 64
typedef long keys;
#else
typedef int keys;
#endif
#define get_keys(p) ((keys)*(p))
#define set_keys(v, p) (*(p) = (key)(v))
#define wrapped_sum(a, b) ((key)((unsigned_key)(a) + (unsigned_key)(b)))
// With the built-in min and max, Intel's CPU compiler crashes on a long network.
inline keys lower(keys a, keys b) { return a < b ? a : b; }
inline keys higher(keys a, keys b) { return a > b ? a : b; }
#else
typedef key keys __attribute__((ext_vector_type(KEYS)));
typedef unsigned_key unsigned_keys __attribute__((ext_vector_type(KEYS)));
typedef keys unaligned_keys __attribute__((aligned(KEY_BITS / 8), may_alias));
#define get_keys(p) (*(const global unaligned_keys *)(p))
#define set_keys(v, p) (*(global unaligned_keys *)(p) = (v))
#define as_unsigned(v) __builtin_astype(v, unsigned_keys)
#define wrapped_sum(a, b) __builtin_astype(as_unsigned(a) + as_unsigned(b), keys)
#define lower(a, b) ({ const keys left = (a), right = (b); left < right ? left : right; })
#define higher(a, b) ({ const keys left = (a), right = (b); left > right ? left : right; })
#endif
#define all_keys(value) ((keys)(key)(value))

// A negative float's `magnitude` bits are inverted, which orders all floats but leaves negative NaNs at the bottom.
// Subtracting their number, `nans`, wraps them round to the top. `flip` orders unsigned integers, or reverses an order.
typedef struct {
    long flip, magnitude, nans, fill;
} Coding;

#define RANK_PARAMETERS \
    const global key *restrict input, long input_offset, global key *restrict output, long output_offset, \
    const Coding coding

// These use the `coding` in scope. Their argument is evaluated twice.
#if MAY_BE_FLOAT
#define ordered(v) ((v) ^ (((v) >> (KEY_BITS - 1)) & all_keys(coding.magnitude)))
#define encoded(v) (wrapped_sum(ordered(v), all_keys(-coding.nans)) ^ all_keys(coding.flip))
#define decoded(v) ordered(wrapped_sum((v) ^ all_keys(coding.flip), all_keys(coding.nans)))
#else
#define encoded(v) ((v) ^ all_keys(coding.flip))
#define decoded(v) encoded(v)
#endif

inline key encoded_one(key value, const Coding coding) {
    if (MAY_BE_FLOAT) value = (unsigned_key)(value < 0 ? value ^ (key)coding.magnitude : value) - (unsigned_key)coding.nans;
    return value ^ (key)coding.flip;
}

inline key decoded_one(key value, const Coding coding) {
    value = (unsigned_key)(value ^ (key)coding.flip) + (unsigned_key)coding.nans;
    return value < 0 ? value ^ (key)coding.magnitude : value;
}

// Writes the elements of the first `count` keys, or of all if there are fewer.
inline void write_result(const keys result, global key *to, index_t count, const Coding coding) {
    const keys values = decoded(result);
    if (count >= KEYS) {
        set_keys(values, to);
    } else if (KEYS > 1) {
        union { keys whole; key lanes[KEYS]; } parts;
        parts.whole = values;
        ROLLED for (int i = 0; i < count; i++) to[i] = parts.lanes[i];
    }
}

typedef struct {
    index_t length, size, before;  // the window has `size` taps, of which `before` lie in front of the output
    // Positions repeat with `period`, and from `length` on count down from `turn`. Without a period, a `turn` of 1
    // means the nearest element, and 0 the fill value.
    index_t period, turn;
} Axis;

// The index of the element that position i reads under the border mode, or -1 for the fill value.
inline index_t source(const Axis a, index_t i) {
    if (i >= 0 && i < a.length) return i;
    if (!a.period) return !a.turn ? -1 : i < 0 ? 0 : a.length - 1;
    if (i < -a.period || i >= a.period) i %= a.period;
    if (i < 0) i += a.period;
    return i < a.length ? i : a.turn - i;
}

// The same for element i of a row of pixels.
inline index_t column_source(const Axis x, int channels, index_t i) {
    if (i >= 0 && i < x.length * channels) return i;
    if (channels == 1) return source(x, i);
    const index_t pixel = (i < 0 ? i - channels + 1 : i) / channels, from = source(x, pixel);
    return from < 0 ? -1 : i + (from - pixel) * channels;
}

// The key at a column of a row. Each is an offset into `input`, or negative for the fill value.
inline key key_at(const global key *input, index_t row, index_t column, const Coding coding) {
    return encoded_one(row < 0 || column < 0 ? (key)coding.fill : input[row + column], coding);
}

// For a CPU: writes the keys of `count` elements of a row, from element `start`, which may lie beyond the border.
inline void stage_row(const global key *input, index_t row, const Axis x, int channels, index_t start, int count,
                      global key *to, const Coding coding) {
    const int inner = clamp(-start, (index_t)0, (index_t)count);
    const int inner_end = clamp(x.length * channels - start, (index_t)0, (index_t)count);
    const int whole_end = row >= 0 && inner_end - inner >= KEYS ? inner_end : inner;
    for (int i = inner; i < whole_end; i += KEYS) {
        const int at = i < whole_end - KEYS ? i : whole_end - KEYS;
        const keys values = get_keys(input + row + start + at);
        set_keys(encoded(values), to + at);
    }
    ROLLED for (int i = inner ? 0 : whole_end; i < count; i = i + 1 == inner ? whole_end : i + 1)
        to[i] = key_at(input, row, row < 0 ? 0 : column_source(x, channels, start + i), coding);
}
