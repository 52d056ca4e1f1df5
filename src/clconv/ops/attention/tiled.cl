// Attention by plain multiply-adds, in OpenCL C 1.2, after Dao, "FlashAttention-2" (2023).
//
// A work-group owns TILE_M queries and TILE_V columns of the output, and takes the keys TILE_N at a time:
//
//     scores = q kᵀ    -->    online softmax    -->    weights, in local memory    -->    mixed += weights v
//
// The ACROSS work-items that share a query agree on its largest score through local memory. Each keeps its own part of
// the sum of the weights until the end.
//
// Expects params.cl in front; the constants of mixing.cl, where A is q and B is k; SIDE_V; OUTPUT_LANES, the elements
// that one access to y may move; and REGISTER_FILE.

#include "mixing.cl"

#define COLUMN_TILES ((VALUE_SIZE + TILE_V - 1) / TILE_V)

kernel REGISTER_FILE __attribute__((reqd_work_group_size(THREADS, 1, 1)))
void attend(ATTENTION_PARAMETERS) {
    local acc4 buffers[BOTH_BUFFERS];
    local acc4 weights[TILE_N * TILE_M / 4], exchanged[ACROSS][TILE_M / 4];
    const uint query_tiles = (queries + TILE_M - 1) / TILE_M, task = get_group_id(0);
    // The last queries go first, since under a causal mask they take longest.
    const int top = (query_tiles - 1 - task / COLUMN_TILES % query_tiles) * TILE_M, left = task % COLUMN_TILES * TILE_V;
    const int down = THREAD % DOWN, across = THREAD / DOWN;
    DECLARE_HEAD(head, task / COLUMN_TILES / query_tiles);
    const Panel query_panel = {head.q + top * q_row, q_row, q_column, queries - top, HEAD_SIZE};
    const int seen_keys = IS_CAUSAL ? min(keys, top + TILE_M) : keys;

    // The statistics hold four queries in a vector, and the products four columns.
    acc4 largest[OWN_M / 4], total[OWN_M / 4], mixed[OWN_M * OWN_V / 4];
    EACH(m, OWN_M / 4) largest[m] = -INFINITY, total[m] = 0;
    EACH(i, OWN_M * OWN_V / 4) mixed[i] = 0;

    ROLLED for (int first_key = 0; first_key < seen_keys; first_key += TILE_N) {
        const Panel key_panel = {head.k + first_key * k_row, k_row, k_column, keys - first_key, HEAD_SIZE};
        const Panel value_panel = {head.v + first_key * v_row + left * v_column, v_column, v_row, VALUE_SIZE - left, keys - first_key};
        acc4 products[OWN_M * OWN_N / 4], next_values[PASSES(TILE_V)];
        EACH(i, OWN_M * OWN_N / 4) products[i] = 0;
        main_loop(products, buffers, query_panel, key_panel, 0, HEAD_SIZE, down, across);
        fetch(next_values, value_panel, SIDE_V, 0);

        Quad scores[OWN_M / 4][OWN_N];
        EACH(m, OWN_M) EACH(n, OWN_N) {
            const Quad product = {products[m * (OWN_N / 4) + n / 4]};
            const int query = top + own_place(down, DOWN, m), key = first_key + own_place(across, ACROSS, n);
            const acc_t score = score_of(&head, product.values[n % 4], min(query, queries - 1), min(key, keys - 1));
            scores[m / 4][n].values[m % 4] = key < keys ? score : -INFINITY;
        }
        EACH(m, OWN_M / 4) {
            acc4 found = largest[m];
            EACH(n, OWN_N) found = fmax(found, scores[m][n].whole);
            exchanged[across][m * DOWN + down] = found;
        }
        SYNCHRONISE;

        EACH(m, OWN_M / 4) {
            acc4 found = exchanged[0][m * DOWN + down];
            EACH(i, ACROSS - 1) found = fmax(found, exchanged[i + 1][m * DOWN + down]);
            const acc4 origin = found == -INFINITY ? 0 : found;  // so that hidden keys weigh 0 and not NaN
            const Quad decay = {exp2((largest[m] - origin) * LOG2_E)};
            largest[m] = found;
            total[m] *= decay.whole;
            EACH(i, 4) EACH(n, OWN_V / 4) mixed[(4 * m + i) * (OWN_V / 4) + n] *= decay.values[i];
            EACH(n, OWN_N) {
                const acc4 weight = exp2((scores[m][n].whole - origin) * LOG2_E);
                total[m] += weight;
                weights[own_place(across, ACROSS, n) * (TILE_M / 4) + m * DOWN + down] = weight;
            }
        }

        mix(mixed, weights, buffers, value_panel, SIDE_V, next_values, min(seen_keys - first_key, TILE_N));
    }

    EACH(m, OWN_M / 4) exchanged[across][m * DOWN + down] = total[m];
    SYNCHRONISE;
    EACH(m, OWN_M / 4) {
        const Quad peak = {largest[m]};
        Quad sum = {(acc4)0};
        EACH(i, ACROSS) sum.whole += exchanged[i][m * DOWN + down];
        EACH(i, 4) {
            const int query = top + own_place(down, DOWN, 4 * m + i);
            const acc_t factor = normaliser(&head, sum.values[i]);
            if (left == 0 && across == 0) store_log_sum_exp(&head, query, peak.values[i], sum.values[i]);
            EACH(n, OWN_V / 4) {
                const int column = left + own_place(across, ACROSS, 4 * n);
                if (query < queries && column < VALUE_SIZE)
                    put_some4(mixed[(4 * m + i) * (OWN_V / 4) + n] * factor, head.y + query * y_row + column * y_column, y_column,
                              OUTPUT_LANES, VALUE_SIZE % 4 ? VALUE_SIZE - column : 4);
            }
        }
    }
}
