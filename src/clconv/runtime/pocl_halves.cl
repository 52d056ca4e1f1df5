// PoCL's vectors of halves must be aligned as a whole, or the process may crash. OpenCL asks only for a half's
// alignment, so these go through an aligned copy.

#define POCL_LOAD_HALVES(n, i, p) \
    ({ ushort##n pocl_bits; __builtin_memcpy(&pocl_bits, (p) + n * (i), 2 * n); vloada_half##n(0, (private half *)&pocl_bits); })
#define POCL_STORE_HALVES(n, v, i, p) \
    ({ ushort##n pocl_bits; vstorea_half##n(v, 0, (private half *)&pocl_bits); (void)__builtin_memcpy((p) + n * (i), &pocl_bits, 2 * n); })
#undef vload_half4
#undef vload_half8
#undef vload_half16
#undef vstore_half4
#undef vstore_half8
#undef vstore_half16
#define vload_half4(i, p) POCL_LOAD_HALVES(4, i, p)
#define vload_half8(i, p) POCL_LOAD_HALVES(8, i, p)
#define vload_half16(i, p) POCL_LOAD_HALVES(16, i, p)
#define vstore_half4(v, i, p) POCL_STORE_HALVES(4, v, i, p)
#define vstore_half8(v, i, p) POCL_STORE_HALVES(8, v, i, p)
#define vstore_half16(v, i, p) POCL_STORE_HALVES(16, v, i, p)

#line 1
