// Attention on tensor cores, after FlashAttention-2 (Dao, 2023). A work-group owns TILE_QUERIES queries of one head, and
// each warp 16 of them, which stay in its registers. All warps read the same tiles of keys and values.
//
// As in FlashAttention-3 (Shah et al., 2024), the second product lags by one step, so that the tensor cores work on it
// while the other units compute the next softmax:
//
//     tensor cores   scores 0              scores 1   outputs 0   scores 2   outputs 1   ...
//     other units              softmax 0              softmax 1              softmax 2
//
// Expects mma.cl or wgmma.cl of this folder in front.

#define TILE_QUERIES (THREADS / WARP * FRAGMENT_M)

// A plain softmax scales by the scale's magnitude, so its sign goes into the queries.
inline void load_queries(uint *words, const Head *head, int first_query) {
    const uint lane = get_local_id(0) % WARP, signs = IS_PLAIN && head->scale < 0 ? 0x80008000 : 0;
    EACH_ROW {
        const int query = min(first_query + (int)acc_row(lane, acc_index(row, 0)), head->queries - 1);
        const global uint *from = (const global uint *)(head->q + query * head->q_row) + operand_word(lane);
        UNROLL for (int chunk = 0; chunk < 2 * KEY_BLOCKS; chunk++)
            words[2 * chunk + row] = opaque(chunk < HEAD_SIZE / 8 ? from[4 * chunk] ^ signs : 0);
    }
}

// Returns once the oldest stage has arrived for all warps. They are then all done with the stage before it.
inline void await_stage() {
    AWAIT_COPIES(STAGES - 2);
    publish_stage();
    barrier(CLK_LOCAL_MEM_FENCE);
}

// Readies both operands of the next second product, once the last has ended. The outputs so far are scaled to the new
// largest score.
inline void take_weights(uint *weights, float *outputs, const float *scores, const Softmax *softmax) {
    AWAIT_PRODUCTS(0, outputs, OUTPUTS);
    UNROLL for (int i = 0; i < OUTPUTS; i++) outputs[i] *= softmax->correction[ROW_OF(i)];
    round_to_fragments(weights, scores, SCORES);
}

kernel MATRIX_KERNEL __attribute__((reqd_work_group_size(THREADS, 1, 1))) void attend(ATTENTION_PARAMETERS) {
    local uint memory[STAGES * STAGE_BYTES / 4] __attribute__((aligned(1024)));
    const local_address_t ring = LOCAL_ADDRESS(memory);
    // A head's last tiles come first, since a causal one has the most keys there.
    const uint tiles = (queries + TILE_QUERIES - 1) / TILE_QUERIES, task = get_group_id(0);
    const int top = (tiles - 1 - task % tiles) * TILE_QUERIES, first_query = top + get_local_id(0) / WARP * FRAGMENT_M;
    const int steps = ((IS_CAUSAL ? min(keys, top + TILE_QUERIES) : keys) + TILE_KEYS - 1) / TILE_KEYS;
    DECLARE_HEAD(head, task / tiles);
    UNROLL for (int step = 0; step < STAGES - 1; step++) fetch_stage(ring + step * STAGE_BYTES, &head, step, steps);

    uint query_words[4 * KEY_BLOCKS], weights[SCORES / 2];
    float scores[SCORES] = {0}, outputs[OUTPUTS] = {0};
    Softmax softmax = new_softmax(&head);
    load_queries(query_words, &head, first_query);

    await_stage();
    start_scores(scores, query_words, ring);
    fetch_stage(ring + (STAGES - 1) * STAGE_BYTES, &head, STAGES - 1, steps);
    AWAIT_PRODUCTS(0, scores, SCORES);
    finish_scores(scores, &head, first_query, 0);
    exponentiate(scores, &softmax);

    // The wait for the outputs follows the loop's branch. Within a basic block, ptxas would move it ahead of the softmax.
    uint spent = 0, stage = STAGE_BYTES;
    ROLLED for (int step = 1; step < steps; step++) {
        take_weights(weights, outputs, scores, &softmax);
        await_stage();
        start_scores(scores, query_words, ring + stage);
        start_outputs(outputs, weights, ring + stage + VALUES_AT);
        fetch_stage(ring + spent, &head, step + STAGES - 1, steps);
        spent = stage, stage = stage == (STAGES - 1) * STAGE_BYTES ? 0 : stage + STAGE_BYTES;

        AWAIT_PRODUCTS(1, scores, SCORES);
        finish_scores(scores, &head, first_query, step * TILE_KEYS);
        exponentiate(scores, &softmax);
    }

    take_weights(weights, outputs, scores, &softmax);
    await_stage();
    start_outputs(outputs, weights, ring + stage + VALUES_AT);
    AWAIT_PRODUCTS(0, outputs, OUTPUTS);
    store_rows(outputs, &softmax, &head, first_query);
}
