// RoiAlign, from He et al., "Mask R-CNN": cuts each region into bins, and pools bilinear samples on a grid in each. This
// is the body of a pointwise map (see nest.cl), whose vectors lie along the channels.
//
// Expects vector_t, weight_t (its element), position_t, IS_MAX, IS_HALF_PIXEL and SAMPLES, the number along each axis
// of a bin. With 0, a bin has as many as it spans pixels.

// A bin along one axis. Of its `samples`, only `visited` from `first` on can lie in the image.
typedef struct { position_t start, size, samples, first; int visited; } Bin;
// The two pixels around a sample, the share of the second, and whether the sample lies in the image.
typedef struct { offset_t low, high; weight_t share; bool exists; } Sample;

inline Bin bin_of(position_t from, position_t to, position_t scale, int bins, int index, int length) {
#pragma OPENCL FP_CONTRACT OFF
    const position_t shift = IS_HALF_PIXEL ? 0.5f : 0, start = from * scale - shift, extent = to * scale - shift - start;
    const position_t size = divide(IS_HALF_PIXEL || extent > 1 ? extent : 1, (position_t)bins);
    Bin bin = {start + index * size, size, SAMPLES, 0, SAMPLES};
    if (!SAMPLES) {
        // Several samples lie at most 1 and over 1/2 apart, which bounds the work for a region of any size.
        bin.samples = fmax(ceil(size), (position_t)0);
        bin.first = fmax(floor((-1 - bin.start) / size * bin.samples) - 2, (position_t)0);
        bin.visited = (int)fmin(fmax(bin.samples - bin.first, (position_t)0), (position_t)2 * length + 8);
    }
    return bin;
}

inline Sample sample_of(const Bin bin, int index, int length, offset_t step) {
#pragma OPENCL FP_CONTRACT OFF
    const position_t position = bin.start + divide((bin.first + index + 0.5f) * bin.size, bin.samples);
    const position_t clamped = position > length - 1 ? length - 1 : position > 0 ? position : 0;
    const int low = min((int)clamped, length - 1);
    const Sample sample = {low * step, min(low + 1, length - 1) * step, clamped - low, position >= -1 && position <= length};
    return sample;
}

#if IS_MAX  // as ONNX defines it: of the four weighted pixels, and not of their sum
inline vector_t pooled(vector_t a, vector_t b) { return a < b ? b : a; }
#else
#define pooled(a, b) ((a) + (b))
#endif
#if SAMPLES && SAMPLES <= 2
#define SAMPLES_LOOP UNROLL
#else
#define SAMPLES_LOOP ROLLED
#endif

// A region of an image that does not exist gives zero.
inline void evaluate(const Arrays a, const offset_t *at) {
    const global position_t *corners = a.regions + at[AT_REGIONS];
    const offset_t step = a.corner_step;
    const Bin down = bin_of(corners[step], corners[3 * step], a.scale, a.rows_count, a.rows[at[AT_ROWS]], a.height);
    const Bin across = bin_of(corners[0], corners[2 * step], a.scale, a.columns_count, a.columns[at[AT_COLUMNS]], a.width);
    const long given = a.images[at[AT_IMAGES]], image = clamp(given, 0L, a.images_count - 1);
    const offset_t start = at[AT_INPUT] + (offset_t)(image * a.image_step);
    const bool visits_all = down.visited == down.samples && across.visited == across.samples && down.visited && across.visited;
    vector_t total = IS_MAX && visits_all ? -INFINITY : 0;
    SAMPLES_LOOP for (int r = 0; r < (SAMPLES ? SAMPLES : down.visited); r++) {
        const Sample y = sample_of(down, r, a.height, a.row_step);
        SAMPLES_LOOP for (int s = 0; s < (SAMPLES ? SAMPLES : across.visited); s++) {
            const Sample x = sample_of(across, s, a.width, a.column_step);
            vector_t value = 0;
            if (y.exists && x.exists && image == given) {
                value = (1 - y.share) * (1 - x.share) * read_input(a, start + y.low + x.low);
                value = pooled(value, (1 - y.share) * x.share * read_input(a, start + y.low + x.high));
                value = pooled(value, y.share * (1 - x.share) * read_input(a, start + y.high + x.low));
                value = pooled(value, y.share * x.share * read_input(a, start + y.high + x.high));
            }
            total = pooled(total, value);
        }
    }
    write_output(a, at[AT_OUTPUT], IS_MAX ? total : total / (weight_t)fmax(down.samples * across.samples, (position_t)1));
}
