// Winograd's tiles: where they lie, and the transform of their input. A tile of TILE_D x TILE_H x TILE_W outputs takes
// PRODUCTS products for each pair of channels. With dilation its outputs lie that far apart, which makes its filter a
// dense one.
//
// A filter may be cut into SEGMENTS, each of which has a spectrum of its own. Their products add, as those of channels
// do. A tile of one plane takes each of the filter's planes so, and a long line of taps is cut where one transform would
// round too much. With PHASES above 1, a segment is one phase of that stride along the rows and one along the columns: it
// takes every PHASES-th tap and input.
//
// Expects CAN_READ_IN_PLACE and, from `Tiling.source`, PHASES, FOLDED_PLANES, FOLDED_SEGMENTS, and for each axis:
// `input_along_*`, TILE_*, SEGMENTS_*, REACH_* (the inputs that a tile reads through all segments), and a segment's
// SEGMENT_TAPS_*, WINDOW_* and PRODUCTS_*.

#pragma once
#include "stage.cl"

#define PRODUCTS (PRODUCTS_D * PRODUCTS_H * PRODUCTS_W)
#define PRODUCT(q, i, j) (((j) * PRODUCTS_H + (i)) * PRODUCTS_D + (q))
#define SEGMENTS (SEGMENTS_D * SEGMENTS_H * SEGMENTS_W)
// Where a segment's first tap lies. The last segment of a long line overlaps the one before, so that it ends with the line.
#define SEGMENT_PLANE(s) ((s) / (SEGMENTS_H * SEGMENTS_W))
#define SEGMENT_ROW(s) ((s) / SEGMENTS_W % SEGMENTS_H)
#define SEGMENT_COLUMN(s) (PHASES > 1 ? (s) % PHASES : min((s) % SEGMENTS_W * SEGMENT_TAPS_W, TAPS_W - SEGMENT_TAPS_W))

// How many tiles cover each axis: for one phase of the dilation, and for all. A row has so many `phases`.
typedef struct { uint deep_phase, down_phase, across_phase, deep, down, across, phases; } Grid;

inline Grid grid_of(const ConvArgs args) {
    const uint deep = CEIL_DIV(CEIL_DIV((uint)args.out_d, DILATION_D), TILE_D);
    const uint down = CEIL_DIV(CEIL_DIV((uint)args.out_h, DILATION_H), TILE_H);
    const uint across = CEIL_DIV(CEIL_DIV((uint)args.out_w, DILATION_W), TILE_W);
    const uint phases = min(args.out_w, DILATION_W);
    const Grid grid = {deep, down, across, deep * min(args.out_d, DILATION_D), down * min(args.out_h, DILATION_H), across * phases, phases};
    return grid;
}

// A tile's first output, and how many tiles from this one on continue each other along the row.
typedef struct { int n, in_line; long d, h, w; } Tile;

inline long first_output(uint index, uint in_phase, int tile, int dilation) {
    const uint phase = dilation > 1 ? index / in_phase : 0;
    return phase + (long)(index - phase * in_phase) * tile * dilation;
}

// Along a row, tiles that are read in place take the phases of a dilation in turn, so that memory is read in order and
// once. Staged tiles keep to one phase, since they share a copy.
#define PHASES_ALTERNATE (DILATION_W > 1 && CAN_READ_IN_PLACE)

// The tile at these coordinates of the grid.
inline Tile tile_in(const Grid grid, int n, uint deep, uint down, uint across) {
    Tile tile = {n, grid.across_phase - (DILATION_W > 1 ? across % grid.across_phase : across),
                 first_output(deep, grid.deep_phase, TILE_D, DILATION_D), first_output(down, grid.down_phase, TILE_H, DILATION_H),
                 first_output(across, grid.across_phase, TILE_W, DILATION_W)};
    if (PHASES_ALTERNATE) tile.in_line = 1, tile.w = across % grid.phases + (long)(across / grid.phases) * TILE_W * DILATION_W;
    return tile;
}

// How many of a tile's outputs exist along one axis. It may be none, in the last phases of a dilation.
inline int outputs_from(long first, int size, int tile, int dilation) { return min(CEIL_DIV(size - first, dilation), (long)tile); }

inline Place place_of_tile(const ConvArgs args, const Tile tile) {
    const Pixel pixel = {tile.n, tile.d, tile.h, tile.w};
    return place_of(args, pixel);
}

// The input of `count` tiles that continue each other along the row.
inline Region region_of(const ConvArgs args, const Tile tile, int count, int channel, int channels) {
    const Region window = {tile.n, channel, channels,
                           tile.d * STRIDE_D - args.pad_front, tile.h * STRIDE_H - args.pad_top, tile.w * STRIDE_W - args.pad_left,
                           REACH_D, REACH_H, REACH_W + (count - 1) * TILE_W * STRIDE_W};
    return window;
}

// A tile's window, with its STAGED_C `channels` adjacent: in the input, or in a staged copy.
typedef struct { const global acc_t *corner; int channels; long plane_pitch, row_pitch, column_pitch; } Window;

inline const global acc_t *pixel_in(const Window window, int plane, int row, int column) {
    return window.corner + plane * window.plane_pitch + row * window.row_pitch + column * window.column_pitch;
}

// The window of the first of a region's tiles. A region that cannot be read in place is copied to `staged`.
inline Window open_window(const ConvArgs args, const Region region, global acc_t *staged) {
    if (CAN_READ_IN_PLACE && region.front >= 0 && region.front + PLANE_AT(REACH_D - 1L) < args.in_d
        && region.top >= 0 && region.top + ROW_AT(REACH_H - 1L) < args.in_h
        && region.left >= 0 && region.left + COLUMN_AT(region.columns - 1L) < args.in_w) {
        const Window window = {(const global acc_t *)corner_of(args, region), STAGED_C,
                               DILATION_D * args.x_d, DILATION_H * args.x_h, DILATION_W * args.x_w};
        return window;
    }
    const Window window = {staged, STAGED_C, (long)REACH_H * region.columns * STAGED_C, (long)region.columns * STAGED_C, STAGED_C};
    stage(args, region, staged, window.plane_pitch, window.row_pitch);
    return window;
}

inline void move_to_next_tile(Window *window) { window->corner += TILE_W * STRIDE_W * window->column_pitch; }

// Whether each lane's number is at least `first`.
#define FROM_LANE(first) (lane_numbers() >= (acc_t)(first))
inline vector lane_numbers(void) {
    acc_t lanes[LANES];
    UNROLL for (int i = 0; i < LANES; i++) lanes[i] = i;
    return read_vector(lanes);
}

// One vector of a pixel's channels. Where they are few, the same pixel of the next FOLDED_PLANES - 1 planes follows them,
// so that one transform serves that many segments.
inline vector read_folded(const Window window, const global acc_t *pixel) {
    vector values = read_vector(pixel);
    UNROLL for (int q = 1; q < FOLDED_PLANES; q++)
        values = select(values, read_vector(pixel + q * (window.plane_pitch - window.channels)), FROM_LANE(q * window.channels));
    return values;
}

// One vector of a segment's window. A phase that is a tap short has a last input that no output reads. A zero takes its
// place, lest a NaN there spoil the tile. The next phase of the row may lie in the same vector, beyond the channels.
inline vector read_segment(const Window window, int segment, int plane, int row, int column) {
    const vector values = read_folded(window, pixel_in(window, plane, row * PHASES, column * PHASES));
    if (TAPS_H % PHASES && row == WINDOW_H - 1 && SEGMENT_ROW(segment)) return (vector)0;
    if (TAPS_W % PHASES && column == WINDOW_W - 1) return select(values, (vector)0, FROM_LANE(SEGMENT_COLUMN(segment) ? 0 : window.channels));
    return values;
}

// Writes one vector of channels of a segment's spectrum.
inline void transform_vector(const Window window, int segment, global acc_t *to, long product_pitch) {
    vector halfway[WINDOW_H][PRODUCTS_W][PRODUCTS_D];
    ROLLED for (int i = 0; i < WINDOW_H; i++) {
        vector lines[WINDOW_D][PRODUCTS_W];
        UNROLL for (int q = 0; q < WINDOW_D; q++) {
            vector row[WINDOW_W];
            UNROLL for (int j = 0; j < WINDOW_W; j++) row[j] = read_segment(window, segment, q, i, j);
            input_along_w(row, lines[q]);
        }
        UNROLL for (int j = 0; j < PRODUCTS_W; j++) {
            vector pillar[WINDOW_D];
            UNROLL for (int q = 0; q < WINDOW_D; q++) pillar[q] = lines[q][j];
            input_along_d(pillar, halfway[i][j]);
        }
    }
    ROLLED for (int j = 0; j < PRODUCTS_W; j++)
        ROLLED for (int q = 0; q < PRODUCTS_D; q++) {
            vector column[WINDOW_H], spectrum[PRODUCTS_H];
            UNROLL for (int i = 0; i < WINDOW_H; i++) column[i] = halfway[i][j][q];
            input_along_h(column, spectrum);
            UNROLL for (int i = 0; i < PRODUCTS_H; i++) write_vector(spectrum[i], to + PRODUCT(q, i, j) * product_pitch);
        }
}

// Writes a tile's spectra as [product][segment][STAGED_C channels]. With fewer channels than a vector has lanes, loads
// and stores pass their ends: the buffers have room for that, and each segment overwrites the excess of the one before.
inline void transform_window(const Window window, int channels, global acc_t *to, long product_pitch) {
    ROLLED for (int segment = 0; segment < SEGMENTS; segment += FOLDED_SEGMENTS)
        ROLLED for (int next = 0; next < channels; next += LANES) {
            const int c = window.channels < LANES ? 0 : min(next, window.channels - LANES);  // the last vector overlaps the one before
            Window own = window;
            own.corner = pixel_in(window, SEGMENT_PLANE(segment), SEGMENT_ROW(segment), SEGMENT_COLUMN(segment)) + c;
            transform_vector(own, segment, to + (long)segment * window.channels + c, product_pitch);
        }
}
