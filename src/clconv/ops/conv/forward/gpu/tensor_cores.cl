// What the forward tensor-core kernels share: preparing operands, initialising the accumulators, and storing them.
//
// The weights are packed with their columns permuted (see fragments.cl), so that a lane's columns are RUN neighbouring
// channels and go to memory in one store, straight from the registers.
//
// Expects a matrix unit's file in front, and from `shared_source`:
//     WARP_N               the columns of one warp
//     RUN, run_t, OF_RUN   the length of a run, its vector type, and the name of a function of that width
//     IS_TF32, IS_STRICT   whether the data is float32, and whether it must keep float32's accuracy
//     mma_operands         the unit's product for the data's type

#pragma once
#include "../../../common/matrix/fragments.cl"
#include "../../epilogue.cl"

#define ACCS (WARP_N / FRAGMENT_N * FRAGMENT_ACCS) // accumulators of one lane, for 16 rows
#define PER_CHUNK (16 / (int)sizeof(data_t))       // elements in 16 bytes
#define PARTS (IS_STRICT ? 2 : 1)

// Tensor cores would truncate a float to TF32, which shrinks every layer's output; so round it.
// Strict float32 adds what that loses by one more product, in bfloat16:
//     x w = high(x) high(w) + (low(x), high(x)) . (high(w), low(w))
inline void prepare_fragment(uint *a) {
    if (!IS_TF32) return;
    UNROLL for (int i = 0; i < 4; i++) {
        const float x = as_float(a[i]);
        a[i] = round_to_tf32(x);
        const float high = as_float(a[i] & 0xFFFFE000);
        if (IS_STRICT) a[4 + i] = pack_bfloat16(x - high, high);
    }
}

// Part 1 is strict float32's correction.
inline void multiply_block(float *acc, const uint *a, uint b0, uint b1, int part) {
    if (!IS_TF32 || part == 0) mma_operands(acc, a, b0, b1);
    else mma_bf16(acc, a, b0, b1);
}

// The i-th accumulator of the lane's run number `span`, in the upper or `lower` of its two rows.
#define ACC_INDEX(span, lower, i) (((span) * RUN + (i)) / 2 * FRAGMENT_ACCS + acc_index(lower, (i) % 2))
#define RUN_COUNT(column) (OUT_C % RUN ? OUT_C - (column) : RUN)

inline run_t take_run(const float *acc, int span, int lower) {
    float values[RUN];
    UNROLL for (int i = 0; i < RUN; i++) values[i] = acc[ACC_INDEX(span, lower, i)];
    return OF_RUN(vload)(0, values);
}

// Accumulators start from the bias and the residual, whose loads then all overlap. `column` is the lane's first.
inline void start_row(float *acc, int lower, const ConvArgs args, Place at, int group, int column) {
    UNROLL for (int span = 0; span < WARP_N / RUN / 4; span++, column += 4 * RUN) {
        run_t start = OF_RUN(bias)(args, group * OUT_C + column);
        if (HAS_RESIDUAL && (OUT_C % TILE_N == 0 || column < OUT_C))
            start += OF_RUN(residual)(args, at, group * OUT_C + column, RUN_COUNT(column));
        float values[RUN];
        OF_RUN(vstore)(start, 0, values);
        UNROLL for (int i = 0; i < RUN; i++) acc[ACC_INDEX(span, lower, i)] = values[i];
    }
}

inline void finish_row(const float *acc, int lower, const ConvArgs args, Place at, int group, int column) {
    UNROLL for (int span = 0; span < WARP_N / RUN / 4; span++, column += 4 * RUN)
        if (OUT_C % TILE_N == 0 || column < OUT_C)
            OF_RUN(emit_summed)(args, at, group * OUT_C + column, take_run(acc, span, lower), RUN_COUNT(column));
}
