// The most that a device can do: multiply-adds on registers alone, and a copy with no arithmetic.

// A work-item owns CHAINS independent sums, enough to hide the latency of each multiply-add.
KERNEL void multiply_add(global acc_t *totals, long totals_offset, acc_t factor, acc_t term, int rounds) {
    lanes_t sums[CHAINS];
#pragma unroll
    for (int i = 0; i < CHAINS; i++) sums[i] = (lanes_t)(term * i + get_local_id(0) % 2);
    for (int round = 0; round < rounds; round += 16) {
#pragma unroll
        for (int step = 0; step < 16 * CHAINS; step++)
            sums[step % CHAINS] = sums[step % CHAINS] * (lanes_t)factor + (lanes_t)term;
        // Lanes that are all alike would let a compiler keep only one.
        if (factor == 0) {
#pragma unroll
            for (int i = 0; i < CHAINS; i++) sums[i] += load_lanes(totals + i);
        }
    }
#pragma unroll
    for (int i = 1; i < CHAINS; i++) sums[0] += sums[i];
    store_lanes(sums[0], totals + get_global_id(0) * LANES);
}

// A work-item owns RUN pieces, side by side.
KERNEL void copy(const global piece_t *x, long x_offset, global piece_t *y, long y_offset) {
    const size_t first = get_global_id(0) * RUN;
    for (int i = 0; i < RUN; i++) y[first + i] = x[first + i];
}
