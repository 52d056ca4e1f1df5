// Before PoCL 7, under AVX-512, a zero, an infinity or a NaN in a vector of doubles spoils the exponent that `frexp`
// finds for another lane. So each function `f` that builds on it is replaced by a `g` that takes doubles one by one.

#ifdef cl_khr_fp64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable

#define POCL_WHOLE(f, g, X, Y) inline __attribute__((overloadable)) X g(X x, Y y) { return f(x, y); }
#define POCL_SPLIT(f, g, X, Y) inline __attribute__((overloadable)) X g(X x, Y y) { return (X)(g(x.lo, y.lo), g(x.hi, y.hi)); }
#define POCL_WIDTHS(VECTOR, f, g, X, Y) \
    POCL_WHOLE(f, g, X, Y) VECTOR(f, g, X##2, Y##2) VECTOR(f, g, X##4, Y##4) VECTOR(f, g, X##8, Y##8) VECTOR(f, g, X##16, Y##16)
#define POCL_FUNCTIONS(VECTOR, T) \
    POCL_WIDTHS(VECTOR, fmod, mended_fmod, T, T) \
    POCL_WIDTHS(VECTOR, remainder, mended_remainder, T, T) \
    POCL_WIDTHS(VECTOR, pow, mended_pow, T, T) \
    POCL_WIDTHS(VECTOR, powr, mended_powr, T, T) \
    POCL_WIDTHS(VECTOR, pown, mended_pown, T, int) \
    POCL_WIDTHS(VECTOR, rootn, mended_rootn, T, int)
POCL_FUNCTIONS(POCL_WHOLE, float)
POCL_FUNCTIONS(POCL_SPLIT, double)

#undef fmod
#undef remainder
#undef pow
#undef powr
#undef pown
#undef rootn
#define fmod mended_fmod
#define remainder mended_remainder
#define pow mended_pow
#define powr mended_powr
#define pown mended_pown
#define rootn mended_rootn
#endif

#line 1
