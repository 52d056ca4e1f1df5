// A 1 x 1 layer's prologue, applied to the 16-bit fragments of A on their way from local memory to the tensor cores.
// A lane's four words are two pairs of channels, eight apart, in two rows (see fragments.cl).
//
// Expects HAS_PROLOGUE, and with it, from `prologue.fused`:
//     scale_t, shift_t, LOAD_SCALE, LOAD_SHIFT   the operands' types, and their loads of two neighbours as a float2
//     HAS_SHIFT, VARIES_BY_IMAGE
//     PROLOGUE_ACTIVATION                        an expression in the float `x`

#pragma once
#include "../../../common/matrix/fragments.cl"
#include "gemm.cl"

// The images that a lane's upper and lower row lie in.
typedef struct { int n[2]; } RowImages;

#if HAS_PROLOGUE
#if HAS_SHIFT
#define SHIFT_PARAMETERS , const global shift_t *shift, long shift_offset, int shift_n
#define SHIFT_FIELDS shift + shift_offset, shift_n
#else
#define SHIFT_PARAMETERS
#define SHIFT_FIELDS 0, 0
#endif
#define PROLOGUE_PARAMETERS , const global scale_t *scale, long scale_offset, int scale_n SHIFT_PARAMETERS
#define PROLOGUE {scale + scale_offset, scale_n, SHIFT_FIELDS}

typedef struct { const global scale_t *scale; int scale_n; const global shift_t *shift; int shift_n; } Prologue;

// `row` is the first of the fragment's 16.
inline RowImages row_images(const ConvArgs args, pixel_t row, uint lane) {
    RowImages images = {{0, 0}};
    if (VARIES_BY_IMAGE)
        UNROLL for (int lower = 0; lower < 2; lower++)
            images.n[lower] = locate(args, min(row + acc_row(lane, acc_index(lower, 0)), args.pixels - 1)).n;
    return images;
}

inline float prologue_activation(float x) { return PROLOGUE_ACTIVATION; }

// `channel` is the first of the fragment's 16. Those past the last take its operands, and meet weights of zero.
inline void apply_prologue(uint *a, const Prologue prologue, RowImages images, int channel, uint lane) {
    UNROLL for (int i = 0; i < 4; i++) {
        const int own = channel + i / 2 * 8 + operand_word(lane) * 2, c = IN_C % TILE_K ? min(own, IN_C - 2) : own;
        const int n = images.n[i % 2];
        const float2 scale = LOAD_SCALE(prologue.scale + (n * prologue.scale_n + c)), x = FROM_RAW2(a[i]);
        const float2 y = HAS_SHIFT ? fma(x, scale, LOAD_SHIFT(prologue.shift + (n * prologue.shift_n + c))) : x * scale;
        a[i] = TO_RAW2((float2)(prologue_activation(y.x), prologue_activation(y.y)));
    }
}
#else
#define PROLOGUE_PARAMETERS
#define PROLOGUE {0}

typedef struct { int unused; } Prologue;

inline RowImages row_images(const ConvArgs args, pixel_t row, uint lane) {
    const RowImages images = {{0, 0}};
    return images;
}

inline void apply_prologue(uint *a, const Prologue prologue, RowImages images, int channel, uint lane) {}
#endif
