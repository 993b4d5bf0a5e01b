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
    float scale, sum;
    int32_t start;
} rounded_block;

/* `out = x @ weight.T + bias`. */
typedef struct {
    const accel_weight *weight;
    const float *bias;
    int64_t tokens;
    accel_rows x, out;
    /* The rest is for `multiply_all`. */
    rounded_block *rounded;
    int64_t group_tokens, first_tile, first_item;
} product;

/* A few tokens against a run of one panel's blocks. */
typedef struct {
    const uint8_t *weights;
    int64_t blocks;
    const rounded_block *rounded; /* for integer weights */
    accel_rows x;                 /* for dense weights */
    accel_rows start, out;
    /* Weights to fetch meanwhile, and how far to move along them for each block. */
    const uint8_t *upcoming;
    int64_t upcoming_step;
} tile;

INLINE int tile_tokens(int64_t format) {
    return is_dense(format) ? DENSE_TILE_TOKENS : INTEGER_TILE_TOKENS;
}

/* The form of a format that costs the least to multiply. It holds the same values. */
INLINE int64_t widened(int64_t format) {
    return is_dense(format) ? ACCEL_FP32 : format == ACCEL_SYM_INT4 ? WIDE_INT4 : format;
}

INLINE const float *panel_bias(const product *p, int64_t panel) {
    static const float none[PANEL_ROWS];
    return p->bias && panel < panel_count(p->weight) ? p->bias + panel * PANEL_ROWS : none;
}

/* Round one tile of `p->x` into `p->rounded`. */
void PER_SET(round_tile)(const product *p, int64_t index);

/* A product's one token against STREAMS panels, spread evenly over the weight from `index` on. */
void PER_SET(multiply_streams)(const product *p, int64_t index);

/* For any format but fp8, which has to be widened first. */
void PER_SET(multiply_tile)(int64_t format, int64_t tokens, const tile *work);

void PER_SET(widen)(const accel_weight *weight, int64_t panel, int64_t first, int64_t blocks,
                    uint8_t *to);

/* Run products side by side. They have one format, and each has a token at least. */
accel_status PER_SET(multiply_all)(product *products, int64_t count);
