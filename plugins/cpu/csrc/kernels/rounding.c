/* Rounds a product's x to the form that its weights meet: 8 bits in blocks, or bfloat16. */
#include "tiles.h"

/* The sums of 16 codes: of the first two of each quad, and of the last two. */
INLINE void add_pair_sums(const int8_t *codes, int32_t sums[2]) {
    enum { BIAS = 128, CODES_IN_A_SUM = 8 };
    const uint64_t signs = 0x8080808080808080u, even_bytes = 0x00ff00ff00ff00ffu;
    uint64_t words[2], pairs = 0;
    memcpy(words, codes, sizeof words);
    UNROLLED (w, 2)
        pairs += ((words[w] ^ signs) & even_bytes) + ((words[w] ^ signs) >> BYTE_BITS & even_bytes);
    pairs += pairs >> 32;
    UNROLLED (i, 2) sums[i] += (int32_t)(pairs >> 16 * i & UINT16_MAX) - BIAS * CODES_IN_A_SUM;
}

INLINE void round_block(int groups, int centre, const float *x, rounded_block *to) {
    enum { VECTORS = BLOCK_COLUMNS / LANES, HALVES = 2 };
    vfloat sizes = {0};
    UNROLLED (v, VECTORS) {
        const vfloat values = load(x + v * LANES);
        sizes = larger(sizes, choose(values == values, magnitude(values), splat(INFINITY)));
    }
    const float size = lane_max(sizes);
    if (size == INFINITY) { /* it reaches the output as NaN */
        *to = (rounded_block){.scale = NAN};
        return;
    }
    const vfloat inverse = splat(size > INT8_LIMIT * FLT_MIN ? INT8_LIMIT / size : 0);
    UNROLLED (v, VECTORS)
        store_i8(to->codes + v * LANES,
                 rounded_integers(fused(load(x + v * LANES), inverse, splat(ROUNDER))));
    to->scale = size / INT8_LIMIT;
    int32_t sums[HALVES][2] = {0};
    UNROLLED (half, HALVES)
        add_pair_sums(to->codes + half * BLOCK_COLUMNS / HALVES, sums[half % groups]);
    UNROLLED (group, groups) {
        const int32_t first = sums[group][0], last = sums[group][1];
        to->starts[group] = centre ? small_start(centre, first, last) : int8_start(first + last);
        to->sums[group] = to->scale * (float)(first + last);
    }
}

static void round_to_blocks(const product *p, int64_t first, int64_t tokens) {
    const encoding *e = &ENCODINGS[p->weight->format];
    const int64_t blocks = panel_blocks(p->weight);
    for (int64_t t = 0; t < tokens; t++) {
        const float *x = row_of(p->x, first + t);
        rounded_block *to = (rounded_block *)p->rounded + first * blocks + t;
        for (int64_t b = 0; b < blocks; b++) {
            if (e->halves) round_block(2, e->centre, x + b * BLOCK_COLUMNS, to + b * tokens);
            else round_block(1, e->centre, x + b * BLOCK_COLUMNS, to + b * tokens);
        }
    }
}

static void round_to_pairs(const product *p, int64_t token) {
    const int64_t columns = p->weight->columns;
    const float *x = row_of(p->x, token);
    uint16_t *to = (uint16_t *)row_of(dense_x(p), token);
    /* Rows are padded, so a whole vector can be stored. */
    for (int64_t i = 0; i < columns; i += LANES) {
        const vfloat values = load_some(x + i, columns - i);
        store_u16(to + i, round_off((vbits)choose(values == values, values, splat(NAN)), 16));
    }
}

void PER_SET(round_tile)(const product *p, int64_t index) {
    const int64_t first = index * INTEGER_TILE_TOKENS,
                  tokens = least(INTEGER_TILE_TOKENS, p->tokens - first);
    if (!is_dense(p->weight->format)) round_to_blocks(p, first, tokens);
    else
        for (int64_t t = 0; t < tokens; t++) round_to_pairs(p, first + t);
}
