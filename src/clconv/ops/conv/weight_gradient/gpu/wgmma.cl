// Multiplies for tensor_cores.cl by Hopper's wgmma, which reads the gradient straight from local memory.
// One multiplication is always under way, so the stage before the present one is not yet free.

inline void await_stage() {
    await_copies();
    asm volatile("fence.proxy.async.shared::cta; // resident groups: " RESIDENCE ::: "memory");
    barrier(CLK_LOCAL_MEM_FENCE);
}

// The address, the distance between panels, that between groups of eight pixels, and the 128-byte swizzle.
inline ulong describe(uint at) { return (at & 0x3FFFF) >> 4 | (ulong)(STEP * 128 >> 4) << 16 | 64UL << 32 | 1UL << 62; }

inline void multiply(float (*sums)[TILE_N / 2], uint (*a)[4], uint gradients_at) {
    ulong matrix = describe(gradients_at);
    asm volatile("" : "+l"(matrix));
    asm volatile("//sm_90a wgmma.fence.sync.aligned;" ::: "memory");
    UNROLL for (int block = 0; block < BLOCKS; block++) multiply_rows(sums[block], a[block], matrix);
    asm volatile("//sm_90a wgmma.commit_group.sync.aligned;" ::: "memory");
}

inline void await_multiplying() { asm volatile("//sm_90a wgmma.wait_group.sync.aligned 1;" ::: "memory"); }
inline void finish_multiplying() { asm volatile("//sm_90a wgmma.wait_group.sync.aligned 0;" ::: "memory"); }
