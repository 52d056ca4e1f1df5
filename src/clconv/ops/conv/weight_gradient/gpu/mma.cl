// Multiplies for tensor_cores.cl by mma.sync: each warp loads the gradient's 16 pixels for itself.

inline void await_stage() {
    await_copies();
    barrier(CLK_LOCAL_MEM_FENCE);
}

inline void multiply(float (*sums)[TILE_N / 2], uint (*a)[4], uint gradients_at) {
    const uint lane = get_local_id(0) % 32;
    UNROLL for (int j = 0; j < TILE_N / 16; j++) {
        uint b[4];
        load_transposed(b, gradients_at + (j / 4 * STEP + lane % 16) * 128 + (j % 4 * 2 + lane / 16 ^ lane % 8) * 16);
        UNROLL for (int block = 0; block < BLOCKS; block++) {
            multiply_block(sums[block] + j * 8, a[block], b[0], b[1]);
            multiply_block(sums[block] + j * 8 + 4, a[block], b[2], b[3]);
        }
    }
}

inline void await_multiplying() {}
inline void finish_multiplying() {}
