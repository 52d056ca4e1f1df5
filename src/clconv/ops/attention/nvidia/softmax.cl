// The online softmax of a warp's 16 queries, on accumulators that lie as fragments.cl says.
//
// Expects activations.cl; and BIAS_IS_CONTIGUOUS and MASK_IS_CONTIGUOUS, along the keys.

#pragma once
#include "stages.cl"

#define SCORES (TILE_KEYS / FRAGMENT_N * FRAGMENT_ACCS)
#define OUTPUTS (VALUE_BLOCKS * 2 * FRAGMENT_ACCS)
// Without a bias or a mask, the scale waits until it can join the exponential's own multiplication.
#define IS_PLAIN (!HAS_BIAS && !HAS_MASK)
#define EACH_SCORE UNROLL for (int i = 0; i < SCORES; i++)

typedef struct {
    // Turns a difference of scores into a power of two. It is positive.
    float factor;
    // For each row: the largest score so far, this lane's sum of weights, and what the last tile scaled older sums by.
    float largest[2], total[2], correction[2];
} Softmax;

inline Softmax new_softmax(const Head *head) {
    const Softmax state = {IS_PLAIN ? fmax(fabs(head->scale), 1e-30f) * LOG2_E : LOG2_E, {-INFINITY, -INFINITY}, {0, 0}, {0, 0}};
    return state;
}

// As `score_of`, for the key `first + key`.
inline float biased(const Head *head, float score, int query, int first, int key, bool exists) {
    if (!IS_PLAIN) score *= head->scale;
#if HAS_BIAS
    const long bias_step = BIAS_IS_CONTIGUOUS ? 1 : head->bias_column;
    score += bias_if(exists, head->bias + query * head->bias_row + first * bias_step + key * bias_step);
#endif
#if HAS_MASK
    const long mask_step = MASK_IS_CONTIGUOUS ? 1 : head->mask_column;
    if (!load_bits_if(exists, head->mask + query * head->mask_row + first * mask_step + key * mask_step, 1)) score = head->fill;
#endif
    return score;
}

// Turns the dot products with one tile of keys into scores. `first_query` is the warp's.
inline void finish_scores(float *scores, const Head *head, int first_query, int first_key) {
    const uint lane = get_local_id(0) % WARP;
    const bool is_whole = first_key + TILE_KEYS <= (IS_CAUSAL ? min(head->keys, first_query + 1) : head->keys);
    if (IS_PLAIN && is_whole) return;
    const int own_key = first_key + acc_column(lane, 0);
    int query[2], visible[2];
    EACH_ROW query[row] = min(first_query + (int)acc_row(lane, acc_index(row, 0)), head->queries - 1);
    EACH_ROW visible[row] = (IS_CAUSAL ? min(head->keys, query[row] + 1) : head->keys) - own_key;
    EACH_SCORE {
        const int key = i / FRAGMENT_ACCS * FRAGMENT_N + i % 2;
        const bool is_visible = key < visible[ROW_OF(i)];
        scores[i] = biased(head, scores[i], query[ROW_OF(i)], own_key, key, is_visible);
        if (!is_visible) scores[i] = -INFINITY;
    }
}

// Turns scores into weights, relative to the largest score so far.
inline void exponentiate(float *scores, Softmax *state) {
    float largest[2] = {state->largest[0], state->largest[1]}, offset[2];
    EACH_SCORE largest[ROW_OF(i)] = fmax(largest[ROW_OF(i)], scores[i]);
    EACH_ROW {
        largest[row] = fmax(largest[row], from_quad(largest[row], 1));
        largest[row] = fmax(largest[row], from_quad(largest[row], 2));
        offset[row] = largest[row] == -INFINITY ? 0 : largest[row];
        state->correction[row] = exp2_float((state->largest[row] - offset[row]) * state->factor);
        state->largest[row] = largest[row];
    }
    // One FMA subtracts and scales, but the scaled offset's rounding error grows with it. So a huge one is subtracted first.
    if (fmax(fabs(offset[0]), fabs(offset[1])) * state->factor > 1024) {
        EACH_SCORE scores[i] -= offset[ROW_OF(i)];
        EACH_ROW offset[row] = 0;
    }
    EACH_ROW offset[row] *= -state->factor, state->total[row] *= state->correction[row];
    EACH_SCORE {
        scores[i] = exp2_float(fma(scores[i], state->factor, offset[ROW_OF(i)]));
        state->total[ROW_OF(i)] += scores[i];
    }
}

// Divides by the sums of the weights, and stores the results.
inline void store_rows(const float *outputs, const Softmax *state, const Head *head, int first_query) {
    const uint lane = get_local_id(0) % WARP;
    EACH_ROW {
        const float total = sum_in_quad(state->total[row]), factor = normaliser(head, total);
        const int query = first_query + acc_row(lane, acc_index(row, 0));
        store_row(head->y + query * head->y_row, outputs, row, VALUE_SIZE, factor, query < head->queries);
        if (lane % 4 == 0) store_log_sum_exp(head, query, state->largest[row] * (IS_PLAIN ? fabs(head->scale) : 1), total);
    }
}
