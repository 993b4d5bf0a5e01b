/* The layout of packed weights.
 *
 * A matrix is cut into panels of PANEL_ROWS rows, and a panel into blocks of columns. Inside a
 * block the rows are interleaved, so that a vector's lane is one row and a product needs no
 * horizontal sum. A block holds, each for all of the panel's rows:
 *
 *   dense     one value
 *   sym_int8  8 words of four codes; a float16 scale
 *   sym_int4  4 words, with four codes in the low nibbles and the next four in the high; the same
 */
#pragma once

#include "kernels.h"

enum {
    PANEL_VECTORS = 2,
    PANEL_ROWS = PANEL_VECTORS * LANES,
    /* Panels that a thread reads side by side for one token. Their number is a multiple of it. */
    STREAMS = 4,
    BLOCK_COLUMNS = 32,
    WORD_BYTES = 4,
    BLOCK_WORDS = BLOCK_COLUMNS / WORD_BYTES,
    SCALE_BYTES = 2,
    NIBBLE_BITS = 4,
    LOW_NIBBLES = 0x0f0f0f0f,
    INT4_OFFSET = 8,
    /* Not a stored format: sym_int4 with a byte for each code and float32 scales. */
    WIDE_INT4 = -1,
};

_Static_assert(ACCEL_BIAS_MULTIPLE % PANEL_ROWS == 0, "a panel would read past the bias");

INLINE bool is_dense(int64_t format) {
    return format == ACCEL_FP32 || format == ACCEL_FP16 || format == ACCEL_BF16;
}

/* The words of codes that one row has in a block. */
INLINE int64_t code_words(int64_t format) {
    return format == ACCEL_SYM_INT4 ? BLOCK_WORDS / 2 : BLOCK_WORDS;
}

/* Where a row's word lies in a block. */
INLINE int64_t word_offset(int64_t word, int64_t row) {
    return (word * PANEL_ROWS + row) * WORD_BYTES;
}

INLINE int64_t scale_offset(int64_t format, int64_t row) {
    const int64_t scale_bytes = format == WIDE_INT4 ? (int64_t)sizeof(float) : SCALE_BYTES;
    return word_offset(code_words(format), 0) + row * scale_bytes;
}

INLINE int64_t block_bytes(int64_t format) {
    return is_dense(format) ? PANEL_ROWS * value_bytes(format) : scale_offset(format, PANEL_ROWS);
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
    if (format != ACCEL_SYM_INT4) return (vint)load(block + word_offset(word, vector * LANES));
    const vbits both = (vbits)load(block + word_offset(word / 2, vector * LANES));
    return (vint)(both >> (word % 2 * NIBBLE_BITS) & LOW_NIBBLES);
}

INLINE vfloat load_scales(int64_t format, const uint8_t *block, int vector) {
    const uint8_t *scales = block + scale_offset(format, vector * LANES);
    return format == WIDE_INT4 ? load(scales) : load_fp16(scales);
}

INLINE vfloat load_values(int64_t format, const uint8_t *block, int vector) {
    return load_as(format, block + vector * LANES * value_bytes(format), LANES);
}
