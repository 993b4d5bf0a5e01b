/* The inner loops of a matrix product.
 *
 * Every output starts from its bias and takes the same multiply-adds for each block, in order. For
 * the integer formats x is first rounded to 8 bits, and a block's products are summed as integers.
 */
#pragma once

#include "panels.h"

enum {
    MAX_TILE_TOKENS =
        DENSE_TILE_TOKENS > INTEGER_TILE_TOKENS ? DENSE_TILE_TOKENS : INTEGER_TILE_TOKENS,
    /* From this many tiles on, it pays to widen a slice's weights once for all of them. */
    WIDENING_TILES = 4,
};

/* One token's block of x, in 8 bits. A tile's tokens lie side by side, block after block. */
typedef struct {
    int8_t codes[BLOCK_COLUMNS];
    float scale;
    /* For the block, or each of its halves: the sum of its values, and what its dots start from. */
    float sums[2];
    int32_t starts[2];
} rounded_block;

/* `out = x @ weight.T + bias`. */
typedef struct {
    const accel_weight *weight;
    const float *bias;
    int64_t tokens;
    accel_rows x, out;
    /* The rest is for `multiply_all`. */
    void *rounded;
    int64_t group_tokens, first_tile, first_item;
} product;

/* A few tokens against a run of one panel's blocks. */
typedef struct {
    const uint8_t *panel;
    int64_t first, blocks;
    const rounded_block *rounded; /* for integer weights */
    accel_rows x;                 /* for dense weights */
    const vfloat *fp8_scales;     /* for widened fp8 codes, and else NULL */
    accel_rows start, out;
    /* Weights to fetch meanwhile, and how far to move along them for each block. */
    const uint8_t *upcoming;
    int64_t upcoming_step;
} tile;

INLINE int tile_tokens(int64_t format) {
    return is_dense(format) ? DENSE_TILE_TOKENS : INTEGER_TILE_TOKENS;
}

#ifdef HAS_PAIR_DOT
#define WITH_PAIR_DOT(code) code
#else
#define WITH_PAIR_DOT(code)
#endif

/* The forms that have tiles of their own. Any other is widened first, however few the tokens. */
/* clang-format off */
#define TILED_FORMATS(each)                                                                        \
    each(ACCEL_FP32) each(ACCEL_FP16) each(ACCEL_BF16) WITH_PAIR_DOT(each(BF16_DOTS))              \
    each(ACCEL_SYM_INT4) each(ACCEL_NF4) each(ACCEL_SYM_INT8) each(ACCEL_Q4_K)                     \
    each(ACCEL_Q6_K) each(ACCEL_MXFP4)                                                             \
    each(WIDE_SMALL) each(WIDE_SMALL_SHIFTED) each(WIDE_HALVES) each(WIDE_HALVES_SHIFTED)          \
    each(WIDE_BYTES) each(WIDE_BYTES_SHIFTED)
/* clang-format on */

INLINE bool has_tiles(int64_t format) {
#define IS(tiled) || format == tiled
    return false TILED_FORMATS(IS);
#undef IS
}

/* The form of a format that costs the least to multiply. It holds the same values. */
INLINE int64_t widened(int64_t format) {
    if (format == BF16_DOTS || format == ACCEL_NF4 || format == ACCEL_SYM_INT8) return format;
    if (is_dense(format)) return ACCEL_FP32;
    const encoding *e = &ENCODINGS[format];
    if (!e->centre) return is_shifted(format) ? WIDE_BYTES_SHIFTED : WIDE_BYTES;
    if (e->halves) return is_shifted(format) ? WIDE_HALVES_SHIFTED : WIDE_HALVES;
    return is_shifted(format) ? WIDE_SMALL_SHIFTED : WIDE_SMALL;
}

/* The cells of a token's row of bfloat16 pairs. The extra line keeps rows in different cache sets.
 */
INLINE int64_t pair_stride(const accel_weight *weight) {
    const int64_t line = CACHE_LINE / WORD_BYTES;
    return round_up(weight->columns / 2, 2 * line) + line;
}

/* What a dense weight meets. */
INLINE accel_rows dense_x(const product *p) {
    return form_of(p->weight) == BF16_DOTS ? (accel_rows){p->rounded, pair_stride(p->weight)}
                                           : p->x;
}

/* As `prefetch_bytes`, for a length that is known only at run time. */
INLINE void fetch_lines(const uint8_t *base, int64_t offset, int64_t bytes) {
    int64_t line = 0;
    do prefetch(base, offset + line);
    while ((line += CACHE_LINE) < bytes);
}

INLINE const float *panel_bias(const product *p, int64_t panel) {
    static const float none[PANEL_ROWS];
    return p->bias && panel < panel_count(p->weight) ? p->bias + panel * PANEL_ROWS : none;
}

/* Round one tile of `p->x` into `p->rounded`. */
void PER_SET(round_tile)(const product *p, int64_t index);

/* A product's one token against STREAMS panels, spread evenly over the weight from `index` on. */
void PER_SET(multiply_streams)(const product *p, int64_t index);

/* For TILED_FORMATS. */
void PER_SET(multiply_tile)(int64_t format, int64_t tokens, const tile *work);

/* Reads only the weights of `slice`, and fetches its upcoming ones. */
void PER_SET(widen)(int64_t format, const tile *slice, uint8_t *to);

/* Run products side by side. They have one format, and each has a token at least. */
accel_status PER_SET(multiply_all)(product *products, int64_t count);
