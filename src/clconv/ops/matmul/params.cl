// What every matmul kernel starts with, as `params.arguments` gives it. `tasks` are work-items or work-groups.

#pragma once
#include "../common/stack.cl"

#define MATMUL_PARAMETERS                                                                                         \
    const global data_t *a, long a_offset, long a_m, long a_k, const global data_t *b, long b_offset, long b_k,   \
    long b_n, global data_t *y, long y_offset, long y_m, long y_n, long gemm_m, long gemm_k, long gemm_n,         \
    long tasks, STACK_PARAMETERS

// Where one product's matrices start, in elements from each operand's offset.
typedef struct { long a, b, y; } StackOffsets;

inline StackOffsets stack_offsets(ulong index, STACK_PARAMETERS) {
    long found[3] = {0, 0, 0};
    add_stack_offsets(found, 3, index, stack, axes);
    const StackOffsets offsets = {found[0], found[1], found[2]};
    return offsets;
}
