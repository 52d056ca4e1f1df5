// The mean and the sum of squared deviations of a stream of values, in one pass. It is included once for each type T.
//
// Terms are added by Welford's update (1962), and partial results are merged by the formula of Chan, Golub and LeVeque
// (1979). No large sums cancel in either, so an outlier may lie anywhere. The mean is the unevaluated sum of two
// numbers, which keeps the deviations accurate however large it is.
//
// Expects IS_CPU, T, its scalar type S, and OF_T(name) and OF_S(name), which append their names. OF_S(shares)[n] holds
// 1 / (n + 1) and n / (n + 1), for each n below BLOCK. With LANES > 1, LANE_SUM(v) adds a vector's lanes, and
// LAST_LANE(v) is the last.

// A CPU's last vector overlaps the one before, so its lanes differ in their counts. A GPU's share one.
#if IS_CPU
#define COUNT T
#else
#define COUNT S
#endif

typedef struct { COUNT count; T mean, mean_low, squares; } OF_T(Moments);

// `x` holds `n` terms and `y` one more, in the lanes where its count is 1. From one term to the next, each accumulator
// waits for a single multiply-add.
inline OF_T(Moments) OF_T(add_moments)(OF_T(Moments) x, const OF_T(Moments) y, int n) {
    const S new_share = OF_S(shares)[n][0], old_share = OF_S(shares)[n][1];
    if (!n) x.mean = y.mean;
    const T shifted = y.mean - x.mean, deviation = shifted - x.mean_low;
    x.count = y.count * (S)(n + 1);
    x.mean_low = mad(x.mean_low, (T)old_share, shifted * new_share);
    x.squares = mad(deviation * (y.count * old_share), deviation, x.squares);
    return x;
}

// Leaves the rounded mean in `mean`, and the rest in `mean_low`.
inline OF_T(Moments) OF_T(normalise_moments)(OF_T(Moments) x) {
    const T mean = x.mean + x.mean_low;
    x.mean_low -= mean - x.mean;
    x.mean = mean;
    return x;
}

// Either may be empty. The mean moves from that of the larger part, by the shorter way.
inline OF_T(Moments) OF_T(merge_moments)(const OF_T(Moments) x, const OF_T(Moments) y) {
    const COUNT count = x.count + y.count, share = 1 / fmax(count, (COUNT)1);
    const T gap = (y.mean - x.mean) + (y.mean_low - x.mean_low);
    const OF_T(Moments) both = {
        count, x.count < y.count ? y.mean : x.mean,
        mad(gap, (T)((x.count < y.count ? -x.count : y.count) * share), x.count < y.count ? y.mean_low : x.mean_low),
        mad(gap * (x.count * share * y.count), gap, x.squares + y.squares)};
    return OF_T(normalise_moments)(both);
}

#if LANES > 1 && !IS_CPU
// Adds all the lanes of `values` to the scalar `x`, which holds `n` such vectors. Each vector is a block in Chan's
// formula, with the same weights as in `add_moments`. It needs a quarter of their registers.
inline OF_S(Moments) OF_T(add_lanes_moments)(OF_S(Moments) x, const T values, int n) {
    const S new_share = OF_S(shares)[n][0], old_share = OF_S(shares)[n][1];
    if (!n) x.mean = LAST_LANE(values);
    const T shifted = values - x.mean;
    const S own_mean = LANE_SUM(shifted) * ((S)1 / LANES), gap = own_mean - x.mean_low;
    const T deviations = shifted - own_mean;
    x.count = LANES * (n + 1);
    x.mean_low = mad(x.mean_low, old_share, own_mean * new_share);
    x.squares += mad(gap * (LANES * old_share), gap, LANE_SUM(deviations * deviations));
    return x;
}
#elif LANES > 1
// Merges the lanes. Any may be empty but the last.
inline OF_S(Moments) OF_T(fold_moments)(OF_T(Moments) x) {
    const T offsets = (x.mean - LAST_LANE(x.mean)) + x.mean_low;
    const S count = LANE_SUM(x.count), offset = LANE_SUM(x.count * offsets) / fmax(count, (S)1);
    const T gaps = offsets - offset;
    const OF_S(Moments) all = {
        count, LAST_LANE(x.mean), offset, LANE_SUM(mad(gaps * x.count, gaps, x.squares))};
    return OF_S(normalise_moments)(all);
}
#endif

#undef COUNT
#undef T
#undef S
#undef LANES
#undef OF_T
#undef OF_S
#undef LANE_SUM
#undef LAST_LANE
