// Vectors of halves as whole words, built on `pack_halves` and `unpack_halves`, which take two at a time.

typedef uint bits2;
typedef uint2 bits4;
typedef uint4 bits8;
typedef uint8 bits16;

#define pack_halves2 pack_halves
#define unpack_halves2 unpack_halves
#define DEFINE_HALVES(N, HALF)                                                     \
    inline bits##N pack_halves##N(float##N v) {                                    \
        return (bits##N)(pack_halves##HALF(v.lo), pack_halves##HALF(v.hi));        \
    }                                                                              \
    inline float##N unpack_halves##N(bits##N b) {                                  \
        return (float##N)(unpack_halves##HALF(b.lo), unpack_halves##HALF(b.hi));   \
    }
DEFINE_HALVES(4, 2)
DEFINE_HALVES(8, 4)
DEFINE_HALVES(16, 8)
