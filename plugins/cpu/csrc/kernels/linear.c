/* Cuts matrix products into tiles that suit the CPU's caches, and shares them among the threads. */
#include "tiles.h"

enum {
    /* The part of a panel that stays in the L1 cache while tokens pass over it. */
    SLICE_BYTES = 18 * 1024,
    /* The activations that stay in the L2 cache while panels pass over them. */
    GROUP_BYTES = 256 * 1024,
    LEAST_GROUP_TILES = 12,
    MOST_GROUP_TILES = 32,
};

_Static_assert(FP8_SCALE_COLUMNS *PANEL_ROWS *FLOAT_BYTES <= SLICE_BYTES, "fp8 has a fixed slice");

typedef struct {
    const product *products;
    int64_t count;
} product_list;

/* One panel against a group of tokens, a slice at a time. `out` carries the sums between slices. */
static void multiply_group(const product *p, int64_t panel, int64_t first, int64_t tokens,
                           accel_rows out) {
    const int64_t stored = form_of(p->weight), blocks = panel_blocks(p->weight);
    const int64_t step = tile_tokens(stored), tiles = ceil_div(tokens, step);
    const int64_t format = tiles < WIDENING_TILES && has_tiles(stored) ? stored : widened(stored);
    const int64_t spread = block_columns(stored) / block_columns(format);
    const int64_t slices = ceil_div(blocks, SLICE_BYTES / (spread * block_bytes(format)));
    const int64_t slice = is_fp8(stored) ? FP8_SCALE_COLUMNS : ceil_div(blocks, slices);
    const accel_rows bias = {(float *)panel_bias(p, panel), 0}, x = dense_x(p);
    const uint8_t *weights = panel_at(p->weight, panel);
    /* Each pass over a slice fetches a part of the next. */
    const int64_t passes = tiles * spread + (format != stored);
    const int64_t fetched = ceil_div(panel_bytes(p->weight), blocks * passes);
    _Alignas(CACHE_LINE) uint8_t wide[SLICE_BYTES];
    vfloat scales[PANEL_VECTORS];

    for (int64_t b = 0; b < blocks; b += slice) {
        tile work = {weights, b, least(slice, blocks - b), .upcoming_step = fetched};
        work.upcoming = weights + bytes_before(stored, b + work.blocks);
        if (is_fp8(stored)) {
            find_fp8_scales(p->weight, panel, b, scales);
            work.fp8_scales = scales;
        }
        if (format != stored) {
            PER_SET(widen)(stored, &work, wide);
            work.upcoming += work.blocks * fetched;
            work.panel = wide, work.first = 0, work.blocks *= spread;
        }
        for (int64_t t = 0; t < tokens; t += step) {
            const int64_t count = least(step, tokens - t);
            if (is_dense(format))
                work.x = (accel_rows){row_of(x, first + t) + b * spread, x.stride};
            else work.rounded = (rounded_block *)p->rounded + (first + t) * blocks + b * count;
            work.out = (accel_rows){row_of(out, t), out.stride};
            work.start = b ? work.out : bias;
            PER_SET(multiply_tile)(format, count, &work);
            work.upcoming += work.blocks * fetched;
        }
    }
}

static void multiply_many_tokens(const product *p, int64_t index) {
    const int64_t panels = panel_count(p->weight), panel = index % panels;
    const int64_t first = index / panels * p->group_tokens;
    const int64_t tokens = least(p->group_tokens, p->tokens - first);
    const int64_t rows = p->weight->rows - panel * PANEL_ROWS;
    const accel_rows out = {row_of(p->out, first) + panel * PANEL_ROWS, p->out.stride};
    if (rows >= PANEL_ROWS) {
        multiply_group(p, panel, first, tokens, out);
        return;
    }
    float whole[MOST_GROUP_TILES * MAX_TILE_TOKENS * PANEL_ROWS];
    multiply_group(p, panel, first, tokens, (accel_rows){whole, PANEL_ROWS});
    for (int64_t t = 0; t < tokens; t++)
        memcpy(row_of(out, t), whole + t * PANEL_ROWS, (size_t)rows * sizeof(float));
}

/* The product to which a tile, or else an item, belongs. */
static const product *owner(const product_list *list, bool of_tile, int64_t index) {
    int64_t low = 0, high = list->count;
    while (high - low > 1) {
        const int64_t middle = (low + high) / 2;
        const product *p = &list->products[middle];
        if ((of_tile ? p->first_tile : p->first_item) <= index) low = middle;
        else high = middle;
    }
    return &list->products[low];
}

static void round_task(const void *job, int64_t index, int64_t thread) {
    const product *p = owner(job, true, index);
    PER_SET(round_tile)(p, index - p->first_tile);
}

static void multiply_task(const void *job, int64_t index, int64_t thread) {
    const product *p = owner(job, false, index);
    if (p->tokens == 1) PER_SET(multiply_streams)(p, index - p->first_item);
    else multiply_many_tokens(p, index - p->first_item);
}

/* The bytes of one token's x, in the form that the tiles read. */
static int64_t token_bytes(const accel_weight *weight) {
    if (form_of(weight) == BF16_DOTS) return pair_stride(weight) * WORD_BYTES;
    if (is_dense(weight->format)) return weight->columns * FLOAT_BYTES;
    return panel_blocks(weight) * (int64_t)sizeof(rounded_block);
}

/* Sets the size of the product's groups, and returns its number of items. */
static int64_t divide(product *p) {
    const int64_t panels = panel_count(p->weight), step = tile_tokens(p->weight->format);
    if (p->tokens == 1) return ceil_div(panels, STREAMS);
    const int64_t fitting = GROUP_BYTES / (token_bytes(p->weight) * step);
    const int64_t limit = least(most(fitting, LEAST_GROUP_TILES), MOST_GROUP_TILES);
    const int64_t tiles = ceil_div(p->tokens, step);
    p->group_tokens = ceil_div(tiles, ceil_div(tiles, limit)) * step;
    return ceil_div(p->tokens, p->group_tokens) * panels;
}

accel_status PER_SET(multiply_all)(product *products, int64_t count) {
    int64_t tiles = 0, items = 0, bytes = 0;
    for (product *p = products; p < products + count; p++) {
        p->first_tile = tiles;
        p->first_item = items;
        tiles += ceil_div(p->tokens, INTEGER_TILE_TOKENS);
        items += divide(p);
        bytes += p->tokens * token_bytes(p->weight);
    }
    const product_list list = {products, count};
    if (!is_dense(products->weight->format) || form_of(products->weight) == BF16_DOTS) {
        uint8_t *rounded = pool_scratch(PRODUCT_SCRATCH, bytes);
        if (!rounded) return ACCEL_NO_MEMORY;
        for (product *p = products; p < products + count; p++) {
            p->rounded = rounded;
            rounded += p->tokens * token_bytes(p->weight);
        }
        pool_for_each(tiles, round_task, &list);
    }
    pool_for_each(items, multiply_task, &list);
    return ACCEL_OK;
}

accel_status PER_SET(linear)(const accel_call *call) {
    const accel_linear *op = &call->linear;
    if (!op->tokens) return ACCEL_OK;
    product *products = pool_scratch(OP_SCRATCH, op->groups * (int64_t)sizeof(product));
    if (!products) return ACCEL_NO_MEMORY;
    for (int64_t group = 0; group < op->groups; group++) {
        const accel_weight *weight = &op->weights[group];
        products[group] = (product){
            .weight = weight,
            .bias = op->bias,
            .tokens = op->tokens,
            .x = {op->x.data + group * weight->columns, op->x.stride},
            .out = {op->out.data + group * weight->rows, op->out.stride},
        };
    }
    return PER_SET(multiply_all)(products, op->groups);
}
