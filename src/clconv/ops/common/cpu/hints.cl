// Hints to a CPU's compiler and caches. They change no result.
//
// `fetch_soon` prefetches a cache line. Any address is harmless. OpenCL's own `prefetch` is nothing on PoCL and a slow
// call on Intel's runtime. Those two know LLVM's instruction, but not every driver does: Oclgrind stops.
//
// `store_streaming` is a non-temporal store of an aligned vector. It spares reading a cache line that will be wholly
// overwritten. On x86 such stores are weakly ordered until the next atomic operation, with which every launch ends.
//
// MOSTLY marks the condition of a loop that takes most of the time. LLVM otherwise judges loops by how deep they nest,
// and may keep the constants of a deeper one in registers while it spills accumulators.

#pragma once

#if defined(__x86_64__) || defined(__aarch64__) || defined(cl_intel_subgroups)
#define fetch_soon(p) __builtin_prefetch(p)
#define store_streaming(v, p) __builtin_nontemporal_store(v, p)
#define MOSTLY(condition) __builtin_expect(condition, 1)
#else
#define fetch_soon(p) (void)(p)
#define store_streaming(v, p) (*(p) = (v))
#define MOSTLY(condition) (condition)
#endif
