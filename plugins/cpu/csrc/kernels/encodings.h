/* The integer formats as data, as accel/lowbit/formats.py has them, and how a panel holds them.
 *
 * A block is BLOCK_COLUMNS columns, and a span is the blocks that share an outer scale. A panel is
 * its spans, and a span is a header and then its blocks. Each field below is there for all of the
 * panel's rows before the next begins, if the format has it:
 *
 *   header  the outer scale; the outer minimum, or the zero point
 *   block   the words of the codes' low bits; those of their high bits; the scales; the minimums
 *
 * A quad is four neighbouring columns. A word holds one column of a quad in each byte, and as many
 * quads as fit there, the first in the lowest bits.
 */
#pragma once

#include "kernels.h"

enum {
    PANEL_VECTORS = 2,
    PANEL_ROWS = PANEL_VECTORS * LANES,
    BLOCK_COLUMNS = 32,
    BYTE_BITS = 8,
    WORD_BYTES = 4,
    FP16_BYTES = 2,
    INT8_LIMIT = 127,
    BLOCK_QUADS = BLOCK_COLUMNS / WORD_BYTES,
    /* As a number of blocks in a span. */
    WHOLE_ROW = 0,
};

/* Forms that no file has. */
enum {
    /* bf16 with two columns in each word, and the same when x is rounded to bf16 too. */
    BF16_PAIRS = ACCEL_FORMAT_COUNT,
    BF16_DOTS,
    /* What integer formats are widened to: a byte for each code, and float32 scales. */
    WIDE_SMALL,
    WIDE_SMALL_SHIFTED,
    WIDE_HALVES,
    WIDE_HALVES_SHIFTED,
    WIDE_BYTES,
    WIDE_BYTES_SHIFTED,
    FORM_COUNT,
};

typedef enum { NO_LEVELS, FP4_LEVELS, IQ4_LEVELS, NF4_LEVELS } level_table;
typedef enum {
    NO_SCALE,
    INT8_SCALE,
    UINT4_SCALE,
    E8M0_SCALE,
    E4M3_SCALE,
    FP16_SCALE,
    FP32_SCALE
} scale_type;

typedef struct {
    int low_bits, high_bits;
    level_table levels;
    /* Small codes are unsigned, and are multiplied as `code - centre`. With 0 they are signed
     * bytes. Where there are minimums or zero points, those take the centre back. */
    int centre;
    scale_type inner, outer;
    int span_blocks;
    /* Each half of a block has its own scale. */
    bool halves;
    bool minimums, zeros;
} encoding;

#define BLOCKS(type) .inner = type, .span_blocks = 1
#define SUPER_BLOCKS(type) .inner = type, .outer = FP16_SCALE, .span_blocks = 8
#define GROUPS_OF_128 .outer = FP16_SCALE, .span_blocks = 4
#define ROWS_OF(type) .inner = type, .outer = FP32_SCALE, .span_blocks = WHOLE_ROW

static const encoding ENCODINGS[FORM_COUNT] = {
    [ACCEL_SYM_INT4] = {4, .centre = 8, BLOCKS(FP16_SCALE)},
    [ACCEL_ASYM_INT4] = {4, .centre = 8, BLOCKS(FP16_SCALE), .minimums = true},
    [ACCEL_NF4] = {4, .levels = NF4_LEVELS, BLOCKS(FP16_SCALE)},
    [ACCEL_SYM_INT8] = {8, BLOCKS(FP16_SCALE)},
    [ACCEL_Q2_K] = {2, .centre = 2, SUPER_BLOCKS(UINT4_SCALE), .halves = true, .minimums = true},
    [ACCEL_Q3_K] = {2, 1, .centre = 4, SUPER_BLOCKS(INT8_SCALE), .halves = true},
    [ACCEL_Q4_K] = {4, .centre = 8, SUPER_BLOCKS(INT8_SCALE), .minimums = true},
    [ACCEL_Q5_K] = {4, 1, .centre = 16, SUPER_BLOCKS(INT8_SCALE), .minimums = true},
    [ACCEL_Q6_K] = {4, 2, .centre = 32, SUPER_BLOCKS(INT8_SCALE), .halves = true},
    [ACCEL_IQ4_XS] = {4, .levels = IQ4_LEVELS, SUPER_BLOCKS(INT8_SCALE)},
    [ACCEL_IQ4_NL] = {4, .levels = IQ4_LEVELS, BLOCKS(FP16_SCALE)},
    [ACCEL_SYM_INT5] = {4, 1, .centre = 16, BLOCKS(FP16_SCALE)},
    [ACCEL_ASYM_INT5] = {4, 1, .centre = 16, BLOCKS(FP16_SCALE), .minimums = true},
    [ACCEL_MXFP4] = {4, .levels = FP4_LEVELS, .centre = 12, BLOCKS(E8M0_SCALE)},
    [ACCEL_NVFP4] = {4, .levels = FP4_LEVELS, .centre = 12, ROWS_OF(E4M3_SCALE), .halves = true},
    [ACCEL_SYM_INT4_G128] = {4, .centre = 8, GROUPS_OF_128},
    [ACCEL_ASYM_INT4_G128] = {4, .centre = 8, GROUPS_OF_128, .zeros = true},
    [ACCEL_SYM_INT8_G128] = {8, GROUPS_OF_128},
    [ACCEL_ASYM_INT8_G128] = {8, GROUPS_OF_128, .zeros = true},
    [ACCEL_INT8_ROW] = {8, ROWS_OF(NO_SCALE)},
    /* The rounded x has the true centre in it, so here any that is not 0 will do. */
    [WIDE_SMALL] = {8, .centre = 1, BLOCKS(FP32_SCALE)},
    [WIDE_SMALL_SHIFTED] = {8, .centre = 1, BLOCKS(FP32_SCALE), .minimums = true},
    [WIDE_HALVES] = {8, .centre = 1, BLOCKS(FP32_SCALE), .halves = true},
    [WIDE_HALVES_SHIFTED] = {8, .centre = 1, BLOCKS(FP32_SCALE), .halves = true, .minimums = true},
    [WIDE_BYTES] = {8, BLOCKS(FP32_SCALE)},
    [WIDE_BYTES_SHIFTED] = {8, BLOCKS(FP32_SCALE), .minimums = true},
};

/* For a `switch` whose cases are specialised for their format. */
/* clang-format off */
#define INTEGER_FORMATS(each)                                                                      \
    each(ACCEL_SYM_INT4) each(ACCEL_ASYM_INT4) each(ACCEL_NF4) each(ACCEL_SYM_INT8)                \
    each(ACCEL_Q2_K) each(ACCEL_Q3_K) each(ACCEL_Q4_K) each(ACCEL_Q5_K) each(ACCEL_Q6_K)           \
    each(ACCEL_IQ4_XS) each(ACCEL_IQ4_NL) each(ACCEL_SYM_INT5) each(ACCEL_ASYM_INT5)               \
    each(ACCEL_MXFP4) each(ACCEL_NVFP4) each(ACCEL_SYM_INT4_G128) each(ACCEL_ASYM_INT4_G128)       \
    each(ACCEL_SYM_INT8_G128) each(ACCEL_ASYM_INT8_G128) each(ACCEL_INT8_ROW)
/* clang-format on */

#define EACH_NF4_LEVEL(each)                                                                       \
    each(-1.0f), each(-0.6961928009986877f), each(-0.5250730514526367f),                           \
        each(-0.39491748809814453f), each(-0.28444138169288635f), each(-0.18477343022823334f),     \
        each(-0.09105003625154495f), each(0.0f), each(0.07958029955625534f),                       \
        each(0.16093020141124725f), each(0.24611230194568634f), each(0.33791524171829224f),        \
        each(0.44070982933044434f), each(0.5626170039176941f), each(0.7229568362236023f),          \
        each(1.0f)

/* FP4's levels are doubled, which makes them integers, and have their centre added. */
static const int8_t LEVEL_TABLES[][16] = {
    [FP4_LEVELS] = {12, 13, 14, 15, 16, 18, 20, 24, 12, 11, 10, 9, 8, 6, 4, 0},
    [IQ4_LEVELS] = {-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113},
};

/* Whether a weight has a term beside `level * scale`. */
INLINE bool is_shifted(int64_t format) {
    return ENCODINGS[format].minimums || ENCODINGS[format].zeros;
}

/* The scales in a block. */
INLINE int block_groups(int64_t format) { return ENCODINGS[format].halves ? 2 : 1; }

INLINE int scale_bytes(scale_type type) {
    return type == NO_SCALE ? 0 : type == FP32_SCALE ? 4 : type == FP16_SCALE ? FP16_BYTES : 1;
}

/* The fields that a block's scales take: two of four bits share one. */
INLINE int scale_fields(int64_t format) {
    return ENCODINGS[format].inner == UINT4_SCALE ? 1 : block_groups(format);
}

/* Where a row's fields lie in a block. A plane of n bits has n words. */

INLINE int64_t word_offset(int64_t word, int64_t row) {
    return (word * PANEL_ROWS + row) * WORD_BYTES;
}

INLINE int64_t scale_offset(int64_t format, int field, int64_t row) {
    const encoding *e = &ENCODINGS[format];
    return word_offset(e->low_bits + e->high_bits, 0) +
           (field * PANEL_ROWS + row) * scale_bytes(e->inner);
}

INLINE int64_t minimum_offset(int64_t format, int field, int64_t row) {
    return scale_offset(format, scale_fields(format) + field, row);
}

INLINE int64_t integer_block_bytes(int64_t format) {
    return minimum_offset(format, ENCODINGS[format].minimums ? scale_fields(format) : 0, 0);
}

/* The same in a header. */

INLINE int64_t outer_scale_offset(int64_t format, int64_t row) {
    return row * scale_bytes(ENCODINGS[format].outer);
}

INLINE int64_t outer_shift_offset(int64_t format, int64_t row) {
    const encoding *e = &ENCODINGS[format];
    const int bytes = e->zeros ? 1 : e->minimums ? scale_bytes(e->outer) : 0;
    return outer_scale_offset(format, PANEL_ROWS) + row * bytes;
}

INLINE int64_t header_bytes(int64_t format) { return outer_shift_offset(format, PANEL_ROWS); }

/* The headers that lie before that of a block. */
INLINE int64_t span_of(int64_t format, int64_t block) {
    const int blocks = ENCODINGS[format].span_blocks;
    return blocks == WHOLE_ROW ? 0 : (int64_t)((uint64_t)block / (uint64_t)blocks);
}

typedef struct {
    uint8_t *header, *block;
} block_place;

INLINE block_place place_of(int64_t format, const uint8_t *panel, int64_t block) {
    const int64_t span = span_of(format, block), bytes = integer_block_bytes(format);
    uint8_t *past_headers = (uint8_t *)panel + span * header_bytes(format);
    return (block_place){past_headers + span * ENCODINGS[format].span_blocks * bytes,
                         past_headers + header_bytes(format) + block * bytes};
}

/* The lowest `bits` of each byte. */
INLINE uint32_t byte_mask(int bits) { return 0x01010101u * ((1u << bits) - 1); }

/* A quad's field of a plane of `bits` bits, at bit `to` of each byte. */
INLINE vbits load_plane(const uint8_t *plane, int bits, int quad, int vector, int to) {
    const int quads = BYTE_BITS / bits, from = quad % quads * bits;
    const vbits word = (vbits)load(plane + word_offset(quad / quads, vector * LANES));
    return (from > to ? word >> (from - to) : word << (to - from)) & byte_mask(bits) << to;
}

/* A quad as bytes, for the rows of one vector. They are levels plus the centre, but nf4's codes. */
INLINE vint load_codes(int64_t format, const uint8_t *block, int quad, int vector) {
    const encoding *e = &ENCODINGS[format];
    vbits codes = load_plane(block, e->low_bits, quad, vector, 0);
    if (e->high_bits)
        codes |= load_plane(block + word_offset(e->low_bits, 0), e->high_bits, quad, vector,
                            e->low_bits);
    const bool looked_up = e->levels == FP4_LEVELS || e->levels == IQ4_LEVELS;
    return looked_up ? look_up(LEVEL_TABLES[e->levels], (vint)codes) : (vint)codes;
}

/* `group` picks one of two four-bit scales. */
INLINE vfloat load_scale(scale_type type, const uint8_t *from, int group) {
    enum { MANTISSA_BITS = 23 };
    switch (type) {
    case INT8_SCALE: return to_floats(load_bytes(from));
    case UINT4_SCALE: return to_floats(load_bytes(from) >> group * 4 & 0xf);
    case E8M0_SCALE: /* the byte is a float32's exponent, but that 0 means 2^-127 */
        return larger(splat(0x1p-127f),
                      magnitude((vfloat)((vbits)load_bytes(from) << MANTISSA_BITS)));
    case E4M3_SCALE: return load_as(ACCEL_FP8_E4M3, from, LANES);
    case FP16_SCALE: return load_fp16(from);
    case FP32_SCALE: return load(from);
    default: return splat(1);
    }
}

INLINE vfloat load_two_levels(int64_t format, const uint8_t *inner, const uint8_t *outer,
                              int group) {
    const encoding *e = &ENCODINGS[format];
    if (e->inner == NO_SCALE) return load_scale(e->outer, outer, 0);
    const vfloat scales = load_scale(e->inner, inner, group);
    return e->outer == NO_SCALE ? scales : scales * load_scale(e->outer, outer, 0);
}

/* What a group's `code - centre` is multiplied by. */
INLINE vfloat load_scales(int64_t format, block_place at, int group, int vector) {
    const int field = group % scale_fields(format), row = vector * LANES;
    const vfloat scales = load_two_levels(format, at.block + scale_offset(format, field, row),
                                          at.header + outer_scale_offset(format, row), group);
    return ENCODINGS[format].levels == FP4_LEVELS ? scales * 0.5f : scales;
}

/* The value of a code of 0, in a format that is shifted. */
INLINE vfloat load_minimums(int64_t format, block_place at, int group, int vector, vfloat scales) {
    const int field = group % scale_fields(format), row = vector * LANES;
    const uint8_t *outer = at.header + outer_shift_offset(format, row);
    if (ENCODINGS[format].zeros) return -to_floats(load_bytes(outer)) * scales;
    return load_two_levels(format, at.block + minimum_offset(format, field, row), outer, group);
}

/* The value of the centre. A wide form has it in place of the minimum. */
INLINE vfloat load_middles(int64_t format, block_place at, int group, int vector, vfloat scales) {
    const vfloat minimums = load_minimums(format, at, group, vector, scales);
    const int centre = format >= WIDE_SMALL ? 0 : ENCODINGS[format].centre;
    return centre ? fused(scales, splat((float)centre), minimums) : minimums;
}
