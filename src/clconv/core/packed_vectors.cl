// Vectors of a 16-bit float as whole words, so that one aligned access moves them.
// DEFINE_PACKED_VECTORS(f16) builds pack_f16x4 to unpack_f16x16 on pack_f16x2 and unpack_f16x2, which it expects.

#pragma once

typedef uint bits2;
typedef uint2 bits4;
typedef uint4 bits8;
typedef uint8 bits16;

#define DEFINE_PACKED_VECTOR(TYPE, N, HALF)                                                  \
    inline bits##N pack_##TYPE##x##N(float##N v) {                                           \
        return (bits##N)(pack_##TYPE##x##HALF(v.lo), pack_##TYPE##x##HALF(v.hi));            \
    }                                                                                        \
    inline float##N unpack_##TYPE##x##N(bits##N b) {                                         \
        return (float##N)(unpack_##TYPE##x##HALF(b.lo), unpack_##TYPE##x##HALF(b.hi));       \
    }
#define DEFINE_PACKED_VECTORS(TYPE) \
    DEFINE_PACKED_VECTOR(TYPE, 4, 2) DEFINE_PACKED_VECTOR(TYPE, 8, 4) DEFINE_PACKED_VECTOR(TYPE, 16, 8)
