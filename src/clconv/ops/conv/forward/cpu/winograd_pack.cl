// Transforms weights and packs them as [group][chunk][product][block of the chunk][input channel][BLOCK channels].
// A work-item owns one input channel of one block. `along_h` and `along_w` are the weight transforms.

#include "../../packing.cl"

kernel __attribute__((vec_type_hint(acc4)))
void pack(global acc4 *packed, WEIGHT_PARAMETERS, long tasks, int block, int chunk_blocks,
          int products_h, const global acc_t *along_h, int products_w, const global acc_t *along_w) {
    const Weights weights = WEIGHTS;
    const long task = get_global_id(0);
    if (task >= tasks) return;
    const int blocks = (out_c + block - 1) / block, c = task % in_c, group = task / in_c / blocks;
    const int own = task / in_c % blocks, first = own - own % chunk_blocks, quads = block / 4;
    const long product_pitch = (long)min(chunk_blocks, blocks - first) * in_c * quads;
    packed += ((((long)group * blocks + first) * products_h * products_w + own - first) * in_c + c) * quads;

    acc4 taps[MAX_TAPS * MAX_TAPS][MAX_QUADS], halfway[MAX_TAPS][MAX_QUADS];
    for (int r = 0; r < taps_h; r++)
        for (int s = 0; s < taps_w; s++)
            for (int k = 0; k < block; k++)
                ((acc_t *)taps[r * taps_w + s])[k] = weight_at(weights, group, own * block + k, c, r, s);
    for (int j = 0; j < products_w; j++) {
        for (int r = 0; r < taps_h; r++)
            for (int q = 0; q < quads; q++) {
                acc4 sum = 0;
                for (int s = 0; s < taps_w; s++) sum += along_w[j * taps_w + s] * taps[r * taps_w + s][q];
                halfway[r][q] = sum;
            }
        for (int i = 0; i < products_h; i++, packed += product_pitch)
            for (int q = 0; q < quads; q++) {
                acc4 sum = 0;
                for (int r = 0; r < taps_h; r++) sum += along_h[i * taps_h + r] * halfway[r][q];
                packed[q] = sum;
            }
    }
}
