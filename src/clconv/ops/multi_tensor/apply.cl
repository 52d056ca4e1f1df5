// Applies a formula to the elements at one place in each operand.
// Expects: ARRAYS, the operands' parameters; SHIFT(row), which moves them to a chunk; BODY(width, i), which computes
// `width` elements at `i`; and PROLOGUE and EPILOGUE, for what all elements share.
#include "chunks.cl"

typedef struct { acc_t n0, n1, n2, n3, n4, n5, n6, n7; } Numbers;

// Each product is rounded before it is added, so every device gives the same bits.
#pragma OPENCL FP_CONTRACT OFF

inline int has_fault1(acc_t x) { return !isfinite(x); }
inline acc_t larger1(acc_t x, acc_t y) { return x > y || x != x ? x : y; }
#if WIDTH > 1
inline int JOIN(has_fault, WIDTH)(vector_t x) { return !all(isfinite(x)); }
inline vector_t JOIN(larger, WIDTH)(vector_t x, vector_t y) { return (x > y) | (x != x) ? x : y; }
#endif

kernel __attribute__((reqd_work_group_size(GROUP, 1, 1))) void apply(Numbers numbers, const global long *table, ARRAYS) {
    const global long *row = row_of(table);
    const int length = row[0];
    SHIFT(row)
    PROLOGUE
    int i = get_local_id(0);
#if WIDTH > 1
    for (; i + WIDTH <= length; i += WIDTH) BODY(WIDTH, i)
#endif
    for (; i < length; i += GROUP) BODY(1, i)
    EPILOGUE
}
