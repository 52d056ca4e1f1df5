// The steps before and after the two blurs of a normalised convolution. All arrays are dense, and input_t is the
// image's type. A work-group owns RUN elements for each of its work-items.
// Expects elements.py's definitions for one lane, and:
//   INFINITY_BITS  those of infinity where the image is a 16-bit float, which is held as its bits; else 0
//   NODATA_IS_NAN  so that nodata does not equal itself
//   divided(x, y)  the quotient, correctly rounded for precision="exact"
//   whole_t        an integer type that holds an exact box's sums
//   CHANNELS       above 1 where the last channel is alpha, by which the others are weighted
//   RUN, THREADS   the elements of a work-item, and the work-items of a work-group
//   STEP           WEIGHTS, VALUES, MEAN or WHOLE_MEAN

#define WEIGHTS 0
#define VALUES 1
#define MEAN 2
#define WHOLE_MEAN 3

#define FOR_EACH_ELEMENT(i, size) \
    const long first = get_group_id(0) * RUN * THREADS + get_local_id(0); \
    for (long i = first, end = min(first + RUN * THREADS, size); i < end; i += THREADS)

// Compares in the image's own type, since an acc_t cannot hold every 64-bit integer.
inline bool is_nodata(input_t value, input_t nodata) {
#if INFINITY_BITS
    const int magnitude = value & 0x7fff;
    return NODATA_IS_NAN ? magnitude > INFINITY_BITS : value == nodata || (magnitude | (nodata & 0x7fff)) == 0;
#else
    return NODATA_IS_NAN ? value != value : value == nodata;
#endif
}

#if STEP == WEIGHTS || STEP == VALUES

// Writes each element's weight, or its value times that weight. Both are zero where the element is nodata.
kernel void mask(const global input_t *restrict x, long x_offset, global output_t *restrict y, long y_offset,
                 long size, input_t nodata) {
    x += x_offset;
    FOR_EACH_ELEMENT(i, size) {
        const acc_t weight = CHANNELS > 1 ? load1(x + i + (CHANNELS - 1 - (ulong)i % CHANNELS)) : 1;
        const acc_t result = STEP == VALUES ? weight * load1(x + i) : weight;
        y[y_offset + i] = weight > 0 && !is_nodata(x[i], nodata) ? result : 0;
    }
}

#else

// (total + count // 2) // count, where C's division would round towards zero.
inline acc_t whole_mean(acc_t total, acc_t count) {
    const whole_t divisor = max((whole_t)count, (whole_t)1), dividend = (whole_t)total + divisor / 2;
    return dividend / divisor - (dividend % divisor < 0);
}

// Divides the blurred values by the blurred weights, and puts nodata back. A valid result that would be stored as
// nodata becomes `below` or `above`, its neighbours in the type. `level` is nodata as an acc_t.
kernel void take_mean(const global input_t *restrict x, long x_offset, const global acc_t *restrict totals,
                      long totals_offset, const global acc_t *restrict weights, long weights_offset,
                      global output_t *restrict y, long y_offset, long size, input_t nodata, input_t below,
                      input_t above, acc_t level) {
    x += x_offset;
    FOR_EACH_ELEMENT(i, size) {
        const acc_t total = totals[totals_offset + i], weight = weights[weights_offset + i];
        const acc_t mean = weight == 0 ? 0 : divided(total, weight);
        output_t result;
        store_in(private, STEP == WHOLE_MEAN ? whole_mean(total, weight) : mean, &result);
        const bool goes_up = (mean == level ? load1(x + i) : mean) > level;
        if (!NODATA_IS_NAN && is_nodata(result, nodata)) result = goes_up ? above : below;
        y[y_offset + i] = is_nodata(x[i], nodata) ? x[i] : result;
    }
}

#endif
