// Mesa takes its built-in functions from libclc. In libclc 22 these four call a function that the library lacks, so a
// kernel that uses one does not link. Mesa finds it here by its name, provided that the kernel itself calls it too.

static float mesa_flush(float x) __asm__("_Z37__clc_flush_denormal_if_not_supportedf");
static float mesa_flush(float x) { return as_uint(x) & 0x7f800000 ? x : as_float(as_uint(x) & 0x80000000); }

#define fma(...) (mesa_flush(0), fma(__VA_ARGS__))
#define sin(...) (mesa_flush(0), sin(__VA_ARGS__))
#define cos(...) (mesa_flush(0), cos(__VA_ARGS__))
#define tan(...) (mesa_flush(0), tan(__VA_ARGS__))

#line 1
