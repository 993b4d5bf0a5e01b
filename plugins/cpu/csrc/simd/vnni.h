/* The integer products of any instruction set that has `unsigned_dot`: unsigned by signed bytes. */
#pragma once

INLINE int32_t small_start(int32_t centre, int32_t first, int32_t last) {
    return -centre * (first + last);
}

INLINE vint small_dot(vint sums, vint codes, vint x) { return unsigned_dot(sums, codes, x); }
INLINE vint small_end(vint sums) { return sums; }

/* Flipping a code's top bit adds 128 to it, which the start takes back. */
INLINE int32_t int8_start(int32_t x_sum) { return -128 * x_sum; }

INLINE vint int8_dot(vint sums, vint codes, vint x) {
    return unsigned_dot(sums, (vint)((vbits)codes ^ 0x80808080u), x);
}
