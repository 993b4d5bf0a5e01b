/* Vectors of LANES 32-bit values, and all that the kernels need to know of an instruction set.
 *
 * Arithmetic, comparisons and bit operations use the compiler's vector extensions. The header of
 * an instruction set adds the rest:
 *
 *   LANES                           and the sizes of the kernels' register tiles
 *   STREAMS                         panels that a thread reads side by side for one token
 *   NARROW_PREFETCH_BYTES,          how far ahead it fetches in each: for weights of under a byte,
 *   WIDE_PREFETCH_BYTES             and for the others
 *   PREFETCH_LOCALITY               the cache that is fetched into
 *   fused(a, b, c)                  a * b + c
 *   larger(a, b)                    the maximum, and NaN where b is NaN
 *   load_fp16, store_fp16           rounding to nearest even
 *   load_u16, store_u16             widening, and narrowing of integers that fit
 *   load_i8, store_i8               the same for signed bytes, which are loaded as 16 bits
 *   load_bytes                      signed bytes as 32 bits
 *   look_up(table, indices)         each byte, from 0 to 15, picks one of the table's
 *   lane_sum, lane_max, lane_sums   reductions in a fixed order. The last does four vectors, in
 *                                   the order of `summed_lane`
 *   small_start, small_dot,         for each lane, the sum of (code - centre) * x, four bytes at a
 *   small_end                       time: over 32 unsigned codes within 16 of the centre, or 16
 *                                   within 32. small_start takes the sums of x's first and last
 *                                   two bytes of every four
 *   int8_start, int8_dot            the same for signed codes and the whole sum of x
 *   HAS_PAIR_DOT, pair_dot          optional: adds the products of two bfloat16 pairs to each lane,
 *                                   on a CPU where pair_dot_usable()
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

/* Kernels are written once and specialised by constant arguments, which takes both of these. An
 * unoptimised build would gain nothing from them but minutes of compilation. */
#if !defined(__OPTIMIZE__)
#define INLINE static inline
#define UNROLL
#elif defined(__clang__)
#define INLINE static inline __attribute__((always_inline))
#define UNROLL _Pragma("clang loop unroll(full)")
#else
#define INLINE static inline __attribute__((always_inline))
#define UNROLL _Pragma("GCC unroll 16")
#endif

#define UNROLLED(index, count) UNROLL for (int index = 0; index < (count); index++)

#define DEFINE_VECTORS(lanes)                                                                      \
    enum { LANES = lanes };                                                                        \
    typedef float vfloat __attribute__((vector_size(4 * lanes)));                                  \
    typedef uint16_t vhalves __attribute__((vector_size(2 * lanes)));                              \
    typedef int32_t vint __attribute__((vector_size(4 * lanes)));                                  \
    typedef uint32_t vbits __attribute__((vector_size(4 * lanes)))

/* As `__builtin_prefetch` numbers them. */
enum { INTO_L2 = 2, INTO_L1 = 3 };

#include SIMD_HEADER

/* `lane_sums` is a balanced tree of this many levels. Its leaves are the lanes 0, 2, 1, 3, 4, 6, 5,
 * 7 and so on. The function is its own inverse. */
enum { LANE_LEVELS = LANES == 16 ? 4 : LANES == 8 ? 3 : 2 };

INLINE int summed_lane(int leaf) { return (leaf & ~3) | (leaf & 1) << 1 | (leaf & 2) >> 1; }

INLINE vfloat load(const void *from) {
    vfloat values;
    memcpy(&values, from, sizeof values);
    return values;
}

INLINE void store(void *to, vfloat values) { memcpy(to, &values, sizeof values); }

/* Subtracting zero changes no value, not even -0, so the compiler leaves only the broadcast. */
INLINE vfloat splat(float value) { return value - (vfloat){0}; }

/* The same four bytes in every lane. */
INLINE vint splat_word(const void *from) {
    int32_t word;
    memcpy(&word, from, sizeof word);
    return word + (vint){0};
}

/* `mask` is the result of a comparison. */
INLINE vfloat choose(vint mask, vfloat if_set, vfloat otherwise) {
    return (vfloat)(((vint)if_set & mask) | ((vint)otherwise & ~mask));
}

INLINE vfloat magnitude(vfloat values) { return (vfloat)((vint)values & INT32_MAX); }

INLINE vfloat to_floats(vint values) { return __builtin_convertvector(values, vfloat); }

/* Adding this to a small value leaves the nearest integer in the low bits of the sum. */
static const float ROUNDER = 0x1.8p23f;

INLINE vint rounded_integers(vfloat plus_rounder) {
    return (vint)((vbits)plus_rounder - (vbits)splat(ROUNDER));
}
