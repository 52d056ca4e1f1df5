// Precomputes batch normalisation's coefficients, as four rows of `pitch` terms: mean, scale, bias and slope. A row
// repeats the channels until it is full, so that a vector may run from one pixel's channels into the next one's. A
// work-item owns one column. Expects data_t, acc_t and `load`.

#define VECTOR(name) const global data_t *name, long name##_offset, long name##_step
#define AT(name) load(name + name##_offset + channel * name##_step)

kernel void terms(global acc_t *terms, VECTOR(mean), VECTOR(variance), VECTOR(weight), VECTOR(bias),
                  const global acc_t *slopes, int has_weight, int has_bias, long slope_count,
                  long channels, long pitch, acc_t eps) {
    const long column = get_global_id(0), channel = column % channels;
    if (column >= pitch) return;
    terms[column] = AT(mean);
    terms[pitch + column] = (has_weight ? AT(weight) : 1) / sqrt(AT(variance) + eps);
    terms[2 * pitch + column] = has_bias ? AT(bias) : 0;
    terms[3 * pitch + column] = slopes[channel % slope_count];
}
