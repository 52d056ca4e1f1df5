// A quad is the four lanes that share a row of accumulators (see fragments.cl). Each has two columns of every block.
// A transposition gives each all the columns of one block instead, which it can then store at once.
//
// Expects a matrix unit's file in front.

#pragma once

// Of two lanes that differ in `bit`, the lower swaps its second word for the upper's first.
inline uint2 swap_corners(uint2 words, uint bit) {
    const bool is_upper = get_local_id(0) & bit;
    const uint other = shuffle_xor(is_upper ? words.x : words.y, bit);
    return is_upper ? (uint2)(other, words.y) : (uint2)(words.x, other);
}

// Word j of a quad's lane i changes places with word i of its lane j.
inline uint4 transposed_in_quad(uint4 words) {
    words.xy = swap_corners(words.xy, 1), words.zw = swap_corners(words.zw, 1);
    words.xz = swap_corners(words.xz, 2), words.yw = swap_corners(words.yw, 2);
    return words;
}
