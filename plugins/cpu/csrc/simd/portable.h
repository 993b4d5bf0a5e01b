/* Any CPU: vector extensions alone, which the compiler maps to SSE2, NEON or scalar code. */
#pragma once

DEFINE_VECTORS(4);
enum { INTEGER_TILE_TOKENS = 3, DENSE_TILE_TOKENS = 5, ATTENTION_SUMS = 8 };
enum { STREAMS = 1, NARROW_PREFETCH_BYTES = 512, WIDE_PREFETCH_BYTES = 512 };
enum { PREFETCH_LOCALITY = INTO_L1 };

typedef int8_t four_i8 __attribute__((vector_size(4)));
typedef int16_t vshort __attribute__((vector_size(16)));
typedef uint16_t vushort __attribute__((vector_size(16)));

INLINE vfloat fused(vfloat a, vfloat b, vfloat c) { return a * b + c; }

INLINE vbits blend(vint mask, vbits if_set, vbits otherwise) {
    return (if_set & (vbits)mask) | (otherwise & ~(vbits)mask);
}

INLINE vfloat larger(vfloat a, vfloat b) { return (vfloat)blend(a > b, (vbits)a, (vbits)b); }

INLINE vbits load_u16(const void *from) {
    vhalves narrow;
    memcpy(&narrow, from, sizeof narrow);
    return __builtin_convertvector(narrow, vbits);
}

INLINE void store_u16(void *to, vbits values) {
    const vhalves narrow = __builtin_convertvector(values, vhalves);
    memcpy(to, &narrow, sizeof narrow);
}

INLINE vhalves load_i8(const void *from) {
    four_i8 narrow;
    memcpy(&narrow, from, sizeof narrow);
    return __builtin_convertvector(narrow, vhalves);
}

INLINE vint load_bytes(const void *from) {
    four_i8 narrow;
    memcpy(&narrow, from, sizeof narrow);
    return __builtin_convertvector(narrow, vint);
}

INLINE void store_i8(void *to, vint values) {
    const four_i8 narrow = __builtin_convertvector(values, four_i8);
    memcpy(to, &narrow, sizeof narrow);
}

enum {
    FP16_SIGN = 0x8000,
    FP16_INFINITY = 0x7c00,
    FP16_NAN = 0x7e00,
    FP16_LEAST_NORMAL = 0x0400,
    FP32_INFINITY = 0x7f800000,
    /* What float32 has more of: mantissa bits, and exponent bias in its place in the word. */
    EXTRA_BITS = 13,
    EXTRA_BIAS = (127 - 15) << 23,
};

INLINE vfloat load_fp16(const void *from) {
    const vbits half = load_u16(from), size = half & (FP16_SIGN - 1);
    const vfloat subnormal = __builtin_convertvector((vint)size, vfloat) * 0x1p-24f;
    vbits bits = (size << EXTRA_BITS) + EXTRA_BIAS;
    bits |= (vbits)((vint)size >= FP16_INFINITY) & FP32_INFINITY;
    bits = blend((vint)size < FP16_LEAST_NORMAL, (vbits)subnormal, bits);
    return (vfloat)(bits | (half & FP16_SIGN) << 16);
}

/* For NaN and for values in float16's range. */
INLINE void store_fp16(void *to, vfloat values) {
    const vbits size = (vbits)values & INT32_MAX;
    const vbits to_even = (1 << (EXTRA_BITS - 1)) - 1 + (size >> EXTRA_BITS & 1);
    const vbits normal = (size - EXTRA_BIAS + to_even) >> EXTRA_BITS;
    /* The last place of 0.5 is float16's smallest step, so the addition does the rounding. */
    const vbits subnormal = (vbits)((vfloat)size + 0.5f) & (FP16_SIGN - 1);
    vbits half = blend((vfloat)size < 0x1p-14f, subnormal, normal);
    half = blend((vint)size > FP32_INFINITY, FP16_NAN + (vbits){0}, half);
    store_u16(to, half | ((vbits)values >> 16 & FP16_SIGN));
}

/* Inlined into the unrolled kernels, this would take minutes to compile. */
static __attribute__((noinline, unused)) vint look_up(const int8_t table[16], vint indices) {
    int8_t bytes[sizeof indices];
    memcpy(bytes, &indices, sizeof bytes);
    for (size_t i = 0; i < sizeof bytes; i++) bytes[i] = table[bytes[i]];
    memcpy(&indices, bytes, sizeof bytes);
    return indices;
}

INLINE float lane_sum(vfloat v) { return (v[0] + v[2]) + (v[1] + v[3]); }

INLINE float lane_max(vfloat v) {
    v = larger(v, (vfloat){v[2], v[3], v[0], v[1]});
    return v[0] > v[1] ? v[0] : v[1];
}

INLINE void lane_sums(float *to, vfloat a, vfloat b, vfloat c, vfloat d) {
    to[0] = lane_sum(a), to[1] = lane_sum(b), to[2] = lane_sum(c), to[3] = lane_sum(d);
}

INLINE vshort even_bytes(vint bytes) { return (vshort)((vushort)bytes << 8) >> 8; }
INLINE vshort odd_bytes(vint bytes) { return (vshort)bytes >> 8; }

/* The products of signed bytes, added in pairs. */
INLINE vshort pair_products(vint a, vint b) {
    return even_bytes(a) * even_bytes(b) + odd_bytes(a) * odd_bytes(b);
}

INLINE vint pair_sums(vint words) { return ((vint)((vbits)words << 16) >> 16) + (words >> 16); }

#include "short_sums.h"

INLINE vint small_dot(vint sums, vint codes, vint x) {
    return (vint)((vushort)sums + (vushort)pair_products(codes, x));
}

INLINE vint int8_dot(vint sums, vint codes, vint x) {
    return sums + pair_sums((vint)pair_products(codes, x));
}
