// Multiplies for tensor_cores.cl by Hopper's wgmma, which reads the gradient straight from local memory.
// One multiplication is always under way, so the stage before the present one is not yet free.

#include "../../../common/unroll.cl"

inline void await_stage() {
    AWAIT_COPIES(AHEAD - 1);
    fence_async_proxy();
    barrier(CLK_LOCAL_MEM_FENCE);
}

#if MULTIPLIES_STAGES
// Starts the products of a whole stage, with the input read straight from local memory too.
inline void multiply_stage(float (*acc)[TILE_N / 2], local_address_t inputs_at, local_address_t gradients_at) {
    const ulong a = opaque_descriptor(matrix_descriptor(inputs_at, STEP * 128));
    const ulong b = opaque_descriptor(matrix_descriptor(gradients_at, STEP * 128));
    wgmma_fence();
    UNROLL for (int k = 0; k < STEP; k += 16)
        UNROLL for (int block = 0; block < BLOCKS; block++) multiply_rows(acc[block], a + (block * STEP + k) * 8, b + k * 8);
    wgmma_commit();
}
#else
inline void multiply(float (*acc)[TILE_N / 2], uint (*a)[4], local_address_t gradients_at) {
    const ulong descriptor = opaque_descriptor(matrix_descriptor(gradients_at, STEP * 128));
    wgmma_fence();
    UNROLL for (int block = 0; block < BLOCKS; block++) multiply_rows(acc[block], a[block], descriptor);
    wgmma_commit();
}
#endif

inline void await_multiplying() { WGMMA_WAIT(1); }
inline void finish_multiplying() { WGMMA_WAIT(0); }
