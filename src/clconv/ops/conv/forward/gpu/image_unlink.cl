// Copies the image that a layer has written for the next one to the layer's own output, so that it can be checked.
// A work-item owns one texel. Expects the definitions of `kernel_params`.

kernel void from_image(CONV_PARAMETERS, read_only image2d_t texels) {
    const ConvArgs args = CONV_ARGS;
    const int slices = (GROUPS * OUT_C + 3) / 4, slice = get_global_id(0) % slices;
    const pixel_t index = get_global_id(0) / slices;
    if (index >= args.pixels) return;
    const Pixel pixel = locate(args, index);
    const sampler_t sampler = CLK_NORMALIZED_COORDS_FALSE | CLK_ADDRESS_NONE | CLK_FILTER_NEAREST;
    const float4 texel = read_imagef(texels, sampler, (int2)(slice * args.out_w + pixel.w, pixel.n * args.out_h + pixel.h));
    put_some4(texel, place(args, index).y + 4 * slice * args.y_c, args.y_c, 1, min(4, GROUPS * OUT_C - 4 * slice));
}
