// Defines power_T(base, exponent) for the integer type T, by repeated squaring. It wraps round as products do, so it
// multiplies in the unsigned type U. ANY is `any` for vectors, and empty for scalars.
// A negative exponent gives the reciprocal, cut toward zero: 0, unless the base is 1 or -1.

#define DEFINE_POWER(T, U, ANY)                                                              \
    inline T power_##T(const T base, const T exponent) {                                     \
        U result = 1, square = as_##U(base);                                                 \
        U bits = as_##U(exponent < (T)0 ? exponent & (T)1 : exponent);                       \
        for (; ANY(bits != (U)0); bits >>= 1, square *= square)                              \
            result *= (bits & (U)1) != (U)0 ? square : (U)1;                                 \
        return (exponent < (T)0) & (base != (T)1) & (base != (T)-1) ? (T)0 : as_##T(result); \
    }
