// What the tensor-core kernels share: operand fragments, and the first and last touch of the sums.
//
// One multiplication takes 16 rows, 32 bytes of depth and blocks of 8 columns. A lane holds rows `lane / 4` and
// `lane / 4 + 8`, and two columns of each block. The weights are packed with their columns shuffled, so that a
// lane's columns are RUN neighbouring channels and go to memory in one store, straight from the registers.

#pragma once
#include "../frame.cl"

#define SUMS (WARP_N / 2)                          // of one lane, for 16 rows
#define PER_CHUNK (16 / (int)sizeof(data_t))       // elements in 16 bytes
#define PARTS (IS_STRICT ? 2 : 1)

// Copies 16 bytes, or writes zeros when `exists` is false: padding costs no branch.
inline void copy_async(uint to, const global void *from, bool exists) {
    asm volatile("cp.async.cg.shared.global" PREFETCH " [%0], [%1], 16, %2;"
                 :: "r"(to), "l"(from), "r"(exists ? 16 : 0) : "memory");
}

inline void load_fragment(uint *to, uint address) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3]) : "r"(address) : "memory");
}

// Tensor cores would truncate a float to TF32, which shrinks every layer's output; so round it.
// Strict float32 adds what that loses by one more product, in bfloat16:
//     x w = high(x) high(w) + (low(x), high(x)) . (high(w), low(w))
inline void prepare_fragment(uint *a) {
    if (sizeof(data_t) == 2) return;
    UNROLL for (int i = 0; i < 4; i++) {
        const float x = as_float(a[i]);
        asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(a[i]) : "f"(x));
        const float high = as_float(a[i] & 0xFFFFE000);
        if (IS_STRICT) asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(a[4 + i]) : "f"(high), "f"(x - high));
    }
}

#define MMA(SHAPE_AND_TYPES, s, a, b0, b1)                                                               \
    asm("mma.sync.aligned." SHAPE_AND_TYPES ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
        : "+f"(s[0]), "+f"(s[1]), "+f"(s[2]), "+f"(s[3])                                                 \
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1))

// Part 1 is strict float32's correction.
inline void multiply_block(float *sums, const uint *a, uint b0, uint b1, int part) {
    if (sizeof(data_t) == 2) MMA("m16n8k16.row.col.f32.f16.f16", sums, a, b0, b1);
    else if (part == 0) MMA("m16n8k8.row.col.f32.tf32.tf32", sums, a, b0, b1);
    else MMA("m16n8k16.row.col.f32.bf16.bf16", sums, a, b0, b1);
}

// The i-th sum of the lane's run number `span`, in the upper or `lower` of its two rows.
#define SUM_INDEX(span, lower, i) ((span) * RUN * 2 + (i) / 2 * 4 + (lower) * 2 + (i) % 2)
#define RUN_COUNT(column) (OUT_C % RUN ? OUT_C - (column) : RUN)

inline run_t take_run(const float *sums, int span, int lower) {
    float values[RUN];
    UNROLL for (int i = 0; i < RUN; i++) values[i] = sums[SUM_INDEX(span, lower, i)];
    return OF_RUN(vload)(0, values);
}

// Sums start from the bias and the residual, whose loads then all overlap. `column` is the lane's first.
inline void start_row(float *sums, int lower, const Frame f, Place at, int group, int column) {
    UNROLL for (int span = 0; span < WARP_N / RUN / 4; span++, column += 4 * RUN) {
        run_t start = OF_RUN(bias)(f, group * OUT_C + column);
        if (HAS_RESIDUAL && (OUT_C % TILE_N == 0 || column < OUT_C))
            start += OF_RUN(residual)(f, at, group * OUT_C + column, RUN_COUNT(column));
        float values[RUN];
        OF_RUN(vstore)(start, 0, values);
        UNROLL for (int i = 0; i < RUN; i++) sums[SUM_INDEX(span, lower, i)] = values[i];
    }
}

inline void finish_row(const float *sums, int lower, const Frame f, Place at, int group, int column) {
    UNROLL for (int span = 0; span < WARP_N / RUN / 4; span++, column += 4 * RUN)
        if (OUT_C % TILE_N == 0 || column < OUT_C)
            OF_RUN(emit_summed)(f, at, group * OUT_C + column, take_run(sums, span, lower), RUN_COUNT(column));
}
