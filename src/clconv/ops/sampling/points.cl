// Interpolates the input at one point for each output, over RANK axes. This is the body of a pointwise map (see
// nest.cl), whose vectors lie along the channels. Where those are too few, the nest leaves them out, and each call
// takes all CHANNELS of them. Otherwise that is 1.
//
// Expects vector_t, weight_t (its element), position_t, RANK, TAPS (1 for the nearest element, 2 for linear and 4 for
// cubic interpolation), IS_ZERO_PADDED, IS_REFLECTED, ALIGNS_CORNERS, HAS_ORIGINS, HAS_MASK, and the lists LENGTHS,
// STEPS and ORIGINS, with an entry for each axis.

// The element that stands for `index` beyond the ends: the nearest, or its mirror image.
inline int inside(int index, int length) {
    if (!IS_REFLECTED || (uint)index < length) return clamp(index, 0, length - 1);
    const int period = max(2 * (length - ALIGNS_CORNERS), 1), gap = !ALIGNS_CORNERS;
    const int place = (index < 0 ? -gap - index : index) % period;
    return place < length ? place : period - gap - place;
}

// The weight of a tap, for a point that lies `share` past an element. The cubic is Keys's, with a = -3/4.
inline weight_t weight_of(int tap, weight_t share) {
    if (TAPS == 2) return tap ? share : 1 - share;
    const weight_t d = tap < 2 ? share + (1 - tap) : (tap - 1) - share;
    return tap == 1 || tap == 2 ? (1.25f * d - 2.25f) * d * d + 1 : ((3.75f - 0.75f * d) * d - 6) * d + 3;
}

// Converts from -1 and 1 at the ends. Two roundings decide a tie for the nearest element as in other implementations.
inline position_t in_elements(position_t given, int length) {
#pragma OPENCL FP_CONTRACT OFF
    return (given + 1) * ((position_t)(length - ALIGNS_CORNERS) * 0.5f) - (ALIGNS_CORNERS ? 0 : 0.5f);
}

inline void evaluate(const Arrays a, const offset_t *at) {
    const int lengths[RANK] = {LENGTHS};
    const offset_t steps[RANK] = {STEPS};
    const position_t origins[RANK] = {ORIGINS};
    offset_t offsets[RANK][TAPS];
    weight_t weights[RANK][TAPS];
    bool exists[RANK][TAPS];
    UNROLL for (int axis = 0; axis < RANK; axis++) {
        const position_t given = a.points[at[AT_POINTS] + axis * (offset_t)a.point_step], far = 1 << 30;
        const position_t wanted = HAS_ORIGINS ? origins[axis] + given : in_elements(given, lengths[axis]);
        const position_t position = wanted > far ? far : wanted > -far ? wanted : -far;
        const int whole = TAPS == 1 ? convert_int_rte(position) : (int)position - (position < (int)position);
        UNROLL for (int tap = 0; tap < TAPS; tap++) {
            const int index = whole + tap - (TAPS == 4);
            exists[axis][tap] = IS_ZERO_PADDED ? (uint)index < lengths[axis] : !isnan(given);
            offsets[axis][tap] = inside(index, lengths[axis]) * steps[axis];
            weights[axis][tap] = weight_of(tap, position - whole);
        }
    }
    vector_t totals[CHANNELS] = {0};
    UNROLL for (int corner = 0; corner < 1 << (RANK * (TAPS / 2)); corner++) {
        offset_t from = at[AT_INPUT];
        weight_t weight = 1;
        bool is_read = true;
        UNROLL for (int axis = 0; axis < RANK; axis++) {
            const int tap = (corner >> ((RANK - 1 - axis) * (TAPS / 2))) % TAPS;
            from += offsets[axis][tap];
            weight *= weights[axis][tap];
            is_read &= exists[axis][tap];
        }
        if (is_read) {
            UNROLL for (int c = 0; c < CHANNELS; c++) {
                const vector_t value = read_input(a, from + c * (offset_t)a.input_channel);
#if TAPS == 1
                totals[c] = value;
#else
                totals[c] += weight * value;
#endif
            }
        }
    }
    UNROLL for (int c = 0; c < CHANNELS; c++) {
#if HAS_MASK
        totals[c] *= read_mask(a, at[AT_MASK]);
#endif
        write_output(a, at[AT_OUTPUT] + c * (offset_t)a.output_channel, totals[c]);
    }
}
