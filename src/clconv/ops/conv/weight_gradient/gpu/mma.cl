// Multiplies for tensor_cores.cl by mma.sync: each warp loads the gradient's 16 pixels for itself.
// Expects mma_operands, the unit's product for the data's type.

#include "../../../common/matrix/fragments.cl"
#include "../../../common/unroll.cl"

inline void await_stage() {
    AWAIT_COPIES(AHEAD - 1);
    barrier(CLK_LOCAL_MEM_FENCE);
}

inline void multiply(float (*acc)[TILE_N / 2], uint (*a)[4], local_address_t gradients_at) {
    const uint lane = get_local_id(0) % WARP, row = transposed_b_load_row(lane), chunk = transposed_b_load_chunk(lane);
    UNROLL for (int j = 0; j < TILE_N / 16; j++) {
        uint b[4];
        load_fragment_transposed(b, gradients_at + (j / 4 * STEP + row) * 128 + (j % 4 * 2 + chunk ^ row % 8) * 16);
        UNROLL for (int block = 0; block < BLOCKS; block++) {
            mma_operands(acc[block] + 2 * j * FRAGMENT_ACCS, a[block], b[0], b[1]);
            mma_operands(acc[block] + (2 * j + 1) * FRAGMENT_ACCS, a[block], b[2], b[3]);
        }
    }
}

inline void await_multiplying() {}
inline void finish_multiplying() {}
