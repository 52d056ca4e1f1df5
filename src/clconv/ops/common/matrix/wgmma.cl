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

// B as rows of 128 bytes, with the 128-byte swizzle. Groups of eight rows lie 1024 bytes apart. Where N is contiguous,
// each 64 columns form a panel, and those lie `panel_bytes` apart. Adding 1 to a descriptor moves it on by 16 bytes.
inline ulong matrix_descriptor(local_address_t at, uint panel_bytes) {
    return (at & 0x3FFFF) >> 4 | (ulong)(panel_bytes >> 4) << 16 | 64UL << 32 | 1UL << 62;
}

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
