// The leading axes of stacks of matrices. Their table, from `stack.py`, has a row for each axis: its length, and then
// its stride in each operand.

#pragma once

#define STACK_PARAMETERS const global long *stack, int axes

// Adds to the offset of each of `operands` operands that of its matrix number `index`.
inline void add_stack_offsets(long *offsets, int operands, ulong index, STACK_PARAMETERS) {
    for (int axis = 0; axis < axes; axis++, stack += 1 + operands) {
        const long length = stack[0], place = index % length;
        index /= length;
        for (int i = 0; i < operands; i++) offsets[i] += place * stack[1 + i];
    }
}
