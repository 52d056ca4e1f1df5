// wgmma, the matrix unit of NVIDIA's Hopper: a warpgroup adds A (64 x K) times B (K x N) to its accumulators, and goes
// on while that runs. A is in registers, as for mma.sync. B stays in local memory, where a descriptor points at it.
// `wgmma_function` in Python writes the product itself.
//
// The driver compiles for sm_90, which lacks these instructions, so they pass through it as comments. The runtime's
// compiler then uncomments them, and retargets the PTX to sm_90a.
//
// Expects OCCUPANCY, a string such as "2, of 256": the work-groups on one multiprocessor, and their size.

#pragma once
#include "mma.cl"

// A matrix in local memory, as the PTX manual's "Matrix Descriptor Format" gives it. Groups of eight rows lie `stride_bytes`
// apart. Without a swizzle, such a group's 16 bytes of K are a core matrix, and the next along K is `leading_bytes` on.
// Adding 1 to a descriptor moves it on by 16 bytes.
enum { NO_SWIZZLE, SWIZZLE_128, SWIZZLE_64 };
inline ulong descriptor_of(local_address_t at, uint leading_bytes, uint stride_bytes, uint swizzle) {
    return (at & 0x3FFFF) >> 4 | (ulong)(leading_bytes >> 4) << 16 | (ulong)(stride_bytes >> 4) << 32 | (ulong)swizzle << 62;
}

// The usual one: rows of 128 bytes, with the 128-byte swizzle. Where N is contiguous, each 64 columns form a panel.
inline ulong matrix_descriptor(local_address_t at, uint panel_bytes) { return descriptor_of(at, panel_bytes, 1024, SWIZZLE_128); }

// A barrier for one warpgroup alone, so the others may have left their loop.
#define WARPGROUPS_LEAVE_TOGETHER 0
inline void sync_warpgroup(uint warpgroup) { asm volatile("bar.sync %0, 128;" :: "r"(warpgroup + 1) : "memory"); }

// Makes ordinary stores to local memory visible to wgmma and to bulk copies. Its comment tells the runtime's compiler
// the launch bounds, which OpenCL C cannot state.
inline void fence_async_proxy() { asm volatile("fence.proxy.async.shared::cta; // occupancy: " OCCUPANCY ::: "memory"); }

// Products start after a fence, and a commit closes a group of them. WGMMA_WAIT leaves at most `groups` running.
inline void wgmma_fence() { asm volatile("//sm_90a wgmma.fence.sync.aligned;" ::: "memory"); }
inline void wgmma_commit() { asm volatile("//sm_90a wgmma.commit_group.sync.aligned;" ::: "memory"); }
#define WGMMA_WAIT(groups) asm volatile("//sm_90a wgmma.wait_group.sync.aligned " #groups ";" ::: "memory")

// Makes the compiler finish a descriptor here, before the fence. Any instruction between two products serialises them.
inline ulong opaque_descriptor(ulong descriptor) {
    asm volatile("" : "+l"(descriptor));
    return descriptor;
}
