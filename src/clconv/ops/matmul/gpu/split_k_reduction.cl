// Adds the partial sums of tiles.cl's splits, in a fixed order. A work-item owns one element of y.
//
// Expects the definitions of `vector_source`.

#include "../params.cl"

kernel void reduce_split_k(MATMUL_PARAMETERS, const global acc_t *partials, int split_k) {
    const ulong task = get_global_id(0);
    if (task >= tasks) return;
    const long line = task / gemm_n, column = task % gemm_n, pitch = (gemm_n + 7) & -8, plane = tasks / gemm_n * pitch;
    partials += line * pitch + column;
    acc_t sum = 0;
    _Pragma("unroll 8") for (int split = 0; split < split_k; split++) sum += partials[split * plane];
    store(sum, y + y_offset + stack_offsets(line / gemm_m, stack, axes).y + line % gemm_m * y_m + column * y_n);
}
