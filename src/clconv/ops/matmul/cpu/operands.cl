// The matrices of one product of the stack. With IS_SWAPPED they are those of its transpose, y^T = b^T a^T.

#pragma once
#include "../params.cl"

typedef struct {
    const global data_t *a, *b;
    global data_t *y;
    long a_m, a_k, b_k, b_n, y_m, y_n, gemm_k;
} Operands;

#if IS_SWAPPED
#define OPERANDS_AT(at) {b + b_offset + at.b, a + a_offset + at.a, y + y_offset + at.y, b_n, b_k, a_k, a_m, y_n, y_m, gemm_k}
#else
#define OPERANDS_AT(at) {a + a_offset + at.a, b + b_offset + at.b, y + y_offset + at.y, a_m, a_k, b_k, b_n, y_m, y_n, gemm_k}
#endif

// Makes (row, column) the first element of y.
inline void move_to(Operands *operands, long row, long column) {
    operands->a += row * operands->a_m, operands->b += column * operands->b_n;
    operands->y += row * operands->y_m + column * operands->y_n;
}

// A task is a run of the stack's `blocks`, which spreads the cost of taking it over many small products.
#define FOR_EACH_BLOCK(index) \
    FOR_EACH_TASK(task) ROLLED for (ulong index = (ulong)blocks * task / tasks, end = (ulong)blocks * (task + 1) / tasks; index < end; index++)
