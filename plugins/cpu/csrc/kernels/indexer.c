/* The indexer: scores the tokens that each query sees, and picks the best without sorting them. */
#include "kernels.h"

enum {
    /* Queries whose scores are held at once, and the keys that one task scores for one of them. */
    WAVE_TOKENS = 32,
    TASK_KEYS = 256,
    TILE_KEYS = 4,
    DIGIT_BITS = 8,
    DIGITS = 1 << DIGIT_BITS,
};

/* Consecutive tokens of one sequence. A rank is an integer in the order of its score. */
typedef struct {
    const accel_indexer *op;
    const int32_t *table;
    int64_t first_token, first_seen, tasks_a_token, row_length, padded_dim;
    uint32_t *ranks;
    float *widened;
} wave;

static int64_t slot_of(const wave *work, int64_t position) {
    const int64_t size = work->op->selection.cache.block_size;
    return work->table[position / size] * size + position % size;
}

/* Both zeros have one rank. */
static uint32_t rank_of(float score) {
    const uint32_t sign = 1u << 31;
    uint32_t bits;
    memcpy(&bits, &score, sizeof bits);
    return bits & sign ? sign - (bits & ~sign) : sign + bits;
}

/* `keys` are `TILE_KEYS` rows of float32, padded with zeros. */
static void score_tile(const wave *work, int64_t token, const float *keys, float *scores) {
    const accel_selection *shared = &work->op->selection;
    const int64_t size = shared->cache.head_dim;
    const float *weights = row_of(work->op->weights, token);
    for (int64_t head = 0; head < shared->cache.heads; head++) {
        const float *query = row_of(shared->query, token) + head * size;
        vfloat sums[TILE_KEYS] = {0};
        for (int64_t i = 0; i < size; i += LANES) {
            const vfloat part = load_some(query + i, size - i);
            UNROLLED (k, TILE_KEYS)
                sums[k] = fused(part, load(keys + k * work->padded_dim + i), sums[k]);
        }
        float products[TILE_KEYS];
        lane_sums(products, sums[0], sums[1], sums[2], sums[3]);
        UNROLLED (k, TILE_KEYS) scores[k] += weights[head] * (products[k] > 0 ? products[k] : 0);
    }
}

static void score_keys(const void *job, int64_t task, int64_t thread) {
    const wave *work = job;
    const accel_cache *cache = &work->op->selection.cache;
    const int64_t row = task / work->tasks_a_token, first = task % work->tasks_a_token * TASK_KEYS;
    const int64_t seen = work->first_seen + row, end = least(seen, first + TASK_KEYS);
    if (seen <= work->op->selection.top_k) return;
    const int64_t size = cache->head_dim, bytes = value_bytes(cache->format);
    float *keys = work->widened + thread * TILE_KEYS * work->padded_dim;
    for (int64_t key = first; key < end; key += TILE_KEYS) {
        for (int64_t k = 0; k < TILE_KEYS; k++) {
            const int64_t slot = slot_of(work, least(key + k, end - 1));
            const uint8_t *from = cache->keys + slot * size * bytes;
            for (int64_t i = 0; i < size; i += LANES)
                store(keys + k * work->padded_dim + i,
                      load_as(cache->format, from + i * bytes, size - i));
        }
        float scores[TILE_KEYS] = {0};
        score_tile(work, work->first_token + row, keys, scores);
        for (int64_t k = 0; k < least(TILE_KEYS, end - key); k++)
            work->ranks[row * work->row_length + key + k] = rank_of(scores[k]);
    }
}

/* The `*wanted`-th largest rank, digit by digit. Leaves how many of its equals are wanted. */
static uint32_t cutoff_of(const uint32_t *ranks, int64_t count, int64_t *wanted) {
    uint32_t cutoff = 0, known = 0;
    for (int shift = 32 - DIGIT_BITS; shift >= 0; shift -= DIGIT_BITS) {
        int32_t counts[DIGITS] = {0};
        for (int64_t i = 0; i < count; i++)
            counts[(ranks[i] >> shift) % DIGITS] += (ranks[i] & known) == cutoff;
        uint32_t digit = DIGITS - 1;
        while (counts[digit] < *wanted) *wanted -= counts[digit--];
        cutoff |= digit << shift;
        known |= (DIGITS - 1u) << shift;
    }
    return cutoff;
}

static void choose_keys(const void *job, int64_t row, int64_t thread) {
    const wave *work = job;
    const accel_selection *shared = &work->op->selection;
    const int64_t seen = work->first_seen + row;
    int32_t *chosen = shared->chosen.data + (work->first_token + row) * shared->chosen.stride;
    if (seen <= shared->top_k) {
        for (int64_t i = 0; i < shared->top_k; i++)
            chosen[i] = i < seen ? (int32_t)slot_of(work, i) : ACCEL_NO_SLOT;
        return;
    }
    const uint32_t *ranks = work->ranks + row * work->row_length;
    int64_t ties = shared->top_k;
    const uint32_t cutoff = cutoff_of(ranks, seen, &ties);
    for (int64_t i = 0; i < seen; i++)
        if (ranks[i] > cutoff || (ranks[i] == cutoff && ties-- > 0))
            *chosen++ = (int32_t)slot_of(work, i);
}

static accel_status index_sequence(const accel_indexer *op, int64_t sequence) {
    const accel_cache *cache = &op->selection.cache;
    const int64_t start = op->query_starts[sequence], end = op->query_starts[sequence + 1];
    const int64_t context = op->context_lens[sequence];
    const int64_t blocks = ceil_div(context, cache->block_size);
    if (start < 0 || end < start || end > op->selection.tokens ||
        (context && context < end - start) || blocks > op->table_width)
        return ACCEL_BAD_LENGTHS;
    wave work = {.op = op,
                 .table = op->block_tables + sequence * op->table_width,
                 .tasks_a_token = ceil_div(context, TASK_KEYS),
                 .row_length = context,
                 .padded_dim = round_up(cache->head_dim, LANES)};
    for (int64_t index = 0; index < blocks; index++)
        if (work.table[index] < 0 || work.table[index] >= cache->blocks) return ACCEL_BAD_BLOCK;

    const int64_t team_values = pool_threads() * TILE_KEYS * work.padded_dim;
    const int64_t rank_count = least(WAVE_TOKENS, end - start) * context;
    work.widened = pool_scratch(OP_SCRATCH, (team_values + rank_count) * FLOAT_BYTES);
    if (!work.widened) return ACCEL_NO_MEMORY;
    work.ranks = (uint32_t *)(work.widened + team_values);
    for (work.first_token = start; work.first_token < end; work.first_token += WAVE_TOKENS) {
        const int64_t tokens = least(WAVE_TOKENS, end - work.first_token);
        work.first_seen = context - (end - 1 - work.first_token);
        pool_for_each(tokens * work.tasks_a_token, score_keys, &work);
        for_each_row(tokens, context, choose_keys, &work);
    }
    return ACCEL_OK;
}

accel_status PER_SET(indexer)(const accel_call *call) {
    accel_status status = ACCEL_OK;
    for (int64_t sequence = 0; status == ACCEL_OK && sequence < call->indexer.sequences; sequence++)
        status = index_sequence(&call->indexer, sequence);
    return status;
}
