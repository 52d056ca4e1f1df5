// A kernel rounds a float to a half by storing it in a private variable and loading it again. Mesa 26 drops both
// conversions. So the stored bits are combined with a zero that is known only at run time.

inline __attribute__((overloadable)) void mesa_hide(global half *p, int count) {}
inline __attribute__((overloadable)) void mesa_hide(local half *p, int count) {}
inline __attribute__((overloadable)) void mesa_hide(private half *p, int count) {
    for (int i = 0; i < count; i++) ((private ushort *)p)[i] ^= get_work_dim() / 4;
}

#define MESA_STORE(store, n, v, i, p) ({ __auto_type mesa_to = (p) + n * (i); store(v, 0, mesa_to); mesa_hide(mesa_to, n); })
#define vstore_half(v, i, p) MESA_STORE(vstore_half, 1, v, i, p)
#define vstore_half2(v, i, p) MESA_STORE(vstore_half2, 2, v, i, p)
#define vstore_half4(v, i, p) MESA_STORE(vstore_half4, 4, v, i, p)
#define vstore_half8(v, i, p) MESA_STORE(vstore_half8, 8, v, i, p)
#define vstore_half16(v, i, p) MESA_STORE(vstore_half16, 16, v, i, p)

#line 1
