// ldmatrix, which loads fragments from local memory on NVIDIA's Turing and later. Every lane of the warp must call it.

#pragma once
#ifndef IS_EMULATED

// PTX addresses local memory by 32 bits.
typedef uint local_address_t;
#define LOCAL_ADDRESS(array) ((uint)(size_t)(array))

#define LDMATRIX(modifier) \
    asm volatile("ldmatrix.sync.aligned.m8n8.x4" modifier ".shared.b16 {%0, %1, %2, %3}, [%4];" \
                 : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3]) : "r"(address) : "memory")

// Four words of operands, from four matrices of 8 x 8 halves. The transposed form takes 16-bit types.
inline void load_fragment(uint *to, local_address_t address) { LDMATRIX(""); }
inline void load_fragment_transposed(uint *to, local_address_t address) { LDMATRIX(".trans"); }

#endif
