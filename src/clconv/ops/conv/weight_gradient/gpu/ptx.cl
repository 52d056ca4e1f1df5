// The PTX that both of the tensor cores' units need.

#include "splits.cl"

#define LOCAL_ADDRESS(array) ((uint)(size_t)(array))

// If it `is_needed`, copies 16 bytes, or writes zeros when `is_present` is false: padding costs no branch.
inline void copy_async(uint to, const global void *from, bool is_present, bool is_needed) {
    asm volatile("{ .reg .pred p; setp.ne.u32 p, %3, 0; @p cp.async.cg.shared.global.L2::128B [%0], [%1], 16, %2; }"
                 :: "r"(to), "l"(from), "r"(is_present ? 16 : 0), "r"((uint)is_needed) : "memory");
}

inline void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }
inline void await_copies() { asm volatile("cp.async.wait_group %0;" :: "n"(AHEAD - 1) : "memory"); }

// Four matrices of 8 x 8 halves. Each lane gives the address of one row, and gets two neighbours in a column of each.
inline void load_transposed(uint *to, uint address) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3]) : "r"(address) : "memory");
}

inline void multiply_block(float *s, const uint *a, uint b0, uint b1) {
    asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+f"(s[0]), "+f"(s[1]), "+f"(s[2]), "+f"(s[3]) : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}
