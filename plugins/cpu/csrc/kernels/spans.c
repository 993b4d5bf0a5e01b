#include "spans.h"

enum { TILE_KEYS = 4, TILE_VECTORS = 4 };

INLINE void add_key_products(int64_t format, int rows, const float *queries,
                             const uint8_t *const *keys, int64_t i, int64_t count,
                             vfloat sums[][TILE_KEYS]) {
    vfloat query[TILE_ROWS];
    UNROLLED (r, rows) query[r] = load(queries + i * TILE_ROWS + r * LANES);
    UNROLLED (k, TILE_KEYS) {
        const vfloat key = load_as(format, keys[k] + i * value_bytes(format), count);
        UNROLLED (r, rows) sums[r][k] = fused(query[r], key, sums[r][k]);
    }
}

INLINE void score_keys(int64_t format, int rows, const span_tile *work, float scores[][SPAN]) {
    const accel_cache *cache = &work->op->cache;
    const uint8_t *key_cache = cache->keys, *values = value_cache(format, cache);
    const int64_t size = cache->head_dim, whole = size / LANES * LANES;
    const int64_t *offsets = work->offsets, end = work->to[rows - 1];
    const int64_t fetched = work->first && !cache->latent_dim ? size * value_bytes(format) : 0;
    const float *queries = work->queries;
    for (int64_t key = work->from[0] / TILE_KEYS * TILE_KEYS; key < end; key += TILE_KEYS) {
        const uint8_t *keys[TILE_KEYS];
        UNROLLED (k, TILE_KEYS) keys[k] = key_cache + offsets[key + k];
        for (int64_t line = 0; line < fetched; line += CACHE_LINE)
            UNROLLED (k, TILE_KEYS) prefetch(values, offsets[key + k] + line);
        vfloat sums[TILE_ROWS][TILE_KEYS];
        UNROLLED (r, rows)
            UNROLLED (k, TILE_KEYS) sums[r][k] = splat(0);
        for (int64_t i = 0; i < whole; i += LANES)
            add_key_products(format, rows, queries, keys, i, LANES, sums);
        if (__builtin_expect(whole < size, 0))
            add_key_products(format, rows, queries, keys, whole, size - whole, sums);
        UNROLLED (r, rows)
            lane_sums(scores[r] + key, sums[r][0], sums[r][1], sums[r][2], sums[r][3]);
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

/* The weighted sum of `vectors` vectors of each value, from element `i` on. */
INLINE void mix_values(int64_t format, int rows, int vectors, int64_t lanes, int64_t i,
                       const span_tile *work, float weights[][SPAN]) {
    const int64_t bytes = value_bytes(format), end = work->to[rows - 1];
    const uint8_t *keys = work->op->cache.keys + i * bytes;
    const uint8_t *values = value_cache(format, &work->op->cache) + i * bytes;
    const int64_t *offsets = work->offsets, *upcoming = work->upcoming;
    vfloat sums[TILE_ROWS][TILE_VECTORS];
    UNROLLED (r, rows)
        UNROLLED (v, vectors) sums[r][v] = splat(0);
    for (int64_t key = work->from[0]; key < end; key++) {
        prefetch_bytes(keys, upcoming[key], vectors * LANES * bytes);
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
    const int64_t size = value_dim(&work->op->cache);
    _Alignas(CACHE_LINE) float scores[TILE_ROWS][SPAN];
    score_keys(format, rows, work, scores);
    for (int r = 0; r < rows; r++) weigh_scores(work, rows, r, scores[r]);
    int64_t i = 0;
    for (; i + TILE_VECTORS * LANES <= size; i += TILE_VECTORS * LANES)
        mix_values(format, rows, TILE_VECTORS, LANES, i, work, scores);
    for (; i < size; i += LANES) mix_values(format, rows, 1, size - i, i, work, scores);
}

INLINE void attend_tile_in(int64_t format, int64_t rows, const span_tile *work) {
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

void PER_SET(attend_tile)(int64_t rows, const span_tile *work) {
    switch (work->op->cache.format) {
    case ACCEL_FP32: attend_tile_in(ACCEL_FP32, rows, work); break;
    case ACCEL_FP16: attend_tile_in(ACCEL_FP16, rows, work); break;
    case ACCEL_BF16: attend_tile_in(ACCEL_BF16, rows, work); break;
    case ACCEL_FP8_E4M3: attend_tile_in(ACCEL_FP8_E4M3, rows, work); break;
    }
}
