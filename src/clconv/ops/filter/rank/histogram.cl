// Any rank of a box of bytes, for CPUs, after Perreault and Hébert, "Median Filtering in Constant Time" (2007).
//
// Each column of a strip keeps a histogram of the window's rows. Along a row, the window's histogram gains one column's
// and loses another's. Histograms have two levels: a coarse one of the high four bits, and for each of its bins a fine
// one, which is brought up to date only when the result lies in that bin. All are cumulative, so a search is one
// comparison of a vector.
//
// Expects padded.cl's macros and workers.cl. A task is a band of rows of a strip, in one channel. `offsets` has those
// of a column's elements in one row of the window: there are several in a volume.

#include "padded.cl"

#define BINS 16
typedef ushort16 histogram;

// The cumulative histogram of a single element in bin b starts at STEPS + BINS - b.
constant ushort STEPS[2 * BINS] = {0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0,
                                   1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1};
#define single(bin) vload16(0, STEPS + BINS - (bin))
#define unsigned_byte(value) ((uchar)(value) ^ 128)

// The bin that holds element `rank`.
inline int bin_of(histogram counts, ushort rank) {
    const ulong2 is_before = as_ulong2(convert_char16(counts <= (histogram)rank));
    return (popcount(is_before.x) + popcount(is_before.y)) / 8;
}

WORKER histograms(WINDOW_PARAMETERS, int rank, int strip, int band, WORKER_PARAMETERS) {
    const Axis y = axes[outer_axes - 1], x = axes[outer_axes];
    const int size = x.size, pitch = (strip + size - 1) | 1;
    const index_t line = x.length * channels, padded_line = (x.length + size - 1) * channels;
    const uint strips = CEIL_DIV(x.length, strip), bands = CEIL_DIV(y.length, band);
    global histogram *coarse = (global histogram *)OWN_SLAB, *fine = coarse + pitch;
    FOR_EACH_TASK(task) {
        const uint place = task / channels;
        const index_t left = (index_t)(place % strips) * strip, top = (index_t)(place / strips % bands) * band;
        const index_t first_row = place / strips / bands * y.length + top, along = left * channels + task % channels;
        const int width = min(x.length - left, (index_t)strip), height = min(y.length - top, (index_t)band);
        const global key *corner = padded + padded_row(axes, outer_axes, channels, first_row) + along;
        for (int i = 0; i < (BINS + 1) * pitch; i++) coarse[i] = 0;

        for (int r = 1 - y.size; r < height; r++) {
            for (int t = 0; t < taps; t++) {
                const global key *entering = corner + offsets[t] + (r + y.size - 1) * padded_line;
                const global key *leaving = entering - y.size * padded_line;
                for (int c = 0; c < width + size - 1; c++) {
                    const uint enters = unsigned_byte(entering[c * channels]);
                    histogram change = single(enters / BINS);
                    fine[enters / BINS * pitch + c] += single(enters % BINS);
                    if (r > 0) {
                        const uint leaves = unsigned_byte(leaving[c * channels]);
                        change -= single(leaves / BINS);
                        fine[leaves / BINS * pitch + c] -= single(leaves % BINS);
                    }
                    coarse[c] += change;
                }
            }
            if (r < 0) continue;

            global key *to = output + output_offset + (first_row + r) * line + along;
            histogram window = 0, details[BINS];
            int detailed_at[BINS];  // the output for which each of `details` holds
            ushort below[BINS + 1] = {0};
            for (int bin = 0; bin < BINS; bin++) detailed_at[bin] = -size;
            for (int c = 0; c < size - 1; c++) window += coarse[c];
            for (int c = 0; c < width; c++) {
                window += coarse[c + size - 1];
                const int bin = bin_of(window, rank);
                vstore16(window, 0, below + 1);
                window -= coarse[c];

                const global histogram *columns = fine + bin * pitch;
                histogram detail = 0;
                if (2 * (c - detailed_at[bin]) >= size) {
                    ROLLED for (int k = c; k < c + size; k++) detail += columns[k];
                } else {
                    detail = details[bin];
                    ROLLED for (int k = detailed_at[bin]; k < c; k++) detail += columns[k + size] - columns[k];
                }
                details[bin] = detail, detailed_at[bin] = c;
                to[c * channels] = unsigned_byte(bin * BINS + bin_of(detail, rank - below[bin])) ^ (key)coding.flip;
            }
        }
    }
}
