// For GPUs: elements travel packed in 32-bit words, as many at a time as the rows' alignment allows.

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

// Element i of a word. Integers and floats meet in the mantissa: conversions run at a fraction of the rate.
inline float unpack(uint word, int i) {
    if (PER_WORD == 1) return as_float(word);
    if (INPUT_IS_HALF) return vload_half(i, (const private half *)&word);
    const uint sign = INPUT_IS_SIGNED << (INPUT_BITS - 1), signs = sign * (PER_WORD == 4 ? 0x01010101u : 0x10001u);
    return as_float(permute(word ^ signs, 0x4B000000, PER_WORD == 4 ? 0x7440 + i : 0x7410 + 0x22 * i)) - (8388608.0f + sign);
}

// Byte `which` of each of four words.
inline uint pick_bytes(uint a, uint b, uint c, uint d, int which) {
    return permute(permute(a, b, 0x40 + 0x11 * which), permute(c, d, 0x40 + 0x11 * which), 0x5410);
}

// Writes the first `wanted` of `count` elements, each from byte `which` on of its own word.
// OUTPUT_ALIGNMENT divides a row's length too, so no store straddles its end.
inline void store_elements(global output_t *to, const uint *elements, int which, int count, index_t wanted) {
    const int per_word = 4 / sizeof(output_t), word_count = count / per_word;
    if (OUTPUT_ALIGNMENT < 4 || count % per_word) {
        UNROLL for (int i = 0; i < count; i++)
            if (i < wanted) ((global output_bits *)to)[i] = elements[i] >> 8 * which;
        return;
    }
    uint words[32];
    UNROLL for (int w = 0; w < word_count; w++) {
        const uint *e = elements + w * per_word;
        words[w] = per_word == 4 ? pick_bytes(e[0], e[1], e[2], e[3], which)
                 : per_word == 2 ? permute(e[0], e[1], 0x5410) : e[0];
    }
    const int unit = OUTPUT_ALIGNMENT >= 16 && word_count % 4 == 0 ? 4 : OUTPUT_ALIGNMENT >= 8 && word_count % 2 == 0 ? 2 : 1;
    UNROLL for (int w = 0; w < word_count; w += unit) {
        if (w && w * per_word >= wanted) continue;
        if (unit == 4) ((global uint4 *)to)[w / 4] = (uint4)(words[w], words[w + 1], words[w + 2], words[w + 3]);
        if (unit == 2) ((global uint2 *)to)[w / 2] = (uint2)(words[w], words[w + 1]);
        if (unit == 1) ((global uint *)to)[w] = words[w];
    }
}

