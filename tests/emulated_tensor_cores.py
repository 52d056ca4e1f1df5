"""The weight gradient's PTX in sub-group shuffles, as the PTX manual lays it out, to test its indexing on a CPU."""

import re

EMULATION = """
#define LOCAL_ADDRESS(array) 0
#define APART static __attribute__((noinline))
inline void copy_async(local uint *memory, uint to, const global void *from, bool is_present, bool is_needed) {
    if (is_needed) vstore4(is_present ? *(const global uint4 *)from : (uint4)0, 0, memory + to / 4);
}
inline void commit_copies() {}
inline void await_copies() {}
inline float half_of(uint bits, int which) { return vload_half(which, (const half *)&bits); }

APART uint column_pair(const local uint *memory, uint address, uint matrix) {
    const uint lane = get_sub_group_local_id(), row = matrix * 8 + lane % 4 * 2;
    const local ushort *halves = (const local ushort *)memory + lane / 4;
    return halves[sub_group_shuffle(address, row) / 2] | (uint)halves[sub_group_shuffle(address, row + 1) / 2] << 16;
}
inline void load_transposed(local uint *memory, uint *to, uint address) {
    for (int i = 0; i < 4; i++) to[i] = column_pair(memory, address, i);
}

inline float left_at(uint low, uint high, uint k) {
    return half_of(sub_group_shuffle(k < 8 ? low : high, get_sub_group_local_id() / 4 * 4 + k % 8 / 2), k % 2);
}
APART float by_registers(uint a0, uint a1, uint b0, uint b1, uint odd) {
    float sum = 0;
    for (uint k = 0; k < 16; k++) {
        const uint column = get_sub_group_local_id() % 4 * 2 + odd;
        sum += left_at(a0, a1, k) * half_of(sub_group_shuffle(k < 8 ? b0 : b1, column * 4 + k % 8 / 2), k % 2);
    }
    return sum;
}
inline void multiply_block(float *s, const uint *a, uint b0, uint b1) {
    for (int i = 0; i < 4; i++) s[i] += by_registers(a[i / 2], a[i / 2 + 2], b0, b1, i % 2);
}

APART float by_descriptor(const local uint *memory, uint a0, uint a1, ulong matrix, uint n) {
    const uint start = (matrix & 0x3FFF) * 16, leading = (matrix >> 16 & 0x3FFF) * 16, stride = (matrix >> 32 & 0x3FFF) * 16;
    float sum = 0;
    for (uint k = 0; k < 16; k++) {
        const uint at = start + n / 64 * leading + n % 64 * 2 + k / 8 * stride + k % 8 * 128;
        sum += left_at(a0, a1, k) * vload_half((at ^ (at >> 3 & 0x70)) / 2, (const local half *)memory);
    }
    return sum;
}
inline void multiply_rows(local uint *memory, float *s, const uint *a, ulong matrix) {
    ROLLED for (int i = 0; i < TILE_N / 2; i++)
        s[i] += by_descriptor(memory, a[i / 2 % 2], a[i / 2 % 2 + 2], matrix, i / 4 * 8 + get_sub_group_local_id() % 4 * 2 + i % 2);
}
"""  # noqa: E501
NEED_MEMORY = r"\b(copy_async|load_transposed|multiply_rows|multiply|fetch)\("


def emulated(text, ptx):
    if ptx not in text:
        return text
    before, after = text.split(ptx)
    after = re.sub(r"inline void multiply_rows.*?\n}\n", "", after, flags=re.DOTALL)
    after = re.sub(r"asm volatile\(.*\);", ";", after).replace("UNROLL", "ROLLED")
    after = re.sub(NEED_MEMORY, r"\1(memory, ", after)
    after = re.sub(r"(inline void \w+\()memory", r"\1local uint *memory", after)
    after = after.replace("void sum_pixels", "__attribute__((intel_reqd_sub_group_size(32))) void sum_pixels")
    return before + EMULATION + after
