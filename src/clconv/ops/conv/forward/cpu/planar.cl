// Convolution with too few channels to fill a vector, as in pictures. A vector holds neighbours in a row instead.
//
// A task is a box of one image and one group. It stages a window for each input channel and each phase of the stride,
// in which one tap's inputs are neighbours. VECTORS accumulators for each of the OUT_C channels stay in registers.
//
// Expects VECTORS, and Y_ROW_LANES and Z_ROW_LANES: the widest access along a row of the output and the residual.

#include "stage.cl"

#define EACH_ACC UNROLL for (int k = 0; k < OUT_C; k++) UNROLL for (int v = 0; v < VECTORS; v++)
#define STRIP (VECTORS * LANES)

inline void finish(const ConvArgs args, vector acc[OUT_C][VECTORS], Place at, int channel, int pixels) {
    vector kept[OUT_C][VECTORS];  // a rolled loop over `acc` itself would keep them out of registers
    EACH_ACC kept[k][v] = acc[k][v];
    ROLLED for (int k = 0; k < OUT_C; k++, channel++)
        ROLLED for (int v = 0, w = 0; w < min(pixels, STRIP); v++, w += LANES) {
            vector values = kept[k][v] + args.bias[channel];
            const vector z = HAS_RESIDUAL ? WIDE(get_some)(at.z + channel * args.z_c + w * args.z_w, args.z_w, Z_ROW_LANES, pixels - w) : 0;
            if (HAS_RESIDUAL && !RESIDUAL_IS_LATE) values += RESIDUAL_IS_SCALED ? z * args.slopes[OPERAND_PITCH + channel] : z;
            values = WIDE(epilogue)(values, CHANNEL_OPERANDS > 0 ? args.slopes[channel] : 0, CHANNEL_OPERANDS > 1 ? args.slopes[OPERAND_PITCH + channel] : 0, z);
            WIDE(put_some)(values, at.y + channel * args.y_c + w * args.y_w, args.y_w, Y_ROW_LANES, pixels - w);
        }
}

WORKER conv(CONV_PARAMETERS, WORKER_PARAMETERS, BOX_PARAMETERS, const global acc_t *weights, long window_pitch, long plane_pitch,
            long row_pitch) {
    const ConvArgs args = CONV_ARGS;
    global acc_t *windows = OWN_SLAB;
    FOR_EACH_TASK(task) {
        const Box box = BOX_AT(args, task / GROUPS);
        const int group = task % GROUPS;
        ROLLED for (int i = 0; i < IN_C * STRIDE_W; i++) {
            Region window = box_window(args, box, 0, group * IN_C + i / STRIDE_W, 1);
            window.left += i % STRIDE_W;
            window.columns = CEIL_DIV(box.columns, STRIP) * STRIP + (TAPS_W - 1) * DILATION_W / STRIDE_W;
            stage(args, window, windows + i * window_pitch, plane_pitch, row_pitch);
        }
        ROLLED for (int d = 0; d < box.planes; d++) ROLLED for (int h = 0; h < box.rows; h++)
            ROLLED for (int w = 0; w < box.columns; w += STRIP) {
                const global acc_t *filter = weights + (long)group * TAP_LINES * TAPS_W * IN_C * OUT_C;
                vector acc[OUT_C][VECTORS];
                EACH_ACC acc[k][v] = 0;
                ROLLED for (int q = 0; q < TAPS_D; q++) ROLLED for (int r = 0; r < TAPS_H; r++)
                    ROLLED for (uint reach = 0; reach < TAPS_W * DILATION_W; reach += DILATION_W) {
                        const global acc_t *from = windows + reach % STRIDE_W * window_pitch + (d * PLANE_STEP + q * TAP_STEP_D) * plane_pitch
                                                   + (h * ROW_STEP + r * TAP_STEP_H) * row_pitch + w + reach / STRIDE_W;
                        ROLLED for (int c = 0; c < IN_C; c++, from += STRIDE_W * window_pitch, filter += OUT_C)
                            EACH_ACC acc[k][v] += filter[k] * read_vector(from + v * LANES);
                    }
                finish(args, acc, place_in(args, box, 0, d, h, w), group * OUT_C, box.columns - w);
            }
    }
}
