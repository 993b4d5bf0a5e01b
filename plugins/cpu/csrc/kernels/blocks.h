/* Adds one block of a panel to some tokens' sums. Every product is made of these steps alone. */
#pragma once

#include "tiles.h"

/* An nf4 level is (high + low / NF4_BASE) / INT8_LIMIT, which keeps about 16 bits of it. */
#define NF4_BASE 254
#define NEAREST(value) ((int8_t)((value) + ((value) < 0 ? -0.5f : 0.5f)))
#define NF4_HIGH(level) NEAREST((level)*INT8_LIMIT)
#define NF4_LOW(level) NEAREST(((level)*INT8_LIMIT - NF4_HIGH(level)) * NF4_BASE)
static const int8_t NF4_DIGITS[][16] = {{EACH_NF4_LEVEL(NF4_HIGH)}, {EACH_NF4_LEVEL(NF4_LOW)}};
static const float NF4_UNITS[] = {1.0f / INT8_LIMIT, 1.0f / INT8_LIMIT / NF4_BASE};

/* A block's bytes, with its share of its span's header. */
INLINE int64_t mean_block_bytes(int64_t format) {
    const int span = ENCODINGS[format].span_blocks;
    return block_bytes(format) + (span == WHOLE_ROW ? 0 : header_bytes(format) / span);
}

/* A stream fetches a few lines for each quad, in step with its reads. A block with two planes is
 * read out of order, which the CPU's own prefetcher cannot follow, so that goes straight to L1. */
INLINE void prefetch_share(int64_t format, const uint8_t *ahead, int quad) {
    const encoding *e = &ENCODINGS[format];
    const int lines = (int)ceil_div(mean_block_bytes(format), CACHE_LINE);
    const int distance = e->low_bits < BYTE_BITS ? NARROW_PREFETCH_BYTES : WIDE_PREFETCH_BYTES;
    UNROLLED (line, lines) {
        if (line * BLOCK_QUADS / lines != quad) continue;
        const int offset = distance + line * CACHE_LINE;
        if (e->high_bits) __builtin_prefetch(beyond(ahead, offset), 0, INTO_L1);
        else prefetch(ahead, offset);
    }
}

/* The columns of one scale. Only nf4 has a second `digit`. */
INLINE void add_group(int64_t format, int group, int digit, int tokens, block_place at,
                      const rounded_block *x, vfloat sums[][PANEL_VECTORS], const uint8_t *ahead) {
    const bool small = ENCODINGS[format].centre;
    const int quads = BLOCK_QUADS / block_groups(format);
    vint dots[MAX_TILE_TOKENS][PANEL_VECTORS];
    UNROLLED (t, tokens)
        UNROLLED (v, PANEL_VECTORS) dots[t][v] = splat_word(&x[t].starts[group]);
    UNROLLED (q, quads) {
        const int quad = group * quads + q;
        if (ahead && digit == 0) prefetch_share(format, ahead, quad);
        vint codes[PANEL_VECTORS];
        UNROLLED (v, PANEL_VECTORS) {
            codes[v] = load_codes(format, at.block, quad, v);
            if (format == ACCEL_NF4) codes[v] = look_up(NF4_DIGITS[digit], codes[v]);
        }
        UNROLLED (t, tokens) {
            const vint four = splat_word(x[t].codes + quad * WORD_BYTES);
            UNROLLED (v, PANEL_VECTORS)
                dots[t][v] = small ? small_dot(dots[t][v], codes[v], four)
                                   : int8_dot(dots[t][v], codes[v], four);
        }
    }
    UNROLLED (v, PANEL_VECTORS) {
        vfloat scales = load_scales(format, at, group, v);
        if (format == ACCEL_NF4) scales *= NF4_UNITS[digit];
        UNROLLED (t, tokens) {
            const vfloat dot = to_floats(small ? small_end(dots[t][v]) : dots[t][v]);
            sums[t][v] = fused(dot, scales * x[t].scale, sums[t][v]);
        }
        if (!is_shifted(format)) continue;
        /* The dots were of code - centre, so what remains of each weight is the centre's value. */
        const vfloat middles = load_middles(format, at, group, v, scales);
        UNROLLED (t, tokens) sums[t][v] = fused(middles, splat(x[t].sums[group]), sums[t][v]);
    }
}

/* `ahead` is how far a stream has come, or NULL. */
INLINE void add_integer_block(int64_t format, int tokens, block_place at, const rounded_block *x,
                              vfloat sums[][PANEL_VECTORS], const uint8_t *ahead) {
    const int groups = block_groups(format), digits = format == ACCEL_NF4 ? 2 : 1;
    UNROLLED (group, groups)
        UNROLLED (digit, digits) add_group(format, group, digit, tokens, at, x, sums, ahead);
}

/* With BF16_DOTS, each of x's cells is a pair. */
INLINE void add_dense_block(int64_t format, int tokens, const uint8_t *block, accel_rows x,
                            int64_t index, vfloat sums[][PANEL_VECTORS]) {
    vfloat values[PANEL_VECTORS];
#ifdef HAS_PAIR_DOT
    if (format == BF16_DOTS) {
        UNROLLED (v, PANEL_VECTORS) values[v] = load(block + word_offset(0, v * LANES));
        UNROLLED (t, tokens) {
            const vint pair = splat_word(row_of(x, t) + index);
            UNROLLED (v, PANEL_VECTORS) sums[t][v] = pair_dot(sums[t][v], (vint)values[v], pair);
        }
        return;
    }
#endif
    const int columns = (int)block_columns(format);
    UNROLLED (column, columns) {
        UNROLLED (v, PANEL_VECTORS) values[v] = load_values(format, block, column, v);
        UNROLLED (t, tokens) {
            const vfloat factor = splat(row_of(x, t)[index * columns + column]);
            UNROLLED (v, PANEL_VECTORS) sums[t][v] = fused(values[v], factor, sums[t][v]);
        }
    }
}
