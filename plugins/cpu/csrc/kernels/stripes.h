/* Attention for many rows, as a prompt has them. Each lane is a row, so nothing is summed across a
 * vector. Every value takes the same roundings as in spans.c, where the lanes are a row's elements.
 */
#pragma once

#include "spans.h"

enum { STRIPE_VECTORS = 2, STRIPE_ROWS = STRIPE_VECTORS * LANES };

/* One value for each of a stripe's rows. */
typedef vfloat column[STRIPE_VECTORS];

/* STRIPE_ROWS rows, and their softmax so far. Sizes are padded with zeros to a multiple of LANES.
 */
typedef struct {
    column max, sum;
    /* The keys that each row sees of the present span. Neither falls from row to row. */
    column from, to;
    column *queries, *values;
} stripe;

/* A span's entries in float32: the first vector of each, then the second, and so on. Each run has
 * room for a few more entries, so that the runs fall into different cache sets. */
enum { WIDE_SPAN = SPAN + 4 };
typedef struct {
    const accel_attention *op;
    float *keys, *values;
} wide_span;

/* Of the entries from `from` to `to`. */
void PER_SET(widen_span)(const wide_span *span, const int64_t *offsets, int64_t from, int64_t to);

/* Merge the span into the stripe's softmax. */
void PER_SET(attend_stripe)(const wide_span *span, stripe *rows);
