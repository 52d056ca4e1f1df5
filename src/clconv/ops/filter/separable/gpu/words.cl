// Loads and stores for the GPU's separable kernels: elements are packed in 32-bit words, and move in vectors as wide
// as the rows' alignment allows. Expects plane.cl's macros, and what `front` in words.py defines.

#pragma once
#include "../plane.cl"

#define PER_WORD (4 / (int)sizeof(input_t))
#define INPUT_BITS (32 / PER_WORD)

inline void load_words(const global input_t *from, int count, uint *words) {
    if (INPUT_ALIGNMENT >= 16 && count == 4) {
        const uint4 v = *(const global uint4 *)from;
        words[0] = v.x, words[1] = v.y, words[2] = v.z, words[3] = v.w;
    } else if (INPUT_ALIGNMENT >= 8 && count == 2) {
        const uint2 v = *(const global uint2 *)from;
        words[0] = v.x, words[1] = v.y;
    } else if (INPUT_ALIGNMENT >= 4) {
        UNROLL for (int w = 0; w < count; w++) words[w] = ((const global uint *)from)[w];
    } else {
        UNROLL for (int w = 0; w < count; w++) {
            words[w] = 0;
            UNROLL for (int i = 0; i < PER_WORD; i++)
                words[w] |= (uint)((const global input_bits *)from)[w * PER_WORD + i] << i * INPUT_BITS;
        }
    }
}

// Element i of a word, as a float. An integer is placed in the mantissa of 2^23, which is then subtracted: that is
// faster than a conversion instruction. With AS_DENORMALS its bits are read as a denormal, which is 2^149 times too
// small, and the taps are scaled to make up for it.
inline float unpack(uint word, int i) {
    if (PER_WORD == 1) return as_float(word);
    if (INPUT_IS_STORAGE_ONLY) return load_from_word(word, i);
    if (AS_DENORMALS) return as_float(permute(word, 0, PER_WORD == 4 ? 0x4440 + i : 0x4410 + 0x22 * i));
    const uint sign = INPUT_IS_SIGNED << (INPUT_BITS - 1), signs = sign * (PER_WORD == 4 ? 0x01010101u : 0x10001u);
    return as_float(permute(word ^ signs, 0x4B000000, PER_WORD == 4 ? 0x7440 + i : 0x7410 + 0x22 * i)) - (8388608.0f + sign);
}

// Byte `which` of each of four words.
inline uint pick_bytes(const uint *four, int which) {
    const uint picks = 0x40 + 0x11 * which;
    return permute(permute(four[0], four[1], picks), permute(four[2], four[3], picks), 0x5410);
}

#define OUTPUTS_PER_WORD (4 / (int)sizeof(output_t))

// Writes the first `wanted` elements that `count` words hold.
// OUTPUT_ALIGNMENT divides a row's length too, so no store straddles its end.
inline void store_words(global output_t *to, const uint *words, int count, index_t wanted) {
    if (OUTPUT_ALIGNMENT < 4) {
        UNROLL for (int i = 0; i < count * OUTPUTS_PER_WORD; i++)
            if (i < wanted) ((global output_bits *)to)[i] = words[i / OUTPUTS_PER_WORD] >> i * 8 * sizeof(output_t) % 32;
        return;
    }
    const int unit = OUTPUT_ALIGNMENT >= 16 && count % 4 == 0 ? 4 : OUTPUT_ALIGNMENT >= 8 && count % 2 == 0 ? 2 : 1;
    UNROLL for (int w = 0; w < count; w += unit) {
        if (w && w * OUTPUTS_PER_WORD >= wanted) continue;
        if (unit == 4) ((global uint4 *)to)[w / 4] = (uint4)(words[w], words[w + 1], words[w + 2], words[w + 3]);
        if (unit == 2) ((global uint2 *)to)[w / 2] = (uint2)(words[w], words[w + 1]);
        if (unit == 1) ((global uint *)to)[w] = words[w];
    }
}

// Rounds and writes the first `wanted` of `count` results.
inline void store_results(global output_t *to, const float *results, int count, index_t wanted) {
    if (count % OUTPUTS_PER_WORD) {
        UNROLL for (int i = 0; i < count; i++) if (i < wanted) ((global output_bits *)to)[i] = bits_of(results[i]);
        return;
    }
    uint words[32];
    UNROLL for (int w = 0; w < count / OUTPUTS_PER_WORD; w++) {
        const float *from = results + w * OUTPUTS_PER_WORD;
        uint bits[4];
        UNROLL for (int i = 0; i < OUTPUTS_PER_WORD; i++) bits[i] = bits_of(from[i]);
        words[w] = OUTPUTS_PER_WORD == 4 ? four_bytes(from, bits)
                 : OUTPUTS_PER_WORD == 2 ? permute(bits[0], bits[1], 0x5410) : bits[0];
    }
    store_words(to, words, count / OUTPUTS_PER_WORD, wanted);
}

typedef struct {
    index_t plane, top, left;
} Tile;

// The tile at column `left` of a band. Bands are numbered through all the planes.
inline Tile tile_at(const Plane p, uint band, int rows, index_t left) {
    const uint bands = (p.y.length + rows - 1) / rows;
    const Tile t = {band / bands, (index_t)(band % bands) * rows, left};
    return t;
}

// This work-group's tile of `rows` by `span`. Those at the left and right borders are slower, so they start first.
inline Tile own_tile(const Plane p, int rows, int span, index_t width) {
    const uint spans = (width + span - 1) / span, outer = min(spans, 2u), group = get_group_id(0);
    const uint outer_groups = (uint)get_num_groups(0) / spans * outer;
    const bool is_outer = group < outer_groups;
    const uint number = is_outer ? group : group - outer_groups, count = is_outer ? outer : spans - outer;
    return tile_at(p, number / count, rows, (index_t)(is_outer ? number % count * (spans - 1) : 1 + number % count) * span);
}

