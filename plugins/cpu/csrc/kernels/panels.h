/* The layout of packed weights.
 *
 * A matrix is cut into panels of PANEL_ROWS rows, and a panel into blocks of columns. Inside a
 * block the rows are interleaved, so that a vector's lane is one row and a product needs no
 * horizontal sum. A block holds, each for all of the panel's rows:
 *
 *   dense, fp8     one value; the scales of fp8 stay outside
 *   sym_int8       8 words of four codes, and a float16 scale
 *   sym_int4, nf4  4 words, with four codes in the low nibbles and the next four in the high; a
 * scale asym_int4      the same, and a float16 minimum
 */
#pragma once

#include "kernels.h"

enum {
    PANEL_VECTORS = 2,
    PANEL_ROWS = PANEL_VECTORS * LANES,
    BLOCK_COLUMNS = 32,
    WORD_BYTES = 4,
    BLOCK_WORDS = BLOCK_COLUMNS / WORD_BYTES,
    SCALE_BYTES = 2,
    NIBBLE_BITS = 4,
    LOW_NIBBLES = 0x0f0f0f0f,
    INT4_OFFSET = 8,
    FP8_SCALE_COLUMNS = 128,
    /* Not a stored format: sym_int4 with a byte for each code and float32 scales. */
    WIDE_INT4 = -1,
};

_Static_assert(ACCEL_BIAS_MULTIPLE % PANEL_ROWS == 0, "a panel would read past the bias");

#define NF4_LEVELS(each)                                                                           \
    each(-1.0f), each(-0.6961928009986877f), each(-0.5250730514526367f),                           \
        each(-0.39491748809814453f), each(-0.28444138169288635f), each(-0.18477343022823334f),     \
        each(-0.09105003625154495f), each(0.0f), each(0.07958029955625534f),                       \
        each(0.16093020141124725f), each(0.24611230194568634f), each(0.33791524171829224f),        \
        each(0.44070982933044434f), each(0.5626170039176941f), each(0.7229568362236023f),          \
        each(1.0f)

/* Multiplied in floating point, a column at a time. */
INLINE bool is_dense(int64_t format) { return format >= ACCEL_FP32 && format <= ACCEL_FP8_E5M2; }

INLINE bool has_nibbles(int64_t format) { return format >= ACCEL_SYM_INT4 && format <= ACCEL_NF4; }

/* The words of codes that one row has in a block. */
INLINE int64_t code_words(int64_t format) {
    return has_nibbles(format) ? BLOCK_WORDS / 2 : BLOCK_WORDS;
}

/* Where a row's word lies in a block. */
INLINE int64_t word_offset(int64_t word, int64_t row) {
    return (word * PANEL_ROWS + row) * WORD_BYTES;
}

INLINE int64_t scale_offset(int64_t format, int64_t row) {
    const int64_t scale_bytes = format == WIDE_INT4 ? (int64_t)sizeof(float) : SCALE_BYTES;
    return word_offset(code_words(format), 0) + row * scale_bytes;
}

INLINE int64_t minimum_offset(int64_t row) {
    return scale_offset(ACCEL_ASYM_INT4, PANEL_ROWS + row);
}

INLINE int64_t block_bytes(int64_t format) {
    if (is_dense(format)) return PANEL_ROWS * value_bytes(format);
    return format == ACCEL_ASYM_INT4 ? minimum_offset(PANEL_ROWS)
                                     : scale_offset(format, PANEL_ROWS);
}

INLINE int64_t panel_blocks(const accel_weight *weight) {
    return is_dense(weight->format) ? weight->columns : weight->columns / BLOCK_COLUMNS;
}

INLINE int64_t panel_bytes(const accel_weight *weight) {
    return panel_blocks(weight) * block_bytes(weight->format);
}

INLINE int64_t panel_count(const accel_weight *weight) {
    return ceil_div(weight->rows, PANEL_ROWS);
}

INLINE uint8_t *panel_at(const accel_weight *weight, int64_t panel) {
    return weight->data + panel * panel_bytes(weight);
}

/* Four columns' codes as bytes, for the rows of one vector. */
INLINE vint load_codes(int64_t format, const uint8_t *block, int word, int vector) {
    if (!has_nibbles(format)) return (vint)load(block + word_offset(word, vector * LANES));
    const vbits both = (vbits)load(block + word_offset(word / 2, vector * LANES));
    return (vint)(both >> (word % 2 * NIBBLE_BITS) & LOW_NIBBLES);
}

INLINE vfloat load_scales(int64_t format, const uint8_t *block, int vector) {
    const uint8_t *scales = block + scale_offset(format, vector * LANES);
    return format == WIDE_INT4 ? load(scales) : load_fp16(scales);
}

INLINE vfloat load_minimums(const uint8_t *block, int vector) {
    return load_fp16(block + minimum_offset(vector * LANES));
}

/* The scales that fp8 codes have in one column, and up to the next multiple of FP8_SCALE_COLUMNS.
 */
static inline void find_fp8_scales(const accel_weight *weight, int64_t panel, int64_t column,
                                   vfloat scales[PANEL_VECTORS]) {
    const int64_t first = panel * PANEL_ROWS, width = weight->columns / FP8_SCALE_COLUMNS;
    float found[PANEL_ROWS] = {0};
    for (int64_t row = first; row < least(first + PANEL_ROWS, weight->rows); row++)
        found[row - first] =
            weight->scales[weight->bands ? weight->bands[row] * width + column / FP8_SCALE_COLUMNS
                                         : row];
    UNROLLED (v, PANEL_VECTORS) scales[v] = load(found + v * LANES) * fp8_factor(weight->format);
}

/* A column of a dense format. Only fp8 reads `scales`. */
INLINE vfloat load_values(int64_t format, const uint8_t *block, int vector, const vfloat *scales) {
    const uint8_t *values = block + vector * LANES * value_bytes(format);
    if (is_fp8(format)) return load_fp8(format, values) * scales[vector];
    return load_as(format, values, LANES);
}
