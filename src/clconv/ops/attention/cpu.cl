// Attention on a CPU, with the online softmax of FlashAttention-2 (Dao, 2023). A task is a chunk of one head's queries.
//
// Vectors run across queries. So a softmax needs no work between lanes, and keys and values are only ever broadcast,
// which suits any head size. The chunk is cut into panels of PANEL_WIDTH queries. For each block of keys, each panel does
//
//     scores[key][query]  = keys[key][:] . queries[:][query]
//     weights[key][query] = exp(scores - the largest score so far)
//     outputs[c][query]   = outputs * (how far the earlier weights have shrunk) + values[:][c] . weights[:][query]
//
// Expects the definitions of `params.prelude`, `worker_constants` and `RegisterBlock.source`; KEY_PITCH and VALUE_PITCH,
// between packed rows; IS_DOUBLE; and the `order` of each matrix, from Q_ORDER to MASK_ORDER.

#include "cpu_scores.cl"

// The state of a panel of queries.
typedef struct {
    vector queries[HEAD_SIZE * VECTORS];  // times the scale
    vector outputs[VALUE_SIZE * VECTORS];
    vector largest[VECTORS], total[VECTORS];  // of the scores so far, and of their weights
} Panel;

// A block of keys, packed. The last three have a line of VECTORS for each key, and serve one panel at a time.
typedef struct {
    int first, count;
    global acc_t *keys, *values;
    global vector *scores, *bias, *mask;
} Block;

// What to prefetch during a block. Each call of the microkernel takes FETCHED_RUNS runs of two of these.
typedef struct { Upcoming keys, values, queries, outputs; } Ahead;
#define FETCHED_RUNS 2

#if IS_DOUBLE
#define CONVERT convert_double
#else
#define CONVERT convert_float
#endif
#define read_flag(p) (acc_t)*(p)
#define read_flags4(p) JOIN(CONVERT, 4)(vload4(0, p))
#define read_flags(p) WIDE(CONVERT)(read_vector(p))
DEFINE_PACK(pack_mask, uchar, read_flag, read_flags4, read_flags)

inline vector larger(vector a, vector b) { return a > b ? a : b; }

// Packs the block's bias and mask. Here and below, `query` is that of the first lane.
inline void pack_options(const Head *head, const Block *block, int query, int vectors) {
    const int width = min(head->queries - query, vectors * LANES);
    IF_BIAS(pack_bias((global acc_t *)block->bias, PANEL_WIDTH, head->bias + query * head->bias_row + block->first * head->bias_column,
                      head->bias_column, head->bias_row, block->count, width, BIAS_ORDER);)
    IF_MASK(pack_mask((global acc_t *)block->mask, PANEL_WIDTH, head->mask + query * head->mask_row + block->first * head->mask_column,
                      head->mask_column, head->mask_row, block->count, width, MASK_ORDER);)
}

// Adds the bias to a vector of scores and hides keys, as `score_of` does.
inline vector adjusted(const Head *head, const Block *block, vector score, int query, int key, int v) {
    if (HAS_BIAS) score += block->bias[key * VECTORS + v];
    if (HAS_MASK) score = block->mask[key * VECTORS + v] != 0 ? score : head->fill;
    if (IS_CAUSAL) score = lane_numbers() < (acc_t)(block->first + key - query - v * LANES) ? -INFINITY : score;
    return score;
}

// Turns the scores into weights, and gives the factor by which the earlier weights shrink.
inline void softmax(global vector *largest, global vector *total, vector shrinking[VECTORS], const Block *block, int vectors) {
    vector even[VECTORS], odd[VECTORS], shift[VECTORS], sum[VECTORS];
    EACH_VECTOR(vectors) even[v] = largest[v], odd[v] = block->scores[(block->count - 1) * VECTORS + v];
    ROLLED for (int key = 0; key + 1 < block->count; key += 2)
        EACH_VECTOR(vectors) {
            even[v] = larger(even[v], block->scores[key * VECTORS + v]);
            odd[v] = larger(odd[v], block->scores[(key + 1) * VECTORS + v]);
        }
    EACH_VECTOR(vectors) {
        const vector top = larger(even[v], odd[v]);
        shift[v] = top == -INFINITY ? 0 : top;
        shrinking[v] = weight_of(largest[v] - shift[v]);
        largest[v] = top, sum[v] = 0;
    }
    ROLLED for (int key = 0; key < block->count; key++)
        EACH_VECTOR(vectors) sum[v] += block->scores[key * VECTORS + v] = weight_of(block->scores[key * VECTORS + v] - shift[v]);
    EACH_VECTOR(vectors) total[v] = total[v] * shrinking[v] + sum[v];
}

inline void add_values(global vector *outputs, const vector shrinking[VECTORS], const Block *block, Ahead *ahead, int vectors, int c, int rows) {
    fetch_runs(&ahead->values, FETCHED_RUNS), fetch_runs(&ahead->outputs, FETCHED_RUNS);
    vector acc[ROWS][VECTORS];
    multiply(acc, rows, vectors, block->values + c, 1, VALUE_PITCH, block->scores, block->count);
    EACH_ACC(rows, vectors) outputs[(c + r) * VECTORS + v] = outputs[(c + r) * VECTORS + v] * shrinking[v] + acc[r][v];
}

// One block of keys, for `vectors` vectors of a panel from number `first` on.
inline void attend(const Head *head, const Block *block, Ahead *ahead, global Panel *panel, int query, int first, int vectors) {
    pack_options(head, block, query, vectors);
    ROLLED for (int key = 0; key < block->count; key += ROWS) {
        fetch_runs(&ahead->keys, FETCHED_RUNS), fetch_runs(&ahead->queries, FETCHED_RUNS);
        vector acc[ROWS][VECTORS];
        multiply(acc, ROWS, vectors, block->keys + key * KEY_PITCH, KEY_PITCH, 1, panel->queries + first, HEAD_SIZE);
        EACH_ACC(ROWS, vectors) block->scores[(key + r) * VECTORS + v] = adjusted(head, block, acc[r][v], query, key + r, v);
    }
    vector shrinking[VECTORS];
    softmax(panel->largest + first, panel->total + first, shrinking, block, vectors);
    SHARE_OUT(VALUE_SIZE, add_values, panel->outputs + first, shrinking, block, ahead, vectors)
}

inline void start_panel(const Head *head, global Panel *panel, int query) {
    const int width = min(head->queries - query, PANEL_WIDTH);
    pack((global acc_t *)panel->queries, PANEL_WIDTH, head->q + query * head->q_row, head->q_column, head->q_row, HEAD_SIZE, width, Q_ORDER);
    ROLLED for (int v = 0; v * LANES < width; v++) {
        ROLLED for (int c = 0; c < HEAD_SIZE; c++) panel->queries[c * VECTORS + v] *= head->scale;
        ROLLED for (int c = 0; c < VALUE_SIZE; c++) panel->outputs[c * VECTORS + v] = 0;
        panel->largest[v] = -INFINITY, panel->total[v] = 0;
    }
}

inline void finish_panel(const Head *head, global Panel *panel, int query) {
    const int width = min(head->queries - query, PANEL_WIDTH);
    ROLLED for (int v = 0; v * LANES < width; v++) {
        const vector total = panel->total[v], factor = 1 / total, hidden = normaliser(head, 0);
        ROLLED for (int c = 0; c < VALUE_SIZE; c++)
            panel->outputs[c * VECTORS + v] = total != 0 ? panel->outputs[c * VECTORS + v] * factor : hidden;
    }
    ROLLED for (int i = 0; i < HAS_LOG_SUM_EXP * width; i++)
        store_log_sum_exp(head, query + i, ((global acc_t *)panel->largest)[i], ((global acc_t *)panel->total)[i]);
    unpack(head->y + query * head->y_row, head->y_column, head->y_row, (global acc_t *)panel->outputs, PANEL_WIDTH, VALUE_SIZE, width, Y_ORDER);
}

// The microkernel reads ROWS keys at a time, so zeros follow the last. Their scores are never used.
inline void pack_block(const Head *head, const Block *block) {
    pack(block->keys, KEY_PITCH, head->k + block->first * head->k_row, head->k_row, head->k_column, block->count, HEAD_SIZE, K_ORDER);
    pack(block->values, VALUE_PITCH, head->v + block->first * head->v_row, head->v_row, head->v_column, block->count, VALUE_SIZE, V_ORDER);
    ROLLED for (int key = block->count; key % ROWS; key++) clear_vectors(block->keys + key * KEY_PITCH, HEAD_SIZE);
}

inline void expect_keys(Ahead *ahead, const Head *head, int first, int count) {
    ahead->keys = upcoming(head->k + first * head->k_row, head->k_row, head->k_column, count, HEAD_SIZE, K_ORDER);
    ahead->values = upcoming(head->v + first * head->v_row, head->v_row, head->v_column, count, VALUE_SIZE, V_ORDER);
}

// A head has `chunks` tasks. `block_keys` is a multiple of ROWS.
WORKER attention(ATTENTION_PARAMETERS, WORKER_PARAMETERS, uint chunks, int block_keys) {
    Block block;
    block.keys = OWN_SLAB, block.values = block.keys + block_keys * KEY_PITCH;
    block.scores = (global vector *)(block.values + block_keys * VALUE_PITCH);
    block.bias = block.scores + block_keys * VECTORS, block.mask = block.bias + HAS_BIAS * block_keys * VECTORS;
    global Panel *const panels = (global Panel *)(block.mask + HAS_MASK * block_keys * VECTORS);
    FOR_EACH_TASK(task) {
        DECLARE_HEAD(head, task / chunks);
        const int first = share_start(queries, task % chunks, chunks), end = share_start(queries, task % chunks + 1, chunks);
        const int visible = IS_CAUSAL ? min(keys, end) : keys;
        ROLLED for (int query = first; query < end; query += PANEL_WIDTH) start_panel(&head, panels + (query - first) / PANEL_WIDTH, query);
        ROLLED for (block.first = 0; block.first < visible; block.first += block_keys) {
            const int count = block.count = min(visible - block.first, block_keys), later = visible - block.first - count;
            pack_block(&head, &block);

            Ahead ahead;
            ahead.queries.runs = ahead.outputs.runs = 0;
            if (later) {
                expect_keys(&ahead, &head, block.first + count, min(later, block_keys));
            } else {  // this worker most likely takes the next task
                DECLARE_HEAD(next, (task + 1) / chunks);
                const int query = share_start(queries, (task + 1) % chunks, chunks);
                expect_keys(&ahead, &next, 0, min(keys, block_keys));
                ahead.queries = upcoming(next.q + query * q_row, q_column, q_row, HEAD_SIZE, end - first, Q_ORDER);
                ahead.outputs = upcoming(head.y + first * y_row, y_column, y_row, VALUE_SIZE, end - first, Y_ORDER);
            }

            global Panel *panel = panels;
            ROLLED for (int query = first; query < end; query += PANEL_WIDTH, panel++) {
                if (IS_CAUSAL && (block.count = min(count, query + PANEL_WIDTH - block.first)) <= 0) continue;
                const int vectors = CEIL_DIV(end - query, LANES);
                if (MOSTLY(vectors >= VECTORS)) attend(&head, &block, &ahead, panel, query, 0, VECTORS);
                else ROLLED for (int v = 0; v < vectors; v++) attend(&head, &block, &ahead, panel, query + v * LANES, v, 1);
            }
        }
        ROLLED for (int query = first; query < end; query += PANEL_WIDTH) finish_panel(&head, panels + (query - first) / PANEL_WIDTH, query);
    }
}
