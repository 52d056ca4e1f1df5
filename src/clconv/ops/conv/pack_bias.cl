// A work-item owns one channel's bias, or one of the zeros that follow the last.
kernel void pack_bias(global acc_t *packed, const global data_t *bias, long offset, long step, int channels) {
    const int channel = get_global_id(0);
    packed[channel] = channel < channels ? load(bias + offset + channel * step) : 0;
}
