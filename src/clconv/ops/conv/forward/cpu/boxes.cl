// Boxes: the blocks of output pixels into which the CPU's kernels cut a layer. In an image, a box has one plane.

#pragma once
#include "../../epilogue.cl"
#include "../../../common/cpu/workers.cl"

// A box's first pixel, and its size.
typedef struct { int n, d, h, w, images, planes, rows, columns; } Box;

#define BOX_PARAMETERS int box_images, int box_planes, int box_rows, int box_columns
#define BOX_IN(whole, index) box_in(whole, index, box_images, box_planes, box_rows, box_columns)
#define BOX_AT(args, index) BOX_IN(whole_output(args), index)

inline Box whole_output(const ConvArgs args) {
    const Box whole = {0, 0, 0, 0, args.batch, args.out_d, args.out_h, args.out_w};
    return whole;
}

// One of the boxes of the given size that cover `whole`. Those at its far edges are smaller.
inline Box box_in(const Box whole, uint index, int images, int planes, int rows, int columns) {
    const uint across = CEIL_DIV((uint)whole.columns, columns), down = CEIL_DIV((uint)whole.rows, rows);
    const uint deep = IS_VOLUME ? CEIL_DIV((uint)whole.planes, planes) : 1, layer = index / across / down;
    const int n = layer / deep * images, d = layer % deep * planes, h = index / across % down * rows, w = index % across * columns;
    const Box box = {n, d, h, w, min(images, whole.images - n), IS_VOLUME ? min(planes, whole.planes - d) : 1,
                     min(rows, whole.rows - h), min(columns, whole.columns - w)};
    return box;
}

// The addresses of a box's pixel, by its distance from the box's first.
inline Place place_in(const ConvArgs args, const Box box, int n, int d, int h, int w) {
    const Pixel pixel = {box.n + n, box.d + d, box.h + h, box.w + w};
    return place_of(args, pixel);
}
