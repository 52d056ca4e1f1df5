// Packs weights for tensor cores as [group][column tile][step][part][column][word], just as local memory wants
// them: columns shuffled (see tensor_cores.cl) and 16-byte chunks swizzled. A work-item owns one word.

inline uint to_tf32(float x) { return isnan(x) ? 0x7FC00000 : (as_uint(x) + 0x1000) & 0xFFFFE000; }
inline uint to_bfloat16(float x) { return (as_uint(x) + 0x8000) >> 16; }

// The depth runs over (r, s, c), with `line` places for each r. With `shares_rows` it runs over (r, c / step, s).
kernel void pack(global uint *packed, WEIGHT_PARAMETERS, long tasks, int columns, int run, int row_words, int parts,
                 int steps, int step_depth, int channels, int line, int shares_rows) {
    const Weights weights = WEIGHTS;
    const long task = get_global_id(0);
    if (task >= tasks) return;
    const int row = task / row_words % columns, part = task / row_words / columns % parts;
    const long stage = task / row_words / columns / parts;
    const int step = stage % steps, tiles = (out_c + columns - 1) / columns;
    const int group = stage / steps / tiles, tile = stage / steps % tiles;

    const int swizzle = row_words == 32 ? row % 8 : row_words == 16 ? row / 2 % 4 : 0;
    const int word = task % row_words ^ swizzle * 4, within = row % (4 * run);
    const int k = tile * columns + row - within + within % 8 / 2 * run + within / 8 * 2 + within % 2;

    const int per_word = 4 / sizeof(data_t), blocks = (channels + step_depth - 1) / step_depth;
    float values[2] = {0, 0};
    for (int i = 0; i < per_word && word * per_word < step_depth; i++) {
        const int offset = word * per_word + i, depth = step * step_depth + offset;
        values[i] = shares_rows
            ? weight_at(weights, group, k, step / taps_w % blocks * step_depth + offset, step / taps_w / blocks, step % taps_w)
            : weight_at(weights, group, k, depth % line % channels, depth / line, depth % line / channels);
    }
    uint bits = to_tf32(values[0]);
    if (sizeof(data_t) == 2) vstore_half2(vload2(0, values), 0, (half *)&bits);
    else if (part == 1) bits = to_bfloat16(as_float(bits)) | to_bfloat16(values[0] - as_float(bits)) << 16;
    packed[task] = bits;
}
