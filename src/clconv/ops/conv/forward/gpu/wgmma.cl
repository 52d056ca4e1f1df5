// The implicit GEMM of gemm.cl by Hopper's wgmma, as a persistent, warp-specialised kernel.
//
// A work-group stays on its multiprocessor and takes tile after tile. Its first warpgroup is the producer, and only
// fetches: input rows by cp.async into one ring buffer, and packed weights by bulk copy into another. Each further
// warpgroup is a consumer, which owns BLOCKS x 64 rows of the tile and multiplies, while the rings already fill for the
// next tile. The two sides synchronise only through the rings' mbarriers.
//
// A stage holds up to 128 bytes of K for each row. If the kernel MULTIPLIES_STAGES, the tensor cores read it as it lies.
// Otherwise input reaches them through registers, so a lane may take its row from anywhere. Where SHARED_TAPS > 1, one
// stage then serves all the taps along a line:
//
//     stage row    0    1    2    3  ...  TILE_M + 1        (three taps, padding 1)
//     pixel       -1    0    1    2  ...  TILE_M            tap s of pixel i is row i + s, or the row of zeros
//
// Expects the macros of tensor_tiles.cl, schedule.cl and prologue.cl, and:
//     INPUT_STAGES, WEIGHT_STAGES           the lengths of the two rings
//     KEEPS_WEIGHTS                         whether the weights are fetched once, and stay for all tiles
//     PACKS_WEIGHTS                         whether the consumers then pack them from the caller's, by pack_tile.cl
//     SHARED_TAPS                           1, or TAPS_W
//     BURST                                 the substeps (32 bytes of K, one wgmma each) that are committed together
//     FETCH_REGISTERS, MULTIPLY_REGISTERS   of a producer's lane and a consumer's, for setmaxnreg
//     multiply_rows, correct_rows           the wgmma itself, and strict float32's correction

#include "tensor_tiles.cl"
#include "schedule.cl"
#include "pack_tile.cl"
#include "prologue.cl"

#define SUBSTEPS (TILE_K / (2 * PER_CHUNK))
#define STAGE_ROWS (TILE_M + (SHARED_TAPS - 1) * DILATION_W)
#define ROW_PASSES ((STAGE_ROWS + 15) / 16)
#define INPUT_BYTES (STAGE_ROWS * 128)
#define WEIGHT_BYTES (PARTS * TILE_N * 128)
#define CONSUMER_WARPS ((THREADS - WARPGROUP) / WARP)
// Whether the two rings advance together, under the input's barriers.
#define IS_ONE_RING (MULTIPLIES_STAGES && !KEEPS_WEIGHTS)
#define NO_TAP 0x80000000u

// Local memory, in bytes from its start.
#define INPUT_AT (WEIGHT_STAGES * WEIGHT_BYTES)
#define ZEROS_AT (INPUT_AT + INPUT_STAGES * INPUT_BYTES)
#define INPUT_BARRIERS_AT (ZEROS_AT + 128)
#define WEIGHT_BARRIERS_AT (INPUT_BARRIERS_AT + INPUT_STAGES * 16)
#define LOCAL_BYTES (WEIGHT_BARRIERS_AT + WEIGHT_STAGES * 16)

// A position in a ring buffer, with the phase to wait for. Each stage has a "full" mbarrier and, 8 bytes after it, an
// "empty" one.
typedef struct { uint stage, phase; } PipelineState;

inline PipelineState next(PipelineState state, int stages) {
    const bool wraps = state.stage == stages - 1;
    const PipelineState following = {wraps ? 0 : state.stage + 1, state.phase ^ wraps};
    return following;
}

inline void await(uint barrier_at, uint phase) {
    uint is_done;
    do asm volatile("{ .reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], %2; selp.u32 %0, 1, 0, p; }"
                    : "=r"(is_done) : "r"(barrier_at), "r"(phase) : "memory");
    while (!is_done);
}

inline void arrive_if(bool condition, uint barrier_at) {
    asm volatile("{ .reg .pred p; setp.ne.u32 p, %1, 0; @p mbarrier.arrive.shared::cta.b64 _, [%0]; }"
                 :: "r"(barrier_at), "r"((uint)condition) : "memory");
}

inline void open_stage(uint barriers_at, int fillers) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" :: "r"(barriers_at), "r"(fillers) : "memory");
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" :: "r"(barriers_at + 8), "r"(CONSUMER_WARPS) : "memory");
}

inline void copy_weights(uint to, const global uchar *from, uint barrier_at) {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" :: "r"(barrier_at), "n"(WEIGHT_BYTES) : "memory");
    asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];"
                 :: "r"(to), "l"(from), "n"(WEIGHT_BYTES), "r"(barrier_at) : "memory");
}

// A bit for each tap that falls inside the input, counting along one axis from `start`.
inline uint taps_inside(int start, int taps, int dilation, int length) {
    uint bits = 0;
    UNROLL for (int tap = 0; tap < taps; tap++) bits |= (uint)((uint)(start + tap * dilation) < (uint)length) << tap;
    return bits;
}

// Brings the prologue's operands for one chunk of a pixel into the L1 cache, so that no consumer waits for the L2 cache.
// A prefetch may be dropped, so this copies a word of each to the row of zeros, which a 1 x 1 layer never reads.
inline void prefetch_prologue(const ConvArgs args, const Prologue prologue, pixel_t pixel, int channel, uint to) {
#if HAS_PROLOGUE
    const int n = VARIES_BY_IMAGE ? locate(args, min(pixel, args.pixels - 1)).n : 0, c = min(channel, IN_C - PER_CHUNK);
    asm volatile("cp.async.ca.shared.global [%0], [%1], 4;" :: "r"(to), "l"(prologue.scale + (n * prologue.scale_n + c)) : "memory");
    if (HAS_SHIFT)
        asm volatile("cp.async.ca.shared.global [%0], [%1], 4;" :: "r"(to), "l"(prologue.shift + (n * prologue.shift_n + c)) : "memory");
#endif
}

// The producer warpgroup's loop.
inline void fetch(const ConvArgs args, const Prologue prologue, const global uchar *weights, pixel_t tiles, uint base, int thread) {
    const int row = thread / 8, chunk = thread % 8;
    const uint slot = base + INPUT_AT + row * 128 + (chunk ^ row % 8) * 16;
    PipelineState input = {0, 1}, weight = {0, 1};  // a new barrier counts as having just finished phase 1
    ROLLED for (pixel_t index = get_group_id(0); index < tiles; index = next_tile(index)) {
        const Work work = work_at(args, index, tiles);
        const Tile tile = work.tile;
        const int first = work.first, last = work.last;
        const global data_t *channels = args.x + tile.group * GATHERED_C;
        const global uchar *filters = weights + WEIGHT_BYTES * SHARED_TAPS
            * ((long)(tile.group * COLUMN_TILES + tile.column_tile) * INPUT_STEPS + first);

        offset_t offsets[ROW_PASSES];
        uint inside[ROW_PASSES];
        UNROLL for (int i = 0; i < ROW_PASSES; i++) {
            const pixel_t lead = SHARED_TAPS > 1 ? args.pad_left : 0;
            const WindowOrigin window = row_at(args, max(tile.row + row + i * 16, lead) - lead);
            offsets[i] = window.offset + (int)lead * IN_BYTES(args.x_w);
            inside[i] = IS_PADDED ? taps_inside(window.h, TAPS_H, DILATION_H, args.in_h) : ~NO_TAP;
            if (IS_PADDED && SHARED_TAPS == 1) inside[i] |= taps_inside(window.w, TAPS_W, DILATION_W, args.in_w) << TAPS_H;
            if (IS_PADDED && IS_VOLUME) inside[i] |= taps_inside(window.d, TAPS_D, DILATION_D, args.in_d) << (TAPS_H + TAPS_W);
            if (tile.row + row + i * 16 >= args.pixels + lead) inside[i] = 0;
        }

        ROLLED for (int step = first; step < last; step++) {
            Tap tap = column_at(args, step * TILE_K + chunk * PER_CHUNK);
            if (SHARED_TAPS > 1) {
                const int channel = step % CHANNEL_BLOCKS * TILE_K + chunk * PER_CHUNK;
                tap = tap_in_line(args, (uint)step / CHANNEL_BLOCKS, 0, channel, channel < GATHERED_C);
            }
#if PHASES
            const uint entry = phase_taps[(uint)step / CHANNEL_BLOCKS], block = (uint)step % CHANNEL_BLOCKS;
            const int channel = block * TILE_K + chunk * PER_CHUNK;
            tap = tap_in_line(args, (entry & 0xFFFF) / TAPS_W, (entry & 0xFFFF) % TAPS_W, channel, channel < GATHERED_C);
            filters = weights + WEIGHT_BYTES
                * ((long)(tile.group * COLUMN_TILES + tile.column_tile) * INPUT_STEPS + (entry >> 16) * CHANNEL_BLOCKS + block);
#endif
            const uint wanted = !tap.exists ? NO_TAP
                : !IS_PADDED ? 1
                : 1u << tap.r | (SHARED_TAPS > 1 ? 0 : 1u << (TAPS_H + tap.s)) | (IS_VOLUME ? 1u << (TAPS_H + TAPS_W + tap.q) : 0);
            const uint barriers_at = base + INPUT_BARRIERS_AT + input.stage * 16;
            await(barriers_at + 8, input.phase);
            if (IS_ONE_RING) {  // the warps take turns, so that none holds the others up
                if (thread == step % 4 * WARP) copy_weights(base + input.stage * WEIGHT_BYTES, filters, barriers_at);
                filters += WEIGHT_BYTES;
            }
            if (SUBSTEPS == 4 || chunk < 2 * SUBSTEPS)
                UNROLL for (int i = 0; i < ROW_PASSES; i++)
                    if (i * 16 + 16 <= STAGE_ROWS || i * 16 + row < STAGE_ROWS)
                        copy_async(slot + input.stage * INPUT_BYTES + i * 16 * 128,
                                   bytes_on(channels, offsets[i] + tap.offset), (inside[i] & wanted) == wanted, true);
            prefetch_prologue(args, prologue, tile.row + row * (TILE_M - 1) / 15, step * TILE_K + chunk * PER_CHUNK,
                              base + ZEROS_AT + thread % WARP * 4);
            asm volatile("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%0];" :: "r"(barriers_at) : "memory");
            input = next(input, INPUT_STAGES);

            if (!IS_ONE_RING && !PACKS_WEIGHTS && thread < 32 && (!KEEPS_WEIGHTS || index == get_group_id(0)))
                ROLLED for (int s = 0; s < SHARED_TAPS; s++, filters += WEIGHT_BYTES) {
                    const uint barriers_at = base + WEIGHT_BARRIERS_AT + weight.stage * 16;
                    await(barriers_at + 8, weight.phase);
                    if (thread == 0) copy_weights(base + weight.stage * WEIGHT_BYTES, filters, barriers_at);
                    sync_warp();
                    weight = next(weight, WEIGHT_STAGES);
                }
        }
    }
    asm volatile("cp.async.wait_all;" ::: "memory");
}

// The first of a consumer warp's rows within the tile.
inline int first_row(int thread) { return thread / WARPGROUP * BLOCKS * 64 + thread / WARP % 4 * FRAGMENT_M; }

#if MULTIPLIES_STAGES
// Adds the products of `steps` steps, each of which starts while the one before still runs.
inline void multiply_steps(float (*acc)[ACCS], const ConvArgs args, const Prologue prologue, Tile tile, int first, int steps,
                           uint base, int thread, PipelineState *input, PipelineState *weight) {
    const uint rows_at = base + INPUT_AT + from_first_lane(thread / WARPGROUP) * BLOCKS * 64 * 128;
    const bool is_leader = thread % WARP == 0;
    uint spent_at = 0;  // the barrier of the stage that was multiplied last
    FENCE_BLOCKS(acc);
    ROLLED do {
        const uint barriers_at = base + INPUT_BARRIERS_AT + input->stage * 16;
        const ulong a = opaque_descriptor(matrix_descriptor(rows_at + input->stage * INPUT_BYTES, 16));
        const ulong b = opaque_descriptor(matrix_descriptor(base + (IS_ONE_RING ? input : weight)->stage * WEIGHT_BYTES, 16));
        if (KEEPS_WEIGHTS && !PACKS_WEIGHTS) await(base + WEIGHT_BARRIERS_AT + weight->stage * 16, 0);
        await(barriers_at, input->phase);
        fence_async_proxy();
        wgmma_fence();
        UNROLL for (int k = 0; k < SUBSTEPS; k++)
            UNROLL for (int block = 0; block < BLOCKS; block++) multiply_rows(acc[block], a + block * 64 * 8 + k * 2, b + k * 2);
        wgmma_commit();
        WGMMA_WAIT(1);
        arrive_if(is_leader && spent_at, spent_at);
        spent_at = barriers_at + 8;
        *input = next(*input, INPUT_STAGES);
        *weight = next(*weight, WEIGHT_STAGES);
    } while (--steps);
    WGMMA_WAIT(0);
    FENCE_BLOCKS(acc);
    arrive_if(is_leader, spent_at);
}
#else
// Starts the substeps from `first` up to `last`, and returns once those started before them have ended. The
// prologue needs the step's first `channel`.
inline void multiply_substeps(float (*acc)[ACCS], const uint *rows_at, ulong matrix, int first, int last,
                              const Prologue prologue, const RowImages *images, int channel, int lane) {
    uint a[2][BLOCKS][4 * PARTS];
    UNROLL for (int k = first; k < last; k++)
        UNROLL for (int block = 0; block < BLOCKS; block++) load_fragment(a[k - first][block], rows_at[block] ^ k * 32);
    UNROLL for (int k = first; k < last; k++)
        UNROLL for (int block = 0; block < BLOCKS; block++) {
            apply_prologue(a[k - first][block], prologue, images[block], channel + k * 2 * PER_CHUNK, lane);
            prepare_fragment(a[k - first][block]);
            UNROLL for (int i = 0; i < 4 * PARTS; i++) a[k - first][block][i] = opaque(a[k - first][block][i]);
        }
    wgmma_fence();
    UNROLL for (int k = first; k < last; k++)
        UNROLL for (int block = 0; block < BLOCKS; block++) {
            multiply_rows(acc[block], a[k - first][block], matrix + k * 2);
            if (IS_STRICT) correct_rows(acc[block], a[k - first][block] + 4, matrix + k * 2 + TILE_N * 8);
        }
    wgmma_commit();
    WGMMA_WAIT(1);
}

// Adds the products of `steps` steps, from the step `first` on.
inline void multiply_steps(float (*acc)[ACCS], const ConvArgs args, const Prologue prologue, Tile tile, int first, int steps,
                           uint base, int thread, PipelineState *input, PipelineState *weight) {
    const int lane = thread % WARP, own_row = first_row(thread) + a_load_row(lane);
    int channel = first * TILE_K;
    uint inside[BLOCKS];
    RowImages images[BLOCKS];
    UNROLL for (int block = 0; block < BLOCKS; block++) {
        const int w = locate(args, tile.row + own_row + block * 64).w;
        inside[block] = SHARED_TAPS > 1 ? taps_inside(w - args.pad_left, TAPS_W, DILATION_W, args.in_w) : 1;
        images[block] = row_images(args, tile.row + first_row(thread) + block * 64, lane);
    }
    uint spent_at = 0;  // the barrier of the weights that were multiplied last
    FENCE_BLOCKS(acc);
    ROLLED do {
        const uint input_barriers_at = base + INPUT_BARRIERS_AT + input->stage * 16;
        await(input_barriers_at, input->phase);
        ROLLED for (int s = 0; s < SHARED_TAPS; s++) {
            const int row = own_row + s * DILATION_W;
            uint rows_at[BLOCKS];
            UNROLL for (int block = 0; block < BLOCKS; block++)
                rows_at[block] = base + (a_load_chunk(lane) ^ row & 7) * 16 + (inside[block] >> s & 1
                    ? INPUT_AT + input->stage * INPUT_BYTES + (row + block * 64) * 128 : ZEROS_AT);
            const uint weight_barriers_at = base + WEIGHT_BARRIERS_AT + weight->stage * 16;
            const ulong matrix = matrix_descriptor(base + weight->stage * WEIGHT_BYTES, 16);
            if (!PACKS_WEIGHTS) await(weight_barriers_at, KEEPS_WEIGHTS ? 0 : weight->phase);
            UNROLL for (int k = 0; k < max(SUBSTEPS, 2 * BURST); k += BURST) {
                multiply_substeps(acc, rows_at, matrix, k, min(k + BURST, SUBSTEPS), prologue, images, channel, lane);
                if (k == 0 && !KEEPS_WEIGHTS) arrive_if(lane == 0 && spent_at, spent_at);
            }
            spent_at = weight_barriers_at + 8;
            *weight = next(*weight, WEIGHT_STAGES);
        }
        arrive_if(lane == 0, input_barriers_at + 8);
        *input = next(*input, INPUT_STAGES);
        channel += TILE_K;
    } while (--steps);
    WGMMA_WAIT(0);
    FENCE_BLOCKS(acc);
    if (!KEEPS_WEIGHTS) arrive_if(lane == 0, spent_at);
}
#endif

// A consumer warpgroup's loop.
inline void multiply(const ConvArgs layer, const Prologue prologue, REDUCTION_PARAMETERS, const global Shift *shifts,
                     pixel_t tiles, uint base, int thread) {
    PipelineState input = {0, 0}, weight = {0, 0};
    ROLLED for (pixel_t index = get_group_id(0); index < tiles; index = next_tile(index)) {
        const Work work = work_at(layer, index, tiles);
        const ConvArgs args = for_phase(layer, shifts, work.phase);
        float acc[BLOCKS][ACCS];
        start_tile(acc, args, work.tile, first_row(thread), 0);
#if IS_STRICT
        // Tensor cores truncate as they add. So strict float32 starts a new sum every few steps, before that shows.
        const int most = max(6 / SHARED_TAPS, 1);
        ROLLED for (int step = work.first; step < work.last; step += most) {
            float part[BLOCKS][ACCS] = {0};
            multiply_steps(part, args, prologue, work.tile, step, min(most, work.last - step), base, thread, &input, &weight);
            UNROLL for (int block = 0; block < BLOCKS; block++)
                UNROLL for (int i = 0; i < ACCS; i++) acc[block][i] += part[block][i];
        }
#else
        if (!HAS_EMPTY_PHASES || work.first < work.last)
            multiply_steps(acc, args, prologue, work.tile, work.first, work.last - work.first, base, thread, &input, &weight);
#endif
        finish_tile(acc, args, work.tile, first_row(thread), 0, partials, arrivals);
    }
}

kernel __attribute__((reqd_work_group_size(THREADS, 1, 1)))
#if PACKS_WEIGHTS
void conv(CONV_PARAMETERS, REDUCTION_PARAMETERS, WEIGHT_PARAMETERS, long tiles PROLOGUE_PARAMETERS) {
    const global uchar *weights = 0;
#else
void conv(CONV_PARAMETERS, REDUCTION_PARAMETERS, const global uchar *weights, long tiles PHASE_PARAMETER PROLOGUE_PARAMETERS) {
#endif
    local uint memory[LOCAL_BYTES / 4] __attribute__((aligned(1024)));
    const uint base = LOCAL_ADDRESS(memory);
    const ConvArgs args = CONV_ARGS;
    const Prologue prologue = PROLOGUE;
    const int thread = get_local_id(0);
    if (thread < 32) memory[ZEROS_AT / 4 + thread] = 0;
    if (thread < INPUT_STAGES) open_stage(base + INPUT_BARRIERS_AT + thread * 16, 128 + IS_ONE_RING);
    if (thread < WEIGHT_STAGES) open_stage(base + WEIGHT_BARRIERS_AT + thread * 16, 1);
    fence_async_proxy();
    barrier(CLK_LOCAL_MEM_FENCE);

    // The producer hands most of its registers to the consumers.
    if (thread < WARPGROUP) {
        asm volatile("//sm_90a setmaxnreg.dec.sync.aligned.u32 %0;" :: "n"(FETCH_REGISTERS) : "memory");
        fetch(args, prologue, weights, tiles, base, thread);
    } else {
        asm volatile("//sm_90a setmaxnreg.inc.sync.aligned.u32 %0;" :: "n"(MULTIPLY_REGISTERS) : "memory");
#if PACKS_WEIGHTS
        const Weights plain = WEIGHTS;
        pack_tile((local uint4 *)memory, plain, tile_at(args, get_group_id(0)), thread - WARPGROUP, THREADS - WARPGROUP);
        fence_async_proxy();
        asm volatile("bar.sync 1, %0;" :: "n"(THREADS - WARPGROUP) : "memory");  // the consumers alone
#endif
        multiply(args, prologue, partials, arrivals, PHASE_SHIFTS, tiles, base, thread - WARPGROUP);
    }
}
