#include "spans.h"

enum {
    /* What `lane_sums` takes at once. */
    TILE_KEYS = 4,
    WIDEST_TILE = TILE_KEYS,
    /* The values that stay in the L1 cache while each part of them is summed. */
    RUN_KEYS = 16,
    /* How many entries ahead of its reads a tile prefetches: near enough for them to stay in L1. */
    FETCH_AHEAD = 24,
};

/* For each of a span's keys and values, the entry to prefetch while that one is read. */
typedef struct {
    const uint8_t *for_key[SPAN], *for_value[SPAN];
} fetch_list;

/* A tile reads its keys, then its values, and the upcoming span's keys come next. */
static void list_fetches(const span_tile *work, int64_t first, int64_t end, const uint8_t *values,
                         fetch_list *list) {
    const uint8_t *keys = work->op->cache.keys;
    const int64_t *offsets = work->offsets, turn = most(first, end - FETCH_AHEAD);
    for (int64_t key = first; key < turn; key++) {
        list->for_key[key] = keys + offsets[key + FETCH_AHEAD];
        list->for_value[key] = values + offsets[key + FETCH_AHEAD];
    }
    for (int64_t key = turn; key < end; key++) {
        list->for_key[key] = values + offsets[first + key - turn];
        list->for_value[key] = keys + work->upcoming[key - turn];
    }
}

/* Walks through entries in the order of their bytes, which the CPU's own prefetcher can follow. */
typedef struct {
    const uint8_t *const *entry;
    /* Of each entry it takes the bytes from `start` to `end`, and it has come to `offset`. */
    int64_t start, end, offset;
} fetch_cursor;

INLINE void fetch_next(fetch_cursor *cursor, int64_t bytes) {
    prefetch_bytes(*cursor->entry, cursor->offset, bytes);
    cursor->offset += bytes;
    if (cursor->offset >= cursor->end) cursor->offset = cursor->start, cursor->entry++;
}

/* The keys, or the vectors of a value, whose sums for all the rows fit in registers. */
INLINE int tile_width(int rows) {
    return rows * WIDEST_TILE <= ATTENTION_SUMS ? WIDEST_TILE : WIDEST_TILE / 2;
}

INLINE void add_key_products(int64_t format, int rows, const float *queries,
                             const uint8_t *const *keys, int64_t i, int64_t count,
                             vfloat sums[][TILE_ROWS]) {
    vfloat query[TILE_ROWS];
    UNROLLED (r, rows) query[r] = load(queries + i * TILE_ROWS + r * LANES);
    UNROLLED (k, tile_width(rows)) {
        const vfloat key = load_as(format, keys[k] + i * value_bytes(format), count);
        UNROLLED (r, rows) sums[k][r] = fused(query[r], key, sums[k][r]);
    }
}

/* For `tile_width` keys. As many entries of `fetched` are prefetched in step, since a burst of
 * prefetches would stall the arithmetic. */
INLINE void sum_key_products(int64_t format, int rows, const span_tile *work, int64_t key,
                             const uint8_t *const *fetched, vfloat sums[][TILE_ROWS]) {
    const accel_cache *cache = &work->op->cache;
    const int64_t size = cache->head_dim, bytes = value_bytes(format);
    const int width = tile_width(rows), line_vectors = (int)ceil_div(CACHE_LINE, LANES * bytes);
    const uint8_t *keys[WIDEST_TILE];
    UNROLLED (k, width) {
        keys[k] = cache->keys + work->offsets[key + k];
        UNROLLED (r, rows) sums[k][r] = splat(0);
    }
    const int64_t whole = size - size % (line_vectors * LANES);
    fetch_cursor cursor = {fetched + key, 0, whole * bytes, 0};
    int64_t i = 0;
    for (; i < whole; i += line_vectors * LANES) {
        UNROLLED (k, width) fetch_next(&cursor, CACHE_LINE);
        UNROLLED (v, line_vectors)
            add_key_products(format, rows, work->queries, keys, i + v * LANES, LANES, sums);
    }
    for (; __builtin_expect(i < size, 0); i += LANES) {
        UNROLLED (k, width) prefetch(fetched[key + k], i * bytes);
        add_key_products(format, rows, work->queries, keys, i, size - i, sums);
    }
}

INLINE void score_keys(int64_t format, int rows, const span_tile *work, int64_t first, int64_t end,
                       const uint8_t *const *fetched, float scores[][SPAN]) {
    for (int64_t key = first; key < end; key += TILE_KEYS) {
        vfloat sums[TILE_KEYS][TILE_ROWS];
        UNROLLED (k, TILE_KEYS)
            if (k % tile_width(rows) == 0)
                sum_key_products(format, rows, work, key + k, fetched, sums + k);
        UNROLLED (r, rows)
            lane_sums(scores[r] + key, sums[0][r], sums[1][r], sums[2][r], sums[3][r]);
    }
}

/* Turn the scores that a row sees into weights, and the tile's others into zeros. */
static void weigh_scores(const span_tile *work, int rows, int row, float *scores) {
    const int64_t start = work->from[0] / LANES * LANES, end = round_up(work->to[rows - 1], LANES);
    const float cap = (float)work->op->soft_cap;
    for (int64_t key = start; cap != 0 && key < end; key += LANES)
        store(scores + key, soft_cap(load(scores + key), cap));
    for (int64_t key = start; key < work->from[row]; key++) scores[key] = -INFINITY;
    for (int64_t key = work->to[row]; key < end; key++) scores[key] = -INFINITY;
    vfloat maxima = splat(-FLT_MAX), sums = {0};
    for (int64_t key = start; key < end; key += LANES) maxima = larger(maxima, load(scores + key));
    const float max = lane_max(maxima);
    for (int64_t key = start; key < end; key += LANES) {
        const vfloat weights = exponential(load(scores + key) - max);
        store(scores + key, weights);
        sums += weights;
    }
    work->results[row]->max = max;
    float totals[TILE_KEYS];
    lane_sums(totals, sums, sums, sums, sums); /* in the order that stripes.c follows */
    work->results[row]->sum = totals[0];
}

/* Add the weighted values from `from` to `to`: `vectors` vectors of each, from element `i` on. */
INLINE void mix_values(int64_t format, int rows, int vectors, int64_t lanes, int64_t i,
                       int64_t from, int64_t to, const span_tile *work, float weights[][SPAN],
                       fetch_cursor *cursor) {
    const int64_t bytes = value_bytes(format);
    const uint8_t *values = value_cache(format, &work->op->cache) + i * bytes;
    const int64_t *offsets = work->offsets;
    vfloat sums[TILE_ROWS][WIDEST_TILE];
    UNROLLED (r, rows)
        UNROLLED (v, vectors)
            sums[r][v] =
                from == work->from[0] ? splat(0) : load(work->results[r]->values + i + v * LANES);
    for (int64_t key = from; key < to; key++) {
        fetch_next(cursor, vectors * LANES * bytes);
        vfloat weight[TILE_ROWS];
        UNROLLED (r, rows) weight[r] = splat(weights[r][key]);
        UNROLLED (v, vectors) {
            const vfloat value = load_as(format, values + offsets[key] + v * LANES * bytes, lanes);
            UNROLLED (r, rows) sums[r][v] = fused(weight[r], value, sums[r][v]);
        }
    }
    UNROLLED (r, rows)
        UNROLLED (v, vectors) store(work->results[r]->values + i + v * LANES, sums[r][v]);
}

INLINE void attend_tile_of(int64_t format, int rows, const span_tile *work) {
    const int64_t size = value_dim(&work->op->cache), end = work->to[rows - 1];
    const int vectors = tile_width(rows);
    const int64_t whole = size - size % (vectors * LANES), bytes = value_bytes(format);
    const int64_t first_key = work->from[0] / TILE_KEYS * TILE_KEYS;
    const int64_t end_key = round_up(end, TILE_KEYS);
    fetch_list fetches;
    list_fetches(work, first_key, end_key, value_cache(format, &work->op->cache), &fetches);

    _Alignas(CACHE_LINE) float scores[TILE_ROWS][SPAN];
    score_keys(format, rows, work, first_key, end_key, fetches.for_key, scores);
    for (int r = 0; r < rows; r++) weigh_scores(work, rows, r, scores[r]);
    for (int64_t from = work->from[0]; from < end; from += RUN_KEYS) {
        const int64_t to = least(from + RUN_KEYS, end);
        fetch_cursor cursor = {fetches.for_value + from, 0, whole * bytes, 0};
        for (int64_t i = 0; i < whole; i += vectors * LANES)
            mix_values(format, rows, vectors, LANES, i, from, to, work, scores, &cursor);
        for (int64_t i = whole; i < size; i += LANES) {
            const int64_t start = i * bytes;
            cursor = (fetch_cursor){fetches.for_value + from, start, start + 1, start};
            mix_values(format, rows, 1, size - i, i, from, to, work, scores, &cursor);
        }
    }
}

INLINE void attend_tile_in(int64_t format, int64_t rows, const span_tile *work) {
    _Static_assert(TILE_ROWS == 4, "a case for each");
    switch (rows) {
    case 1: attend_tile_of(format, 1, work); break;
    case 2: attend_tile_of(format, 2, work); break;
    case 3: attend_tile_of(format, 3, work); break;
    case 4: attend_tile_of(format, 4, work); break;
    }
}

void PER_SET(attend_tile)(int64_t rows, const span_tile *work) {
    switch (work->op->cache.format) {
    case ACCEL_FP32: attend_tile_in(ACCEL_FP32, rows, work); break;
    case ACCEL_FP16: attend_tile_in(ACCEL_FP16, rows, work); break;
    case ACCEL_BF16: attend_tile_in(ACCEL_BF16, rows, work); break;
    case ACCEL_FP8_E4M3: attend_tile_in(ACCEL_FP8_E4M3, rows, work); break;
    }
}
