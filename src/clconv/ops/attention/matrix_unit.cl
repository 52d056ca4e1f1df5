// Attention in 16 bits on any matrix unit that keeps the contract of unit.cl, after Dao, "FlashAttention-2" (2023).
//
// A work-group owns TILE_QUERIES queries and TILE_V columns of the output, and takes the keys TILE_KEYS at a time. Both
// products are transposed. A lane then has much of each of a few queries, and the same ones in both:
//
//     scoresᵀ = k qᵀ    -->    online softmax    -->    weights, in local memory    -->    mixedᵀ += vᵀ weightsᵀ
//
// The LANES_DOWN lanes that share a query agree on its largest score through local memory. Operands lie there in panels
// of TILE_K. The keys are permuted, so that a lane's scores are chunks of eight neighbouring keys.
//
// Expects params.cl and a unit's file in front; TILE_QUERIES, TILE_KEYS and TILE_V; V_PASSES, for SIDE_V; and
// pack_chunk and pack_pair, which round eight floats and two to the bits of the data's type.

#include "../common/matrix/staging.cl"

#define HEAD_PANELS ((HEAD_SIZE + TILE_K - 1) / TILE_K)
#define KEY_PANELS (TILE_KEYS / TILE_K)
#define COLUMN_TILES ((VALUE_SIZE + TILE_V - 1) / TILE_V)
#define WARP_QUERIES (TILE_QUERIES * LANES / THREADS)
#define BLOCKS_N (WARP_QUERIES / UNIT_N)
#define LANES_DOWN (LANES / LANES_ACROSS)
#define OWN_QUERIES (BLOCKS_N * UNIT_COLUMNS)
#define OWN_KEYS (TILE_KEYS / LANES_DOWN)
#define OWN_COLUMNS (TILE_V / LANES_DOWN)
#define SIDE_OF(rows) ((Side){rows, PASSES_OF(rows), false, false})
#define PASSES_OF(rows) (((rows) * CHUNKS + THREADS - 1) / THREADS)
#define SIDE_V ((Side){TILE_V, V_PASSES, true, false})
// The output leaves through the queries' memory, in rows of so many chunks: an odd number, against bank conflicts.
#define OUTPUT_PITCH (TILE_V / 8 + 1)
#define LOG2_E 1.44269504f

#define EACH(i, count) UNROLL for (uint i = 0; i < (count); i++)
// The accumulator in a lane's own row and own column.
#define ACC(acc, row, column) acc[(row) / UNIT_ROWS][(column) / UNIT_COLUMNS][(row) % UNIT_ROWS * UNIT_COLUMNS + (column) % UNIT_COLUMNS]

// Within the tile: a lane's i-th query, and the i-th key of those that lie `down` among a query's lanes.
inline uint own_query(uint i) {
    return THREAD / LANES * WARP_QUERIES + i / UNIT_COLUMNS * UNIT_N + UNIT_LANE % LANES_ACROSS * UNIT_COLUMNS + i % UNIT_COLUMNS;
}
inline uint own_key(uint down, uint i) { return (i / 8 * LANES_DOWN + down) * 8 + i % 8; }

// The key that a row of local memory must hold for that. A unit says only which rows a lane has, so this searches.
inline uint key_in_row(uint row) {
    uint key = 0;
    EACH(down, LANES_DOWN) EACH(i, UNIT_ROWS)
        if (unit_row(down * LANES_ACROSS, i) == row % UNIT_M) key = own_key(down, row / UNIT_M * UNIT_ROWS + i);
    return key;
}

// Zero outside the matrix, which has so many rows from `first` on.
inline uint4 chunk_of(const global data_t *first, long row_step, int rows, uint columns, uint row, uint column, bool is_wanted) {
    return is_wanted & (int)row < rows & column < columns ? *(const global uint4 *)(first + row * row_step + column) : (uint4)0;
}

inline void fetch_keys(uint4 (*chunks)[PASSES_OF(TILE_KEYS)], const Head *head, int first) {
    const Side side = SIDE_OF(TILE_KEYS);
    EACH(panel, HEAD_PANELS) EACH(pass, side.passes)
        chunks[panel][pass] = chunk_of(head->k + first * head->k_row, head->k_row, head->keys - first, HEAD_SIZE,
                                       key_in_row(chunk_row(side, pass)), panel * TILE_K + chunk_k(side, pass), has_chunk(side, pass));
}

inline void fetch_values(uint4 (*chunks)[V_PASSES], const Head *head, int first, uint left) {
    EACH(panel, KEY_PANELS) EACH(pass, V_PASSES)
        chunks[panel][pass] = chunk_of(head->v + first * head->v_row + left, head->v_row, head->keys - first, VALUE_SIZE - left,
                                       panel * TILE_K + chunk_k(SIDE_V, pass), chunk_row(SIDE_V, pass), has_chunk(SIDE_V, pass));
}

// Adds the product of all `rows` rows of A and the sub-group's queries in B, over so many elements of K.
inline void multiply_panels(float (*acc)[BLOCKS_N][UNIT_ACCS], const local uint4 *a, uint rows, const local uint4 *b, uint gemm_k) {
    // Unrolled, compilers hoist more loads than there are registers.
    ROLLED for (uint k = 0; k < gemm_k; k += LOAD_K) {
        const uint panel = k / TILE_K * CHUNKS, chunk = k % TILE_K / 8;
        uint right[BLOCKS_N][B_WORDS];
        EACH(j, BLOCKS_N) load_b(right[j], b + panel * TILE_QUERIES, TILE_QUERIES, THREAD / LANES * WARP_QUERIES + j * UNIT_N, chunk);
        EACH(i, rows / UNIT_M) {
            uint left[A_WORDS];
            load_a(left, a + panel * rows, rows, i * UNIT_M, chunk);
            EACH(part, LOAD_K / UNIT_K) EACH(j, BLOCKS_N) multiply(acc[i][j], left, right[j], part);
        }
    }
}

LOOP_KERNEL void attend(ATTENTION_PARAMETERS) {
    local uint4 query_tile[TILE_QUERIES * (HEAD_PANELS * CHUNKS > OUTPUT_PITCH ? HEAD_PANELS * CHUNKS : OUTPUT_PITCH)] __attribute__((aligned(128)));
    local uint4 key_tile[HEAD_PANELS * TILE_KEYS * CHUNKS] __attribute__((aligned(128)));
    local uint4 value_tile[KEY_PANELS * TILE_V * CHUNKS] __attribute__((aligned(128)));
    local uint4 weights[KEY_PANELS * TILE_QUERIES * CHUNKS] __attribute__((aligned(128)));
    local float exchanged[TILE_QUERIES][LANES_DOWN];
    // The last queries go first, since under a causal mask they take longest.
    const uint tiles = (queries + TILE_QUERIES - 1) / TILE_QUERIES, task = get_group_id(0) / COLUMN_TILES;
    const uint left = get_group_id(0) % COLUMN_TILES * TILE_V, down = UNIT_LANE / LANES_ACROSS;
    const int top = (tiles - 1 - task % tiles) * TILE_QUERIES, seen_keys = IS_CAUSAL ? min(keys, top + TILE_QUERIES) : keys;
    DECLARE_HEAD(head, task / tiles);

    uint4 next_keys[HEAD_PANELS][PASSES_OF(TILE_KEYS)], next_values[KEY_PANELS][V_PASSES];
    fetch_keys(next_keys, &head, 0);
    EACH(panel, HEAD_PANELS) {
        const Side side = SIDE_OF(TILE_QUERIES);
        uint4 chunks[PASSES_OF(TILE_QUERIES)];
        EACH(pass, side.passes)
            chunks[pass] = chunk_of(head.q + top * q_row, q_row, queries - top, HEAD_SIZE, chunk_row(side, pass),
                                    panel * TILE_K + chunk_k(side, pass), has_chunk(side, pass));
        stage(query_tile + panel * TILE_QUERIES * CHUNKS, chunks, side);
        stage(key_tile + panel * TILE_KEYS * CHUNKS, next_keys[panel], SIDE_OF(TILE_KEYS));
    }
    barrier(CLK_LOCAL_MEM_FENCE);

    float largest[OWN_QUERIES], total[OWN_QUERIES], mixed[TILE_V / UNIT_M][BLOCKS_N][UNIT_ACCS];
    EACH(n, OWN_QUERIES) {
        largest[n] = -INFINITY, total[n] = 0;
        EACH(i, OWN_COLUMNS) ACC(mixed, i, n) = 0;
    }
    ROLLED for (int first_key = 0; first_key < seen_keys; first_key += TILE_KEYS) {
        fetch_values(next_values, &head, first_key, left);
        fetch_keys(next_keys, &head, first_key + TILE_KEYS);
        float scores[TILE_KEYS / UNIT_M][BLOCKS_N][UNIT_ACCS], found[OWN_QUERIES];
        EACH(n, OWN_QUERIES) EACH(i, OWN_KEYS) ACC(scores, i, n) = 0;
        multiply_panels(scores, key_tile, TILE_KEYS, query_tile, HEAD_SIZE);

        EACH(n, OWN_QUERIES) {
            found[n] = largest[n];
            EACH(i, OWN_KEYS) {
                const int query = min(top + (int)own_query(n), queries - 1), key = first_key + own_key(down, i);
                const float score = score_of(&head, ACC(scores, i, n), query, min(key, keys - 1));
                ACC(scores, i, n) = key < keys ? score : -INFINITY;
                found[n] = fmax(found[n], ACC(scores, i, n));
            }
            if (LANES_DOWN > 1) exchanged[own_query(n)][down] = found[n];
        }
        barrier(CLK_LOCAL_MEM_FENCE);  // all are also done with these keys, and with the last values and weights

        EACH(panel, HEAD_PANELS) stage(key_tile + panel * TILE_KEYS * CHUNKS, next_keys[panel], SIDE_OF(TILE_KEYS));
        EACH(panel, KEY_PANELS) stage(value_tile + panel * TILE_V * CHUNKS, next_values[panel], SIDE_V);
        EACH(n, OWN_QUERIES) {
            if (LANES_DOWN > 1) EACH(i, LANES_DOWN) found[n] = fmax(found[n], exchanged[own_query(n)][i]);
            const float origin = found[n] == -INFINITY ? 0 : found[n];  // so that hidden keys weigh 0 and not NaN
            const float decay = exp2((largest[n] - origin) * LOG2_E);
            largest[n] = found[n];
            total[n] *= decay;
            EACH(i, OWN_COLUMNS) ACC(mixed, i, n) *= decay;
            EACH(run, OWN_KEYS / 8) {
                float values[8];
                EACH(i, 8) total[n] += values[i] = exp2((ACC(scores, 8 * run + i, n) - origin) * LOG2_E);
                const uint chunk = own_key(down, 8 * run) / 8;
                weights[chunk / CHUNKS * TILE_QUERIES * CHUNKS + chunk_at(own_query(n), chunk % CHUNKS, TILE_QUERIES)] = pack_chunk(vload8(0, values));
            }
        }
        barrier(CLK_LOCAL_MEM_FENCE);
        multiply_panels(mixed, value_tile, TILE_V, weights, TILE_KEYS);
    }

    EACH(n, OWN_QUERIES) exchanged[own_query(n)][down] = total[n];
    barrier(CLK_LOCAL_MEM_FENCE);
    EACH(n, OWN_QUERIES) {
        float sum = 0;
        EACH(i, LANES_DOWN) sum += exchanged[own_query(n)][i];
        const float factor = normaliser(&head, sum);
        if (left == 0 && down == 0) store_log_sum_exp(&head, top + own_query(n), largest[n], sum);
        local ushort *row = (local ushort *)(query_tile + own_query(n) * OUTPUT_PITCH);
        EACH(i, OWN_COLUMNS)
            row[a_in_local_row(SIDE_V, i / UNIT_ROWS * UNIT_M + unit_row(UNIT_LANE, i % UNIT_ROWS))] =
                (ushort)pack_pair((float2)(ACC(mixed, i, n) * factor));
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    for (uint i = THREAD; i < min(queries - top, TILE_QUERIES) * (TILE_V / 8); i += THREADS) {
        const uint row = i / (TILE_V / 8), chunk = i % (TILE_V / 8);
        if (left + 8 * chunk < VALUE_SIZE) ((global uint4 *)(head.y + (top + row) * y_row + left))[chunk] = query_tile[row * OUTPUT_PITCH + chunk];
    }
}
