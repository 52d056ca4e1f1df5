// A recurrent layer's loop over time. A work-group owns one direction of ROWS sequences, and one of `slices` slices of
// their units, which it takes a block at a time. On a CPU it is one work-item, and a block is one vector. On a GPU its
// work-items are `block` units by THREADS / block parts of each sum (split-K), which meet in local memory.
//
// Time is counted in ticks, of which each phase of a step has one. A launch runs `first_tick` up to `end_tick`. Only
// the end of a launch synchronises work-groups, so with several slices each launch runs one tick.
//
// Expects what cell.cl does, and KERNEL, ROWS, THREADS, UNROLLED and CHAINS.

#include "../common/unroll.cl"
#include "cell.cl"

#define EACH_ROW UNROLL for (int r = 0; r < ROWS; r++)
#define EACH_GATE UNROLL for (int g = 0; g < GATES; g++)

// Reorders the weights to (direction, block, state unit, gate, unit of the block), with zeros past the last unit.
kernel void pack(global data_t *packed, const global data_t *weight, long weight_offset, int hidden, int block,
                 long size) {
    const long index = get_global_id(0), blocks = (hidden + block - 1) / block;
    if (index >= size) return;
    const long line = index / block, gate = line % GATES, k = line / GATES % hidden, rest = line / GATES / hidden;
    const long unit = rest % blocks * block + index % block, way = rest / blocks;
    const long source = ((way * GATES + gate) * hidden + min(unit, hidden - 1L)) * hidden + k;
    store(unit < hidden ? load(weight + weight_offset + source) : 0, packed + index);
}

// The products of the gates from `first_gate` up to `end_gate`, over every `parts`-th state unit from `part` on.
// The terms alternate between CHAINS accumulators, so that few rows and gates still hide the latency of an FMA.
inline __attribute__((always_inline)) void multiply(
        vector *products, const global data_t *weights, int block, const global acc_t **rows, int hidden, int part,
        int parts, int first_gate, int end_gate) {
    vector acc[CHAINS][ROWS][GATES];
    UNROLL for (int c = 0; c < CHAINS; c++) EACH_ROW EACH_GATE acc[c][r][g] = 0;
#define ADD_TERM(c, k)                                                                            \
    EACH_GATE if (g >= first_gate && g < end_gate) {                                              \
        const vector weight = JOIN(load, LANES)(weights + (long)((k) * GATES + g) * block);       \
        EACH_ROW acc[c][r][g] += rows[r][k] * weight;                                             \
    }
    int k = part;
    ROLLED for (; k + (UNROLLED - 1) * parts < hidden; k += UNROLLED * parts)
        UNROLL for (int i = 0; i < UNROLLED; i++) ADD_TERM(i % CHAINS, k + i * parts)
    ROLLED for (; k < hidden; k += parts) ADD_TERM(0, k)
    UNROLL for (int c = 1; c < CHAINS; c++) EACH_ROW EACH_GATE acc[0][r][g] += acc[c][r][g];
    EACH_ROW EACH_GATE products[r * GATES + g] = acc[0][r][g];
}

#define INPUT(name) const global data_t *name, long name##_offset
#define RESULT(name) global data_t *name, long name##_offset
#if IS_LSTM
#define CELL_PARAMETERS INPUT(initial_cell), RESULT(final_cell),
#else
#define CELL_PARAMETERS
#endif
#if HAS_TERMS
#define TERMS_PARAMETERS INPUT(terms),
#else
#define TERMS_PARAMETERS
#endif

KERNEL void recur(INPUT(gates), const global int *lengths, long lengths_offset, INPUT(initial_hidden), RESULT(output),
                  RESULT(final_hidden), CELL_PARAMETERS TERMS_PARAMETERS const global data_t *packed,
                  global acc_t *states, long steps, long batch, int hidden, int block_size, int slices,
                  long first_tick, long end_tick) {
    const int block = THREADS > 1 ? block_size : LANES, blocks = (hidden + block - 1) / block;
    const Layer layer = {
        .gates = gates + gates_offset, .lengths = lengths + lengths_offset, .output = output + output_offset,
        .initial_hidden = initial_hidden + initial_hidden_offset, .final_hidden = final_hidden + final_hidden_offset,
#if IS_LSTM
        .initial_cell = initial_cell + initial_cell_offset, .final_cell = final_cell + final_cell_offset,
#endif
#if HAS_TERMS
        .terms = terms + terms_offset,
#endif
        .states = states, .steps = steps, .batch = batch, .hidden = hidden, .pitch = blocks * block};
    const long task = get_group_id(0), slice = task % slices, top = task / slices / DIRECTIONS * ROWS;
    const int way = task / slices % DIRECTIONS, height = min(batch - top, (long)ROWS);
    const int first_block = slice * blocks / slices, end_block = (slice + 1) * blocks / slices;
#if THREADS > 1
    local acc_t partial[ROWS * GATES][THREADS];
    const int thread = get_local_id(0), lane = thread % block, part = thread / block, parts = THREADS / block;
#else
    const int lane = 0, part = 0, parts = 1;
#endif

    for (long tick = first_tick; tick < end_tick; tick++) {
        const long step = tick / PHASES - 1;
        const int phase = tick % PHASES;
        const global acc_t *rows[ROWS];
        EACH_ROW rows[r] = state_row(layer, way, top + min(r, height - 1), phase ? FACTOR : HIDDEN_BEFORE(step));
        for (int i = first_block; i < end_block; i++) {
            // Every other step takes the blocks in reverse, and so starts with the weights that are still in the cache.
            const int index = step & 1 ? first_block + end_block - 1 - i : i, unit = index * block + lane;
            const global data_t *const weights = packed + ((long)way * blocks + index) * hidden * GATES * block + lane;
            const int terms_to_add = step < 0 || (IS_LSTM && phase < PHASES - 1) ? 0 : hidden;
            vector products[ROWS * GATES];
#if IS_GRU && PHASES == 2
            if (phase) multiply(products, weights, block, rows, terms_to_add, part, parts, 2, 3);
            else multiply(products, weights, block, rows, terms_to_add, part, parts, 0, 2);
#else
            multiply(products, weights, block, rows, terms_to_add, part, parts, 0, GATES);
#endif
#if THREADS > 1
            EACH_ROW EACH_GATE partial[r * GATES + g][thread] = products[r * GATES + g];
            barrier(CLK_LOCAL_MEM_FENCE);
            ROLLED for (int r = part; r < height; r += parts) {
                vector totals[GATES];
                EACH_GATE totals[g] = 0;
                for (int p = 0; p < parts; p++) EACH_GATE totals[g] += partial[r * GATES + g][p * block + lane];
                if (unit < hidden) advance(layer, way, top + r, unit, step, phase, totals);
            }
            barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);
#else
            ROLLED for (int r = 0; r < height; r++) advance(layer, way, top + r, unit, step, phase, products + r * GATES);
#endif
        }
    }
}
