// mma.sync, the matrix unit of NVIDIA's Ampere and later: a warp adds A (16 x K) times B (K x 8) to its accumulators.
// K is 32 bytes. A lane holds four words of A, two of B and four accumulators, as fragments.cl lays them out.
// Every lane of the warp must make each call.

#pragma once
#include "fragments.cl"
#include "warp.cl"

// The unit truncates a float to TF32. This rounds it first.
inline uint round_to_tf32(float x) {
    uint bits;
    asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(bits) : "f"(x));
    return bits;
}

inline uint pack_bfloat16(float low, float high) {
    uint bits;
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(bits) : "f"(high), "f"(low));
    return bits;
}

#define MMA(form, R) \
    asm("mma.sync.aligned." form " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
        : R(acc[0]), R(acc[1]), R(acc[2]), R(acc[3]) : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1))

inline void mma_f16(float *acc, const uint *a, uint b0, uint b1) { MMA("m16n8k16.row.col.f32.f16.f16.f32", "+f"); }
inline void mma_bf16(float *acc, const uint *a, uint b0, uint b1) { MMA("m16n8k16.row.col.f32.bf16.bf16.f32", "+f"); }
inline void mma_tf32(float *acc, const uint *a, uint b0, uint b1) { MMA("m16n8k8.row.col.f32.tf32.tf32.f32", "+f"); }

// A holds bytes, signed or not, and B unsigned ones.
inline void mma_bytes(uint *acc, const uint *a, uint b0, uint b1, bool is_signed) {
    if (is_signed) MMA("m16n8k32.row.col.s32.s8.u8.s32", "+r");
    else MMA("m16n8k32.row.col.s32.u8.u8.s32", "+r");
}

// The same over half of K: two words of A and one of B.
#define MMA_K16(type) \
    asm("mma.sync.aligned.m16n8k16.row.col.s32." type ".u8.s32 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};" \
        : "+r"(acc[0]), "+r"(acc[1]), "+r"(acc[2]), "+r"(acc[3]) : "r"(a[0]), "r"(a[1]), "r"(b))
inline void mma_bytes_k16(uint *acc, const uint *a, uint b, bool is_signed) {
    if (is_signed) MMA_K16("s8");
    else MMA_K16("u8");
}
