// The arrays are cut into chunks, and a work-group takes one. Its row of the table has the chunk's length, and then its
// offset in each operand. A CPU's group is one work-item with vectors; a GPU's has GROUP work-items, and WIDTH is 1.
// Expects: OPERANDS, GROUP, WIDTH, and `acc_t` with its vectors and their loads and stores.
#pragma once

#define JOIN_(a, b) a##b
#define JOIN(a, b) JOIN_(a, b)
typedef JOIN(acc, WIDTH) vector_t;

inline const global long *row_of(const global long *table) { return table + get_group_id(0) * (OPERANDS + 1); }
