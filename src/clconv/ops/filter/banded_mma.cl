// Products of a 16-row matrix of bytes, signed or not, and an 8-column matrix of unsigned bytes.

#pragma once

#define SUMS "+r"(sums[0]), "+r"(sums[1]), "+r"(sums[2]), "+r"(sums[3])
#define MMA32(type) asm volatile("mma.sync.aligned.m16n8k32.row.col.s32." type ".u8.s32 " \
    "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
    : SUMS : "r"(a0), "r"(a1), "r"(a2), "r"(a3), "r"(b0), "r"(b1))
#define MMA16(type) asm volatile("mma.sync.aligned.m16n8k16.row.col.s32." type ".u8.s32 " \
    "{%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};" : SUMS : "r"(a0), "r"(a1), "r"(b0))

inline void mma32(uint sums[4], uint a0, uint a1, uint a2, uint a3, uint b0, uint b1, bool is_signed) {
    if (is_signed) MMA32("s8");
    else MMA32("u8");
}

inline void mma16(uint sums[4], uint a0, uint a1, uint b0, bool is_signed) {
    if (is_signed) MMA16("s8");
    else MMA16("u8");
}

inline uint from_next_lane(uint value) {
    asm volatile("shfl.sync.down.b32 %0, %0, 1, 31, -1;" : "+r"(value));
    return value;
}

// Keeps what follows from `value` inside its loop. Hoisted, the borders' addresses would crowd the registers.
inline int anew(int value) {
    asm volatile("" : "+r"(value));
    return value;
}

