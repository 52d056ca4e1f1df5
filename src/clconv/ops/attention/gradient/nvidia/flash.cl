// The gradients of attention on tensor cores. roles.cl has the method.
//
// A work-group keeps its own TILE_OWN rows in local memory, and each warp has the accumulators of 16 of them. The other
// rows pass through a ring buffer, TILE_OTHER at a time. A step's parts follow each other, and it is the other
// work-groups of the multiprocessor that keep the tensor cores busy meanwhile.
//
// Expects activations.cl, params.cl, and mma.cl or wgmma.cl of this folder in front; STAGES; BIAS_IS_CONTIGUOUS, along
// the other rows; and GIVES_RESULT and GIVES_DV, since the registers cannot hold both for a wide head.

#include "../roles.cl"

#define SCORES (TILE_OTHER / FRAGMENT_N * FRAGMENT_ACCS)
#define EACH_SCORE UNROLL for (int i = 0; i < SCORES; i++)
// The column of a lane's i-th accumulator, counted from that of its first.
#define COLUMN_OF(i) ((i) / FRAGMENT_ACCS * FRAGMENT_N + (i) % 2)

// Local memory holds OWN_QK and OWN_GV; then the stages, of OTHER_QK and OTHER_GV; and then, where the others are
// queries, each stage's statistics: TILE_OTHER log-sum-exps and as many deltas.
#define OWN_GV_AT TILE_BYTES(TILE_OWN, KEY_BLOCKS)
#define RING_AT (OWN_GV_AT + TILE_BYTES(TILE_OWN, VALUE_BLOCKS))
#define OTHER_GV_AT TILE_BYTES(TILE_OTHER, KEY_BLOCKS)
#define STAGE_BYTES (OTHER_GV_AT + TILE_BYTES(TILE_OTHER, VALUE_BLOCKS))
#define STATISTICS_AT (RING_AT + STAGES * STAGE_BYTES)
#define STATISTICS_BYTES (OWNS_KEYS * TILE_OTHER * 8)

// Starts to fill a stage with the other rows from `first` on, as one group of copies. That is empty from `end` on.
inline void fetch_stage(local_address_t start, uint stage, const GradientHead *head, const global float *deltas, int first, int end) {
    if (first < end) {
        const local_address_t to = start + RING_AT + stage * STAGE_BYTES;
        fetch_tile(to, TILE_OTHER, head->OTHER_QK(), head->OTHER_QK(_row), HEAD_SIZE, first, head->OTHER_ROWS);
        fetch_tile(to + OTHER_GV_AT, TILE_OTHER, head->OTHER_GV(), head->OTHER_GV(_row), VALUE_SIZE, first, head->OTHER_ROWS);
        UNROLL for (int pass = 0; pass * THREADS < OWNS_KEYS * TILE_OTHER; pass++) {
            const int place = pass * THREADS + get_local_id(0), query = min(first + place, head->queries - 1);
            const local_address_t statistic = start + STATISTICS_AT + stage * STATISTICS_BYTES + 4 * place;
            if (place < TILE_OTHER) {
                copy_words_async(statistic, head->lse + query * head->lse_row, true, 4);
                copy_words_async(statistic + 4 * TILE_OTHER, deltas + query, true, 4);
            }
        }
    }
    commit_copies();
}

// The lanes of a quad share the query's row.
inline float delta_of(const GradientHead *head, int query) {
    const uint quarter = get_local_id(0) % 4;
    float2 sums = 0;
    UNROLL for (int first = 0; first < VALUE_SIZE / 8; first += 4) {
        const uint chunk = first + quarter;
        const uint4 g = load_chunk_if(chunk < VALUE_SIZE / 8, head->g + query * head->g_row + chunk * 8);
        const uint4 y = load_chunk_if(chunk < VALUE_SIZE / 8, head->y + query * head->y_row + chunk * 8);
        sums += unpack_pair(g.x) * unpack_pair(y.x) + unpack_pair(g.y) * unpack_pair(y.y);
        sums += unpack_pair(g.z) * unpack_pair(y.z) + unpack_pair(g.w) * unpack_pair(y.w);
    }
    return sum_in_quad(sums.x + sums.y);
}

// The statistic for a lane's i-th accumulator: one of its two rows', or else one in local memory, from its first column on.
inline float statistic_of(int i, const float *of_rows, const local float2 *of_columns) {
    if (!OWNS_KEYS) return of_rows[ROW_OF(i)];
    const float2 pair = of_columns[COLUMN_OF(i) / 2];
    return i % 2 ? pair.y : pair.x;
}

// Turns dot products into weights. `own` has the lane's two rows, `warp_top` is its warp's first, and `first` is the tile's.
inline void weigh(float *scores, const GradientHead *head, const float *row_lse, const local float2 *column_lse, const int *own,
                  int warp_top, int first) {
    const int column = first + acc_column(get_local_id(0) % WARP, 0);
#if HAS_BIAS
    const long step = BIAS_IS_CONTIGUOUS ? 1 : OWNS_KEYS ? head->bias_row : head->bias_column;
    const global bias_t *bias[2];
    EACH_ROW bias[row] = head->bias + own[row] * (OWNS_KEYS ? head->bias_column : head->bias_row) + column * step;
    EACH_SCORE {
        const float score = scores[i] * head->scale + bias_if(COLUMN_OF(i) < head->OTHER_ROWS - column, bias[ROW_OF(i)] + COLUMN_OF(i) * step);
        scores[i] = (score - statistic_of(i, row_lse, column_lse)) * LOG2_E;
    }
#else
    EACH_SCORE scores[i] = fma(scores[i], head->scale * LOG2_E, -LOG2_E * statistic_of(i, row_lse, column_lse));
#endif
    if (first < first_seen(warp_top + FRAGMENT_M - 1) || first + TILE_OTHER > end_of_seen(head, warp_top, 1)) {
        int low[2], high[2];
        EACH_ROW low[row] = first_seen(own[row]) - column, high[row] = end_of_seen(head, own[row], 1) - column;
        EACH_SCORE if ((IS_CAUSAL && OWNS_KEYS && COLUMN_OF(i) < low[ROW_OF(i)]) || COLUMN_OF(i) >= high[ROW_OF(i)]) scores[i] = -INFINITY;
    }
    EACH_SCORE scores[i] = exp2_float(at_most_float(scores[i], 0));
}

kernel MATRIX_KERNEL __attribute__((reqd_work_group_size(THREADS, 1, 1)))
void attention_gradient(GRADIENT_PARAMETERS, global float *deltas) {
    local float2 memory[(STATISTICS_AT + STAGES * STATISTICS_BYTES) / 8] __attribute__((aligned(1024)));
    const local_address_t start = LOCAL_ADDRESS(memory);
    const uint lane = get_local_id(0) % WARP, index = head_of(get_group_id(0), get_num_groups(0), OWN_ROWS, TILE_OWN);
    const int top = top_of(get_group_id(0), OWN_ROWS, TILE_OWN), warp_top = top + get_local_id(0) / WARP * FRAGMENT_M;
    DECLARE_GRADIENT_HEAD(head, index);
    deltas += (long)index * queries;
    const int begin = first_seen(top), end = end_of_seen(&head, top, TILE_OWN);

    // The own rows arrive with the first stage.
    fetch_tile(start, TILE_OWN, head.OWN_QK(), head.OWN_QK(_row), HEAD_SIZE, top, OWN_ROWS);
    if (GIVES_RESULT) fetch_tile(start + OWN_GV_AT, TILE_OWN, head.OWN_GV(), head.OWN_GV(_row), VALUE_SIZE, top, OWN_ROWS);
    UNROLL for (int stage = 0; stage < STAGES - 1; stage++) fetch_stage(start, stage, &head, deltas, begin + stage * TILE_OTHER, end);

    int own[2];
    float row_lse[2] = {0, 0}, row_delta[2] = {0, 0};
    EACH_ROW own[row] = min(warp_top + (int)acc_row(lane, acc_index(row, 0)), OWN_ROWS - 1);
#if !OWNS_KEYS
    EACH_ROW row_lse[row] = head.lse[own[row] * head.lse_row], row_delta[row] = delta_of(&head, own[row]);
    EACH_ROW if (lane % 4 == 0 && warp_top + (int)acc_row(lane, acc_index(row, 0)) < queries) deltas[own[row]] = row_delta[row];
#endif

    float result[RESULT_ACCS] = {0}, of_values[DV_ACCS] = {0};
    uint stage = 0, spent = STAGES - 1;
    ROLLED for (int first = begin; first < end; first += TILE_OTHER) {
        AWAIT_COPIES(STAGES - 2);
        publish_stage();
        barrier(CLK_LOCAL_MEM_FENCE);  // all are also done with the spent stage
        const local_address_t others = start + RING_AT + stage * STAGE_BYTES;
        const local float2 *statistics = memory + (STATISTICS_AT + stage * STATISTICS_BYTES) / 8 + lane % 4;

        float weights[SCORES] = {0}, of_weights[SCORES] = {0};
        start_dot_products(weights, start, others, KEY_BLOCKS);
        if (GIVES_RESULT) start_dot_products(of_weights, start + OWN_GV_AT, others + OTHER_GV_AT, VALUE_BLOCKS);
        fetch_stage(start, spent, &head, deltas, first + (STAGES - 1) * TILE_OTHER, end);
        spent = stage, stage = stage == STAGES - 1 ? 0 : stage + 1;

        AWAIT_PRODUCTS(GIVES_RESULT, weights, SCORES);
        weigh(weights, &head, row_lse, statistics, own, warp_top, first);
        uint weight_words[SCORES / 2], of_score_words[SCORES / 2];
        if (GIVES_RESULT) {
            AWAIT_PRODUCTS(0, of_weights, SCORES);
            EACH_SCORE of_weights[i] = weights[i] * (of_weights[i] - statistic_of(i, row_delta, statistics + TILE_OTHER / 2));
            round_to_fragments(of_score_words, of_weights, SCORES);
        }
        if (GIVES_DV) round_to_fragments(weight_words, weights, SCORES);
        add_gradients(result, of_score_words, others, of_values, weight_words, others + OTHER_GV_AT);
    }
    AWAIT_COPIES(0);  // the own rows, where there was no step

    EACH_ROW {
        const bool exists = warp_top + (int)acc_row(lane, acc_index(row, 0)) < OWN_ROWS;
        if (GIVES_RESULT) store_row(head.RESULT() + own[row] * head.RESULT(_row), result, row, HEAD_SIZE, scale, exists);
        if (GIVES_DV) store_row(head.dv + own[row] * head.dv_row, of_values, row, VALUE_SIZE, 1, exists);
    }
}
