// Packs weights as [group][block][run][step][channel of the block][value of the step]. A work-item owns one step.
kernel void pack(global sum_t *packed, WEIGHT_PARAMETERS, long tasks, int block, int run, int step) {
    const Weights weights = WEIGHTS;
    const long task = get_global_id(0);
    if (task >= tasks) return;
    const int blocks = (out_c + block - 1) / block, steps = (run + step - 1) / step, runs = in_c * taps_h * taps_w / run;
    const long panel = task / steps / runs;
    const int group = panel / blocks, first = panel % blocks * block;
    for (int i = 0; i < step; i++) {
        const int along = task % steps * step + i, depth = task / steps % runs * run + along;
        const int c = depth % in_c, r = along < run ? depth / in_c / taps_w : taps_h, s = depth / in_c % taps_w;
        for (int k = 0; k < block; k++)
            packed[(task * block + k) * step + i] = weight_at(weights, group, first + k, c, r, s);
    }
}
