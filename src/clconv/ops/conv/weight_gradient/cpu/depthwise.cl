// The weight gradient where each channel has a filter of its own. A task has STAGED_C channels. For each box of pixels it
// stages their window, and walks it with a vector of channels and ROWS x RUN taps of one plane in registers.
//
// Expects ROWS and RUN, and the macros of stage.cl.

#include "../../forward/cpu/stage.cl"
#include "tasks.cl"

#define PARTS CEIL_DIV(GROUPS, STAGED_C)
#define TAPS (TAP_LINES * TAPS_W)

// The first `repeated` taps of the run belong to the run before, and are left out.
inline void add_taps(const ConvArgs args, const Box box, int n, int channel, const global acc_t *window, long plane_pitch, long row_pitch,
                     global vector *totals, int repeated) {
    vector acc[ROWS][RUN];
    UNROLL for (int r = 0; r < ROWS; r++) UNROLL for (int s = 0; s < RUN; s++) acc[r][s] = 0;
    ROLLED for (int d = 0; d < box.planes; d++) ROLLED for (int h = 0; h < box.rows; h++) {
        const global data_t *from = place_in(args, box, n, d, h, 0).y;
        const global acc_t *inputs = window + d * PLANE_STEP * plane_pitch + h * ROW_STEP * row_pitch;
        ROLLED for (int w = 0; w < box.columns; w++, from += args.y_w, inputs += COLUMN_STEP * STAGED_C) {
            const vector gradient = gradient_at(args, from, channel, GROUPS - channel);
            UNROLL for (int r = 0; r < ROWS; r++)
                UNROLL for (int s = 0; s < RUN; s++)
                    acc[r][s] += gradient * read_vector(inputs + r * TAP_STEP_H * row_pitch + s * TAP_STEP_W * STAGED_C);
        }
    }
    UNROLL for (int r = 0; r < ROWS; r++) UNROLL for (int s = 0; s < RUN; s++) if (s >= repeated) totals[r * TAPS_W + s] += acc[r][s];
}

WORKER conv(TASK_PARAMETERS, long plane_pitch, long row_pitch, long window_size) {
    const ConvArgs args = CONV_ARGS;
    const Result result = RESULT;
    global acc_t *window = OWN_SLAB;
    global vector *totals = (global vector *)(window + window_size);
    clear(window, window_size);  // channels beyond the last are multiplied too, and denormals there would be slow
    FOR_EACH_TASK(task) {
        const int split = task / PARTS, first = task % PARTS * STAGED_C, channels = min(GROUPS - first, STAGED_C);
        clear((global acc_t *)totals, (long)STAGED_C * TAPS);
        FOR_EACH_BOX(index, split) {
            const Box box = BOX_AT(args, index);
            ROLLED for (int n = 0; n < box.images; n++) {
                stage(args, box_window(args, box, n, first, channels), window, plane_pitch, row_pitch);
                ROLLED for (int c = 0; c < channels; c += LANES)
                    ROLLED for (int r = 0; r < TAP_LINES; r += ROWS)
                        ROLLED for (int next = 0; next < TAPS_W; next += RUN) {
                            const int s = TAPS_W % RUN ? min(next, TAPS_W - RUN) : next;
                            add_taps(args, box, n, first + c, window + line_at(r, plane_pitch, row_pitch) + s * TAP_STEP_W * STAGED_C + c,
                                     plane_pitch, row_pitch, totals + (long)c / LANES * TAPS + r * TAPS_W + s, next - s);
                        }
            }
        }
        hand_over_groups(result, OWN_PARTIALS(split), first, channels, totals);
    }
}
