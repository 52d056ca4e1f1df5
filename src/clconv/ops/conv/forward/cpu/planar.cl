// Convolution with too few channels to fill a vector, as in pictures. A vector holds neighbours in a row instead.
//
// A task is a box of one image and one group. It stages a plane for each input channel and each phase of the stride,
// in which one tap's inputs are neighbours. The sums of VECTORS vectors of all OUT_C channels stay in registers.

#include "stage.cl"

#define EACH_SUM UNROLL for (int k = 0; k < OUT_C; k++) UNROLL for (int v = 0; v < VECTORS; v++)
#define STRIP (VECTORS * LANES)

inline void finish(const Frame f, vector sums[OUT_C][VECTORS], Place at, int channel, int pixels) {
    vector kept[OUT_C][VECTORS];  // a loop over `sums` itself would keep them out of registers
    EACH_SUM kept[k][v] = sums[k][v];
    ROLLED for (int k = 0; k < OUT_C; k++, channel++)
        ROLLED for (int v = 0, w = 0; w < min(pixels, STRIP); v++, w += LANES) {
            vector values = kept[k][v] + f.bias[channel];
            const vector z = HAS_RESIDUAL ? WIDE(get_some)(at.z + channel * f.z_c + w * f.z_w, f.z_w, Z_ROW_LANES, pixels - w) : 0;
            if (HAS_RESIDUAL && !RESIDUAL_IS_LATE) values += z;
            values = WIDE(ending)(values, TERMS > 0 ? f.slopes[channel] : 0, TERMS > 1 ? f.slopes[TERM_PITCH + channel] : 0, z);
            WIDE(put_some)(values, at.y + channel * f.y_c + w * f.y_w, f.y_w, Y_ROW_LANES, pixels - w);
        }
}

WORKER conv(CONV_PARAMETERS, WORKER_PARAMETERS, BOX_PARAMETERS, const global sum_t *weights, long plane_pitch, long row_pitch) {
    const Frame f = FRAME;
    global sum_t *planes = OWN_SLAB;
    FOR_EACH_TASK(task) {
        const Box box = BOX_AT(f, task / GROUPS);
        const int group = task % GROUPS;
        ROLLED for (int plane = 0; plane < IN_C * STRIDE_W; plane++) {
            const Window window = {
                box.n, group * IN_C + plane / STRIDE_W, 1,
                (long)box.h * STRIDE_H - f.pad_top, (long)box.w * STRIDE_W - f.pad_left + plane % STRIDE_W,
                (box.rows - 1) * ROW_STEP + (TAPS_H - 1) * TAP_STEP_H + 1,
                CEIL_DIV(box.columns, STRIP) * STRIP + (TAPS_W - 1) * DILATION_W / STRIDE_W};
            stage(f, window, planes + plane * plane_pitch, row_pitch);
        }
        ROLLED for (int h = 0; h < box.rows; h++)
            ROLLED for (int w = 0; w < box.columns; w += STRIP) {
                const global sum_t *filter = weights + (long)group * TAPS_H * TAPS_W * IN_C * OUT_C;
                vector sums[OUT_C][VECTORS];
                EACH_SUM sums[k][v] = 0;
                ROLLED for (int r = 0; r < TAPS_H; r++)
                    ROLLED for (uint reach = 0; reach < TAPS_W * DILATION_W; reach += DILATION_W) {
                        const global sum_t *from = planes + reach % STRIDE_W * plane_pitch
                                                   + (h * ROW_STEP + r * TAP_STEP_H) * row_pitch + w + reach / STRIDE_W;
                        ROLLED for (int c = 0; c < IN_C; c++, from += STRIDE_W * plane_pitch, filter += OUT_C)
                            EACH_SUM sums[k][v] += filter[k] * read_vector(from + v * LANES);
                    }
                finish(f, sums, place_at(f, box.n, box.h + h, box.w + w), group * OUT_C, box.columns - w);
            }
    }
}
