// What every kernel for attention's gradients starts with, as `params.arguments` gives it, and the matrices of one head.
// `y` is the forward pass's output and `g` is its gradient. `lse` is the log-sum-exp, and `dq` is the gradient of `q`.
//
// Expects the forward pass's params.cl in front.

#pragma once

#define GRADIENT_PARAMETERS                                                                               \
    MATRIX(const data_t, q) MATRIX(const data_t, k) MATRIX(const data_t, v) MATRIX(const data_t, y)       \
    IF_BIAS(MATRIX(const bias_t, bias)) MATRIX(const acc_t, lse) MATRIX(const data_t, g)                  \
    MATRIX(data_t, dq) MATRIX(data_t, dk) MATRIX(data_t, dv) int queries, int keys, acc_t scale, STACK_PARAMETERS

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

// Declares `head`, the one with the number `index`, from a kernel's GRADIENT_PARAMETERS.
#define DECLARE_GRADIENT_HEAD(head, index)                                                                           \
    GradientHead head;                                                                                               \
    long head##_offsets[10] = {0, 0, 0, 0, 0, 0, 0, 0, 0, 0};                                                        \
    add_stack_offsets(head##_offsets, 9 + HAS_BIAS, index, stack, axes);                                             \
    SET_MATRIX(head, q, 0) SET_MATRIX(head, k, 1) SET_MATRIX(head, v, 2) SET_MATRIX(head, y, 3)                      \
    IF_BIAS(SET_MATRIX(head, bias, 4)) SET_MATRIX(head, lse, 4 + HAS_BIAS) SET_MATRIX(head, g, 5 + HAS_BIAS)         \
    SET_MATRIX(head, dq, 6 + HAS_BIAS) SET_MATRIX(head, dk, 7 + HAS_BIAS) SET_MATRIX(head, dv, 8 + HAS_BIAS)         \
    head.queries = queries, head.keys = keys, head.scale = scale
