// The PTX that feeds NVIDIA's matrix units: asynchronous copies, predicated loads, and operations across a warp.
// Expects L2_PREFETCH, a suffix for cp.async.

#pragma once
#include "../shuffle.cl"
#include "ldmatrix.cl"

// What a kernel on a matrix unit adds to its attributes.
#define MATRIX_KERNEL

// If it `is_needed`, starts to copy 16 bytes, or to write zeros when `exists` is false. So padding costs no branch.
inline void copy_async(local_address_t to, const global void *from, bool exists, bool is_needed) {
    asm volatile("{ .reg .pred p; setp.ne.u32 p, %3, 0; @p cp.async.cg.shared.global" L2_PREFETCH " [%0], [%1], 16, %2; }"
                 :: "r"(to), "l"(from), "r"(exists ? 16 : 0), "r"((uint)is_needed) : "memory");
}

// The same for 4 or 8 bytes, which must pass through the L1 cache.
#define COPY_WORDS(bytes) \
    asm volatile("cp.async.ca.shared.global [%0], [%1], " #bytes ", %2;" :: "r"(to), "l"(from), "r"(exists ? bytes : 0) : "memory")
inline void copy_words_async(local_address_t to, const global void *from, bool exists, uint bytes) {
    if (bytes == 4) COPY_WORDS(4);
    else COPY_WORDS(8);
}

// Closes a group of copies, and waits until at most `groups` such groups are still on their way.
inline void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }
#define AWAIT_COPIES(groups) asm volatile("cp.async.wait_group %0;" :: "n"(groups) : "memory")

// The bits of an element of 1, 2 or 4 bytes, or zero. Written as a condition, each load would work out its address anew.
#define LOAD_IF(type) \
    asm volatile("{ .reg .pred p; setp.ne.u32 p, %2, 0; mov.b32 %0, 0; @p ld.global.nc." type " %0, [%1]; }" \
                 : "=r"(bits) : "l"(from), "r"((uint)exists))
inline uint load_bits_if(bool exists, const global void *from, int bytes) {
    uint bits;
    if (bytes == 1) LOAD_IF("u8");
    else if (bytes == 2) LOAD_IF("u16");
    else LOAD_IF("b32");
    return bits;
}

// The same for 16 aligned bytes. The load also stays where it is written, however far ahead of its use that is.
inline uint4 load_chunk_if(bool exists, const global void *from) {
    uint x = 0, y = 0, z = 0, w = 0;
    asm volatile("{ .reg .pred p; setp.ne.u32 p, %5, 0; @p ld.global.nc.v4.b32 {%0, %1, %2, %3}, [%4]; }"
                 : "+r"(x), "+r"(y), "+r"(z), "+r"(w) : "l"(from), "r"((uint)exists));
    return (uint4)(x, y, z, w);
}

inline void sync_warp() { asm volatile("bar.warp.sync -1;" ::: "memory"); }

// The compiler knows that the result is the same in all lanes, and can keep what follows from it in uniform registers.
inline uint from_first_lane(uint value) {
    asm volatile("shfl.sync.idx.b32 %0, %0, 0, 31, -1;" : "+r"(value) :: "memory");
    return value;
}

inline uint from_next_lane(uint value) {
    asm volatile("shfl.sync.down.b32 %0, %0, 1, 31, -1;" : "+r"(value));
    return value;
}

// Counts this warp in, and says whether it is the last of `warps`, which then sees what all the others stored. The
// counter wraps to zero by itself.
inline bool arrives_last(global uint *counter, uint warps) {
    uint earlier = 0;
    sync_warp();
    if (get_local_id(0) % 32 == 0)
        asm volatile("atom.acq_rel.gpu.global.inc.u32 %0, [%1], %2;" : "=r"(earlier) : "l"(counter), "r"(warps - 1) : "memory");
    sync_warp();
    return from_first_lane(earlier) == warps - 1;
}

// Keeps the compiler from moving a use of the accumulators to where a product is still running.
inline void fence_accumulators(float *acc, int count) {
    _Pragma("unroll") for (int i = 0; i < count; i++) asm volatile("" : "+f"(acc[i]) :: "memory");
}

// The same value, which the compiler must take for a new one: it can neither hoist nor delay what follows from it.
inline uint opaque(uint value) {
    asm volatile("" : "+r"(value));
    return value;
}
