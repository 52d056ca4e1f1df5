// What every attention kernel starts with, as `params.arguments` gives it, and the matrices of one head.
//
// Expects the definitions of `vector_source`; HEAD_SIZE and VALUE_SIZE, the lengths of a key's row and a value's; and
// HAS_BIAS, HAS_FLOAT_BIAS, HAS_MASK, IS_CAUSAL and HAS_LOG_SUM_EXP.

#pragma once
#include "../common/stack.cl"

#if HAS_FLOAT_BIAS
typedef float bias_t;
#define load_bias(p) (*(p))
#else
typedef data_t bias_t;
#define load_bias load
#endif

#if HAS_BIAS
#define IF_BIAS(code) code
#else
#define IF_BIAS(code)
#endif
#if HAS_MASK
#define IF_MASK(code) code
#else
#define IF_MASK(code)
#endif
#if HAS_LOG_SUM_EXP
#define IF_LOG_SUM_EXP(code) code
#else
#define IF_LOG_SUM_EXP(code)
#endif

// `name_row` and `name_column` are the strides between a matrix's rows and between its columns.
#define MATRIX(type, name) global type *name, long name##_offset, long name##_row, long name##_column,
#define ATTENTION_PARAMETERS                                                                             \
    MATRIX(const data_t, q) MATRIX(const data_t, k) MATRIX(const data_t, v) MATRIX(data_t, y)            \
    IF_BIAS(MATRIX(const bias_t, bias)) IF_MASK(MATRIX(const uchar, mask))                               \
    IF_LOG_SUM_EXP(MATRIX(acc_t, lse))                                                                   \
    int queries, int keys, int zeroes_hidden_rows, acc_t scale, acc_t fill, STACK_PARAMETERS

typedef struct {
    const global data_t *q, *k, *v;
    global data_t *y;
    const global bias_t *bias;
    const global uchar *mask;
    global acc_t *lse;
    long q_row, q_column, k_row, k_column, v_row, v_column, y_row, y_column, bias_row, bias_column, mask_row, mask_column;
    long lse_row, lse_column;
    int queries, keys, zeroes_hidden_rows;
    acc_t scale, fill;
} Head;

// Declares `head`, the one with the number `index`, from a kernel's ATTENTION_PARAMETERS.
#define SET_MATRIX(head, name, at) \
    head.name = name + name##_offset + head##_offsets[at], head.name##_row = name##_row, head.name##_column = name##_column;
#define DECLARE_HEAD(head, index)                                                                            \
    Head head;                                                                                               \
    long head##_offsets[7] = {0, 0, 0, 0, 0, 0, 0};                                                          \
    add_stack_offsets(head##_offsets, 4 + HAS_BIAS + HAS_MASK + HAS_LOG_SUM_EXP, index, stack, axes);        \
    SET_MATRIX(head, q, 0) SET_MATRIX(head, k, 1) SET_MATRIX(head, v, 2) SET_MATRIX(head, y, 3)              \
    IF_BIAS(SET_MATRIX(head, bias, 4)) IF_MASK(SET_MATRIX(head, mask, 4 + HAS_BIAS))                         \
    IF_LOG_SUM_EXP(SET_MATRIX(head, lse, 4 + HAS_BIAS + HAS_MASK))                                           \
    head.queries = queries, head.keys = keys, head.zeroes_hidden_rows = zeroes_hidden_rows;                  \
    head.scale = scale, head.fill = fill

// The score of a query and a key that both exist, from their dot product.
inline acc_t score_of(const Head *head, acc_t product, int query, int key) {
    acc_t score = product * head->scale;
    IF_BIAS(score += load_bias(head->bias + query * head->bias_row + key * head->bias_column);)
    IF_MASK(if (!head->mask[query * head->mask_row + key * head->mask_column]) score = head->fill;)
    return IS_CAUSAL && key > query ? -INFINITY : score;
}

// What a query's weighted sum of values is multiplied by, given the sum of its weights. That is zero only where every
// score is minus infinity.
inline acc_t normaliser(const Head *head, acc_t total) { return total != 0 ? 1 / total : head->zeroes_hidden_rows ? 0 : NAN; }

// Where the problem has that result. `total` is the sum of the query's weights, relative to its largest score.
inline void store_log_sum_exp(const Head *head, int query, acc_t largest, acc_t total) {
    IF_LOG_SUM_EXP(if (query < head->queries) head->lse[query * head->lse_row] = total != 0 ? largest + log(total) : 0;)
}
