// The butterfly shuffle of any NVIDIA GPU, in PTX. Every lane of the warp must call it.

#pragma once

// Lanes whose numbers differ in just the bits of `mask` swap their values.
inline uint shuffle_xor(uint value, uint mask) {
    asm volatile("shfl.sync.bfly.b32 %0, %0, %1, 31, -1;" : "+r"(value) : "r"(mask));
    return value;
}

inline ulong shuffle_xor_64(ulong value, uint mask) { return upsample(shuffle_xor(value >> 32, mask), shuffle_xor(value, mask)); }
