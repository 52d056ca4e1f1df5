// Shows the transformed weights to implicit_gemm_pack.cl as those of a 1 x 1 layer with a group for each point.

#include "../../packing.cl"

inline acc_t transformed_at(const Weights t, int group, int k, int c, int r, int s) {
    if (r || s) return 0;
    const int point = group / t.groups;
    acc_t taps[TAPS], lines[TAPS];
    for (int i = 0; i < TAPS; i++) {
        for (int j = 0; j < TAPS; j++) taps[j] = weight_at(t, group % t.groups, k, c, i, j);
        lines[i] = weight_row(point % POINTS, taps, 1);
    }
    return weight_row(point / POINTS, lines, 1);
}
#define weight_at transformed_at
