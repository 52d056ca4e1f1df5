// The weight gradient by direct sums. A task has CHUNK_BLOCKS blocks of output channels and CHUNK_SLICES slices of
// STAGED_C input channels. For each box of pixels it stages the gradient once, and then one slice's window after another.
//
// A pixel's window in a slice is TAP_LINES x RUNS_W runs of RUN neighbouring values, which are taken COLUMNS at a time.
//
// Expects the sizes named above, VECTORS, PANEL and BOX_PIXELS, and the macros of stage.cl.

#include "outer_products.cl"
#include "prefetch.cl"

#define BLOCKS CEIL_DIV(OUT_C, BLOCK)
#define SLICES CEIL_DIV(IN_C, STAGED_C)
#define BLOCK_CHUNKS CEIL_DIV(BLOCKS, CHUNK_BLOCKS)
#define SLICE_CHUNKS CEIL_DIV(SLICES, CHUNK_SLICES)
#define PARTS (GROUPS * BLOCK_CHUNKS * SLICE_CHUNKS)
#define RUN (STAGED_C * TAPS_W / RUNS_W)
#define RUN_SUMS (CEIL_DIV(RUN, COLUMNS) * CHUNK_BLOCKS * BLOCK_ACCS)

// Writes the gradient as [block][pixel][vector], and where each pixel's window starts. Returns how many there are.
inline int stage_gradients(const ConvArgs args, const Box box, int channel, int channels, global vector *panels, uint *places,
                           long image_pitch, long plane_pitch, long row_pitch) {
    int count = 0;
    ROLLED for (int n = 0; n < box.images; n++)
        ROLLED for (int d = 0; d < box.planes; d++) ROLLED for (int h = 0; h < box.rows; h++) {
            const global data_t *from = place_in(args, box, n, d, h, 0).y;
            ROLLED for (int w = 0; w < box.columns; w++, count++, from += args.y_w) {
                places[count] = n * image_pitch + d * PLANE_STEP * plane_pitch + h * ROW_STEP * row_pitch + w * COLUMN_STEP * STAGED_C;
                global vector *to = panels + count * VECTORS;
                ROLLED for (int k = 0; k < channels; k += BLOCK, to += PANEL) {
                    if (Y_CONTIGUOUS) fetch_soon(from + 8 * args.y_w + channel + k);
                    UNROLL for (int v = 0; v < VECTORS; v++)
                        to[v] = OUT_C % BLOCK && k + v * LANES >= channels
                            ? (vector)0 : gradient_at(args, from, channel + k + v * LANES, channels - k - v * LANES);
                }
            }
        }
    return count;
}

WORKER conv(TASK_PARAMETERS, long image_pitch, long plane_pitch, long row_pitch, long window_size) {
    const ConvArgs args = CONV_ARGS;
    const Result result = RESULT;
    global acc_t *window = OWN_SLAB;
    global vector *panels = (global vector *)(window + window_size), *totals = panels + CHUNK_BLOCKS * PANEL;
    uint places[BOX_PIXELS];
    clear(window, window_size);  // the last columns of a run may overhang it, and denormals there would be slow
    FOR_EACH_TASK(task) {
        const uint split = task / PARTS, group = task % PARTS / (BLOCK_CHUNKS * SLICE_CHUNKS);
        const int first_k = task % BLOCK_CHUNKS * CHUNK_BLOCKS * BLOCK, channels = min(OUT_C - first_k, CHUNK_BLOCKS * BLOCK);
        const int first_c = task / BLOCK_CHUNKS % SLICE_CHUNKS * CHUNK_SLICES * STAGED_C;
        const int end_c = min(IN_C, first_c + CHUNK_SLICES * STAGED_C);
        bool is_first = true;
        FOR_EACH_BOX(index, split) {
            const Box box = BOX_AT(args, index);
            const int pixels = stage_gradients(args, box, group * OUT_C + first_k, channels, panels, places, image_pitch, plane_pitch, row_pitch);
            const Box next = BOX_AT(args, index + 1);
            const int calls = CEIL_DIV(end_c - first_c, STAGED_C) * TAP_LINES * RUNS_W * CEIL_DIV(RUN, COLUMNS);
            Ahead ahead = ahead_of(args, box_window(args, next, 0, group * IN_C + first_c, end_c - first_c), next, (int3)1,
                                   group * OUT_C + first_k, channels, calls);
            global vector *run_totals = totals;
            ROLLED for (int c = first_c; c < end_c; c += STAGED_C) {
                const int present = min(end_c - c, STAGED_C), length = SLICES > 1 ? present : RUN;
                ROLLED for (int n = 0; n < box.images; n++)
                    stage(args, box_window(args, box, n, group * IN_C + c, present), window + n * image_pitch, plane_pitch, row_pitch);
                ROLLED for (int run = 0; run < TAP_LINES * RUNS_W; run++, run_totals += RUN_SUMS) {
                    const global acc_t *inputs = window + line_at(run / RUNS_W, plane_pitch, row_pitch) + run % RUNS_W * TAP_STEP_W * STAGED_C;
                    ROLLED for (int j = 0; j * COLUMNS < length; j++) {
                        fetch_some(&ahead);
                        ROLLED for (int block = 0; block * BLOCK < channels; block++)
                            add_products(run_totals + (j * CHUNK_BLOCKS + block) * BLOCK_ACCS, is_first, inputs + j * COLUMNS,
                                         places, 0, panels + block * PANEL, pixels);
                    }
                }
            }
            is_first = false;
        }

        ROLLED for (uint k = 0; k < channels; k += LANES)
            ROLLED for (uint tap = 0; tap < TAP_LINES * TAPS_W; tap++)
                ROLLED for (uint c = 0; c < end_c - first_c; c++) {
                    const uint run = (c / STAGED_C * TAP_LINES * TAPS_W + tap) / (TAPS_W / RUNS_W);
                    const uint along = tap % (TAPS_W / RUNS_W) * STAGED_C + c % STAGED_C;
                    const Entry e = {group, first_k + k, first_c + c, tap / TAPS_W, tap % TAPS_W};
                    hand_over(result, OWN_PARTIALS(split), e, totals[(long)run * RUN_SUMS + (along / COLUMNS * CHUNK_BLOCKS + k / BLOCK) * BLOCK_ACCS
                                                                     + along % COLUMNS * VECTORS + k % BLOCK / LANES]);
                }
    }
}
