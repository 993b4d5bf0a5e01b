/* For instruction sets with no dot product of bytes, which sum a 4-bit block in 16 bits. */
#pragma once

/* A lane is two sums, each with half of the offset. Neither can end beyond 16 * 15 * 127. */
INLINE int32_t int4_start(int32_t x_sum) { return (int32_t)((uint16_t)(-4 * x_sum) * 0x10001u); }
INLINE vint int4_end(vint sums) { return pair_sums(sums); }

INLINE int32_t int8_start(int32_t x_sum) { return 0; }
