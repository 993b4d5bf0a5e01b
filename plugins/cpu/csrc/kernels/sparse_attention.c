/* Latent attention over chosen slots, which go through dense attention's inner loops as spans. */
#include "spans.h"

/* A task takes this many of a token's heads, so that a span's keys are read from memory once. */
enum { TASK_TILES = 4, TASK_HEADS = TASK_TILES * TILE_ROWS };

typedef struct {
    const accel_sparse_attention *op;
    accel_attention dense;
    int64_t tasks_a_token, padded_dim, partial_bytes, thread_bytes;
    uint8_t *thread_memory;
} plan;

/* Returns how many slots there are from `first` on, up to a span. The rest repeat slot 0. */
static int64_t list_span(const accel_selection *shared, const int32_t *chosen, int64_t first,
                         int64_t *offsets) {
    const int64_t bytes = shared->cache.head_dim * value_bytes(shared->cache.format);
    const int64_t limit = least(SPAN, shared->top_k - first);
    int64_t count = 0;
    for (; count < limit && chosen[first + count] != ACCEL_NO_SLOT; count++)
        offsets[count] = chosen[first + count] * bytes;
    for (int64_t i = count; i < SPAN; i++) offsets[i] = 0;
    return count;
}

static void merge_into(partial *total, const partial *span, int64_t size) {
    const float max = total->max > span->max ? total->max : span->max;
    const vfloat fade = exponential(splat(total->max - max));
    const vfloat weight = exponential(splat(span->max - max));
    for (int64_t i = 0; i < size; i += LANES)
        store(total->values + i, load(total->values + i) * fade + load(span->values + i) * weight);
    total->sum = total->sum * fade[0] + span->sum * weight[0];
    total->max = max;
}

static void attend_heads(const void *job, int64_t task, int64_t thread) {
    const plan *work = job;
    const accel_selection *shared = &work->op->selection;
    const int64_t token = task / work->tasks_a_token, size = shared->cache.head_dim;
    const int64_t first_head = task % work->tasks_a_token * TASK_HEADS;
    const int64_t heads = least(TASK_HEADS, shared->cache.heads - first_head);
    const int64_t latent = shared->cache.latent_dim, tile_values = TILE_ROWS * work->padded_dim;

    /* Each head's total, each row's result for one span, and then the queries. */
    uint8_t *memory = work->thread_memory + thread * work->thread_bytes;
    partial *partials[TASK_HEADS + TILE_ROWS];
    for (int64_t i = 0; i < TASK_HEADS + TILE_ROWS; i++, memory += work->partial_bytes)
        partials[i] = (partial *)memory;
    float *queries = (float *)memory;
    for (int64_t head = 0; head < heads; head++) {
        memset(partials[head], 0, (size_t)work->partial_bytes);
        partials[head]->max = -FLT_MAX;
        const float *from = row_of(shared->query, token) + (first_head + head) * size;
        float *to = queries + head / TILE_ROWS * tile_values + head % TILE_ROWS * LANES;
        for (int64_t i = 0; i < size; i += LANES)
            store(to + i * TILE_ROWS, load_some(from + i, size - i) * (float)work->op->scale);
    }

    const int32_t *chosen = shared->chosen.data + token * shared->chosen.stride;
    span_offsets offsets;
    int64_t count = SPAN;
    for (int64_t first = 0; count == SPAN; first += SPAN) {
        count = list_span(shared, chosen, first, offsets);
        span_tile tile = {.op = &work->dense, .offsets = offsets, .upcoming = offsets};
        for (int64_t row = 0; row < TILE_ROWS; row++) {
            tile.to[row] = count;
            tile.results[row] = partials[TASK_HEADS + row];
        }
        for (int64_t head = 0; count && head < heads; head += TILE_ROWS) {
            const int64_t rows = least(TILE_ROWS, heads - head);
            tile.queries = queries + head / TILE_ROWS * tile_values;
            PER_SET(attend_tile)(rows, &tile);
            for (int64_t row = 0; row < rows; row++)
                merge_into(partials[head + row], tile.results[row], latent);
        }
    }

    for (int64_t head = 0; head < heads; head++) {
        const partial *total = partials[head];
        const float factor = total->sum == 0 ? 0 : 1 / total->sum;
        float *out = row_of(work->op->out, token) + (first_head + head) * latent;
        for (int64_t i = 0; i < latent; i += LANES)
            store_some(out + i, load(total->values + i) * factor, latent - i);
    }
}

accel_status PER_SET(sparse_attention)(const accel_call *call) {
    const accel_selection *shared = &call->sparse_attention.selection;
    const accel_cache cache = shared->cache;
    for (int64_t token = 0; token < shared->tokens; token++) {
        const int32_t *chosen = shared->chosen.data + token * shared->chosen.stride;
        for (int64_t i = 0; i < shared->top_k; i++)
            if (chosen[i] < ACCEL_NO_SLOT || chosen[i] >= cache.blocks * cache.block_size)
                return ACCEL_BAD_SLOT;
    }
    plan work = {.op = &call->sparse_attention,
                 .dense = {.cache = cache},
                 .tasks_a_token = ceil_div(cache.heads, TASK_HEADS),
                 .padded_dim = round_up(cache.head_dim, CACHE_LINE / FLOAT_BYTES)};
    work.partial_bytes =
        (int64_t)sizeof(partial) + round_up(cache.latent_dim * FLOAT_BYTES, CACHE_LINE);
    work.thread_bytes = (TASK_HEADS + TILE_ROWS) * work.partial_bytes +
                        TASK_HEADS * work.padded_dim * FLOAT_BYTES;
    work.thread_memory = pool_scratch(OP_SCRATCH, pool_threads() * work.thread_bytes);
    if (!work.thread_memory) return ACCEL_NO_MEMORY;
    pool_for_each(shared->tokens * work.tasks_a_token, attend_heads, &work);
    return ACCEL_OK;
}
