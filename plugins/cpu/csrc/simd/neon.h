/* 64-bit Arm with the dot product extension. */
#pragma once

#include <arm_neon.h>

DEFINE_VECTORS(4);
enum { INTEGER_TILE_TOKENS = 6, DENSE_TILE_TOKENS = 8, ATTENTION_SUMS = 16 };
enum { STREAMS = 4, NARROW_PREFETCH_BYTES = 512, WIDE_PREFETCH_BYTES = 512 };
enum { PREFETCH_LOCALITY = INTO_L1 };

INLINE vfloat fused(vfloat a, vfloat b, vfloat c) { return vfmaq_f32(c, a, b); }
INLINE vfloat larger(vfloat a, vfloat b) { return vmaxq_f32(a, b); }

INLINE vfloat load_fp16(const void *from) {
    return vcvt_f32_f16(vreinterpret_f16_u8(vld1_u8(from)));
}

INLINE void store_fp16(void *to, vfloat values) {
    vst1_u8(to, vreinterpret_u8_f16(vcvt_f16_f32(values)));
}

INLINE vbits load_u16(const void *from) { return vmovl_u16(vreinterpret_u16_u8(vld1_u8(from))); }
INLINE void store_u16(void *to, vbits values) {
    vst1_u8(to, vreinterpret_u8_u16(vmovn_u32(values)));
}

INLINE vhalves load_i8(const void *from) {
    uint32_t bytes;
    memcpy(&bytes, from, sizeof bytes);
    return vreinterpret_u16_s16(vget_low_s16(vmovl_s8(vcreate_s8(bytes))));
}

INLINE vint load_bytes(const void *from) { return vmovl_s16(vreinterpret_s16_u16(load_i8(from))); }

INLINE void store_i8(void *to, vint values) {
    const int16x4_t words = vmovn_s32(values);
    const int8x8_t bytes = vmovn_s16(vcombine_s16(words, words));
    memcpy(to, &bytes, LANES);
}

INLINE vint look_up(const int8_t table[16], vint indices) {
    return vreinterpretq_s32_s8(vqtbl1q_s8(vld1q_s8(table), vreinterpretq_u8_s32(indices)));
}

INLINE float lane_sum(vfloat values) { return vaddvq_f32(values); }
INLINE float lane_max(vfloat values) { return vmaxvq_f32(values); }

INLINE void lane_sums(float *to, vfloat a, vfloat b, vfloat c, vfloat d) {
    const vfloat ab = vzip1q_f32(a, b) + vzip2q_f32(a, b), cd = vzip1q_f32(c, d) + vzip2q_f32(c, d);
    vst1q_f32(to, vcombine_f32(vget_low_f32(ab), vget_low_f32(cd)) +
                      vcombine_f32(vget_high_f32(ab), vget_high_f32(cd)));
}

INLINE int32_t int8_start(int32_t x_sum) { return 0; }

INLINE vint int8_dot(vint sums, vint codes, vint x) {
    return vdotq_s32(sums, vreinterpretq_s8_s32(codes), vreinterpretq_s8_s32(x));
}

INLINE int32_t small_start(int32_t centre, int32_t first, int32_t last) {
    return -centre * (first + last);
}

INLINE vint small_dot(vint sums, vint codes, vint x) { return int8_dot(sums, codes, x); }
INLINE vint small_end(vint sums) { return sums; }
