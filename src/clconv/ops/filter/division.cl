// Division for precision="exact". OpenCL lets a float quotient be 2.5 ulp off, so that 25 / 25 need not be 1.
// One step of Markstein's correction, from the exact remainder that fma gives, removes that error.
// Expects `vec` to be a float type.

inline vec divided(vec dividend, vec divisor) {
    const vec rough = dividend / divisor;
    const vec refined = rough + fma(-rough, divisor, dividend) / divisor;
    return isfinite(refined) ? refined : rough;
}
