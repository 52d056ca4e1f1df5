// The leading axes of a stack of matrix products. Their table has a row for each axis: its length, and its stride in
// the left operand, the right one and the output.

#pragma once

typedef struct { long a, b, y; } StackOffsets;

inline StackOffsets stack_offsets(long index, const global long *stack, int axes) {
    StackOffsets offsets = {0, 0, 0};
    for (int axis = 0; axis < axes; axis++, stack += 4) {
        const long place = index % stack[0];
        index /= stack[0];
        offsets.a += place * stack[1], offsets.b += place * stack[2], offsets.y += place * stack[3];
    }
    return offsets;
}

// What every matmul kernel starts with, as `stack.arguments` gives it. `tasks` are work-items or work-groups.
#define MATMUL_PARAMETERS                                                                                         \
    const global data_t *a, long a_offset, long a_m, long a_k, const global data_t *b, long b_offset, long b_k,   \
    long b_n, global data_t *y, long y_offset, long y_m, long y_n, long gemm_m, long gemm_k, long gemm_n,         \
    long tasks, const global long *stack, int axes
