// The gradients of attention by plain multiply-adds, in OpenCL C 1.2. roles.cl has the method.
//
// A work-group owns TILE_M rows and TILE_V columns of its results, and takes the other rows TILE_N at a time.
//
// Expects params.cl in front; the constants of mixing.cl, where A is an own matrix and B one of the others; SIDE_QK and
// SIDE_GV, for mixing the others; COLUMN_TILES; RESULT_LANES, the elements that one access to a result may move; and
// REGISTER_FILE.

#include "../mixing.cl"
#include "roles.cl"

// A matrix from row `first` on, for dot products of its rows; and from there and column `left` on, for `mix`.
#define ROWS_OF(name, first, rows, size) {head.name() + (first) * head.name(_row), head.name(_row), head.name(_column), (rows) - (first), size}
#define COLUMNS_OF(name, first, size) \
    {head.name() + (first) * head.name(_row) + left * head.name(_column), head.name(_column), head.name(_row), size - left, OTHER_ROWS - (first)}

inline acc_t weight_of(const GradientHead *head, acc_t product, int query, int key) {
    acc_t score = product * head->scale;
    IF_BIAS(score += load_bias(head->bias + query * head->bias_row + key * head->bias_column);)
    score -= head->lse[query * head->lse_row];
    return IS_CAUSAL && key > query ? 0 : exp2((score > 0 ? 0 : score) * LOG2_E);
}

// Adds the product of all the work-items' `factors` and a panel. Nobody may still be reading local memory.
inline void add_product(acc4 *acc, const acc4 *factors, local acc4 *weights, local acc4 *buffers, const Panel panel, const Side side, int count) {
    acc4 next[PASSES(TILE_V)];
    fetch(next, panel, side, 0);
    EACH(m, OWN_M / 4) EACH(n, OWN_N)
        weights[own_place(THREAD / DOWN, ACROSS, n) * (TILE_M / 4) + m * DOWN + THREAD % DOWN] = factors[m * OWN_N + n];
    mix(acc, weights, buffers, panel, side, next, count);
}

// `to` is the tile's first element, from which the matrix has so many rows and columns. Its rows are `size` long.
inline void store_tile(const acc4 *acc, acc_t factor, global data_t *to, long row_step, long column_step, int rows, int columns, int size) {
    EACH(m, OWN_M) EACH(n, OWN_V / 4) {
        const int row = own_place(THREAD % DOWN, DOWN, m), column = own_place(THREAD / DOWN, ACROSS, 4 * n);
        if (row < rows && column < columns)
            put_some4(acc[m * (OWN_V / 4) + n] * factor, to + row * row_step + column * column_step, column_step, RESULT_LANES,
                      size % 4 ? columns - column : 4);
    }
}

kernel REGISTER_FILE __attribute__((reqd_work_group_size(THREADS, 1, 1)))
void attention_gradient(GRADIENT_PARAMETERS, global acc_t *deltas) {
    local acc4 buffers[BOTH_BUFFERS], weights[TILE_N * TILE_M / 4];
    const uint task = get_group_id(0) / COLUMN_TILES, index = head_of(task, get_num_groups(0) / COLUMN_TILES, OWN_ROWS, TILE_M);
    const int top = top_of(task, OWN_ROWS, TILE_M), left = get_group_id(0) % COLUMN_TILES * TILE_V;
    const int down = THREAD % DOWN, across = THREAD / DOWN;
    DECLARE_GRADIENT_HEAD(head, index);
    deltas += (long)index * queries;

#if !OWNS_KEYS
    local acc_t own_deltas[TILE_M];
    ROLLED for (int m = THREAD; m < TILE_M; m += THREADS) {
        const int query = min(top + m, queries - 1);
        acc_t delta = 0;
        ROLLED for (int c = 0; c < VALUE_SIZE; c++)
            delta += load(head.g + query * head.g_row + c * head.g_column) * load(head.y + query * head.y_row + c * head.y_column);
        own_deltas[m] = delta;
        if (left == 0 && top + m < queries) deltas[query] = delta;
    }
#endif

    const Panel own_qk = ROWS_OF(OWN_QK, top, OWN_ROWS, HEAD_SIZE), own_gv = ROWS_OF(OWN_GV, top, OWN_ROWS, VALUE_SIZE);
    const int end = end_of_seen(&head, top, TILE_M);
    acc4 result[OWN_M * OWN_V / 4], of_values[OWN_M * OWN_V / 4];
    EACH(i, OWN_M * OWN_V / 4) result[i] = of_values[i] = 0;

    ROLLED for (int first = first_seen(top); first < end; first += TILE_N) {
        const Panel other_qk = ROWS_OF(OTHER_QK, first, OTHER_ROWS, HEAD_SIZE), other_gv = ROWS_OF(OTHER_GV, first, OTHER_ROWS, VALUE_SIZE);
        acc4 products[OWN_M * OWN_N / 4], of_weights[OWN_M * OWN_N / 4];
        EACH(i, OWN_M * OWN_N / 4) products[i] = of_weights[i] = 0;
        main_loop(products, buffers, own_qk, other_qk, 0, HEAD_SIZE, down, across);
        SYNCHRONISE;
        main_loop(of_weights, buffers, own_gv, other_gv, 0, VALUE_SIZE, down, across);

        // These two hold four own rows in a vector, and the products four other rows.
        acc4 own_weights[OWN_M / 4 * OWN_N], of_scores[OWN_M / 4 * OWN_N];
        EACH(m, OWN_M / 4) EACH(n, OWN_N) {
            Quad weight, of_score;
            EACH(i, 4) {
                const int place = own_place(down, DOWN, 4 * m + i), wanted = first + own_place(across, ACROSS, n);
                const int own = min(top + place, OWN_ROWS - 1), other = min(wanted, OTHER_ROWS - 1), at = (4 * m + i) * (OWN_N / 4) + n / 4;
                const Quad product = {products[at]}, of_weight = {of_weights[at]};
#if OWNS_KEYS
                const acc_t found = weight_of(&head, product.values[n % 4], other, own), delta = deltas[other];
#else
                const acc_t found = weight_of(&head, product.values[n % 4], own, other), delta = own_deltas[place];
#endif
                weight.values[i] = wanted < OTHER_ROWS ? found : 0;
                of_score.values[i] = weight.values[i] * (of_weight.values[n % 4] - delta);
            }
            own_weights[m * OWN_N + n] = weight.whole, of_scores[m * OWN_N + n] = of_score.whole;
        }
        SYNCHRONISE;

        const int count = min(end - first, TILE_N);
        const Panel mixed_qk = COLUMNS_OF(OTHER_QK, first, HEAD_SIZE), mixed_gv = COLUMNS_OF(OTHER_GV, first, VALUE_SIZE);
        add_product(result, of_scores, weights, buffers, mixed_qk, SIDE_QK, count);
#if OWNS_KEYS
        add_product(of_values, own_weights, weights, buffers, mixed_gv, SIDE_GV, count);
#endif
    }

    store_tile(result, scale, head.RESULT() + top * head.RESULT(_row) + left * head.RESULT(_column), head.RESULT(_row), head.RESULT(_column),
               OWN_ROWS - top, HEAD_SIZE - left, HEAD_SIZE);
#if OWNS_KEYS
    store_tile(of_values, 1, head.dv + top * head.dv_row + left * head.dv_column, head.dv_row, head.dv_column, keys - top, VALUE_SIZE - left, VALUE_SIZE);
#endif
}
