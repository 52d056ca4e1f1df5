// Transforms weights and packs them as [group][chunk][product][block of the chunk][segment][input channel][BLOCK channels].
// A work-item owns one input channel of one segment and one block. tiles.cl describes the segments and the products.
//
// `matrices` holds the weight transforms along the planes, the rows and the columns, one after another.
//
// Expects MAX_TAPS and MAX_LINES, for one segment; MAX_VECTORS, for one block; and LANES, `vector` and `load_vector`.

#include "../../../common/unroll.cl"
#include "../../packing.cl"
#include "../../../common/cpu/hints.cl"

#define EACH_VECTOR UNROLL for (int v = 0; v < MAX_VECTORS; v++)

typedef struct { vector vectors[MAX_VECTORS]; } Block;

// One row of a transform: the sum of `count` blocks, each times its factor.
inline void combine(Block *sum, const global acc_t *factors, int count, const Block *blocks) {
    vector acc[MAX_VECTORS];
    EACH_VECTOR acc[v] = factors[0] * blocks[0].vectors[v];
    _Pragma("nounroll") for (int i = 1; i < count; i++) EACH_VECTOR acc[v] += factors[i] * blocks[i].vectors[v];
    EACH_VECTOR sum->vectors[v] = acc[v];
}

// The weights of `count` output channels that lie `step` apart, and then zeros.
inline void gather(Block *block, const global data_t *from, long step, int count) {
    EACH_VECTOR block->vectors[v] = step == 1 && (v + 1) * LANES <= count ? load_vector(from + v * LANES) : (vector)0;
    for (int k = step == 1 ? count - count % LANES : 0; k < count; k++) ((acc_t *)block)[k] = load(from + k * step);
}

kernel __attribute__((vec_type_hint(vector), min_vector_width(512)))
void pack(global vector *packed, WEIGHT_PARAMETERS, long tasks, int vectors, int chunk_blocks, int segments_d, int segments_w,
          int products_d, int products_h, int products_w, const global acc_t *matrices) {
    const Weights weights = WEIGHTS;
    const long task = get_global_id(0);
    if (task >= tasks) return;
    const int block = vectors * LANES, blocks = (out_c + block - 1) / block, terms = segments_d * segments_w * in_c;
    const int term = task % terms, own = task / terms % blocks, group = task / terms / blocks, first = own - own % chunk_blocks;
    const long product_pitch = (long)min(chunk_blocks, blocks - first) * terms * vectors;
    packed += ((((long)group * blocks + first) * products_d * products_h * products_w + own - first) * terms + term) * vectors;

    // The last segment of a line overlaps the one before. It has zeros for the taps that they share.
    const int lines = tap_lines / segments_d, planes = lines / taps_h, width = (taps_w + segments_w - 1) / segments_w;
    const int first_line = term / in_c / segments_w * lines, first_own = term / in_c % segments_w * width;
    const int first_tap = min(first_own, taps_w - width), present = min(out_c - own * block, block);
    Block taps[MAX_TAPS], along_lines[MAX_LINES], along_planes[MAX_LINES], product;
    for (int r = 0; r < lines; r++)
        for (int s = 0; s < width; s++) {
            const global data_t *from = weight_address(weights, group, own * block, term % in_c, first_line + r, first_tap + s);
            if (w_k == 1) fetch_soon(from + w_c);  // the next task's
            gather(taps + r * width + s, from, w_k, first_tap + s < first_own ? 0 : present);
        }

    const global acc_t *along_d = matrices, *along_h = along_d + products_d * planes, *along_w = along_h + products_h * taps_h;
    for (int j = 0; j < products_w; j++) {
        for (int r = 0; r < lines; r++) combine(along_lines + r, along_w + j * width, width, taps + r * width);
        for (int i = 0; i < products_h; i++) {
            for (int q = 0; q < planes; q++) combine(along_planes + q, along_h + i * taps_h, taps_h, along_lines + q * taps_h);
            for (int q = 0; q < products_d; q++, packed += product_pitch) {
                combine(&product, along_d + q * planes, planes, along_planes);
                EACH_VECTOR if (v < vectors) packed[v] = product.vectors[v];
                fetch_soon(packed + 2 * vectors);  // there are too many streams for the hardware's prefetcher
            }
        }
    }
}
