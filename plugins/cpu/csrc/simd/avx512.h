/* AVX-512 with VNNI, and with the bfloat16 dot product where the CPU has it. */
#pragma once

#include <immintrin.h>

DEFINE_VECTORS(16);
enum { INTEGER_TILE_TOKENS = 6, DENSE_TILE_TOKENS = 8, ATTENTION_SUMS = 16 };
/* Tuned on Zen 4, whose own prefetcher is easily disturbed. Fetching codes of under a byte 3 KiB
 * ahead costs up to a third of the bandwidth, and fetching wider ones into L1 a fifth. */
enum { STREAMS = 1, NARROW_PREFETCH_BYTES = 512, WIDE_PREFETCH_BYTES = 3072 };
enum { PREFETCH_LOCALITY = INTO_L2 };

INLINE vfloat fused(vfloat a, vfloat b, vfloat c) { return _mm512_fmadd_ps(a, b, c); }
INLINE vfloat larger(vfloat a, vfloat b) { return _mm512_max_ps(a, b); }

INLINE vfloat load_fp16(const void *from) { return _mm512_cvtph_ps(_mm256_loadu_si256(from)); }

INLINE void store_fp16(void *to, vfloat values) {
    _mm256_storeu_si256(to, _mm512_cvtps_ph(values, _MM_FROUND_TO_NEAREST_INT));
}

INLINE vbits load_u16(const void *from) {
    return (vbits)_mm512_cvtepu16_epi32(_mm256_loadu_si256(from));
}

INLINE void store_u16(void *to, vbits values) {
    _mm256_storeu_si256(to, _mm512_cvtepi32_epi16((__m512i)values));
}

INLINE vhalves load_i8(const void *from) {
    return (vhalves)_mm256_cvtepi8_epi16(_mm_loadu_si128(from));
}

INLINE vint load_bytes(const void *from) {
    return (vint)_mm512_cvtepi8_epi32(_mm_loadu_si128(from));
}

INLINE void store_i8(void *to, vint values) {
    _mm_storeu_si128(to, _mm512_cvtepi32_epi8((__m512i)values));
}

INLINE vint look_up(const int8_t table[16], vint indices) {
    const __m512i entries = _mm512_broadcast_i32x4(_mm_loadu_si128((const void *)table));
    return (vint)_mm512_shuffle_epi8(entries, (__m512i)indices);
}

INLINE float lane_sum(vfloat values) { return _mm512_reduce_add_ps(values); }
INLINE float lane_max(vfloat values) { return _mm512_reduce_max_ps(values); }

INLINE void lane_sums(float *to, vfloat a, vfloat b, vfloat c, vfloat d) {
    const vfloat ab = _mm512_unpacklo_ps(a, b) + _mm512_unpackhi_ps(a, b);
    const vfloat cd = _mm512_unpacklo_ps(c, d) + _mm512_unpackhi_ps(c, d);
    const vfloat all = _mm512_shuffle_ps(ab, cd, _MM_SHUFFLE(1, 0, 1, 0)) +
                       _mm512_shuffle_ps(ab, cd, _MM_SHUFFLE(3, 2, 3, 2));
    _mm_storeu_ps(to, (_mm512_extractf32x4_ps(all, 0) + _mm512_extractf32x4_ps(all, 1)) +
                          (_mm512_extractf32x4_ps(all, 2) + _mm512_extractf32x4_ps(all, 3)));
}

INLINE vint unsigned_dot(vint sums, vint codes, vint x) {
    return (vint)_mm512_dpbusd_epi32((__m512i)sums, (__m512i)codes, (__m512i)x);
}

#include "vnni.h"

#ifdef __AVX512F__ /* as opposed to an emulation of it */
#define HAS_PAIR_DOT

INLINE bool pair_dot_usable(void) { return __builtin_cpu_supports("avx512bf16"); }

/* In assembly, because the intrinsic would take another copy of every kernel. */
INLINE vfloat pair_dot(vfloat sums, vint a, vint b) {
    __asm__("vdpbf16ps %2, %1, %0" : "+v"(sums) : "v"(a), "v"(b));
    return sums;
}
#endif
