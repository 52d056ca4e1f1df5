// The gradients of attention on a CPU, in one pass over the scores. A task is one of the `parts` of a head's keys.
//
// Vectors run across keys. A task takes its keys in chunks, which are cut into panels of PANEL_WIDTH. For each block of
// queries, each panel does
//
//     weights[query][key]   = exp(q[query][:] . k[:][key] * scale - lse[query])
//     of_scores[query][key] = weights * (g[query][:] . v[:][key] - delta[query]) * scale
//     dv[c][key] += g[:][c] . weights[:][key]          dk[c][key] += q[:][c] . of_scores[:][key]
//
// and then the whole chunk does dq[query][c] += of_scores[query][:] . k[:][c], with vectors across c. Where a head has
// several parts, each sums its own dq, and `add_parts` adds those in their order.
//
// Expects params.cl and the constants of cpu_scores.cl in front; QUERY_PITCH and GRADIENT_PITCH, between packed rows; and
// the `order` of each matrix, from Q_ORDER to DV_ORDER. K_ROWS_ORDER is for the keys packed as rows.

#include "../cpu_scores.cl"

#define HEAD_VECTORS CEIL_DIV(HEAD_SIZE, LANES)
#define HEAD_PANELS CEIL_DIV(HEAD_SIZE, PANEL_WIDTH)

// The state of a panel of keys.
typedef struct {
    vector k[HEAD_SIZE * VECTORS], dk[HEAD_SIZE * VECTORS];
    vector v[VALUE_SIZE * VECTORS], dv[VALUE_SIZE * VECTORS];
} Panel;

// A chunk of keys, which has room for `capacity`. `rows` has them again, as HEAD_PANELS panels with a line for each key.
typedef struct {
    int first, count, capacity;
    global Panel *panels;
    global vector *rows;
} Chunk;

// A block of queries, packed. `weights`, `of_scores` and `bias` have a line of VECTORS for each query, and serve one
// panel at a time. `all_of_scores` has a line for the whole chunk.
typedef struct {
    int first, count;
    global acc_t *q, *g, *y, *deltas, *all_of_scores;
    global vector *weights, *of_scores, *bias;
} Block;

inline int padded(int queries) { return CEIL_DIV(queries, ROWS) * ROWS; }

inline void dot_products(global vector *to, const global acc_t *rows, int pitch, int count, const global vector *panel, int size, int vectors) {
    ROLLED for (int i = 0; i < count; i += ROWS) {
        vector acc[ROWS][VECTORS];
        multiply(acc, ROWS, vectors, rows + i * pitch, pitch, 1, panel, size);
        EACH_ACC(ROWS, vectors) to[(i + r) * VECTORS + v] = acc[r][v];
    }
}

inline void add_columns(global vector *to, const global acc_t *matrix, int pitch, int count, const global vector *factors, int vectors, int c, int rows) {
    vector acc[ROWS][VECTORS];
    multiply(acc, rows, vectors, matrix + c, 1, pitch, factors, count);
    EACH_ACC(rows, vectors) to[(c + r) * VECTORS + v] += acc[r][v];
}

// One block of queries, for `vectors` vectors of keys from the chunk's key number `place` on.
inline void add_to_keys(const GradientHead *head, const Chunk *chunk, const Block *block, int place, int vectors) {
    global Panel *panel = chunk->panels + place / PANEL_WIDTH;
    const int key = chunk->first + place, first = place % PANEL_WIDTH / LANES, count = block->count;
    const acc_t scale = head->scale;
    IF_BIAS(pack_bias((global acc_t *)block->bias, PANEL_WIDTH, head->bias + block->first * head->bias_row + key * head->bias_column,
                      head->bias_row, head->bias_column, count, min(head->keys - key, vectors * LANES), BIAS_ORDER);)
    dot_products(block->weights, block->q, QUERY_PITCH, count, panel->k + first, HEAD_SIZE, vectors);
    dot_products(block->of_scores, block->g, GRADIENT_PITCH, count, panel->v + first, VALUE_SIZE, vectors);
    ROLLED for (int i = 0; i < count; i++) {
        const int query = block->first + i;
        const acc_t lse = head->lse[query * head->lse_row], delta = block->deltas[i];
        EACH_VECTOR(vectors) {
            vector score = block->weights[i * VECTORS + v] * scale;
            if (HAS_BIAS) score += block->bias[i * VECTORS + v];
            score -= lse;
            if (IS_CAUSAL) score = lane_numbers() > (acc_t)(query - key - v * LANES) ? -INFINITY : score;
            const vector weight = weight_of(score > 0 ? 0 : score), of_score = weight * (block->of_scores[i * VECTORS + v] - delta) * scale;
            block->weights[i * VECTORS + v] = weight, block->of_scores[i * VECTORS + v] = of_score;
            write_vector(of_score, block->all_of_scores + i * chunk->capacity + place + v * LANES);
        }
    }
    SHARE_OUT(VALUE_SIZE, add_columns, panel->dv + first, block->g, GRADIENT_PITCH, count, block->weights, vectors)
    SHARE_OUT(HEAD_SIZE, add_columns, panel->dk + first, block->q, QUERY_PITCH, count, block->of_scores, vectors)
}

// Adds the chunk's first `keys` keys to one panel of the columns of the block's dq, which has `vectors` vectors.
inline void add_to_queries(global vector *dq, const Chunk *chunk, const Block *block, int keys, int panel, int vectors) {
    ROLLED for (int i = 0; i < block->count; i += ROWS) {
        vector acc[ROWS][VECTORS];
        multiply(acc, ROWS, vectors, block->all_of_scores + i * chunk->capacity, chunk->capacity, 1,
                 chunk->rows + panel * chunk->capacity * VECTORS, keys);
        EACH_ACC(ROWS, vectors) dq[(long)(block->first + i + r) * HEAD_VECTORS + panel * VECTORS + v] += acc[r][v];
    }
}

// The microkernel reads ROWS queries at a time, so zeros follow the last. Their results are never used.
inline void pack_block(const GradientHead *head, const Chunk *chunk, const Block *block) {
    pack(block->q, QUERY_PITCH, head->q + block->first * head->q_row, head->q_row, head->q_column, block->count, HEAD_SIZE, Q_ORDER);
    pack(block->g, GRADIENT_PITCH, head->g + block->first * head->g_row, head->g_row, head->g_column, block->count, VALUE_SIZE, G_ORDER);
    pack(block->y, GRADIENT_PITCH, head->y + block->first * head->y_row, head->y_row, head->y_column, block->count, VALUE_SIZE, Y_ORDER);
    ROLLED for (int i = 0; i < block->count; i++) {
        vector sums = 0;
        for (int c = 0; c < VALUE_SIZE; c += LANES) {
            const vector products = read_vector(block->g + i * GRADIENT_PITCH + c) * read_vector(block->y + i * GRADIENT_PITCH + c);
            sums += VALUE_SIZE % LANES == 0 ? products : lane_numbers() < (acc_t)(VALUE_SIZE - c) ? products : 0;
        }
        block->deltas[i] = WIDE(total)(sums);
    }
    ROLLED for (int i = block->count; i % ROWS; i++) {
        clear_vectors(block->q + i * QUERY_PITCH, HEAD_SIZE);
        clear_vectors(block->g + i * GRADIENT_PITCH, VALUE_SIZE);
        clear_vectors(block->all_of_scores + i * chunk->capacity, chunk->count);
    }
}

inline void start_chunk(const GradientHead *head, const Chunk *chunk) {
    ROLLED for (int place = 0; place < chunk->count; place += PANEL_WIDTH) {
        global Panel *panel = chunk->panels + place / PANEL_WIDTH;
        const int key = chunk->first + place, width = min(chunk->count - place, PANEL_WIDTH);
        pack((global acc_t *)panel->k, PANEL_WIDTH, head->k + key * head->k_row, head->k_column, head->k_row, HEAD_SIZE, width, K_ORDER);
        pack((global acc_t *)panel->v, PANEL_WIDTH, head->v + key * head->v_row, head->v_column, head->v_row, VALUE_SIZE, width, V_ORDER);
        clear_vectors((global acc_t *)panel->dk, HEAD_SIZE * PANEL_WIDTH);
        clear_vectors((global acc_t *)panel->dv, VALUE_SIZE * PANEL_WIDTH);
    }
    ROLLED for (int c = 0; c < HEAD_SIZE; c += PANEL_WIDTH)
        pack((global acc_t *)chunk->rows + c * chunk->capacity, PANEL_WIDTH, head->k + chunk->first * head->k_row + c * head->k_column,
             head->k_row, head->k_column, chunk->count, min(HEAD_SIZE - c, PANEL_WIDTH), K_ROWS_ORDER);
}

inline void finish_chunk(const GradientHead *head, const Chunk *chunk) {
    ROLLED for (int place = 0; place < chunk->count; place += PANEL_WIDTH) {
        const global Panel *panel = chunk->panels + place / PANEL_WIDTH;
        const int key = chunk->first + place, width = min(chunk->count - place, PANEL_WIDTH);
        unpack(head->dk + key * head->dk_row, head->dk_column, head->dk_row, (const global acc_t *)panel->dk, PANEL_WIDTH, HEAD_SIZE, width, DK_ORDER);
        unpack(head->dv + key * head->dv_row, head->dv_column, head->dv_row, (const global acc_t *)panel->dv, PANEL_WIDTH, VALUE_SIZE, width, DV_ORDER);
    }
}

// The sums of a task's dq, where a head has several parts.
inline global vector *sums_of(global acc_t *partial_sums, int queries, uint task) {
    return (global vector *)partial_sums + (long)task * padded(queries) * HEAD_VECTORS;
}

inline void store_queries(const GradientHead *head, const global vector *dq, int first, int count) {
    unpack(head->dq + first * head->dq_row, head->dq_row, head->dq_column, (const global acc_t *)(dq + (long)first * HEAD_VECTORS),
           HEAD_VECTORS * LANES, count, HEAD_SIZE, DQ_ORDER);
}

// `chunk_keys` is a multiple of PANEL_WIDTH, and `block_queries` of ROWS.
WORKER attention_gradient(GRADIENT_PARAMETERS, WORKER_PARAMETERS, global acc_t *partial_sums, uint parts, int chunk_keys, int block_queries) {
    Chunk chunk;
    chunk.capacity = chunk_keys, chunk.rows = (global vector *)OWN_SLAB;
    Block block;
    block.weights = chunk.rows + HEAD_PANELS * chunk_keys * VECTORS, block.of_scores = block.weights + block_queries * VECTORS;
    block.bias = block.of_scores + block_queries * VECTORS, block.q = (global acc_t *)(block.bias + HAS_BIAS * block_queries * VECTORS);
    block.g = block.q + block_queries * QUERY_PITCH, block.y = block.g + block_queries * GRADIENT_PITCH;
    block.all_of_scores = block.y + block_queries * GRADIENT_PITCH, block.deltas = block.all_of_scores + block_queries * chunk_keys;
    global vector *const own_sums = (global vector *)block.deltas + CEIL_DIV(block_queries, LANES);
    chunk.panels = (global Panel *)(own_sums + (parts > 1 ? 0 : (long)padded(queries) * HEAD_VECTORS));
    FOR_EACH_TASK(task) {
        DECLARE_GRADIENT_HEAD(head, task / parts);
        global vector *dq = parts > 1 ? sums_of(partial_sums, queries, task) : own_sums;
        ROLLED for (long i = 0; i < (long)padded(queries) * HEAD_VECTORS; i++) dq[i] = 0;
        const int end = share_start(keys, task % parts + 1, parts);
        ROLLED for (chunk.first = share_start(keys, task % parts, parts); chunk.first < end; chunk.first += chunk_keys) {
            chunk.count = min(end - chunk.first, chunk_keys);
            start_chunk(&head, &chunk);
            ROLLED for (block.first = IS_CAUSAL ? chunk.first / ROWS * ROWS : 0; block.first < queries; block.first += block_queries) {
                block.count = min(queries - block.first, block_queries);
                const int seen = IS_CAUSAL ? min(chunk.count, block.first + block.count - chunk.first) : chunk.count;
                if (seen <= 0) continue;
                pack_block(&head, &chunk, &block);
                int place = 0;
                ROLLED for (; MOSTLY(seen - place > PANEL_WIDTH - LANES); place += PANEL_WIDTH) add_to_keys(&head, &chunk, &block, place, VECTORS);
                ROLLED for (; place < seen; place += LANES) add_to_keys(&head, &chunk, &block, place, 1);
                ROLLED for (int panel = 0; panel < HEAD_VECTORS / VECTORS; panel++) add_to_queries(dq, &chunk, &block, seen, panel, VECTORS);
                if (HEAD_VECTORS % VECTORS) add_to_queries(dq, &chunk, &block, seen, HEAD_PANELS - 1, HEAD_VECTORS % VECTORS);
            }
            finish_chunk(&head, &chunk);
        }
        if (parts == 1) store_queries(&head, dq, 0, queries);
    }
}

// A task is a block of one head's queries.
WORKER add_parts(GRADIENT_PARAMETERS, WORKER_PARAMETERS, global acc_t *partial_sums, uint parts, int block_queries) {
    const uint blocks = CEIL_DIV(queries, block_queries);
    FOR_EACH_TASK(task) {
        DECLARE_GRADIENT_HEAD(head, task / blocks);
        const int first = task % blocks * block_queries, count = min(queries - first, block_queries);
        global vector *dq = sums_of(partial_sums, queries, task / blocks * parts);
        ROLLED for (uint part = 1; part < parts; part++) {
            const global vector *other = sums_of(partial_sums, queries, task / blocks * parts + part);
            ROLLED for (long i = (long)first * HEAD_VECTORS; i < (long)(first + count) * HEAD_VECTORS; i++) dq[i] += other[i];
        }
        store_queries(&head, dq, first, count);
    }
}
