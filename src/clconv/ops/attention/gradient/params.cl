// What every kernel for attention's gradients starts with, as `params.arguments` gives it, and the matrices of one head.
// `y` is the forward pass's output and `g` is its gradient. `lse` is the log-sum-exp, and `dq` is the gradient of `q`.
//
// Expects the forward pass's params.cl in front.

#pragma once

// The strides between each matrix's rows and between its columns. Apple's GPUs take only 31 parameters.
typedef struct { long of[9 + HAS_BIAS][2]; } Strides;

#define ARRAY(type, name) global type *name, long name##_offset,
#define GRADIENT_PARAMETERS                                                                       \
    ARRAY(const data_t, q) ARRAY(const data_t, k) ARRAY(const data_t, v) ARRAY(const data_t, y)   \
    IF_BIAS(ARRAY(const bias_t, bias)) ARRAY(const acc_t, lse) ARRAY(const data_t, g)             \
    ARRAY(data_t, dq) ARRAY(data_t, dk) ARRAY(data_t, dv) Strides strides, int queries, int keys, acc_t scale, STACK_PARAMETERS

typedef struct {
    const global data_t *q, *k, *v, *y, *g;
    const global bias_t *bias;
    const global acc_t *lse;
    global data_t *dq, *dk, *dv;
    long q_row, q_column, k_row, k_column, v_row, v_column, y_row, y_column, g_row, g_column, bias_row, bias_column;
    long lse_row, lse_column, dq_row, dq_column, dk_row, dk_column, dv_row, dv_column;
    int queries, keys;
    acc_t scale;
} GradientHead;

#define SET_STRIDED(head, name, at) \
    head.name = name + name##_offset + head##_offsets[at], head.name##_row = strides.of[at][0], head.name##_column = strides.of[at][1];

// Declares `head`, the one with the number `index`, from a kernel's GRADIENT_PARAMETERS.
#define DECLARE_GRADIENT_HEAD(head, index)                                                                       \
    GradientHead head;                                                                                           \
    long head##_offsets[10] = {0, 0, 0, 0, 0, 0, 0, 0, 0, 0};                                                    \
    add_stack_offsets(head##_offsets, 9 + HAS_BIAS, index, stack, axes);                                         \
    SET_STRIDED(head, q, 0) SET_STRIDED(head, k, 1) SET_STRIDED(head, v, 2) SET_STRIDED(head, y, 3)              \
    IF_BIAS(SET_STRIDED(head, bias, 4)) SET_STRIDED(head, lse, 4 + HAS_BIAS) SET_STRIDED(head, g, 5 + HAS_BIAS)  \
    SET_STRIDED(head, dq, 6 + HAS_BIAS) SET_STRIDED(head, dk, 7 + HAS_BIAS) SET_STRIDED(head, dv, 8 + HAS_BIAS)  \
    head.queries = queries, head.keys = keys, head.scale = scale
