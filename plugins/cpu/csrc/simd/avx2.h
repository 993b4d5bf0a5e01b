/* AVX2 with FMA and F16C. AVX-VNNI, where it is switched on, does the integer products. */
#pragma once

#include <immintrin.h>

DEFINE_VECTORS(8);
enum { INTEGER_TILE_TOKENS = 4, DENSE_TILE_TOKENS = 6, ATTENTION_SUMS = 12 };
/* Tuned on Zen 3. */
enum { STREAMS = 4, NARROW_PREFETCH_BYTES = 512, WIDE_PREFETCH_BYTES = 512 };
enum { PREFETCH_LOCALITY = INTO_L1 };

INLINE vfloat fused(vfloat a, vfloat b, vfloat c) { return _mm256_fmadd_ps(a, b, c); }
INLINE vfloat larger(vfloat a, vfloat b) { return _mm256_max_ps(a, b); }

INLINE vfloat load_fp16(const void *from) { return _mm256_cvtph_ps(_mm_loadu_si128(from)); }

INLINE void store_fp16(void *to, vfloat values) {
    _mm_storeu_si128(to, _mm256_cvtps_ph(values, _MM_FROUND_TO_NEAREST_INT));
}

INLINE vbits load_u16(const void *from) {
    return (vbits)_mm256_cvtepu16_epi32(_mm_loadu_si128(from));
}

INLINE void store_u16(void *to, vbits values) {
    const __m256i all = (__m256i)values;
    _mm_storeu_si128(
        to, _mm_packus_epi32(_mm256_castsi256_si128(all), _mm256_extracti128_si256(all, 1)));
}

INLINE vhalves load_i8(const void *from) {
    int64_t bytes;
    memcpy(&bytes, from, sizeof bytes);
    return (vhalves)_mm_cvtepi8_epi16(_mm_cvtsi64_si128(bytes));
}

INLINE vint load_bytes(const void *from) {
    int64_t bytes;
    memcpy(&bytes, from, sizeof bytes);
    return (vint)_mm256_cvtepi8_epi32(_mm_cvtsi64_si128(bytes));
}

INLINE void store_i8(void *to, vint values) {
    const __m256i all = (__m256i)values;
    const __m128i words =
        _mm_packs_epi32(_mm256_castsi256_si128(all), _mm256_extracti128_si256(all, 1));
    const __m128i bytes = _mm_packs_epi16(words, words);
    memcpy(to, &bytes, LANES);
}

INLINE vint look_up(const int8_t table[16], vint indices) {
    const __m256i entries = _mm256_broadcastsi128_si256(_mm_loadu_si128((const void *)table));
    return (vint)_mm256_shuffle_epi8(entries, (__m256i)indices);
}

INLINE float lane_sum(vfloat values) {
    __m128 four = _mm256_castps256_ps128(values) + _mm256_extractf128_ps(values, 1);
    four += _mm_movehl_ps(four, four);
    return four[0] + four[1];
}

INLINE float lane_max(vfloat values) {
    __m128 four = _mm_max_ps(_mm256_castps256_ps128(values), _mm256_extractf128_ps(values, 1));
    four = _mm_max_ps(four, _mm_movehl_ps(four, four));
    return _mm_max_ps(four, _mm_movehdup_ps(four))[0];
}

INLINE void lane_sums(float *to, vfloat a, vfloat b, vfloat c, vfloat d) {
    const vfloat ab = _mm256_unpacklo_ps(a, b) + _mm256_unpackhi_ps(a, b);
    const vfloat cd = _mm256_unpacklo_ps(c, d) + _mm256_unpackhi_ps(c, d);
    const vfloat all = _mm256_shuffle_ps(ab, cd, _MM_SHUFFLE(1, 0, 1, 0)) +
                       _mm256_shuffle_ps(ab, cd, _MM_SHUFFLE(3, 2, 3, 2));
    _mm_storeu_ps(to, _mm256_castps256_ps128(all) + _mm256_extractf128_ps(all, 1));
}

#ifdef __AVXVNNI__

INLINE vint unsigned_dot(vint sums, vint codes, vint x) {
    return (vint)_mm256_dpbusd_avx_epi32((__m256i)sums, (__m256i)codes, (__m256i)x);
}

#include "vnni.h"

#else

/* Hides a sum's history from the compiler, which would else reorder the additions and spill. */
INLINE vint pinned(__m256i sums) {
    __asm__("" : "+x"(sums));
    return (vint)sums;
}

INLINE vint pair_sums(vint words) {
    return (vint)_mm256_madd_epi16((__m256i)words, _mm256_set1_epi16(1));
}

#include "short_sums.h"

INLINE vint small_dot(vint sums, vint codes, vint x) {
    const __m256i products = _mm256_maddubs_epi16((__m256i)codes, (__m256i)x);
    return pinned(_mm256_add_epi16((__m256i)sums, products));
}

/* One factor has to be unsigned, so the code's sign moves over to x. */
INLINE vint int8_dot(vint sums, vint codes, vint x) {
    const __m256i products = _mm256_maddubs_epi16(_mm256_abs_epi8((__m256i)codes),
                                                  _mm256_sign_epi8((__m256i)x, (__m256i)codes));
    return pinned((__m256i)(sums + pair_sums((vint)products)));
}

#endif
