/* Causal grouped-query attention over the paged cache.
 *
 * A row is one head of one token. A sequence's keys are cut into spans at fixed positions; a row
 * attends to each span by itself, and the results are merged in order. Prefill merges as it goes.
 * Decode gives the spans to different threads and merges afterwards, to the very same bits.
 */
#include "kernels.h"

enum {
    SPAN = 128,
    TILE_ROWS = ATTENTION_TILE_ROWS,
    TILE_KEYS = 4,
    TILE_VECTORS = 4,
    /* Rows that share a span while it is in the CPU's cache. */
    PIECE_ROWS = 16 * TILE_ROWS,
};

/* A row's softmax over some keys, not yet divided by `sum`. Only the head's size of it is used. */
typedef struct {
    float max, sum;
    _Alignas(CACHE_LINE) float values[ACCEL_MAX_HEAD_DIM];
} partial;

typedef float padded_head[ACCEL_MAX_HEAD_DIM];

/* Some rows of one sequence and KV head, against some spans. Rows count by token, then by head. */
typedef struct {
    int64_t sequence, kv_head, first_row, rows, first_span, end_span;
    /* Where the piece leaves its rows for merging, or NULL if it has all of their spans. */
    partial *partials;
} piece;

typedef struct {
    const accel_attention *op;
    piece *pieces, *merges;
    partial *partials;
    int64_t piece_count, merge_count, partial_count;
} plan;

/* Where each of a span's entries lies in the caches. */
typedef int64_t span_offsets[SPAN];

/* A few rows against one span, of which each sees its first `visible` keys; the last sees most.
 * The first tile on a span keeps the memory busy: it fetches the span's values while it works on
 * the keys, and the upcoming span's keys while it works on the values. */
typedef struct {
    const accel_cache *cache;
    const int64_t *offsets, *upcoming;
    const padded_head *queries;
    int64_t visible[TILE_ROWS];
    bool first;
    partial *results;
} tile;

INLINE int64_t group_size(const accel_attention *op) {
    return op->cache.heads / op->cache.kv_heads;
}

static float *head_of(const accel_attention *op, accel_rows tensor, const piece *work,
                      int64_t row) {
    const int64_t group = group_size(op), index = work->first_row + row;
    const int64_t token = op->query_starts[work->sequence] + index / group;
    return row_of(tensor, token) + (work->kv_head * group + index % group) * op->cache.head_dim;
}

/* How many of the sequence's keys a row may see. */
static int64_t visible_keys(const accel_attention *op, const piece *work, int64_t row) {
    const int32_t *starts = op->query_starts + work->sequence;
    const int64_t past = op->context_lens[work->sequence] - (starts[1] - starts[0]);
    return past + (work->first_row + row) / group_size(op) + 1;
}

/* Past the context the last entry is repeated, so that no tile reads an unwritten slot. */
static void locate_span(const accel_attention *op, const piece *work, int64_t span,
                        span_offsets offsets) {
    const accel_cache *cache = &op->cache;
    const int32_t *table = op->block_tables + work->sequence * op->table_width;
    const int64_t entry_bytes = cache->head_dim * value_bytes(cache->format);
    const int64_t count = least(SPAN, op->context_lens[work->sequence] - span * SPAN);
    int64_t block = span * SPAN / cache->block_size, slot = span * SPAN % cache->block_size,
            key = 0;
    for (; key < count; block++, slot = 0) {
        const int64_t first = (table[block] * cache->kv_heads + work->kv_head) * cache->block_size;
        const int64_t end = least(count, key + cache->block_size - slot);
        for (int64_t offset = (first + slot) * entry_bytes; key < end; offset += entry_bytes)
            offsets[key++] = offset;
    }
    for (; key < SPAN; key++) offsets[key] = offsets[count - 1];
}

INLINE void add_key_products(int64_t format, int rows, const padded_head *queries,
                             const uint8_t *const *keys, int64_t i, int64_t count,
                             vfloat sums[][TILE_KEYS]) {
    vfloat query[TILE_ROWS];
    UNROLL for (int r = 0; r < rows; r++) query[r] = load(queries[r] + i);
    UNROLL for (int k = 0; k < TILE_KEYS; k++) {
        const vfloat key = load_as(format, keys[k] + i * value_bytes(format), count);
        UNROLL for (int r = 0; r < rows; r++) sums[r][k] = fused(query[r], key, sums[r][k]);
    }
}

INLINE void score_keys(int64_t format, int rows, const tile *work, float scores[][SPAN]) {
    const accel_cache *cache = work->cache;
    const padded_head *queries = work->queries;
    const int64_t *offsets = work->offsets, count = work->visible[rows - 1];
    const int64_t size = cache->head_dim, whole = size / LANES * LANES;
    for (int64_t key = 0; key < count; key += TILE_KEYS) {
        const uint8_t *keys[TILE_KEYS];
        UNROLL for (int k = 0; k < TILE_KEYS; k++) keys[k] = cache->keys + offsets[key + k];
        for (int64_t line = 0; work->first && line < size * value_bytes(format); line += CACHE_LINE)
            UNROLL for (int k = 0; k < TILE_KEYS; k++)
                prefetch(cache->values, offsets[key + k] + line);
        vfloat sums[TILE_ROWS][TILE_KEYS];
        UNROLL for (int r = 0; r < rows; r++) UNROLL for (int k = 0; k < TILE_KEYS; k++)
            sums[r][k] = splat(0);
        for (int64_t i = 0; i < whole; i += LANES)
            add_key_products(format, rows, queries, keys, i, LANES, sums);
        if (__builtin_expect(whole < size, 0))
            add_key_products(format, rows, queries, keys, whole, size - whole, sums);
        UNROLL for (int r = 0; r < rows; r++)
            lane_sums(scores[r] + key, sums[r][0], sums[r][1], sums[r][2], sums[r][3]);
    }
}

/* Turn the first `visible` of `count` scores into weights, and the rest into zeros. */
static void weigh_scores(float *scores, int64_t visible, int64_t count, partial *result) {
    const int64_t padded = round_up(count, LANES);
    for (int64_t key = most(visible, 0); key < padded; key++) scores[key] = -INFINITY;
    vfloat maxima = splat(-FLT_MAX), sums = {0};
    for (int64_t key = 0; key < padded; key += LANES) maxima = larger(maxima, load(scores + key));
    const float max = lane_max(maxima);
    for (int64_t key = 0; key < padded; key += LANES) {
        const vfloat weights = exponential(load(scores + key) - max);
        store(scores + key, weights);
        sums += weights;
    }
    result->max = max;
    result->sum = lane_sum(sums);
}

/* The weighted sum of `vectors` vectors of each value, from element `i` on. */
INLINE void mix_values(int64_t format, int rows, int vectors, int64_t lanes, int64_t i,
                       const tile *work, float weights[][SPAN]) {
    const uint8_t *keys = work->cache->keys + i * value_bytes(format);
    const uint8_t *values = work->cache->values + i * value_bytes(format);
    const int64_t *offsets = work->offsets, *upcoming = work->upcoming;
    const int64_t count = work->visible[rows - 1];
    vfloat sums[TILE_ROWS][TILE_VECTORS];
    UNROLL for (int r = 0; r < rows; r++) UNROLL for (int v = 0; v < vectors; v++) sums[r][v] =
        splat(0);
    for (int64_t key = 0; key < count; key++) {
        prefetch_bytes(keys, upcoming[key], vectors * LANES * value_bytes(format));
        vfloat weight[TILE_ROWS];
        UNROLL for (int r = 0; r < rows; r++) weight[r] = splat(weights[r][key]);
        UNROLL for (int v = 0; v < vectors; v++) {
            const vfloat value =
                load_as(format, values + offsets[key] + v * LANES * value_bytes(format), lanes);
            UNROLL for (int r = 0; r < rows; r++) sums[r][v] = fused(weight[r], value, sums[r][v]);
        }
    }
    UNROLL for (int r = 0; r < rows; r++) UNROLL for (int v = 0; v < vectors; v++)
        store(work->results[r].values + i + v * LANES, sums[r][v]);
}

INLINE void attend_tile_of(int64_t format, int rows, const tile *work) {
    const int64_t size = work->cache->head_dim, count = work->visible[rows - 1];
    _Alignas(CACHE_LINE) float scores[TILE_ROWS][SPAN];
    score_keys(format, rows, work, scores);
    for (int r = 0; r < rows; r++)
        weigh_scores(scores[r], work->visible[r], count, &work->results[r]);
    int64_t i = 0;
    for (; i + TILE_VECTORS * LANES <= size; i += TILE_VECTORS * LANES)
        mix_values(format, rows, TILE_VECTORS, LANES, i, work, scores);
    for (; i < size; i += LANES) mix_values(format, rows, 1, size - i, i, work, scores);
}

INLINE void attend_tile_in(int64_t format, int64_t rows, const tile *work) {
    _Static_assert(TILE_ROWS <= 4, "add cases");
#define ROWS(n)                                                                                    \
    case n:                                                                                        \
        if (n <= TILE_ROWS) attend_tile_of(format, n, work);                                       \
        break;
    switch (rows) {
        ROWS(1)
        ROWS(2)
        ROWS(3)
        ROWS(4)
    }
#undef ROWS
}

__attribute__((noinline)) static void attend_tile(int64_t rows, const tile *work) {
    switch (work->cache->format) {
    case ACCEL_FP32: attend_tile_in(ACCEL_FP32, rows, work); break;
    case ACCEL_FP16: attend_tile_in(ACCEL_FP16, rows, work); break;
    case ACCEL_BF16: attend_tile_in(ACCEL_BF16, rows, work); break;
    }
}

static void merge(partial *total, const partial *next, int64_t size) {
    const float max = total->max > next->max ? total->max : next->max;
    const vfloat factors = exponential((vfloat){total->max - max, next->max - max});
    const vfloat kept = splat(factors[0]), added = splat(factors[1]);
    total->max = max;
    total->sum = total->sum * factors[0] + next->sum * factors[1];
    for (int64_t i = 0; i < size; i += LANES)
        store(total->values + i,
              fused(load(total->values + i), kept, load(next->values + i) * added));
}

static void finish(const partial *total, int64_t size, float *out) {
    const float inverse = 1 / total->sum;
    for (int64_t i = 0; i < size; i += LANES)
        store_some(out + i, load(total->values + i) * inverse, size - i);
}

static void attend_piece(const void *job, int64_t index, int64_t thread) {
    const plan *all = job;
    const accel_attention *op = all->op;
    const piece *work = &all->pieces[index], *next = index + 1 < all->piece_count ? work + 1 : work;
    const int64_t size = op->cache.head_dim;
    _Alignas(CACHE_LINE) padded_head queries[PIECE_ROWS];
    int64_t visible[PIECE_ROWS];
    for (int64_t row = 0; row < work->rows; row++) {
        const float *query = head_of(op, op->query, work, row);
        for (int64_t i = 0; i < size; i += LANES)
            store(queries[row] + i, load_some(query + i, size - i) * (float)op->scale);
        visible[row] = visible_keys(op, work, row);
    }

    partial own[PIECE_ROWS], latest[TILE_ROWS], *totals = work->partials ? work->partials : own;
    span_offsets located[2];
    locate_span(op, work, work->first_span, located[work->first_span % 2]);
    for (int64_t span = work->first_span; span < work->end_span; span++) {
        int64_t *offsets = located[span % 2], *upcoming = located[(span + 1) % 2];
        if (span + 1 < work->end_span) locate_span(op, work, span + 1, upcoming);
        else locate_span(op, next, next->first_span, upcoming);
        const bool opens = span == work->first_span;
        tile step = {.cache = &op->cache, .offsets = offsets, .upcoming = upcoming, .first = true};
        for (int64_t row = 0; row < work->rows; row += TILE_ROWS) {
            const int64_t rows = least(TILE_ROWS, work->rows - row);
            for (int64_t r = 0; r < rows; r++)
                step.visible[r] = least(SPAN, visible[row + r] - span * SPAN);
            if (step.visible[rows - 1] <= 0) continue;
            step.queries = queries + row;
            step.results = opens ? totals + row : latest;
            attend_tile(rows, &step);
            step.first = false;
            step.upcoming = offsets;
            for (int64_t r = 0; !opens && r < rows; r++)
                if (step.visible[r] > 0) merge(&totals[row + r], &latest[r], size);
        }
    }
    for (int64_t row = 0; !work->partials && row < work->rows; row++)
        finish(&totals[row], size, head_of(op, op->out, work, row));
}

static void merge_spans(const void *job, int64_t index, int64_t thread) {
    const accel_attention *op = ((const plan *)job)->op;
    const piece *work = &((const plan *)job)->merges[index];
    for (int64_t row = 0; row < work->rows; row++) {
        partial *total = &work->partials[row];
        for (int64_t span = 1; span < work->end_span; span++)
            merge(total, total + span * work->rows, op->cache.head_dim);
        finish(total, op->cache.head_dim, head_of(op, op->out, work, row));
    }
}

static void add_piece(plan *into, piece work, bool split) {
    const bool counting = !into->pieces;
    if (!split) {
        if (!counting) into->pieces[into->piece_count] = work;
        into->piece_count++;
        return;
    }
    if (!counting) {
        work.partials = into->partials + into->partial_count;
        into->merges[into->merge_count] = work;
        for (int64_t span = 0; span < work.end_span; span++) {
            piece *part = &into->pieces[into->piece_count + span];
            *part = work;
            part->first_span = span;
            part->end_span = span + 1;
            part->partials += span * work.rows;
        }
    }
    into->merge_count++;
    into->piece_count += work.end_span;
    into->partial_count += work.end_span * work.rows;
}

/* Without room for the pieces, this only counts them. */
static void list_pieces(plan *into) {
    /* With this many pieces for each thread, the load is even without splitting a context. */
    enum { AMPLE_PIECES = 16 };
    const accel_attention *op = into->op;
    const bool few = op->sequences * op->cache.kv_heads < AMPLE_PIECES * pool_threads();
    for (int64_t sequence = 0; sequence < op->sequences; sequence++) {
        if (!op->context_lens[sequence]) continue;
        const int64_t tokens = op->query_starts[sequence + 1] - op->query_starts[sequence];
        const int64_t rows = tokens * group_size(op);
        for (int64_t kv_head = 0; kv_head < op->cache.kv_heads; kv_head++) {
            for (int64_t row = 0; row < rows; row += PIECE_ROWS) {
                piece work = {sequence, kv_head, row, least(PIECE_ROWS, rows - row), 0, 0, NULL};
                work.end_span = ceil_div(visible_keys(op, &work, work.rows - 1), SPAN);
                add_piece(into, work,
                          few && tokens == 1 && work.end_span > 1 && pool_threads() > 1);
            }
        }
    }
}

static accel_status check_batch(const accel_attention *op) {
    for (int64_t sequence = 0; sequence < op->sequences; sequence++) {
        const int64_t start = op->query_starts[sequence], end = op->query_starts[sequence + 1];
        const int64_t context = op->context_lens[sequence];
        const int64_t blocks = ceil_div(context, op->cache.block_size);
        if (start < 0 || end < start || end > op->tokens || (context && context < end - start) ||
            blocks > op->table_width)
            return ACCEL_BAD_LENGTHS;
        for (int64_t index = 0; index < blocks; index++) {
            const int32_t block = op->block_tables[sequence * op->table_width + index];
            if (block < 0 || block >= op->cache.blocks) return ACCEL_BAD_BLOCK;
        }
    }
    return ACCEL_OK;
}

static void zero_padding(const accel_attention *op) {
    const size_t bytes = (size_t)(op->cache.heads * op->cache.head_dim) * sizeof(float);
    for (int64_t sequence = 0; sequence < op->sequences; sequence++) {
        if (op->context_lens[sequence]) continue;
        const int32_t *starts = op->query_starts + sequence;
        for (int64_t token = starts[0]; token < starts[1]; token++)
            memset(row_of(op->out, token), 0, bytes);
    }
}

accel_status PER_SET(attention)(const accel_call *call) {
    const accel_attention *op = &call->attention;
    const accel_status status = check_batch(op);
    if (status != ACCEL_OK) return status;
    zero_padding(op);

    plan sizes = {.op = op}, work = sizes;
    list_pieces(&sizes);
    if (!sizes.piece_count) return ACCEL_OK;
    work.partials = pool_scratch((size_t)sizes.partial_count * sizeof(partial) +
                                 (size_t)(sizes.piece_count + sizes.merge_count) * sizeof(piece));
    if (!work.partials) return ACCEL_NO_MEMORY;
    work.pieces = (piece *)(work.partials + sizes.partial_count);
    work.merges = work.pieces + sizes.piece_count;
    list_pieces(&work);
    pool_for_each(work.piece_count, attend_piece, &work);
    pool_for_each(work.merge_count, merge_spans, &work);
    return ACCEL_OK;
}
