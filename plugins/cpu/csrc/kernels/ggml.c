/* Packs ggml's blocks into panels, straight from the file. accel/lowbit/ggml.py is the reference.
 *
 * One of ggml's blocks is one of our spans.
 */
#include "panels.h"

enum { MOST_SPAN_WORDS = 32, MOST_SPAN_GROUPS = 16, HALF_EXPONENT = 0x7c00, HALF_SIGN = 0x8000 };

/* Where some bits of each code lie. Neighbouring columns have neighbouring bytes for `run` bytes,
 * and the next columns then take the next bits of the same bytes. */
typedef struct {
    int offset, run;
} plane;

typedef struct {
    int bytes;
    plane low, high;
    /* The offsets of the one scale and minimum, and of the small scales under them. */
    int scale, minimum, small;
} ggml_type;

static const ggml_type TYPES[ACCEL_FORMAT_COUNT] = {
    [ACCEL_SYM_INT4] = {18, .low = {2, 16}},
    [ACCEL_ASYM_INT4] = {20, .low = {4, 16}, .minimum = 2},
    [ACCEL_SYM_INT5] = {22, .low = {6, 16}, .high = {2, 1}},
    [ACCEL_ASYM_INT5] = {24, .low = {8, 16}, .high = {4, 1}, .minimum = 2},
    [ACCEL_SYM_INT8] = {34, .low = {2, 32}},
    [ACCEL_IQ4_NL] = {18, .low = {2, 16}},
    [ACCEL_MXFP4] = {17, .low = {1, 16}},
    [ACCEL_IQ4_XS] = {136, .low = {8, 16}, .small = 2},
    [ACCEL_Q2_K] = {84, .low = {16, 32}, .scale = 80, .minimum = 82},
    [ACCEL_Q3_K] = {110, .low = {32, 32}, .high = {0, 32}, .scale = 108, .small = 96},
    [ACCEL_Q4_K] = {144, .low = {16, 32}, .minimum = 2, .small = 4},
    [ACCEL_Q5_K] = {176, .low = {48, 32}, .high = {16, 32}, .minimum = 2, .small = 4},
    [ACCEL_Q6_K] = {210, .low = {0, 64}, .high = {128, 32}, .scale = 208, .small = 192},
};

/* Quad `quad` of a span, from the words of a plane. */
INLINE vbits quad_of(const vbits *words, int bits, int run, int quad) {
    if (run == 1) { /* only planes of one bit; the multiplication spreads four over four bytes */
        return (words[0] >> quad * WORD_BYTES & 0xf) * 0x00204081u & byte_mask(1);
    }
    const int run_words = run / WORD_BYTES, runs = quad / run_words, layers = BYTE_BITS / bits;
    return words[runs / layers * run_words + quad % run_words] >> runs % layers * bits &
           byte_mask(bits);
}

/* `to` is the plane in the span's first block. */
INLINE void pack_plane(int64_t format, int bits, plane from, const uint8_t *const *rows,
                       int64_t start, uint8_t *to) {
    const int blocks = ENCODINGS[format].span_blocks, quads = BYTE_BITS / bits;
    vbits words[MOST_SPAN_WORDS];
    gather_words(rows, start + from.offset, blocks * bits, words);
    for (int b = 0; b < blocks; b++, to += block_bytes(format))
        for (int w = 0; w < bits; w++) {
            vbits word = {0};
            for (int q = 0; q < quads; q++)
                word |= quad_of(words, bits, from.run, b * BLOCK_QUADS + w * quads + q) << q * bits;
            store(to + word_offset(w, 0), (vfloat)word);
        }
}

/* Some bits of one byte, for each row. */
INLINE vint field_of(const vbits *words, int byte, int from, int bits) {
    return (vint)(words[byte / WORD_BYTES] >> (byte % WORD_BYTES * BYTE_BITS + from) &
                  ((1u << bits) - 1));
}

/* What one of a span's fields of small scales holds, as signed bytes. */
INLINE vint small_scale(int64_t format, const vbits *words, int i, bool minimum) {
    enum { SIX_BIT_CENTRE = 32 };
    vint bytes;
    switch (format) {
    case ACCEL_Q2_K:
        bytes = field_of(words, 2 * i, minimum * 4, 4) | field_of(words, 2 * i + 1, minimum * 4, 4)
                                                             << 4;
        break;
    case ACCEL_Q3_K:
        return (field_of(words, i % 8, i / 8 * 4, 4) | field_of(words, 8 + i % 4, i / 4 * 2, 2)
                                                           << 4) -
               SIX_BIT_CENTRE;
    case ACCEL_IQ4_XS:
        return (field_of(words, 2 + i / 2, i % 2 * 4, 4) | field_of(words, i / 4, i % 4 * 2, 2)
                                                               << 4) -
               SIX_BIT_CENTRE;
    case ACCEL_Q6_K: bytes = field_of(words, i, 0, BYTE_BITS); break;
    default: /* Q4_K and Q5_K: the last four borrow their top bits from the first four's bytes */
        if (i < 4) return field_of(words, minimum * 4 + i, 0, 6);
        return field_of(words, 4 + i, minimum * 4, 4) | field_of(words, minimum * 4 + i - 4, 6, 2)
                                                            << 4;
    }
    return (bytes ^ 0x80) - 0x80;
}

INLINE void pack_small_scales(int64_t format, const uint8_t *const *rows, int64_t start,
                              uint8_t *block, int row) {
    const int fields = scale_fields(format);
    /* The last of Q3_K's words would reach past its block. */
    const int count = MOST_SPAN_GROUPS / WORD_BYTES - (format == ACCEL_Q3_K);
    vbits words[MOST_SPAN_GROUPS / WORD_BYTES];
    gather_words(rows, start + TYPES[format].small, count, words);
    for (int b = 0; b < ENCODINGS[format].span_blocks; b++, block += block_bytes(format))
        for (int f = 0; f < fields; f++) {
            store_i8(block + scale_offset(format, f, row),
                     small_scale(format, words, b * fields + f, false));
            if (ENCODINGS[format].minimums)
                store_i8(block + minimum_offset(format, f, row),
                         small_scale(format, words, b * fields + f, true));
        }
}

/* Returns whether all are finite. */
INLINE bool pack_halves(const uint8_t *const *rows, int64_t offset, uint16_t flip, uint8_t *to) {
    bool finite = true;
    for (int lane = 0; lane < LANES; lane++) {
        uint16_t half;
        memcpy(&half, rows[lane] + offset, sizeof half);
        finite &= (half & HALF_EXPONENT) != HALF_EXPONENT;
        half ^= flip;
        memcpy(to + lane * FP16_BYTES, &half, sizeof half);
    }
    return finite;
}

INLINE bool pack_scales(int64_t format, const uint8_t *const *rows, int64_t start, block_place at,
                        int row) {
    const encoding *e = &ENCODINGS[format];
    const bool two_levels = e->outer != NO_SCALE;
    uint8_t *scales = two_levels ? at.header + outer_scale_offset(format, row)
                                 : at.block + scale_offset(format, 0, row);
    uint8_t *minimums = two_levels ? at.header + outer_shift_offset(format, row)
                                   : at.block + minimum_offset(format, 0, row);
    bool finite = true;
    if (e->inner == E8M0_SCALE) {
        for (int lane = 0; lane < LANES; lane++)
            finite &= (scales[lane] = rows[lane][start]) != UINT8_MAX;
        return finite;
    }
    if (two_levels) pack_small_scales(format, rows, start, at.block, row);
    /* A K-quant subtracts its minimum. */
    if (e->minimums)
        finite =
            pack_halves(rows, start + TYPES[format].minimum, two_levels ? HALF_SIGN : 0, minimums);
    return pack_halves(rows, start + TYPES[format].scale, 0, scales) && finite;
}

INLINE bool pack_rows(int64_t format, int64_t blocks, const uint8_t *const *rows, uint8_t *panel,
                      int row) {
    enum { PREFETCH_BYTES = 384 };
    const encoding *e = &ENCODINGS[format];
    const ggml_type *type = &TYPES[format];
    bool finite = true;
    for (int64_t b = 0, start = 0; b < blocks; b += e->span_blocks, start += type->bytes) {
        const block_place at = place_of(format, panel, b);
        for (int lane = 0; lane < LANES; lane++)
            prefetch_bytes(rows[lane], start + PREFETCH_BYTES, type->bytes);
        pack_plane(format, e->low_bits, type->low, rows, start, at.block + word_offset(0, row));
        if (e->high_bits)
            pack_plane(format, e->high_bits, type->high, rows, start,
                       at.block + word_offset(e->low_bits, row));
        finite &= pack_scales(format, rows, start, at, row);
    }
    return finite;
}

bool PER_SET(pack_ggml)(const accel_weight *weight, const uint8_t *const *rows, uint8_t *panel,
                        int vector) {
#define CASE(format)                                                                               \
    case format:                                                                                   \
        return TYPES[format].bytes &&                                                              \
               pack_rows(format, panel_blocks(weight), rows, panel, vector * LANES);
    switch (weight->format) { INTEGER_FORMATS(CASE) }
#undef CASE
    return false;
}
