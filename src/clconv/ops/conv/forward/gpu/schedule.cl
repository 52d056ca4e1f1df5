// Which tiles a persistent work-group of wgmma.cl takes, and which steps of K each has.
//
// With PHASES, one launch runs all the phases of a transposed convolution. The layer that the kernel is given then has
// the outputs of the first phase, and a window that spans those of all. A phase takes some of that window's taps, and
// stores its outputs a fixed distance from the first phase's. Tiles go phase by phase, those with the most taps first.
//
// Expects INPUT_STEPS, the steps of all of K; PHASES, or 0; HAS_EMPTY_PHASES, whether some have no tap; and the values
// for the two tables below.

#pragma once
#include "gemm.cl"

#define CHANNEL_BLOCKS ((GATHERED_C + TILE_K - 1) / TILE_K)

typedef struct { Tile tile; int first, last, phase; } Work;
// From the first phase's outputs and residuals to another's, in elements.
typedef struct { long y, z; } Shift;

#if PHASES
#define PHASE_PARAMETER , const global Shift *shifts
#define PHASE_SHIFTS shifts

// The taps, phase after phase: each one's index in the window and, in the upper half, among the weights.
constant uint phase_taps[] = {PHASE_TAPS};
constant int phase_starts[] = {PHASE_STARTS};

// Work-groups take the tiles in a snake, so that those with the longest tiles of one round get the shortest of the next.
inline pixel_t next_tile(pixel_t index) {
    const uint groups = get_num_groups(0);
    return (index / groups + 1) * 2 * groups - 1 - index;
}

inline Work work_at(const ConvArgs args, pixel_t index, pixel_t tiles) {
    const uint phase = index / (tiles / PHASES);
    const Work work = {tile_at(args, index - phase * (tiles / PHASES)), phase_starts[phase] * CHANNEL_BLOCKS,
                       phase_starts[phase + 1] * CHANNEL_BLOCKS, phase};
    return work;
}
#else
#define PHASE_PARAMETER
#define PHASE_SHIFTS 0

inline pixel_t next_tile(pixel_t index) { return index + get_num_groups(0); }

inline Work work_at(const ConvArgs args, pixel_t index, pixel_t tiles) {
    const Tile tile = tile_at(args, index);
    const Work work = {tile, first_step(tile.split, INPUT_STEPS), first_step(tile.split + 1, INPUT_STEPS), 0};
    return work;
}
#endif

inline ConvArgs for_phase(ConvArgs args, const global Shift *shifts, int phase) {
    if (PHASES) args.y += shifts[phase].y, args.z += shifts[phase].z;
    return args;
}
