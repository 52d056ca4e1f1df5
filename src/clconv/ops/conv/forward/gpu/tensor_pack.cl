// Packs weights for tensor cores as [group][column tile][step][part][column][word], just as local memory wants
// them: columns permuted (see fragments.cl) and 16-byte chunks swizzled. A work-item owns one chunk.
// Expects IS_TF32, for float32 weights; the others have 16 bits.

#include "../../../common/matrix/fragments.cl"
#include "../../packing.cl"

inline uint to_tf32(float x) { return isnan(x) ? 0x7FC00000 : (as_uint(x) + 0x1000) & 0xFFFFE000; }
inline uint to_bfloat16(float x) { return (as_uint(x) + 0x8000) >> 16; }

// K runs over (r, s, c), with `line` places for each r. With `shares_rows` it runs over (r, c / step, s).
// Training packs on every step, so this counts in 32 bits and divides once for each chunk.
kernel void pack(global uint4 *packed, WEIGHT_PARAMETERS, long tasks, uint columns, uint run, uint chunks, uint parts,
                 uint steps, uint tile_k, uint channels, uint line, int shares_rows, int swizzles) {
    const Weights weights = WEIGHTS;
    const uint task = get_global_id(0), per_chunk = 16 / sizeof(data_t);
    if (task >= tasks) return;
    // Neighbouring work-items read neighbours in memory: along K, or else across the columns. `chunks` and `run`
    // are powers of two, and `adjoining` and `sweeps` count bits.
    const uint adjoining = abs(w_k) < abs(w_c) ? 1 : popcount(chunks - 1), sweeps = popcount(chunks - 1) - adjoining;
    const uint sweep = (task >> adjoining) / columns, row = (task >> adjoining) - sweep * columns, panel = sweep >> sweeps;
    const uint chunk = (sweep << adjoining | task & (1 << adjoining) - 1) & chunks - 1, part = panel & parts - 1;
    const uint stage = panel >> parts - 1, step = stage % steps, tiles = (out_c + columns - 1) / columns;
    const uint group = groups > 1 ? stage / steps / tiles : 0, tile = stage / steps - group * tiles, within = row & 4 * run - 1;
    const int k = tile * columns + row - within + permuted_column(within, run);

    const uint offset = chunk * per_chunk, along_k = step * tile_k + offset;
    uint along = 0, c = along_k, r = 0, s = 0;
    if (shares_rows) {
        const uint blocks = (channels + tile_k - 1) / tile_k;
        c = step / taps_w % blocks * tile_k + offset, r = step / taps_w / blocks, s = step % taps_w;
    } else if (along_k >= channels) {
        along = along_k % line, c = along % channels, r = along_k / line, s = along / channels;
    } else {
        along = along_k;
    }
    float values[8];
    if (offset < tile_k && k < out_c && c + per_chunk <= in_c && r < tap_lines && s < taps_w) {
        const global data_t *from = weight_address(weights, group, k, c, r, s);
        _Pragma("unroll") for (uint i = 0; i < per_chunk; i++) values[i] = load(from + i * w_c);
    } else {
        _Pragma("unroll") for (uint i = 0; i < per_chunk; i++) {
            values[i] = offset < tile_k ? weight_at(weights, group, k, c, r, s) : 0;
            c++, along++;
            if (!shares_rows && c == channels) c = 0, s++;
            if (!shares_rows && along == line) c = s = along = 0, r++;
        }
    }
    uint words[4];
    _Pragma("unroll") for (int i = 0; i < 4; i++) {
        uint bits = to_tf32(values[i]);
        if (!IS_TF32) store2(vload2(i, values), (data_t *)&bits);
        else if (part == 1) bits = to_bfloat16(as_float(bits)) | to_bfloat16(values[i] - as_float(bits)) << 16;
        words[i] = bits;
    }
    const uint swizzle = !swizzles ? 0 : chunks == 8 ? row % 8 : chunks == 4 ? row / 2 % 4 : 0;
    packed[(panel * columns + row) * chunks + (chunk ^ swizzle)] = vload4(0, words);
}
