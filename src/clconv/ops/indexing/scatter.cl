// The parameters that the scatter kernels share. x and y are (rows, width), `updates` is (count, width), and `targets`
// has the row for each update, which may lie outside. Without HAS_INPUT there is no x, and y starts from zeros.
//
// Expects data_t, update_t, LOAD(p), LOAD_UPDATE(p) and HAS_INPUT.

#pragma once

#if HAS_INPUT
#define INPUT_PARAMETERS const global data_t *x, long x_offset,
#define INITIAL(at) LOAD(x + x_offset + (at))
#else
#define INPUT_PARAMETERS
#define INITIAL(at) (acc_t)0
#endif

#define PARAMETERS                                                                                        \
    INPUT_PARAMETERS const global long *targets, long targets_offset,                                     \
    const global update_t *updates, long updates_offset, global data_t *y, long y_offset,                 \
    long rows, long width, long count

#define UPDATE(index, column) LOAD_UPDATE(updates + updates_offset + (index) * width + (column))
