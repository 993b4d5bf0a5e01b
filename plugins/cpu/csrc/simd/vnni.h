/* The integer products of any instruction set that has `unsigned_dot`: unsigned by signed bytes. */
#pragma once

INLINE int32_t int4_start(int32_t x_sum) { return -8 * x_sum; }
INLINE vint int4_dot(vint sums, vint codes, vint x) { return unsigned_dot(sums, codes, x); }
INLINE vint int4_end(vint sums) { return sums; }

/* Flipping a code's top bit adds 128 to it, which the start takes back. */
INLINE int32_t int8_start(int32_t x_sum) { return -128 * x_sum; }

INLINE vint int8_dot(vint sums, vint codes, vint x) {
    return unsigned_dot(sums, (vint)((vbits)codes ^ 0x80808080u), x);
}
