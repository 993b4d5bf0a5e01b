/* Rounds floating-point rows to sym_int4 or sym_int8, straight into panels.
 *
 * The codes and scales are those of accel/lowbit, step for step. Each lane is a row.
 */
#include "panels.h"

/* The levels at which sym_int4 tries a block's extreme. */
static const float TARGETS[] = {-8.0f, -7.0f, -8.6f};
/* On a grid this fine a block's sums are exact, and so do not depend on their order. */
static const float SUM_GRID = 0x1p15f;
/* From here on, a value rounds to float16's infinity. */
static const float FP16_OVERFLOW = 65520.0f;

INLINE vfloat nearest(vfloat values) { return values + ROUNDER - ROUNDER; }

INLINE vfloat within(vfloat values, float low, float high) {
    return -larger(splat(-high), -larger(splat(low), values));
}

/* 0 for what is too small to invert. */
INLINE vfloat inverse(vfloat values) {
    const vfloat inverses = 1 / values;
    return choose(magnitude(inverses) <= FLT_MAX, inverses, splat(0));
}

INLINE void load_block(int64_t type, const uint8_t *const *rows, int64_t block, vfloat *values) {
    enum { PREFETCH_BYTES = 256 };
    const int64_t bytes = BLOCK_COLUMNS * value_bytes(type), count = bytes / WORD_BYTES;
    vbits words[BLOCK_COLUMNS];
    for (int lane = 0; lane < LANES; lane++)
        prefetch_bytes(rows[lane], block * bytes + PREFETCH_BYTES, bytes);
    gather_words(rows, block * bytes, count, words);
    for (int c = 0; c < BLOCK_COLUMNS; c++) {
        if (type == ACCEL_FP32) values[c] = (vfloat)words[c];
        else if (type == ACCEL_BF16) values[c] = one_of_pair(words[c / 2], c % 2);
        else {
            vhalves halves;
            store_u16(&halves, words[c / 2] >> c % 2 * 16 & UINT16_MAX);
            values[c] = load_fp16(&halves);
        }
    }
}

/* Of the least-squares scales for each of TARGETS, the one that takes the most off the error. */
static vfloat searched_scale(const vfloat *values, vfloat extreme) {
    enum { TRIES = sizeof TARGETS / sizeof *TARGETS };
    const vfloat factor = inverse(extreme);
    vfloat along[TRIES] = {0}, squares[TRIES] = {0}, best_gain = {0}, best = {0};
    for (int c = 0; c < BLOCK_COLUMNS; c++) {
        const vfloat unit = values[c] * factor, on_grid = nearest(unit * SUM_GRID);
        UNROLLED (t, TRIES) {
            const vfloat level = nearest(within(unit * TARGETS[t], -8, 7));
            along[t] = fused(level, on_grid, along[t]);
            squares[t] = fused(level, level, squares[t]);
        }
    }
    UNROLLED (t, TRIES) {
        const vfloat sum = along[t] / SUM_GRID, scale = sum / squares[t], gain = sum * scale;
        best = choose(gain > best_gain, scale, best);
        best_gain = choose(gain > best_gain, gain, best_gain);
    }
    return best * extreme;
}

/* Returns NaN in the lanes whose values cannot be held, and 0 in the others. */
INLINE vfloat pack_block(int64_t format, const vfloat *values, uint8_t *block, int row) {
    const bool nibbles = format == ACCEL_SYM_INT4;
    const int bits = ENCODINGS[format].low_bits, quads = BYTE_BITS / bits;
    vfloat high = values[0], minus_low = -values[0], poison[2] = {0};
    UNROLLED (c, BLOCK_COLUMNS) {
        high = larger(high, values[c]);
        minus_low = larger(minus_low, -values[c]);
        poison[c % 2] = fused(values[c], splat(0), poison[c % 2]);
    }
    const vfloat wanted = nibbles
                              ? searched_scale(values, choose(high > minus_low, high, -minus_low))
                              : larger(high, minus_low) / INT8_LIMIT;
    const vint fits = magnitude(wanted) < FP16_OVERFLOW;
    uint8_t *scales = block + scale_offset(format, 0, row);
    store_fp16(scales, choose(fits, wanted, splat(0)));
    const vfloat factor = inverse(load_fp16(scales));
    for (int w = 0; w < bits; w++) {
        vbits word = {0};
        UNROLLED (q, quads)
            UNROLLED (byte, WORD_BYTES) {
                const vfloat steps = values[(w * quads + q) * WORD_BYTES + byte] * factor;
                const vfloat level =
                    nibbles ? within(steps, -8, 7) : within(steps, -INT8_LIMIT, INT8_LIMIT);
                const vbits code = (vbits)(level + ROUNDER) + (uint32_t)ENCODINGS[format].centre;
                word |= (code & ((1u << bits) - 1)) << (byte * BYTE_BITS + q * bits);
            }
        store(block + word_offset(w, row), (vfloat)word);
    }
    return choose(fits, poison[0] + poison[1], splat(NAN));
}

bool PER_SET(pack_floats)(const accel_weight *weight, int64_t type, const uint8_t *const *rows,
                          uint8_t *panel, int vector) {
    const int64_t format = weight->format;
    if (type > ACCEL_BF16 || (format != ACCEL_SYM_INT4 && format != ACCEL_SYM_INT8)) return false;
    vfloat values[BLOCK_COLUMNS], poison = {0};
    for (int64_t b = 0, blocks = panel_blocks(weight); b < blocks;
         b++, panel += block_bytes(format)) {
        if (type == ACCEL_BF16) load_block(ACCEL_BF16, rows, b, values);
        else if (type == ACCEL_FP16) load_block(ACCEL_FP16, rows, b, values);
        else load_block(ACCEL_FP32, rows, b, values);
        poison += format == ACCEL_SYM_INT4
                      ? pack_block(ACCEL_SYM_INT4, values, panel, vector * LANES)
                      : pack_block(ACCEL_SYM_INT8, values, panel, vector * LANES);
    }
    return !isnan(lane_sum(poison));
}
