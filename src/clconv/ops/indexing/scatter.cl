// The parameters that the scatter kernels share. x and y are (rows, width), `updates` is (count, width), and `targets`
// has the row for each update, which may lie outside.

#pragma once

#define PARAMETERS                                                                                        \
    const global data_t *x, long x_offset, const global long *targets, long targets_offset,               \
    const global data_t *updates, long updates_offset, global data_t *y, long y_offset,                   \
    long rows, long width, long count
