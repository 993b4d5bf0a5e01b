/* The inner loops of attention: a few rows against one span of a sequence's keys and values. */
#pragma once

#include "kernels.h"

enum { SPAN = 128, TILE_ROWS = 4 };

/* A row's softmax over some keys, not yet divided by `sum`. */
typedef struct {
    float max, sum;
    _Alignas(CACHE_LINE) float values[];
} partial;

/* Where each of a span's entries lies in the caches. */
typedef int64_t span_offsets[SPAN];

/* A few rows against one span. It ends by prefetching the first keys of the `upcoming` span. */
typedef struct {
    const accel_attention *op;
    const int64_t *offsets, *upcoming;
    /* Scaled and padded with zeros: a vector of each row, then the next vector of each. */
    const float *queries;
    /* The keys that each row sees, counted from the span's start. Neither falls from row to row. */
    int64_t from[TILE_ROWS], to[TILE_ROWS];
    partial *results[TILE_ROWS];
} span_tile;

INLINE int64_t value_dim(const accel_cache *cache) {
    return cache->latent_dim ? cache->latent_dim : cache->head_dim;
}

INLINE const uint8_t *value_cache(int64_t format, const accel_cache *cache) {
    if (!cache->latent_dim) return cache->values;
    return cache->keys + (cache->head_dim - cache->latent_dim) * value_bytes(format);
}

void PER_SET(attend_tile)(int64_t rows, const span_tile *work);
