// The element-wise part of a recurrent step: from the state's products to the next state, for one vector of units of
// one sequence. `cell.py` has the operands' shapes.
//
// Expects the definitions of `vector_source`, LANES, GATES, PHASES, DIRECTIONS, IS_LSTM, IS_GRU, HAS_TERMS,
// COUPLES_GATES, IS_BACKWARDS(way), and `activate_f`, `activate_g` and `activate_h`, each of (x, way).

#define PASTE(a, b) a##b
#define JOIN(a, b) PASTE(a, b)
#define get_units(p) JOIN(get_some, LANES)(p, 1, LANES, count)
#define put_units(v, p) JOIN(put_some, LANES)(v, p, 1, LANES, count)
#if LANES > 1
#define read_state(p) JOIN(vload, LANES)(0, p)
#define write_state(v, p) JOIN(vstore, LANES)(v, 0, p)
#else
#define read_state(p) (*(p))
#define write_state(v, p) (*(p) = (v))
#endif

// Each direction of each sequence has four rows of scratch, `pitch` apart. The hidden state alternates between the
// first two, since a step reads all of the old one while it writes the new one.
#define STATE_ROWS 4
#define HIDDEN_BEFORE(step) ((int)((step) & 1))
#define CARRIED 2  // an LSTM's cell state, or a GRU's update gate between its phases
#define FACTOR 3   // what the second phase multiplies by the weights

typedef struct {
    const global data_t *gates, *initial_hidden, *initial_cell;
    const global data_t *terms;  // an LSTM's peepholes, or a GRU's bias
    const global int *lengths;
    global data_t *output, *final_hidden, *final_cell;
    global acc_t *states;
    long steps, batch;
    int hidden, pitch;
} Layer;

inline global acc_t *state_row(const Layer layer, int way, long sequence, int row) {
    return layer.states + ((way * layer.batch + sequence) * STATE_ROWS + row) * layer.pitch;
}

// Rounds `values` to the 256 levels that span zero and all of `row`.
inline vector quantised(vector values, const global acc_t *row, int length) {
    acc_t low = 0, high = 0;
    for (int k = 0; k < length; k++) low = min(low, row[k]), high = max(high, row[k]);
    const acc_t scale = low == high ? 1 : (high - low) / 255, zero = rint(-low / scale);
    const vector levels = rint(values / scale);
    return (levels < -zero ? (vector)-zero : levels > 255 - zero ? (vector)(255 - zero) : levels) * scale;
}

// `products` has one vector for each gate. Step -1 only fetches the initial states.
inline void advance(const Layer layer, int way, long sequence, int unit, long step, int phase, const vector *products) {
    const int hidden = layer.hidden, count = hidden - unit;
    const long own = (way * layer.batch + sequence) * hidden + unit;
    global acc_t *const before = state_row(layer, way, sequence, HIDDEN_BEFORE(step));
    global acc_t *const after = state_row(layer, way, sequence, HIDDEN_BEFORE(step + 1)) + unit;
    global acc_t *const carried = state_row(layer, way, sequence, CARRIED) + unit;
    global acc_t *const factor = state_row(layer, way, sequence, FACTOR) + unit;
    if (step < 0) {
        write_state(get_units(layer.initial_hidden + own), after);
#if IS_LSTM
        write_state(get_units(layer.initial_cell + own), carried);
#endif
        return;
    }

    const long time = IS_BACKWARDS(way) ? layer.steps - 1 - step : step;
    const long place = (time * layer.batch + sequence) * DIRECTIONS + way;
    const global data_t *const gates = layer.gates + place * GATES * hidden + unit;
    const int length = layer.lengths[sequence];
    const vector old = read_state(before + unit);
#define GIVEN(gate) get_units(gates + (gate) * hidden)
#define GATE(gate) (GIVEN(gate) + products[gate])

#if IS_LSTM
    if (PHASES == 2 && phase == 0) {
        write_state(quantised(old, before, hidden), factor);
        return;
    }
#if HAS_TERMS
#define PEEPING(gate, cell) (GATE(gate) + get_units(layer.terms + (way * 3 + (gate)) * hidden + unit) * (cell))
#else
#define PEEPING(gate, cell) GATE(gate)
#endif
    const vector old_cell = read_state(carried), admitted = activate_f(PEEPING(0, old_cell), way);
    const vector kept = COUPLES_GATES ? 1 - admitted : activate_f(PEEPING(2, old_cell), way);
    vector cell = kept * old_cell + admitted * activate_g(GATE(3), way);
    vector next = activate_f(PEEPING(1, cell), way) * activate_h(cell, way);
    if (time >= length) cell = old_cell;
    write_state(cell, carried);
    if (step == layer.steps - 1) put_units(length > 0 ? cell : (vector)0, layer.final_cell + own);
#elif IS_GRU
#if PHASES == 2
    if (phase == 0) {
        write_state(activate_f(GATE(0), way), carried);
        write_state(activate_f(GATE(1), way) * old, factor);
        return;
    }
    const vector update = read_state(carried), recalled = products[2];
#else
    const vector update = activate_f(GATE(0), way);
    const vector recalled = activate_f(GATE(1), way) * (products[2] + get_units(layer.terms + way * hidden + unit));
#endif
    vector next = (1 - update) * activate_g(GIVEN(2) + recalled, way) + update * old;
#else
    vector next = activate_f(GATE(0), way);
#endif

    put_units(time < length ? next : (vector)0, layer.output + place * hidden + unit);
    if (time >= length) next = old;
    write_state(next, after);
    if (step == layer.steps - 1) put_units(length > 0 ? next : (vector)0, layer.final_hidden + own);
}
