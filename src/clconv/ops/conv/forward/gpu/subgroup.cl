// Direct convolution in registers alone: no local memory and no barrier.
//
// A work-group owns ROWS x COLUMNS output pixels of OWN x THREADS channels. A work-item, or lane, owns OWN of those
// channels, THREADS apart, at every pixel. So all lanes need the same inputs and different weights:
//
//     inputs    SHARERS lanes load a patch between them, and hand each value to all
//     weights   each lane loads its own, from rows of THREADS that lie side by side
//
// A patch is what ROW_TAPS neighbouring taps read, for PATCH_C input channels. Since a whole work-group shares
// its pixels, it does not matter how the driver cuts it into sub-groups.
//
// Expects the sizes named above, SUB_GROUP_ATTRIBUTE and UNROLL_SHARING, and subgroup_intel.cl or subgroup_khronos.cl
// in front.

#include "../../epilogue.cl"

#define TILES ((OUT_C + OWN * THREADS - 1) / (OWN * THREADS))
#define STEPS ((IN_C + PATCH_C - 1) / PATCH_C)
#define TAP_RUNS (TAPS_H * TAPS_W / ROW_TAPS)
#define WORDS (ROW_TAPS * OWN)                      // a lane's weights for one input channel
#define SLOT_STEP (ROW_TAPS > 1 ? STRIDE_W : 1)     // slots of a patch's row from one output to the next
#define SLOTS ((COLUMNS - 1) * SLOT_STEP + ROW_TAPS)
#define PATCH (ROWS * SLOTS * PATCH_C)
#define HELD ((PATCH + SHARERS - 1) / SHARERS)

typedef struct { pixel_t line; int column, group, tile; } Block;
typedef struct { int row, slot, c; } Element;

// A patch is numbered in the input's own order, so that neighbouring lanes load neighbours.
inline int number_of(int row, int slot, int c) {
    return X_CONTIGUOUS ? (row * SLOTS + slot) * PATCH_C + c : (c * ROWS + row) * SLOTS + slot;
}
inline Element element_at(uint number) {
    const uint pixel = X_CONTIGUOUS ? number / PATCH_C : number % (ROWS * SLOTS);
    const Element element = {pixel / SLOTS, pixel % SLOTS, X_CONTIGUOUS ? number % PATCH_C : number / (ROWS * SLOTS)};
    return element;
}

// The start of an output row. Rows count through the whole batch.
inline Pixel line_at(const ConvArgs args, pixel_t line) {
    const pixel_t image = quotient(line, args.out_h, args.h_magic, args.h_shift);
    const Pixel pixel = {(int)image, 0, (int)(line - image * args.out_h), 0};
    return pixel;
}

// Whether an element of the patch for the tap run `run` is in the input, and where.
inline bool find(const ConvArgs args, Block block, int run, Element e, offset_t *offset) {
    const Pixel out = line_at(args, block.line + e.row);
    const uint h = (uint)out.h * STRIDE_H + run / (TAPS_W / ROW_TAPS) * DILATION_H - args.pad_top;
    const uint w = (uint)block.column * STRIDE_W + (uint)e.slot * (STRIDE_W / SLOT_STEP)
                   + run % (TAPS_W / ROW_TAPS) * DILATION_W - args.pad_left;
    const bool exists = out.n < args.batch && h < (uint)args.in_h && w < (uint)args.in_w;
    *offset = exists ? out.n * (offset_t)args.x_n + (int)h * (offset_t)args.x_h + (int)w * (offset_t)args.x_w
                       + (block.group * IN_C + e.c) * (offset_t)args.x_c : 0;
    return exists;
}

inline int channel_of(Block block, int k, int lane) { return (block.tile * OWN + k) * THREADS + lane; }

inline void finish(const ConvArgs args, Block block, int row, int column, int channel, float sum) {
    const Pixel out = line_at(args, block.line + row);
    if (out.n < args.batch && block.column + column < args.out_w && (OUT_C % (OWN * THREADS) == 0 || channel < OUT_C)) {
        const Place first = place_at(args, out.n, out.h, block.column);
        emit1(args, moved(args, first, 0, column), block.group * OUT_C + channel, sum, 1);
    }
}

inline void convolve_together(const ConvArgs args, Block block, const global float *weights, int lane) {
    float acc[ROWS][COLUMNS][OWN];
    UNROLL for (int row = 0; row < ROWS; row++)
        UNROLL for (int column = 0; column < COLUMNS; column++)
            UNROLL for (int k = 0; k < OWN; k++) acc[row][column][k] = 0;

    const uint sharer = get_sub_group_local_id() % SHARERS;
    ROLLED for (int run = 0; run < TAP_RUNS; run++) {
        offset_t offsets[HELD];
        uint present = 0;
        UNROLL for (int i = 0; i < HELD; i++) {
            const uint number = i * SHARERS + sharer;
            present |= (uint)(find(args, block, run, element_at(number), &offsets[i]) && number < PATCH) << i;
        }
        ROLLED for (int first = 0; first < IN_C; first += PATCH_C) {
            const global data_t *channels = args.x + first * args.x_c;
            float held[HELD];
            UNROLL for (int i = 0; i < HELD; i++) {
                const bool is_channel = IN_C % PATCH_C == 0 || first + element_at(i * SHARERS + sharer).c < IN_C;
                held[i] = (present >> i & 1) && is_channel ? load(channels + offsets[i]) : 0;
            }
            UNROLL_SHARING for (int c = 0; c < PATCH_C; c++, weights += WORDS * THREADS) {
                float words[WORDS], inputs[ROWS * SLOTS];
                read_words(words, weights, lane, WORDS);
                UNROLL_SHARING for (int i = 0; i < ROWS * SLOTS; i++) {
                    const uint number = number_of(i / SLOTS, i % SLOTS, c);
                    inputs[i] = from_lane(held[number / SHARERS], number % SHARERS);
                }
                UNROLL for (int s = 0; s < ROW_TAPS; s++)
                    UNROLL for (int row = 0; row < ROWS; row++)
                        UNROLL for (int column = 0; column < COLUMNS; column++)
                            UNROLL for (int k = 0; k < OWN; k++)
                                acc[row][column][k] += inputs[row * SLOTS + column * SLOT_STEP + s] * words[s * OWN + k];
            }
        }
    }
    float biases[OWN];
    UNROLL for (int k = 0; k < OWN; k++) biases[k] = bias1(args, block.group * OUT_C + channel_of(block, k, lane));
    UNROLL_SHARING for (int row = 0; row < ROWS; row++)
        UNROLL_SHARING for (int column = 0; column < COLUMNS; column++)
            UNROLL for (int k = 0; k < OWN; k++)
                finish(args, block, row, column, channel_of(block, k, lane), acc[row][column][k] + biases[k]);
}

// For a sub-group with too few lanes to hold a patch. It is slow, so the tuner picks fewer SHARERS there.
inline void convolve_alone(const ConvArgs args, Block block, const global float *weights, int lane) {
    ROLLED for (int output = 0; output < ROWS * COLUMNS * OWN; output++) {
        const int k = output % OWN, column = output / OWN % COLUMNS, row = output / (OWN * COLUMNS);
        float sum = 0;
        ROLLED for (int tap = 0; tap < TAPS_H * TAPS_W; tap++) {
            const int run = tap / ROW_TAPS, s = tap % ROW_TAPS;
            const Element element = {row, column * SLOT_STEP + s, 0};
            const global float *words = weights + (run * STEPS * PATCH_C * WORDS + s * OWN + k) * THREADS + lane;
            offset_t offset;
            const bool exists = find(args, block, run, element, &offset);
            ROLLED for (int c = 0; c < IN_C; c++)
                sum += (exists ? load(args.x + offset + c * args.x_c) : 0) * words[c * WORDS * THREADS];
        }
        const int channel = channel_of(block, k, lane);
        finish(args, block, row, column, channel, sum + bias1(args, block.group * OUT_C + channel));
    }
}

// `weights` is [group][tile][tap run][input channel][tap of the run][OWN][THREADS].
kernel __attribute__((reqd_work_group_size(THREADS, 1, 1))) SUB_GROUP_ATTRIBUTE
void conv(CONV_PARAMETERS, const global float *restrict weights) {
    const ConvArgs args = CONV_ARGS;
    // Work-groups that read the same pixels are consecutive, so that they share them in the cache.
    const size_t index = get_group_id(0);
    const pixel_t spot = index / (TILES * GROUPS), across = (args.out_w + COLUMNS - 1) / COLUMNS;
    const Block block = {spot / across * ROWS, spot % across * COLUMNS, index / TILES % GROUPS, index % TILES};
    weights += (long)(block.group * TILES + block.tile) * TAP_RUNS * STEPS * PATCH_C * WORDS * THREADS;
    // Every sub-group but the last has the largest size.
    const int lane = get_sub_group_id() * get_max_sub_group_size() + get_sub_group_local_id();
    if (IS_SIZE_FIXED || (get_sub_group_size() >= SHARERS && can_read_words()))
        convolve_together(args, block, weights, lane);
    else
        convolve_alone(args, block, weights, lane);
}
