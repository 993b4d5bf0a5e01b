/* out = x @ weight.T + bias.
 *
 * Every output starts from its bias and takes one multiply-add for each block, in order. For the
 * low-bit formats x is first rounded to 8 bits, and a block's products are summed as integers.
 */
#include "panels.h"

enum {
    INT8_LIMIT = 127,
    MAX_TILE_TOKENS =
        DENSE_TILE_TOKENS > INTEGER_TILE_TOKENS ? DENSE_TILE_TOKENS : INTEGER_TILE_TOKENS,
    /* The part of a panel that stays in the L1 cache while tokens pass over it. */
    SLICE_BYTES = 18 * 1024,
    /* The activations that stay in the L2 cache while panels pass over them. */
    GROUP_BYTES = 256 * 1024,
    LEAST_GROUP_TILES = 12,
    MOST_GROUP_TILES = 32,
    /* From this many tiles on, it pays to widen a slice's weights once for all of them. */
    WIDENING_TILES = 4,
    DENSE_UNROLL = 4,
    STREAM_PREFETCH_BYTES = 512,
};

/* One token's block of x, in 8 bits. A tile's tokens lie side by side, block after block. */
typedef struct {
    int8_t codes[BLOCK_COLUMNS];
    float scale;
    int32_t start;
} rounded_block;

typedef struct {
    const accel_linear *op;
    rounded_block *rounded;
    int64_t tile_tokens, group_tokens;
} product;

/* A few tokens against a run of blocks. */
typedef struct {
    const uint8_t *weights;
    int64_t blocks;
    const rounded_block *rounded; /* for low-bit weights */
    accel_rows x;                 /* for dense weights */
    accel_rows start, out;
    /* Weights to fetch meanwhile, and how far to move along them for each block. */
    const uint8_t *upcoming;
    int64_t upcoming_step;
} tile;

static const float NO_BIAS[PANEL_ROWS];

INLINE void round_block(int64_t format, const float *x, rounded_block *to) {
    enum { VECTORS = BLOCK_COLUMNS / LANES };
    vfloat sizes = {0}, poison = {0}, sums = {0};
    UNROLL for (int v = 0; v < VECTORS; v++) {
        const vfloat values = load(x + v * LANES);
        sizes = larger(sizes, magnitude(values));
        poison = fused(values, splat(0), poison);
    }
    const float size = lane_max(sizes);
    const vfloat inverse = splat(size > INT8_LIMIT * FLT_MIN ? INT8_LIMIT / size : 0);
    UNROLL for (int v = 0; v < VECTORS; v++) {
        const vfloat shifted = fused(load(x + v * LANES), inverse, splat(ROUNDER));
        store_i8(to->codes + v * LANES, rounded_integers(shifted));
        sums += shifted - ROUNDER;
    }
    /* `poison` is zero unless x holds NaN or infinity, which then reaches the output as NaN. */
    const float total = lane_sum(sums + poison);
    const int32_t sum = isnan(total) ? 0 : (int32_t)total;
    to->scale = isnan(total) ? NAN : size / INT8_LIMIT;
    to->start = format == ACCEL_SYM_INT4 ? int4_start(sum) : int8_start(sum);
    if (isnan(total)) memset(to->codes, 0, sizeof to->codes);
}

static void round_tile(const void *job, int64_t index, int64_t thread) {
    const product *p = job;
    const int64_t first = index * INTEGER_TILE_TOKENS, blocks = panel_blocks(&p->op->weight);
    const int64_t tokens = least(INTEGER_TILE_TOKENS, p->op->tokens - first);
    for (int64_t t = 0; t < tokens; t++)
        for (int64_t b = 0; b < blocks; b++)
            round_block(p->op->weight.format, row_of(p->op->x, first + t) + b * BLOCK_COLUMNS,
                        &p->rounded[first * blocks + b * tokens + t]);
}

INLINE void add_integer_block(int64_t format, int tokens, const uint8_t *block,
                              const rounded_block *x, vfloat sums[][PANEL_VECTORS]) {
    const bool bytes = format == ACCEL_SYM_INT8;
    vint dots[MAX_TILE_TOKENS][PANEL_VECTORS];
    UNROLL for (int t = 0; t < tokens; t++) UNROLL for (int v = 0; v < PANEL_VECTORS; v++)
        dots[t][v] = splat_word(&x[t].start);
    UNROLL for (int word = 0; word < BLOCK_WORDS; word++) {
        vint codes[PANEL_VECTORS];
        UNROLL for (int v = 0; v < PANEL_VECTORS; v++) codes[v] =
            load_codes(format, block, word, v);
        UNROLL for (int t = 0; t < tokens; t++) {
            const vint four = splat_word(x[t].codes + word * WORD_BYTES);
            UNROLL for (int v = 0; v < PANEL_VECTORS; v++) dots[t][v] =
                bytes ? int8_dot(dots[t][v], codes[v], four) : int4_dot(dots[t][v], codes[v], four);
        }
    }
    UNROLL for (int t = 0; t < tokens; t++) UNROLL for (int v = 0; v < PANEL_VECTORS; v++) {
        const vfloat dot = to_floats(bytes ? dots[t][v] : int4_end(dots[t][v]));
        sums[t][v] = fused(dot, load_scales(format, block, v) * x[t].scale, sums[t][v]);
    }
}

INLINE void add_dense_block(int64_t format, int tokens, const uint8_t *block, accel_rows x,
                            int64_t column, vfloat sums[][PANEL_VECTORS]) {
    vfloat values[PANEL_VECTORS];
    UNROLL for (int v = 0; v < PANEL_VECTORS; v++) values[v] = load_values(format, block, v);
    UNROLL for (int t = 0; t < tokens; t++) {
        const vfloat factor = splat(row_of(x, t)[column]);
        UNROLL for (int v = 0; v < PANEL_VECTORS; v++) sums[t][v] =
            fused(values[v], factor, sums[t][v]);
    }
}

static const float *panel_bias(const accel_linear *op, int64_t panel) {
    return op->bias && panel < panel_count(&op->weight) ? op->bias + panel * PANEL_ROWS : NO_BIAS;
}

/* One token is bound by memory, which is fastest when read in several long streams. */
INLINE void multiply_streams(int64_t format, const product *p, int64_t index) {
    const accel_linear *op = p->op;
    const int64_t apart = ceil_div(panel_count(&op->weight), STREAMS);
    const int64_t blocks = panel_blocks(&op->weight);
    const int64_t stream_bytes = apart * panel_bytes(&op->weight);
    const uint8_t *first = panel_at(&op->weight, index);
    vfloat sums[STREAMS][PANEL_VECTORS];
    UNROLL for (int s = 0; s < STREAMS; s++) UNROLL for (int v = 0; v < PANEL_VECTORS; v++)
        sums[s][v] = load(panel_bias(op, index + s * apart) + v * LANES);
    for (int64_t b = 0; b < blocks; b++) {
        UNROLL for (int s = 0; s < STREAMS; s++) {
            const uint8_t *block = first + s * stream_bytes + b * block_bytes(format);
            prefetch_bytes(block, STREAM_PREFETCH_BYTES, block_bytes(format));
            if (is_dense(format)) add_dense_block(format, 1, block, op->x, b, &sums[s]);
            else add_integer_block(format, 1, block, &p->rounded[b], &sums[s]);
        }
    }
    UNROLL for (int s = 0; s < STREAMS; s++) UNROLL for (int v = 0; v < PANEL_VECTORS; v++) {
        const int64_t row = (index + s * apart) * PANEL_ROWS + v * LANES;
        if (row < op->weight.rows)
            store_some(op->out.data + row, sums[s][v], op->weight.rows - row);
    }
}

static void multiply_one_token(const void *job, int64_t index, int64_t thread) {
    switch (((const product *)job)->op->weight.format) {
    case ACCEL_FP32: multiply_streams(ACCEL_FP32, job, index); break;
    case ACCEL_FP16: multiply_streams(ACCEL_FP16, job, index); break;
    case ACCEL_BF16: multiply_streams(ACCEL_BF16, job, index); break;
    case ACCEL_SYM_INT4: multiply_streams(ACCEL_SYM_INT4, job, index); break;
    case ACCEL_SYM_INT8: multiply_streams(ACCEL_SYM_INT8, job, index); break;
    }
}

INLINE void multiply_tile_of(int64_t format, int tokens, const tile *work) {
    const int64_t fetched_bytes =
        format == WIDE_INT4 ? block_bytes(ACCEL_SYM_INT4) / WIDENING_TILES : block_bytes(format);
    vfloat sums[MAX_TILE_TOKENS][PANEL_VECTORS];
    UNROLL for (int t = 0; t < tokens; t++) UNROLL for (int v = 0; v < PANEL_VECTORS; v++)
        sums[t][v] = load(row_of(work->start, t) + v * LANES);
    int64_t b = 0;
    for (; is_dense(format) && b + DENSE_UNROLL <= work->blocks; b += DENSE_UNROLL) {
        prefetch_bytes(work->upcoming, b * work->upcoming_step, DENSE_UNROLL * fetched_bytes);
        UNROLL for (int u = 0; u < DENSE_UNROLL; u++) add_dense_block(
            format, tokens, work->weights + (b + u) * block_bytes(format), work->x, b + u, sums);
    }
    for (; b < work->blocks; b++) {
        const uint8_t *block = work->weights + b * block_bytes(format);
        prefetch_bytes(work->upcoming, b * work->upcoming_step, fetched_bytes);
        if (is_dense(format)) add_dense_block(format, tokens, block, work->x, b, sums);
        else add_integer_block(format, tokens, block, work->rounded + b * tokens, sums);
    }
    UNROLL for (int t = 0; t < tokens; t++) UNROLL for (int v = 0; v < PANEL_VECTORS; v++)
        store(row_of(work->out, t) + v * LANES, sums[t][v]);
}

INLINE int tile_tokens(int64_t format) {
    return is_dense(format) ? DENSE_TILE_TOKENS : INTEGER_TILE_TOKENS;
}

INLINE void multiply_tile_in(int64_t format, int64_t tokens, const tile *work) {
    _Static_assert(MAX_TILE_TOKENS <= 8, "add cases");
#define TOKENS(n)                                                                                  \
    case n:                                                                                        \
        if (n <= tile_tokens(format)) multiply_tile_of(format, n, work);                           \
        break;
    switch (tokens) {
        TOKENS(1)
        TOKENS(2)
        TOKENS(3)
        TOKENS(4)
        TOKENS(5)
        TOKENS(6)
        TOKENS(7)
        TOKENS(8)
    }
#undef TOKENS
}

__attribute__((noinline)) static void multiply_tile(int64_t format, int64_t tokens,
                                                    const tile *work) {
    switch (format) {
    case ACCEL_FP32: multiply_tile_in(ACCEL_FP32, tokens, work); break;
    case ACCEL_FP16: multiply_tile_in(ACCEL_FP16, tokens, work); break;
    case ACCEL_BF16: multiply_tile_in(ACCEL_BF16, tokens, work); break;
    case ACCEL_SYM_INT4: multiply_tile_in(ACCEL_SYM_INT4, tokens, work); break;
    case ACCEL_SYM_INT8: multiply_tile_in(ACCEL_SYM_INT8, tokens, work); break;
    case WIDE_INT4: multiply_tile_in(WIDE_INT4, tokens, work); break;
    }
}

/* The form of a format that costs the least to multiply. It holds the same values. */
INLINE int64_t widened(int64_t format) {
    return is_dense(format) ? ACCEL_FP32 : format == ACCEL_SYM_INT4 ? WIDE_INT4 : format;
}

INLINE void widen_from(int64_t format, const uint8_t *from, int64_t blocks, uint8_t *to) {
    const int64_t wide = widened(format);
    for (int64_t b = 0; b < blocks; b++, from += block_bytes(format), to += block_bytes(wide)) {
        UNROLL for (int v = 0; v < PANEL_VECTORS; v++) {
            if (is_dense(format)) {
                store(to + v * (int)sizeof(vfloat), load_values(format, from, v));
                continue;
            }
            UNROLL for (int word = 0; word < BLOCK_WORDS; word++)
                store(to + word_offset(word, v * LANES), (vfloat)load_codes(format, from, word, v));
            store(to + scale_offset(wide, v * LANES), load_scales(format, from, v));
        }
    }
}

static void widen(int64_t format, const uint8_t *from, int64_t blocks, uint8_t *to) {
    switch (format) {
    case ACCEL_FP16: widen_from(ACCEL_FP16, from, blocks, to); break;
    case ACCEL_BF16: widen_from(ACCEL_BF16, from, blocks, to); break;
    case ACCEL_SYM_INT4: widen_from(ACCEL_SYM_INT4, from, blocks, to); break;
    }
}

/* One panel against a group of tokens, a slice at a time. `out` carries the sums between slices. */
static void multiply_group(const product *p, int64_t panel, int64_t first, int64_t tokens,
                           accel_rows out) {
    const accel_linear *op = p->op;
    const int64_t stored = op->weight.format, blocks = panel_blocks(&op->weight);
    const int64_t tiles = ceil_div(tokens, p->tile_tokens);
    const int64_t format = tiles >= WIDENING_TILES ? widened(stored) : stored;
    const int64_t slice = ceil_div(blocks, ceil_div(blocks, SLICE_BYTES / block_bytes(format)));
    const accel_rows bias = {(float *)panel_bias(op, panel), 0};
    _Alignas(CACHE_LINE) uint8_t wide[SLICE_BYTES];

    for (int64_t b = 0; b < blocks; b += slice) {
        const uint8_t *weights = panel_at(&op->weight, panel) + b * block_bytes(stored);
        tile work = {.weights = format == stored ? weights : wide,
                     .blocks = least(slice, blocks - b)};
        if (format != stored) widen(stored, weights, work.blocks, wide);
        /* The tiles fetch the next slice, each a part of it. */
        work.upcoming = weights + work.blocks * block_bytes(stored);
        work.upcoming_step = ceil_div(block_bytes(stored), tiles);
        for (int64_t t = 0; t < tokens; t += p->tile_tokens) {
            const int64_t count = least(p->tile_tokens, tokens - t);
            if (is_dense(format)) work.x = (accel_rows){row_of(op->x, first + t) + b, op->x.stride};
            else work.rounded = p->rounded + (first + t) * blocks + b * count;
            work.out = (accel_rows){row_of(out, t), out.stride};
            work.start = b ? work.out : bias;
            multiply_tile(format, count, &work);
            work.upcoming += work.blocks * work.upcoming_step;
        }
    }
}

static void multiply_many_tokens(const void *job, int64_t index, int64_t thread) {
    const product *p = job;
    const accel_linear *op = p->op;
    const int64_t panels = panel_count(&op->weight), panel = index % panels;
    const int64_t first = index / panels * p->group_tokens;
    const int64_t tokens = least(p->group_tokens, op->tokens - first);
    const int64_t rows = op->weight.rows - panel * PANEL_ROWS;
    const accel_rows out = {row_of(op->out, first) + panel * PANEL_ROWS, op->out.stride};
    if (rows >= PANEL_ROWS) {
        multiply_group(p, panel, first, tokens, out);
        return;
    }
    float whole[MOST_GROUP_TILES * MAX_TILE_TOKENS][PANEL_ROWS];
    multiply_group(p, panel, first, tokens, (accel_rows){whole[0], PANEL_ROWS});
    for (int64_t t = 0; t < tokens; t++)
        memcpy(row_of(out, t), whole[t], (size_t)rows * sizeof(float));
}

accel_status PER_SET(linear)(const accel_call *call) {
    const accel_linear *op = &call->linear;
    if (!op->tokens) return ACCEL_OK;
    const int64_t format = op->weight.format, panels = panel_count(&op->weight);
    product p = {.op = op, .tile_tokens = tile_tokens(format)};
    const int64_t tiles = ceil_div(op->tokens, p.tile_tokens);
    const int64_t token_bytes = panel_blocks(&op->weight) *
                                (int64_t)(is_dense(format) ? sizeof(float) : sizeof(rounded_block));
    if (!is_dense(format)) {
        p.rounded = pool_scratch((size_t)(op->tokens * token_bytes));
        if (!p.rounded) return ACCEL_NO_MEMORY;
        pool_for_each(tiles, round_tile, &p);
    }
    if (op->tokens == 1) {
        pool_for_each(ceil_div(panels, STREAMS), multiply_one_token, &p);
        return ACCEL_OK;
    }
    const int64_t fitting = GROUP_BYTES / (token_bytes * p.tile_tokens);
    const int64_t groups =
        ceil_div(tiles, least(most(fitting, LEAST_GROUP_TILES), MOST_GROUP_TILES));
    p.group_tokens = ceil_div(tiles, groups) * p.tile_tokens;
    pool_for_each(ceil_div(op->tokens, p.group_tokens) * panels, multiply_many_tokens, &p);
    return ACCEL_OK;
}
