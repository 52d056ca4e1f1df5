// Packs weights as [group][block][run][step][channel of the block][value of the step].
// A work-item owns `stretch` steps of one run.

#include "../../packing.cl"

kernel __attribute__((vec_type_hint(acc4)))
void pack(global acc_t *packed, WEIGHT_PARAMETERS, long tasks, int block, int run, int step, int stretch) {
    const Weights weights = WEIGHTS;
    const long task = get_global_id(0);
    if (task >= tasks) return;
    const int steps = (run + step - 1) / step, stretches = (steps + stretch - 1) / stretch;
    const int blocks = (out_c + block - 1) / block, runs = in_c * tap_lines * taps_w / run;
    // Neighbouring tasks read neighbouring weights. Where the output channels adjoin, those are of the next block.
    const int pieces = runs * stretches, group = task / pieces / blocks;
    const int own = w_k == 1 ? task % blocks : task / pieces % blocks, piece = (w_k == 1 ? task / blocks : task) % pieces;
    const long line = ((long)group * blocks + own) * runs + piece / stretches;
    const int k = own * block, first = piece % stretches * stretch;
    const int along_k = piece / stretches * run + first * step, r = along_k / in_c / taps_w;
    int c = along_k % in_c, s = along_k / in_c % taps_w;
    packed += (line * steps + first) * block * step;
    for (int at = first; at < min(first + stretch, steps); at++, packed += block * step)
        for (int i = 0; i < step; i++) {
            const int present = at * step + i < run ? min(out_c - k, block) : 0;
            const global data_t *from = weight_address(weights, group, k, c, r, s);
            int j = 0;
            if (step == 1 && w_k == 1)
                for (; j + 8 <= present; j += 8) vstore8(load8(from + j), 0, packed + j);
            for (; j < present; j++) packed[j * step + i] = load(from + j * w_k);
            for (; j < block; j++) packed[j * step + i] = 0;
            if (++c == in_c) c = 0, s++;
        }
}
