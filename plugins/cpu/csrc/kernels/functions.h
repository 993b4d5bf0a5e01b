/* Transcendental functions of vectors. */
#pragma once

#include "../simd/simd.h"

/* e^x for x <= 0, to a few units in the last place. It is exactly 1 at 0, and 0 below -87. */
INLINE vfloat exponential(vfloat x) {
    const float lowest = -87.0f, log2_e = 0x1.715476p0f;
    const float ln2_high = 0x1.62e4p-1f, ln2_low = 0x1.7f7d1cp-20f;
    enum { MANTISSA_BITS = 23, EXPONENT_BIAS = 127 };

    const vint underflows = x < splat(lowest);
    /* x = n ln 2 + r, and a Taylor series gives e^r. */
    const vfloat shifted = fused(x, splat(log2_e), splat(ROUNDER)), n = shifted - ROUNDER;
    const vfloat r = fused(n, splat(-ln2_low), fused(n, splat(-ln2_high), x));
    vfloat series = fused(r, splat(1.0f / 720), splat(1.0f / 120));
    series = fused(r, series, splat(1.0f / 24));
    series = fused(r, series, splat(1.0f / 6));
    series = fused(r, series, splat(1.0f / 2));
    series = fused(r, series, splat(1.0f));
    series = fused(r, series, splat(1.0f));
    const vfloat power = (vfloat)(((vbits)shifted + EXPONENT_BIAS) << MANTISSA_BITS);
    return (vfloat)((vint)(series * power) & ~underflows);
}

INLINE vfloat sigmoid(vfloat x) {
    const vfloat small = exponential(-magnitude(x));
    return choose(x < 0, small, splat(1)) / (1 + small);
}

/* cap * tanh(x / cap). Near zero, where the closed form cancels, it is a Taylor series. */
INLINE vfloat soft_cap(vfloat x, float cap) {
    const vfloat size = magnitude(x) / cap, square = size * size, small = exponential(-2 * size);
    vfloat series = fused(square, splat(62.0f / 2835), splat(-17.0f / 315));
    series = fused(square, series, splat(2.0f / 15));
    series = fused(square, series, splat(-1.0f / 3));
    series = fused(square, series, splat(1));
    const vfloat far = (1 - small) / (1 + small) * cap;
    return choose(size < 0.25f, x * series, choose(x < 0, -far, far));
}

/* The standard normal distribution function, to 1e-7: Abramowitz and Stegun, 26.2.17. */
INLINE vfloat normal_cdf(vfloat x) {
    const float peak_density = 0.39894228f;
    const vfloat t = 1 / fused(magnitude(x), splat(0.2316419f), splat(1));
    vfloat series = fused(t, splat(1.330274429f), splat(-1.821255978f));
    series = fused(t, series, splat(1.781477937f));
    series = fused(t, series, splat(-0.356563782f));
    series = fused(t, series, splat(0.319381530f));
    const vfloat tail = exponential(-0.5f * x * x) * peak_density * t * series;
    return choose(x < 0, tail, 1 - tail);
}
