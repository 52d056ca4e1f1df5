// warp.cl, ldmatrix.cl, mma.cl, wgmma.cl and Turing's product, emulated. Copies and products end at once, so it tests
// indexing but not waiting.
//
// It takes nothing from fragments.cl. It follows the PTX manual the other way round, from an element to the lane and
// the register that hold it, so that each checks the other.

#pragma once
#include "emulation.cl"
#include "fragments.cl"

typedef ulong local_address_t;
#define LOCAL_ADDRESS(array) ((ulong)(size_t)(array))

inline void copy_async(local_address_t to, const global void *from, bool exists, bool is_needed) {
    if (is_needed) vstore4(exists ? vload4(0, (const global uint *)from) : (uint4)0, 0, (local uint *)(size_t)to);
}
inline void copy_words_async(local_address_t to, const global void *from, bool exists, uint bytes) {
    for (uint i = 0; i < bytes / 4; i++) ((local uint *)(size_t)to)[i] = exists ? ((const global uint *)from)[i] : 0;
}
inline void commit_copies() {}
#define AWAIT_COPIES(groups)

inline uint load_bits_if(bool exists, const global void *from, int bytes) {
    return !exists ? 0 : bytes == 1 ? *(const global uchar *)from : bytes == 2 ? *(const global ushort *)from : *(const global uint *)from;
}

inline uint4 load_chunk_if(bool exists, const global void *from) { return exists ? vload4(0, (const global uint *)from) : (uint4)0; }

inline void sync_warp() { sub_group_barrier(CLK_LOCAL_MEM_FENCE); }
inline uint from_first_lane(uint value) { return sub_group_shuffle(value, 0); }
inline uint shuffle_xor(uint value, uint mask) { return sub_group_shuffle(value, LANE ^ mask); }
inline uint from_next_lane(uint value) { return sub_group_shuffle(value, (LANE + 1) % 32); }

inline bool arrives_last(global uint *counter, uint warps) {
    uint earlier = 0;
    sub_group_barrier(CLK_GLOBAL_MEM_FENCE);
    if (LANE == 0 && (earlier = atomic_inc(counter)) == warps - 1) *counter = 0;
    return sub_group_shuffle(earlier, 0) == warps - 1;
}

inline uint opaque(uint value) { return value; }

// Lanes 8 i to 8 i + 7 give the rows of the i-th matrix of 8 x 8 halves. A lane gets two neighbours in a row of
// each or, transposed, in a column.
inline uint matrix_element(local_address_t address, uint matrix, uint row, uint column) {
    return ((const local ushort *)(size_t)sub_group_shuffle(address, matrix * 8 + row))[column];
}
OUT_OF_LINE uint matrix_word(local_address_t address, uint matrix, int is_transposed) {
    uint word = 0;
    for (uint i = 0; i < 2; i++) {
        const uint across = LANE / 4, along = LANE % 4 * 2 + i;
        word |= matrix_element(address, matrix, is_transposed ? along : across, is_transposed ? across : along) << 16 * i;
    }
    return word;
}
inline void load_fragment(uint *to, local_address_t address) {
    ROLLED for (uint i = 0; i < 4; i++) to[i] = matrix_word(address, i, false);
}
inline void load_fragment_transposed(uint *to, local_address_t address) {
    ROLLED for (uint i = 0; i < 4; i++) to[i] = matrix_word(address, i, true);
}

inline uint round_to_tf32(float x) { return isnan(x) ? as_uint(x) : as_uint(x) + 0x1000 & 0xFFFFE000; }
inline uint round_to_bfloat16(float x) { return isnan(x) ? 0x7FFF : as_uint(x) + 0x7FFF + (as_uint(x) >> 16 & 1) >> 16; }
inline uint pack_bfloat16(float low, float high) { return round_to_bfloat16(low) | round_to_bfloat16(high) << 16; }

// Word w of a row of A, or of a column of B, lies in lane `4 * (row % 8) + w % 4`. It is `low` there for w < 4.
inline uint word_of(uint low, uint high, uint row, uint w) { return sub_group_shuffle(w < 4 ? low : high, row * 4 + w % 4); }

// The lane's row of A times its first or second column of B.
OUT_OF_LINE float row_times_column(uint a_low, uint a_high, uint b_low, uint b_high, uint second, int type) {
    float sum = 0;
    for (uint w = 0; w < 8; w++) {
        const uint a = word_of(a_low, a_high, LANE / 4, w), b = word_of(b_low, b_high, LANE % 4 * 2 + second, w);
        for (uint i = 0; i < (type == TF32 ? 1 : type < TF32 ? 2 : 4); i++)
            sum += element_of(a, i, type) * element_of(b, i, type == S8 ? U8 : type);
    }
    return sum;
}

#define MMA(type) ROLLED for (uint i = 0; i < 4; i++) acc[i] += row_times_column(a[i / 2], a[i / 2 + 2], b0, b1, i % 2, type)
inline void mma_f16(float *acc, const uint *a, uint b0, uint b1) { MMA(F16); }
inline void mma_bf16(float *acc, const uint *a, uint b0, uint b1) { MMA(BF16); }
inline void mma_tf32(float *acc, const uint *a, uint b0, uint b1) { MMA(TF32); }
inline void mma_f16_k8(float *acc, uint upper_rows, uint lower_rows, uint b) {
    const uint padded[4] = {upper_rows, lower_rows, 0, 0};
    mma_f16(acc, padded, b, 0);
}
inline void mma_bf16_k8(float *acc, uint upper_rows, uint lower_rows, uint b) {
    const uint padded[4] = {upper_rows, lower_rows, 0, 0};
    mma_bf16(acc, padded, b, 0);
}

inline void mma_bytes(uint *acc, const uint *a, uint b0, uint b1, bool is_signed) {
    ROLLED for (uint i = 0; i < 4; i++) acc[i] += (int)row_times_column(a[i / 2], a[i / 2 + 2], b0, b1, i % 2, is_signed ? S8 : U8);
}
inline void mma_bytes_k16(uint *acc, const uint *a, uint b, bool is_signed) {
    const uint padded[4] = {a[0], a[1], 0, 0};
    mma_bytes(acc, padded, b, 0, is_signed);
}

// A whole address takes the lower 43 bits here, which leaves 12 and 7 for the two offsets.
enum { NO_SWIZZLE, SWIZZLE_128, SWIZZLE_64 };
inline ulong descriptor_of(local_address_t at, uint leading_bytes, uint stride_bytes, uint swizzle) {
    return at >> 4 | (ulong)(leading_bytes >> 4) << 43 | (ulong)(stride_bytes >> 4) << 55 | (ulong)swizzle << 62;
}
inline ulong matrix_descriptor(local_address_t at, uint panel_bytes) { return descriptor_of(at, panel_bytes, 1024, SWIZZLE_128); }

// OpenCL has only a barrier for the whole work-group.
#define WARPGROUPS_LEAVE_TOGETHER 1
inline void sync_warpgroup(uint warpgroup) { barrier(CLK_LOCAL_MEM_FENCE); }

inline ulong opaque_descriptor(ulong descriptor) { return descriptor; }
inline void fence_async_proxy() {}
inline void fence_accumulators(float *acc, int count) {}
inline void wgmma_fence() {}
inline void wgmma_commit() {}
#define WGMMA_WAIT(groups)

// Element k of column n of a stored matrix of 16-bit floats, which has K contiguous or, if it `is_transposed`, N. The
// swizzle counts from its first row, since a CPU's driver aligns local arrays to 128 bytes and not to 1024.
inline float stored_element(ulong descriptor, uint k, uint n, int is_transposed, int type) {
    const ulong start = descriptor << 21 >> 17;
    const uint leading = (descriptor >> 43 & 0xFFF) << 4, stride = (descriptor >> 55 & 0x7F) << 4, swizzle = descriptor >> 62;
    const uint row_bytes = swizzle == SWIZZLE_128 ? 128 : swizzle == SWIZZLE_64 ? 64 : 16, row = is_transposed ? k : n;
    const uint along = (is_transposed ? n : k) * 2 + start % row_bytes;
    const uint at = along / row_bytes * leading + row / 8 * stride + row % 8 * row_bytes + along % row_bytes;
    return element_of(((const local ushort *)(size_t)(start - start % row_bytes))[(at ^ (at >> 3 & row_bytes - 16)) / 2], 0, type);
}

// The lane's row of A times column n of B.
OUT_OF_LINE float row_times_stored_column(uint a_low, uint a_high, ulong descriptor, uint n, int is_transposed, int type) {
    float sum = 0;
    for (uint k = 0; k < 16; k++)
        sum += element_of(word_of(a_low, a_high, LANE / 4, k / 2), k % 2, type) * stored_element(descriptor, k, n, is_transposed, type);
    return sum;
}
inline void emulate_wgmma(float *acc, const uint *a, ulong descriptor, uint n, int is_transposed, int overwrites, int type) {
    ROLLED for (uint i = 0; i < n / 2; i++) {
        const uint column = i / 4 * 8 + LANE % 4 * 2 + i % 2;
        acc[i] = (overwrites ? 0 : acc[i]) + row_times_stored_column(a[i / 2 % 2], a[i / 2 % 2 + 2], descriptor, column, is_transposed, type);
    }
}

OUT_OF_LINE float stored_row_times_column(ulong a, ulong b, uint m, uint n, int transposes_a, int transposes_b, int type) {
    float sum = 0;
    for (uint k = 0; k < 16; k++) sum += stored_element(a, k, m, transposes_a, type) * stored_element(b, k, n, transposes_b, type);
    return sum;
}
inline void emulate_stored_wgmma(float *acc, ulong a, ulong b, uint n, int transposes_a, int transposes_b, int overwrites, int type) {
    const uint row = get_local_id(0) / 32 % 4 * 16 + LANE / 4;
    ROLLED for (uint i = 0; i < n / 2; i++) {
        const uint column = i / 4 * 8 + LANE % 4 * 2 + i % 2;
        acc[i] = (overwrites ? 0 : acc[i]) + stored_row_times_column(a, b, row + i / 2 % 2 * 8, column, transposes_a, transposes_b, type);
    }
}
