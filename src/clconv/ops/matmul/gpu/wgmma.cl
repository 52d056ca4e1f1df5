// The products of tensor_cores.cl by Hopper's wgmma, which reads both operands from local memory and runs on after its
// function returns. A warpgroup owns BLOCKS x 64 whole rows of the tile. TILE_K is 64, so every panel is 64 x 64.
//
// Expects multiply_rows, from `wgmma_function`.

#include "stages.cl"

#define IS_ASYNCHRONOUS 1
#define STAGE_ALIGNMENT 1024
#define BLOCK_PITCH 64
#define PANEL_BYTES (64 * 128)

// Makes what a work-item has fetched visible to wgmma.
inline void publish_stage() { fence_async_proxy(); }

inline void await_products(bool leaves_last_running) {
    if (leaves_last_running) WGMMA_WAIT(1);
    else WGMMA_WAIT(0);
}

inline uint warp_row() { return THREAD / WARPGROUP * BLOCKS * BLOCK_PITCH + THREAD / WARP % 4 * FRAGMENT_M; }
inline uint warp_column() { return 0; }

inline ulong operand_descriptor(local_address_t at, const Side side) {
    return opaque_descriptor(matrix_descriptor(at, side.is_transposed ? PANEL_BYTES : 16));
}
// From one substep to the next, in a descriptor's units of 16 bytes: 16 lines, or 32 bytes along them.
inline uint substep_distance(const Side side) { return side.is_transposed ? 16 * 8 : 2; }

inline void start_products(float (*acc)[ACCS], const local uint *memory, uint stage) {
    const local_address_t at = LOCAL_ADDRESS(memory) + stage;
    const ulong a = operand_descriptor(at + from_first_lane(THREAD / WARPGROUP) * BLOCKS * PANEL_BYTES, SIDE_A);
    const ulong b = operand_descriptor(at + B_AT, SIDE_B);
    wgmma_fence();
    UNROLL for (uint substep = 0; substep < SUBSTEPS; substep++)
        UNROLL for (int block = 0; block < BLOCKS; block++)
            multiply_rows(acc[block], a + block * PANEL_BYTES / 16 + substep * substep_distance(SIDE_A), b + substep * substep_distance(SIDE_B));
    wgmma_commit();
}
