// Transforms weights and packs them as [group][chunk][product][block of the chunk][segment][input channel][BLOCK channels].
// A work-item owns one input channel of one segment and one block. tiles.cl describes the segments and the products.
//
// `matrices` holds the weight transforms along the planes, the rows and the columns, one after another.
//
// Expects MAX_TAPS and MAX_LINES, for one segment, and MAX_QUADS, for one block.

#include "../../packing.cl"

// One row of a transform: one quad of the sum of `count` blocks, each times its factor.
inline acc4 combined(const global acc_t *factors, int count, acc4 values[][MAX_QUADS], int quad) {
    acc4 sum = 0;
    for (int i = 0; i < count; i++) sum += factors[i] * values[i][quad];
    return sum;
}

kernel __attribute__((vec_type_hint(acc4)))
void pack(global acc4 *packed, WEIGHT_PARAMETERS, long tasks, int block, int chunk_blocks, int segments_d, int segments_w,
          int products_d, int products_h, int products_w, const global acc_t *matrices) {
    const Weights weights = WEIGHTS;
    const long task = get_global_id(0);
    if (task >= tasks) return;
    const int blocks = (out_c + block - 1) / block, terms = segments_d * segments_w * in_c, quads = block / 4;
    const int term = task % terms, own = task / terms % blocks, group = task / terms / blocks, first = own - own % chunk_blocks;
    const long product_pitch = (long)min(chunk_blocks, blocks - first) * terms * quads;
    packed += ((((long)group * blocks + first) * products_d * products_h * products_w + own - first) * terms + term) * quads;

    // The last segment of a line overlaps the one before. It has zeros for the taps that they share.
    const int lines = tap_lines / segments_d, planes = lines / taps_h, width = (taps_w + segments_w - 1) / segments_w;
    const int first_line = term / in_c / segments_w * lines, first_own = term / in_c % segments_w * width;
    const int first_tap = min(first_own, taps_w - width), present = min(out_c - own * block, block);
    acc4 taps[MAX_TAPS][MAX_QUADS], along_lines[MAX_LINES][MAX_QUADS], along_planes[MAX_LINES][MAX_QUADS];
    for (int r = 0; r < lines; r++)
        for (int s = 0; s < width; s++) {
            const global data_t *from = weight_address(weights, group, own * block, term % in_c, first_line + r, first_tap + s);
            acc_t *to = (acc_t *)taps[r * width + s];
            const int count = first_tap + s < first_own ? 0 : present;
            for (int k = 0; k < count; k++) to[k] = load(from + k * w_k);
            for (int k = count; k < block; k++) to[k] = 0;
        }

    const global acc_t *along_d = matrices, *along_h = along_d + products_d * planes, *along_w = along_h + products_h * taps_h;
    for (int j = 0; j < products_w; j++) {
        for (int r = 0; r < lines; r++)
            for (int q = 0; q < quads; q++) along_lines[r][q] = combined(along_w + j * width, width, taps + r * width, q);
        for (int i = 0; i < products_h; i++) {
            if (planes == 1) {
                for (int q = 0; q < quads; q++) packed[q] = combined(along_h + i * taps_h, taps_h, along_lines, q);
                packed += product_pitch;
                continue;
            }
            for (int d = 0; d < planes; d++)
                for (int q = 0; q < quads; q++) along_planes[d][q] = combined(along_h + i * taps_h, taps_h, along_lines + d * taps_h, q);
            for (int d = 0; d < products_d; d++, packed += product_pitch)
                for (int q = 0; q < quads; q++) packed[q] = combined(along_d + d * planes, planes, along_planes, q);
        }
    }
}
