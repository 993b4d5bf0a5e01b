/* For instruction sets with no dot product of bytes, which sum small codes in 16 bits. */
#pragma once

/* A lane is two sums. They may wrap on the way, but neither can end beyond 16 * 16 * 127. */
INLINE int32_t small_start(int32_t centre, int32_t first, int32_t last) {
    return (int32_t)((uint16_t)(-centre * first) | (uint32_t)(-centre * last) << 16);
}

INLINE vint small_end(vint sums) { return pair_sums(sums); }

INLINE int32_t int8_start(int32_t x_sum) { return 0; }
