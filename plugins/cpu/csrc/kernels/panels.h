/* The layout of packed weights.
 *
 * A matrix is cut into panels of PANEL_ROWS rows, and a panel into blocks of columns. Inside a
 * block the rows are interleaved, so that a vector's lane is one row and a product needs no
 * horizontal sum. A block of a dense or fp8 format is one value of each row, or one pair; the
 * scales of fp8 stay outside, and its two vectors take turns byte by byte. encodings.h has the
 * blocks of the integer formats.
 */
#pragma once

#include "encodings.h"

/* The products of this many columns of fp8 codes are summed, and then scaled together. */
enum { FP8_SCALE_COLUMNS = 128 };

_Static_assert(ACCEL_BIAS_MULTIPLE % PANEL_ROWS == 0, "a panel would read past the bias");

INLINE bool is_paired(int64_t format) { return format == BF16_PAIRS || format == BF16_DOTS; }

/* Multiplied in floating point. */
INLINE bool is_dense(int64_t format) { return format <= ACCEL_FP8_E5M2 || is_paired(format); }

/* The form in which a weight is packed and multiplied. */
INLINE int64_t form_of(const accel_weight *weight) {
#ifdef HAS_PAIR_DOT
    if (weight->format == ACCEL_BF16 && weight->columns % 2 == 0 && pair_dot_usable())
        return weight->rounds_x ? BF16_DOTS : BF16_PAIRS;
#endif
    return weight->format;
}

INLINE int64_t block_columns(int64_t format) {
    return is_paired(format) ? 2 : is_dense(format) ? 1 : BLOCK_COLUMNS;
}

INLINE int64_t block_bytes(int64_t format) {
    if (!is_dense(format)) return integer_block_bytes(format);
    return PANEL_ROWS * (is_paired(format) ? WORD_BYTES : value_bytes(format));
}

/* The bytes of a panel's first blocks, with their headers. */
INLINE int64_t bytes_before(int64_t format, int64_t blocks) {
    const int64_t headers = is_dense(format) || !blocks ? 0 : span_of(format, blocks - 1) + 1;
    return blocks * block_bytes(format) + headers * header_bytes(format);
}

INLINE int64_t panel_blocks(const accel_weight *weight) {
    return weight->columns / block_columns(form_of(weight));
}

INLINE int64_t panel_bytes(const accel_weight *weight) {
    return bytes_before(form_of(weight), panel_blocks(weight));
}

INLINE int64_t panel_count(const accel_weight *weight) {
    return ceil_div(weight->rows, PANEL_ROWS);
}

INLINE uint8_t *panel_at(const accel_weight *weight, int64_t panel) {
    return weight->data + panel * panel_bytes(weight);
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

/* The first or second of the two bfloat16 values in each word. */
INLINE vfloat one_of_pair(vbits pairs, int which) {
    return (vfloat)(which ? pairs & 0xffff0000u : pairs << 16);
}

/* One vector's codes become float16 values in place, which keeps subnormals right. */
INLINE vfloat load_fp8_block(int64_t format, const uint8_t *block, int vector) {
    typedef int16_t vsigned_halves __attribute__((vector_size(sizeof(vhalves))));
    enum { E5M2_BITS = 0xff00, E4M3_BITS = 0xbf80 };
    vhalves halves;
    memcpy(&halves, block, sizeof halves);
    if (vector == 0) halves <<= BYTE_BITS;
    if (format == ACCEL_FP8_E4M3) halves = (vhalves)((vsigned_halves)halves >> 1) & E4M3_BITS;
    else if (vector == 1) halves &= E5M2_BITS;
    return load_fp16(&halves);
}

/* One of the columns of a dense block. That of fp8 is not yet scaled. */
INLINE vfloat load_values(int64_t format, const uint8_t *block, int column, int vector) {
    const uint8_t *values = block + vector * block_bytes(format) / PANEL_VECTORS;
    if (is_paired(format)) return one_of_pair((vbits)load(values), column);
    if (is_fp8(format)) return load_fp8_block(format, block, vector);
    return load_as(format, values, LANES);
}

/* Words that lie along LANES rows, from `offset` on, turned so that each row is a lane. */
INLINE void gather_words(const uint8_t *const *rows, int64_t offset, int64_t count, vbits *words) {
    for (int lane = 0; lane < LANES; lane++)
        for (int64_t w = 0; w < count; w++)
            memcpy((uint8_t *)&words[w] + lane * WORD_BYTES, rows[lane] + offset + w * WORD_BYTES,
                   WORD_BYTES);
}

/* Fill one vector's rows of a panel. Each returns whether every value could be held. */
bool PER_SET(pack_ggml)(const accel_weight *weight, const uint8_t *const *rows, uint8_t *panel,
                        int vector);
bool PER_SET(pack_floats)(const accel_weight *weight, int64_t type, const uint8_t *const *rows,
                          uint8_t *panel, int vector);
