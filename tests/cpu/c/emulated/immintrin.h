/* Takes the place of the compiler's header, so that SIMDe runs instructions that this CPU lacks. */
#pragma once

#define SIMDE_ENABLE_NATIVE_ALIASES
#define SIMDE_NO_NATIVE
#include <simde/x86/avx512.h>
#include <simde/x86/f16c.h>
#include <string.h>

/* What SIMDe 0.7 lacks, lane by lane. */

#define CONVERSION(name, to_vector, to_lane, from_vector, from_lane, ...)                          \
    static inline to_vector name(from_vector vector, ##__VA_ARGS__) {                              \
        from_lane from[16];                                                                        \
        to_lane to[16];                                                                            \
        memcpy(from, &vector, sizeof from);                                                        \
        for (int lane = 0; lane < 16; lane++) to[lane] = (to_lane)from[lane];                      \
        to_vector result;                                                                          \
        return *(to_vector *)memcpy(&result, to, sizeof to);                                       \
    }

#undef _mm512_cvtph_ps
#undef _mm512_cvtps_ph
#undef _mm512_cvtepu16_epi32
#undef _mm512_cvtepi8_epi32
#undef _mm512_cvtepi32_epi16
#undef _mm512_cvtepi32_epi8
#undef _mm512_reduce_add_ps
#undef _mm512_reduce_max_ps
CONVERSION(_mm512_cvtph_ps, __m512, float, __m256i, _Float16)
CONVERSION(_mm512_cvtps_ph, __m256i, _Float16, __m512, float, int rounding)
CONVERSION(_mm512_cvtepu16_epi32, __m512i, uint32_t, __m256i, uint16_t)
CONVERSION(_mm512_cvtepi8_epi32, __m512i, int32_t, __m128i, int8_t)
CONVERSION(_mm512_cvtepi32_epi16, __m256i, uint16_t, __m512i, uint32_t)
CONVERSION(_mm512_cvtepi32_epi8, __m128i, uint8_t, __m512i, uint32_t)

static inline float _mm512_reduce_add_ps(__m512 vector) {
    float sum = 0;
    for (int lane = 0; lane < 16; lane++) sum += vector[lane];
    return sum;
}

static inline float _mm512_reduce_max_ps(__m512 vector) {
    float max = vector[0];
    for (int lane = 1; lane < 16; lane++) max = vector[lane] > max ? vector[lane] : max;
    return max;
}

#define _mm256_dpbusd_avx_epi32 _mm256_dpbusd_epi32
