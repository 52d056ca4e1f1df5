// Direct convolution with register blocking. A task is a box of output pixels and a chunk of one group's output
// channels.
//
// The box's input is read in place or, with IS_STAGED, from a staged copy. The microkernel takes PIXELS pixels,
// whatever rows they lie in, and one block of VECTORS vectors of output channels, with all those accumulators in
// registers. A pixel's window is TAP_LINES x RUNS_W runs of RUN neighbouring values.
//
// With ALONG_K, which suits very few output channels, vectors run along K instead: each holds LANES partial sums of one
// channel.
//
// With IS_SLICED, a pointwise layer whose K would not stay in L2 takes it in equal slices, as a blocked GEMM does.
//
// A run is some groups of four steps, then ODD_STEPS more, and then ODD_VALUES that do not fill a step.
//
// Expects the macros named above, MAX_BOX_PIXELS, and EPILOGUE_IS_SHORT; PAIR_LANES, twice LANES for `emit_pair`, or 0;
// and SUM_STEPS: the steps in one block of a long sum, or 0. IN_C and OUT_C may be `Counts`, so HAS_BLOCKS says whether
// there is more than one block.

#include "stage.cl"

#define BLOCK (ALONG_K ? VECTORS : VECTORS * LANES)
#define BLOCKS (HAS_BLOCKS ? CEIL_DIV(OUT_C, BLOCK) : 1)
#define RUN (IN_C * (TAPS_W / RUNS_W))
#define STEP (ALONG_K ? LANES : 1)
#define PANEL ((long)TAP_LINES * RUNS_W * CEIL_DIV(RUN, STEP) * VECTORS)  // the weights of one block
#define EACH_ACC UNROLL for (int p = 0; p < PIXELS; p++) UNROLL for (int v = 0; v < VECTORS; v++)

typedef struct { const global acc_t *window; Place place; } Site;

// The distances in the input that is read, between images, between output pixels, and between taps.
typedef struct { long image, plane, row, column, tap_d, tap_h, tap_w; } Pitches;

// A software prefetch stream: the next address, and the bytes by which it advances.
typedef struct { const global char *next; long step; } Stream;

inline void advance(Stream *stream) {
    fetch_soon(stream->next);
    stream->next += stream->step;
}

inline vector factor(const global acc_t *p, int count) {
    if (!ALONG_K) return (vector)*p;
    if (count == LANES) return read_vector(p);
    acc_t values[LANES];
    UNROLL for (int i = 0; i < LANES; i++) values[i] = i < count ? p[i] : 0;
    return read_vector(values);
}

inline void add_step(vector acc[PIXELS][VECTORS], const global acc_t *runs[PIXELS], long at, const global vector *weights, int count) {
    vector filters[VECTORS];
    UNROLL for (int v = 0; v < VECTORS; v++) filters[v] = weights[v];
    UNROLL for (int p = 0; p < PIXELS; p++) {
        const vector value = factor(runs[p] + at, count);
        UNROLL for (int v = 0; v < VECTORS; v++) acc[p][v] += value * filters[v];
    }
}

// The microkernel. Every fourth step prefetches a line of input and a line of weights, which spreads the memory traffic
// evenly. Where there are several `slices`, each is a multiple of four steps.
inline void multiply(const ConvArgs args, vector acc[PIXELS][VECTORS], const Site *sites, int slice, int slices,
                     const Pitches pitches, const global vector *weights, Stream *inputs, Stream *filters) {
    const int run_steps = RUN / STEP / slices;
    const global acc_t *runs[PIXELS];
    UNROLL for (int p = 0; p < PIXELS; p++) runs[p] = sites[p].window + slice * run_steps;
    volatile vector totals[PIXELS][VECTORS];  // stays out of the registers
    int pending = 0;
    if (SUM_STEPS) EACH_ACC totals[p][v] = 0;
    ROLLED for (int q = 0; q < TAPS_D; q++) ROLLED for (int r = 0; r < TAPS_H; r++)
        ROLLED for (int s = 0; s < RUNS_W; s++) {
            long at = q * pitches.tap_d + r * pitches.tap_h + s * pitches.tap_w;
            ROLLED for (int left = run_steps; left > 0;) {
                const int steps = SUM_STEPS ? min(left, SUM_STEPS) : run_steps;
                ROLLED for (int i = 0; MOSTLY(i < steps / 4); i++) {
                    if (!IS_STAGED && !IS_SLICED) advance(inputs);
                    if (HAS_BLOCKS) advance(filters);
                    UNROLL for (int j = 0; j < 4; j++, at += STEP, weights += VECTORS) add_step(acc, runs, at, weights, STEP);
                }
                left -= steps;
                if (!left)  // SUM_STEPS is a multiple of 4
                    UNROLL for (int j = 0; j < 3; j++)
                        if (j < ODD_STEPS) add_step(acc, runs, at, weights, STEP), at += STEP, weights += VECTORS;
                // A long sum goes in blocks, which keeps its rounding error from growing with it.
                if (SUM_STEPS && (pending += steps) >= SUM_STEPS) {
                    EACH_ACC totals[p][v] += acc[p][v], acc[p][v] = 0;
                    pending = 0;
                }
            }
            if (ODD_VALUES) {
                add_step(acc, runs, at, weights, ODD_VALUES);
                weights += VECTORS;
            }
        }
    if (SUM_STEPS) EACH_ACC acc[p][v] += totals[p][v];
}

#if PAIR_LANES
// `emit` for two pixels. An activation such as GELU is one long chain of dependent instructions, which leaves most of a
// core idle. A vector of twice the width interleaves two chains.
#define PAIR(name) JOIN(name, PAIR_LANES)
inline void emit_pair(const ConvArgs args, const Place at[2], int channel, vector first, vector second, int count) {
    vector z[2];
    UNROLL for (int i = 0; i < 2; i++) z[i] = HAS_RESIDUAL ? WIDE(get_some)(at[i].z + channel * args.z_c, args.z_c, Z_LANES, count) : 0;
    const vector slope = CHANNEL_OPERANDS > 0 ? WIDE(load_operand)(args.slopes + channel) : 0;
    const vector shift = CHANNEL_OPERANDS > 1 ? WIDE(load_operand)(args.slopes + OPERAND_PITCH + channel) : 0;
    PAIR(acc) both = (PAIR(acc))(first, second), residuals = (PAIR(acc))(z[0], z[1]);
    if (HAS_RESIDUAL && !RESIDUAL_IS_LATE) both += RESIDUAL_IS_SCALED ? residuals * (PAIR(acc))(shift, shift) : residuals;
    both = PAIR(epilogue)(both, (PAIR(acc))(slope, slope), (PAIR(acc))(shift, shift), residuals);
    UNROLL for (int i = 0; i < 2; i++) WIDE(put_some)(i ? both.hi : both.lo, at[i].y + channel * args.y_c, args.y_c, Y_LANES, count);
}
#endif

// Stores the first `pixels` by `channels` of the accumulators.
inline void finish(const ConvArgs args, vector acc[PIXELS][VECTORS], const Site *sites, int pixels, int channel, int channels) {
    if (!ALONG_K && EPILOGUE_IS_SHORT && pixels >= PIXELS && channels >= BLOCK) {
        UNROLL for (int p = 0; p < PIXELS; p++) {
            const Place place = sites[p].place;
            UNROLL for (int v = 0; v < VECTORS; v++) WIDE(emit)(args, place, channel + v * LANES, acc[p][v], LANES);
        }
        return;
    }
    vector kept[PIXELS][VECTORS];  // a rolled loop over `acc` itself would keep them out of registers
    EACH_ACC kept[p][v] = acc[p][v];
#if PAIR_LANES
    ROLLED for (int p = 0; p < min(pixels, PIXELS); p += 2) {
        const int other = min(p + 1, min(pixels, PIXELS) - 1);
        const Place at[2] = {sites[p].place, sites[other].place};
        ROLLED for (int v = 0, k = 0; k < min(channels, BLOCK); v++, k += LANES)
            emit_pair(args, at, channel + k, kept[p][v], kept[other][v], OUT_C % LANES ? channels - k : LANES);
    }
#else
    ROLLED for (int p = 0; p < min(pixels, PIXELS); p++)
        ROLLED for (int v = 0, k = 0; k < min(channels, BLOCK); v++, k += BLOCK / VECTORS) {
            if (ALONG_K) emit1(args, sites[p].place, channel + k, WIDE(total)(kept[p][v]) + bias1(args, channel + k), 1);
            else WIDE(emit)(args, sites[p].place, channel + k, kept[p][v], OUT_C % LANES ? channels - k : LANES);
        }
#endif
}

// Fills `sites` for a box, and returns how many pixels it has. The last is repeated to fill a tile.
inline int prepare(const ConvArgs args, const Box box, int group, const Pitches pitches, global acc_t *slab, Site *sites) {
    const global acc_t *corner = IS_STAGED ? slab : (const global acc_t *)args.x + group * IN_C
        + box.n * pitches.image + box.d * pitches.plane + box.h * pitches.row + box.w * pitches.column;
    int count = 0;
    ROLLED for (int n = 0; n < box.images; n++) {
        if (IS_STAGED)
            stage(args, box_window(args, box, n, group * IN_C, IN_C), slab + n * pitches.image, pitches.plane / PLANE_STEP,
                  pitches.row / ROW_STEP);
        ROLLED for (int d = 0; d < box.planes; d++) ROLLED for (int h = 0; h < box.rows; h++) {
            Site site = {corner + n * pitches.image + d * pitches.plane + h * pitches.row, place_in(args, box, n, d, h, 0)};
            ROLLED for (int w = 0; w < box.columns; w++) {
                sites[count].window = site.window;
                sites[count].place.y = site.place.y;
                if (HAS_RESIDUAL) sites[count].place.z = site.place.z;
                count++;
                site.window += pitches.column, site.place.y += args.y_w, site.place.z += args.z_w;
            }
        }
    }
    ROLLED for (int i = count; i % PIXELS; i++) sites[i].window = sites[count - 1].window;
    return count;
}

// Prefetches one block of the output and of the residual, two tiles ahead of `at`. Where they are written in order, the
// processor does that itself.
inline void expect_outputs(const ConvArgs args, const Place at, int channel) {
    if (Y_CONTIGUOUS && (HAS_BLOCKS || IS_VOLUME || args.y_w != GROUPS * OUT_C))
        UNROLL for (int p = 2 * PIXELS; p < 3 * PIXELS; p++) UNROLL for (int k = 0; k < BLOCK; k += LINE) {
            fetch_soon(at.y + p * args.y_w + channel + k);
            if (HAS_RESIDUAL && Z_LANES > 1) fetch_soon(at.z + p * args.z_w + channel + k);
        }
}

// A task of the blocks from `first` to `end`, slice by slice. One slice of the box's input stays in L2 for all of them.
// `sums` holds the accumulators between slices.
inline void run_in_slices(const ConvArgs args, const Site *sites, int pixels, const Pitches pitches, const global vector *panels,
                          int group, int first, int end, int slices, global vector *sums) {
    const int tiles = CEIL_DIV(pixels, PIXELS);
    ROLLED for (int slice = 0; slice < slices; slice++)
        ROLLED for (int block = first; block < end; block++) {
            const int channel = group * OUT_C + block * BLOCK;
            const global vector *weights = panels + (block - first) * PANEL + slice * (PANEL / slices);
            const global vector *next = block + 1 < end ? weights + PANEL
                : slice + 1 < slices ? panels + (slice + 1) * (PANEL / slices) : panels + (end - first) * PANEL;
            Stream filters = {(const global char *)next, min(CEIL_DIV(4 * VECTORS * (int)sizeof(vector), tiles), LINE_BYTES)};
            global vector *kept = sums + (block - first) * tiles * PIXELS * VECTORS;
            ROLLED for (int pixel = 0; pixel < pixels; pixel += PIXELS, kept += PIXELS * VECTORS) {
                if (slice == slices - 1) expect_outputs(args, sites[pixel].place, channel);
                if (!slice) EACH_ACC kept[p * VECTORS + v] = WIDE(bias)(args, channel + v * LANES);
                vector acc[PIXELS][VECTORS];
                EACH_ACC acc[p][v] = 0;
                multiply(args, acc, sites + pixel, slice, slices, pitches, weights, 0, &filters);
                EACH_ACC kept[p * VECTORS + v] = acc[p][v] += kept[p * VECTORS + v];
                if (slice == slices - 1) finish(args, acc, sites + pixel, pixels - pixel, channel, OUT_C - block * BLOCK);
            }
        }
}

WORKER conv(CONV_PARAMETERS, WORKER_PARAMETERS, BOX_PARAMETERS, const global vector *weights, int chunk_blocks,
            int slices, long image_pitch, long plane_pitch, long row_pitch) {
    const ConvArgs args = CONV_ARGS;
    const Pitches staged = {image_pitch, PLANE_STEP * plane_pitch, ROW_STEP * row_pitch, (long)COLUMN_STEP * IN_C,
                            TAP_STEP_D * plane_pitch, TAP_STEP_H * row_pitch, (long)TAP_STEP_W * IN_C};
    const Pitches in_place = {args.x_n, STRIDE_D * args.x_d, STRIDE_H * args.x_h, STRIDE_W * args.x_w,
                              DILATION_D * args.x_d, DILATION_H * args.x_h, DILATION_W * args.x_w};
    const Pitches pitches = IS_STAGED ? staged : in_place;
    const uint chunks = CEIL_DIV(BLOCKS, chunk_blocks);
    Site sites[MAX_BOX_PIXELS + PIXELS];
    uint prepared = UINT_MAX;
    int pixels = 0;
    FOR_EACH_TASK(task) {
        const uint part = task / chunks;
        const int group = part % GROUPS, first = task % chunks * chunk_blocks, end = min(first + chunk_blocks, BLOCKS);
        if (part != prepared) pixels = prepare(args, BOX_AT(args, part / GROUPS), group, pitches, OWN_SLAB, sites);
        prepared = part;
        const global vector *panels = weights + ((long)group * BLOCKS + first) * PANEL;
        if (IS_SLICED) {
            run_in_slices(args, sites, pixels, pitches, panels, group, first, end, slices, (global vector *)OWN_SLAB);
            continue;
        }
        // Prefetch the next chunk's weights during this chunk, and the input two tiles ahead during this tile.
        const int tiles = CEIL_DIV(pixels, PIXELS), quad = 4 * STEP * sizeof(acc_t);
        Stream filters = {(const global char *)(panels + (end - first) * PANEL), min(CEIL_DIV(quad * BLOCK, tiles), LINE_BYTES)};
        Stream inputs = {0, min(CEIL_DIV(quad * PIXELS, end - first), LINE_BYTES)};
        ROLLED for (int pixel = 0; pixel < pixels; pixel += PIXELS) {
            inputs.next = (const global char *)(sites[pixel].window + 2 * PIXELS * pitches.column
                                                + (TAPS_D - 1) * pitches.tap_d + (TAPS_H - 1) * pitches.tap_h);
            ROLLED for (int block = first; block < end; block++) {
                const int channel = group * OUT_C + block * BLOCK;
                expect_outputs(args, sites[pixel].place, channel);
                vector acc[PIXELS][VECTORS];
                EACH_ACC acc[p][v] = ALONG_K ? (vector)0 : WIDE(bias)(args, channel + v * LANES);
                multiply(args, acc, sites + pixel, 0, 1, pitches, panels + (block - first) * PANEL, &inputs, &filters);
                finish(args, acc, sites + pixel, pixels - pixel, channel, OUT_C - block * BLOCK);
            }
        }
    }
}
