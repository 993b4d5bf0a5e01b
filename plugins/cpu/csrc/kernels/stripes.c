#include "stripes.h"

/* The keys, and the elements of a value, whose sums are in registers together. */
enum { TILE_KEYS = 4, TILE_ELEMENTS = LANES < 16 ? 4 : 8 };

#define EACH_SUM(t, count, v)                                                                      \
    UNROLLED (t, count)                                                                            \
        UNROLLED (v, STRIPE_VECTORS)

INLINE void widen_entry(int64_t format, const uint8_t *entry, int64_t size, float *to) {
    int64_t i = 0;
    for (; i + LANES <= size; i += LANES)
        store(to + i * WIDE_SPAN, load_as(format, entry + i * value_bytes(format), LANES));
    if (i < size)
        store(to + i * WIDE_SPAN, load_as(format, entry + i * value_bytes(format), size - i));
}

INLINE void widen_entries(int64_t format, const wide_span *span, const int64_t *offsets,
                          int64_t from, int64_t to) {
    const accel_cache cache = span->op->cache;
    /* Tiles read whole keys beyond both ends. */
    for (int64_t key = from / TILE_KEYS * TILE_KEYS; key < round_up(to, TILE_KEYS); key++)
        widen_entry(format, cache.keys + offsets[key], cache.head_dim, span->keys + key * LANES);
    for (int64_t key = from; key < to; key++)
        widen_entry(format, value_cache(format, &cache) + offsets[key], value_dim(&cache),
                    span->values + key * LANES);
}

void PER_SET(widen_span)(const wide_span *span, const int64_t *offsets, int64_t from, int64_t to) {
    switch (span->op->cache.format) {
    case ACCEL_FP32: widen_entries(ACCEL_FP32, span, offsets, from, to); break;
    case ACCEL_FP16: widen_entries(ACCEL_FP16, span, offsets, from, to); break;
    case ACCEL_BF16: widen_entries(ACCEL_BF16, span, offsets, from, to); break;
    case ACCEL_FP8_E4M3: widen_entries(ACCEL_FP8_E4M3, span, offsets, from, to); break;
    }
}

INLINE void add_products(int count, const column factors, const float *scalars, int stride,
                         column *sums) {
    const column held = {factors[0], factors[1]};
    EACH_SUM(t, count, v) sums[t][v] = fused(held[v], splat(scalars[t * stride]), sums[t][v]);
}

/* Each pass sums the elements that share a lane in spans.c. The passes are added up as `lane_sums`
 * does it: `waiting` holds the finished half of each level of its tree. */
INLINE void score_tile(column *queries, const float *keys, int64_t size, column *scores) {
    column waiting[LANE_LEVELS + 1][TILE_KEYS];
    UNROLLED (pass, LANES) {
        const int lane = summed_lane(pass), finished_levels = __builtin_ctz(~(unsigned)pass);
        column sums[TILE_KEYS];
        EACH_SUM(t, TILE_KEYS, v) sums[t][v] = splat(0);
        int64_t i = 0;
        do add_products(TILE_KEYS, queries[i + lane], keys + i * WIDE_SPAN + lane, LANES, sums);
        while ((i += LANES) < size);
        UNROLLED (level, LANE_LEVELS)
            if (level < finished_levels)
                EACH_SUM(t, TILE_KEYS, v) sums[t][v] += waiting[level][t][v];
        EACH_SUM(t, TILE_KEYS, v) waiting[finished_levels][t][v] = sums[t][v];
    }
    EACH_SUM(t, TILE_KEYS, v) scores[t][v] = waiting[LANE_LEVELS][t][v];
}

/* Turns scores into weights, and merges their maximum and sum into the stripe's. `kept` and `added`
 * become the factors of the values so far and of this span's. */
INLINE void weigh_scores(stripe *rows, int v, float cap, int64_t from, int64_t to, column *scores,
                         column kept, column added) {
    vfloat max = splat(-FLT_MAX), sums[LANES] = {0};
    for (int64_t key = from; cap != 0 && key < to; key++)
        scores[key][v] = soft_cap(scores[key][v], cap);
    if (rows->from[v][LANES - 1] > from || rows->to[v][0] < to)
        for (int64_t key = from; key < to; key++) {
            const vint seen = (rows->from[v] <= (float)key) & (rows->to[v] > (float)key);
            scores[key][v] = choose(seen, scores[key][v], splat(-INFINITY));
        }
    for (int64_t key = from; key < to; key++) max = larger(max, scores[key][v]);
    for (int64_t key = from; key < to; key++) {
        scores[key][v] = exponential(scores[key][v] - max);
        sums[summed_lane((int)(key & (LANES - 1)))] += scores[key][v];
    }
    UNROLLED (level, LANE_LEVELS)
        UNROLLED (i, LANES / 2)
            if (i < LANES >> (level + 1)) sums[i] = sums[2 * i] + sums[2 * i + 1];

    const vfloat merged = choose(rows->max[v] > max, rows->max[v], max);
    kept[v] = exponential(rows->max[v] - merged);
    added[v] = exponential(max - merged);
    rows->max[v] = merged;
    rows->sum[v] = rows->sum[v] * kept[v] + sums[0] * added[v];
}

void PER_SET(attend_stripe)(const wide_span *span, stripe *rows) {
    const accel_attention *op = span->op;
    const int64_t key_size = round_up(op->cache.head_dim, LANES);
    const int64_t size = round_up(value_dim(&op->cache), LANES);
    const int64_t from = (int64_t)rows->from[0][0];
    const int64_t to = (int64_t)rows->to[STRIPE_VECTORS - 1][LANES - 1];
    if (from == to) return;

    column scores[SPAN], kept, added;
    for (int64_t key = from / TILE_KEYS * TILE_KEYS; key < to; key += TILE_KEYS)
        score_tile(rows->queries, span->keys + key * LANES, key_size, scores + key);
    for (int v = 0; v < STRIPE_VECTORS; v++)
        weigh_scores(rows, v, (float)op->soft_cap, from, to, scores, kept, added);
    for (int64_t i = 0; i < size; i += TILE_ELEMENTS) {
        const float *values = span->values + (i - i % LANES) * WIDE_SPAN + i % LANES;
        column sums[TILE_ELEMENTS], *totals = rows->values + i;
        EACH_SUM(t, TILE_ELEMENTS, v) sums[t][v] = splat(0);
        for (int64_t key = from; key < to; key++)
            add_products(TILE_ELEMENTS, scores[key], values + key * LANES, 1, sums);
        EACH_SUM(t, TILE_ELEMENTS, v)
        totals[t][v] = fused(totals[t][v], kept[v], sums[t][v] * added[v]);
    }
}
