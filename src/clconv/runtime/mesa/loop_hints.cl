// Unrolling hints on a `do` loop and on a loop inside it give SPIR-V that Mesa 25 cannot read, and it aborts the process.
// Mesa ignores such hints in OpenCL kernels, so nothing is lost without them. Kernels use `_Pragma` for nothing else.

#undef _Pragma
#define _Pragma(hint)

#line 1
