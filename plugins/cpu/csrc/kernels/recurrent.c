/* The ops with a state for each sequence: the short convolution, and the scan.
 *
 * Both go token by token, and keep the state in float32, so no result depends on the chunking. The
 * chunked form of the scan would need about as many multiply-adds, and has no faster unit here.
 */
#include "kernels.h"

enum {
    /* The channels of one item of a convolution. */
    STRETCH = 256,
    /* A scan's tile: this many vectors of each row of a head's state, which stay in L1. */
    TILE_VECTORS = 2,
    TILE_COLUMNS = TILE_VECTORS * LANES,
    /* A token's inputs are a page or more from the next one's, where no hardware prefetches. */
    TOKENS_AHEAD = 3,
};

static bool resumes(const accel_states *states, int64_t sequence) {
    const int32_t *starts = states->query_starts + sequence;
    return states->context_lens[sequence] > starts[1] - starts[0];
}

static int64_t read_slot(const accel_states *states, int64_t sequence) {
    return states->block_tables[sequence * states->table_width];
}

static accel_status check_states(const accel_states *states) {
    for (int64_t sequence = 0; sequence < states->sequences; sequence++) {
        const int32_t *starts = states->query_starts + sequence;
        if (starts[0] < 0 || starts[0] > starts[1] || starts[1] > states->tokens)
            return ACCEL_BAD_LENGTHS;
        if (!resumes(states, sequence)) continue;
        if (states->table_width < 1) return ACCEL_BAD_LENGTHS;
        const int64_t slot = read_slot(states, sequence);
        if (slot < 0 || slot >= states->count) return ACCEL_BAD_BLOCK;
    }
    for (int64_t token = 0; token < states->tokens; token++)
        if (states->slots[token] < ACCEL_NO_SLOT || states->slots[token] >= states->count)
            return ACCEL_BAD_SLOT;
    return ACCEL_OK;
}

/* One token of some channels. The history moves on by one input. */
INLINE void convolve_token(int64_t taps, const accel_convolution *op, int64_t token, int64_t first,
                           int64_t count, float history[][STRETCH]) {
    const int64_t width = op->width, ahead = TOKENS_AHEAD * op->x.stride * FLOAT_BYTES;
    const float *x = row_of(op->x, token) + first, *weight = op->weight + first;
    const float *bias = op->bias ? op->bias + first : NULL;
    const bool gated = op->gated;
    float *out = row_of(op->out, token) + first;
    for (int64_t i = 0; i < count; i += LANES) {
        const int64_t left = count - i;
        prefetch(x + i, ahead);
        vfloat input = load_some(x + i, left), total = bias ? load_some(bias + i, left) : splat(0);
        if (gated) input *= load_some(x + 2 * width + i, left);
        for (int64_t tap = 0; tap < taps - 1; tap++) {
            total = fused(load_some(weight + tap * width + i, left), load(history[tap] + i), total);
            store(history[tap] + i, tap < taps - 2 ? load(history[tap + 1] + i) : input);
        }
        total = fused(load_some(weight + (taps - 1) * width + i, left), input, total);
        total *= gated ? load_some(x + width + i, left) : sigmoid(total);
        store_some(out + i, total, left);
    }
}

static void convolve_stretch(const void *job, int64_t item, int64_t thread) {
    enum { USUAL_TAPS = 4 };
    const accel_convolution *op = job;
    const accel_states *states = &op->states;
    const int64_t width = op->width, stretches = ceil_div(width, STRETCH), rows = op->taps - 1;
    const int64_t sequence = item / stretches, first = item % stretches * STRETCH;
    const int64_t count = least(STRETCH, width - first);
    const size_t bytes = (size_t)count * FLOAT_BYTES;

    _Alignas(CACHE_LINE) float history[ACCEL_MOST_TAPS - 1][STRETCH];
    memset(history, 0, (size_t)rows * sizeof *history);
    for (int64_t row = 0; resumes(states, sequence) && row < rows; row++)
        memcpy(history[row],
               states->data + (read_slot(states, sequence) * rows + row) * width + first, bytes);

    const int32_t *starts = states->query_starts + sequence;
    for (int64_t token = starts[0]; token < starts[1]; token++) {
        if (op->taps == USUAL_TAPS && count == STRETCH)
            convolve_token(USUAL_TAPS, op, token, first, STRETCH, history);
        else convolve_token(op->taps, op, token, first, count, history);
        const int64_t slot = states->slots[token];
        for (int64_t row = 0; slot != ACCEL_NO_SLOT && row < rows; row++)
            memcpy(states->data + (slot * rows + row) * width + first, history[row], bytes);
    }
}

accel_status PER_SET(convolution)(const accel_call *call) {
    const accel_convolution *op = &call->convolution;
    const accel_status status = check_states(&op->states);
    if (status == ACCEL_OK)
        pool_for_each(op->states.sequences * ceil_div(op->width, STRETCH), convolve_stretch, op);
    return status;
}

/* The scalars of one token and head. Queries and keys are read as they are, so what normalises
 * them is in here. */
typedef struct {
    float decay;
    /* The update is `write * (value - forget * key @ S)`, with the state before its decay. */
    float write, forget;
    float read;
} scan_factors;

typedef struct {
    const accel_scan *op;
    /* For each thread: a tile, then the factors of a sequence's tokens. */
    uint8_t *scratch;
    int64_t scratch_bytes;
} scan_job;

/* One head of one sequence. */
typedef struct {
    int64_t head, start, stop;
    accel_rows query, key;
    /* The state to start from, or NULL for zeros. */
    const float *state;
    const scan_factors *factors;
    float *tile;
} scan_head;

static float inverse_length(const float *vector, int64_t size, float eps) {
    vfloat squares = {0};
    for (int64_t i = 0; i < size; i += LANES) {
        const vfloat values = load_some(vector + i, size - i);
        squares = fused(values, values, squares);
    }
    return 1 / sqrtf(lane_sum(squares) + eps);
}

static void prefetch_vectors(const scan_head *own, int64_t token, int64_t key_dim) {
    for (int64_t byte = 0; byte < key_dim * FLOAT_BYTES; byte += CACHE_LINE) {
        prefetch(own->query.data, token * own->query.stride * FLOAT_BYTES + byte);
        prefetch(own->key.data, token * own->key.stride * FLOAT_BYTES + byte);
    }
}

static scan_factors factors_of(const accel_scan *op, const scan_head *own, int64_t token) {
    /* Below this a decay counts as 0, or it would fill the state with slow subnormals. */
    const float least_log_decay = -50.0f;
    const float step = row_of(op->step, token)[own->head] + op->step_bias[own->head];
    const float dt = (step > 0 ? step : 0) + log1pf(expf(-fabsf(step)));
    const float log_decay = -op->rate[own->head] * dt;
    const float decay = log_decay < least_log_decay ? 0 : expf(log_decay);
    if (!op->beta.data) return (scan_factors){.decay = decay, .write = dt, .read = 1};

    prefetch_vectors(own, token + TOKENS_AHEAD, op->key_dim);
    const float eps = (float)op->eps, beta = row_of(op->beta, token)[own->head];
    const float key_scale = inverse_length(row_of(own->key, token), op->key_dim, eps);
    const float query_scale = inverse_length(row_of(own->query, token), op->key_dim, eps);
    return (scan_factors){.decay = decay,
                          .write = key_scale / (1 + expf(-beta)),
                          .forget = key_scale * decay,
                          .read = query_scale / sqrtf((float)op->key_dim)};
}

/* All of a sequence's tokens, for the columns from `column` on: `vectors` vectors of `lanes`.
 *
 * A token takes one pass over the tile. It updates the state, reads it with the query, and for the
 * delta rule also with the next token's key. */
INLINE void scan_tile(bool delta_rule, int vectors, int64_t lanes, const accel_scan *op,
                      const scan_head *own, int64_t column) {
    const int64_t key_dim = op->key_dim, value_dim = op->value_dim;
    const int64_t head_size = key_dim * value_dim, first = own->head * value_dim + column;
    const float *from = own->state ? own->state + column : own->tile;
    int64_t from_stride = own->state ? value_dim : TILE_COLUMNS;
    if (!own->state) memset(own->tile, 0, (size_t)key_dim * TILE_COLUMNS * FLOAT_BYTES);

    vfloat recalled[TILE_VECTORS] = {0};
    const float *first_key = row_of(own->key, own->start);
    for (int64_t row = 0; delta_rule && row < key_dim; row++)
        UNROLLED (v, vectors)
            recalled[v] = fused(splat(first_key[row]),
                                load_some(from + row * from_stride + v * LANES, lanes), recalled[v]);

    for (int64_t token = own->start; token < own->stop; token++) {
        const scan_factors factors = own->factors[token - own->start];
        const float *query = row_of(own->query, token), *key = row_of(own->key, token);
        const float *next_key = row_of(own->key, least(token + 1, own->stop - 1));
        const float *value = row_of(op->value, token) + first;
        float *out = row_of(op->out, token) + first, *to = own->tile;
        const int64_t slot = op->states.slots[token];
        const int64_t to_stride = slot == ACCEL_NO_SLOT ? TILE_COLUMNS : value_dim;
        if (slot != ACCEL_NO_SLOT)
            to = op->states.data + (slot * op->heads + own->head) * head_size + column;
        if (token + TOKENS_AHEAD < own->stop) {
            prefetch_vectors(own, token + TOKENS_AHEAD, key_dim);
            prefetch_bytes((const uint8_t *)value, TOKENS_AHEAD * op->value.stride * FLOAT_BYTES,
                           vectors * LANES * FLOAT_BYTES);
            prefetch_bytes((const uint8_t *)out, TOKENS_AHEAD * op->out.stride * FLOAT_BYTES,
                           vectors * LANES * FLOAT_BYTES);
        }
        /* Tiles cut across a state's rows. So the next head's is fetched meanwhile, in order. */
        const uint8_t *upcoming = token == own->start ? (const uint8_t *)own->state : NULL;

        vfloat update[TILE_VECTORS], result[TILE_VECTORS] = {0};
        UNROLLED (v, vectors) {
            update[v] = load_some(value + v * LANES, lanes);
            if (delta_rule) update[v] -= recalled[v] * factors.forget;
            update[v] *= factors.write;
            recalled[v] = splat(0);
        }
        for (int64_t row = 0; row < key_dim; row++) {
            if (upcoming)
                prefetch_bytes(upcoming,
                               (head_size + column * key_dim + row * vectors * lanes) * FLOAT_BYTES,
                               vectors * LANES * FLOAT_BYTES);
            const vfloat k = splat(key[row]), q = splat(query[row]), next = splat(next_key[row]);
            UNROLLED (v, vectors) {
                const vfloat before = load_some(from + row * from_stride + v * LANES, lanes);
                const vfloat after = fused(k, update[v], before * factors.decay);
                store_some(to + row * to_stride + v * LANES, after, lanes);
                result[v] = fused(q, after, result[v]);
                if (delta_rule) recalled[v] = fused(next, after, recalled[v]);
            }
        }
        UNROLLED (v, vectors) {
            if (delta_rule) result[v] *= factors.read;
            else result[v] += op->skip[own->head] * load_some(value + v * LANES, lanes);
            store_some(out + v * LANES, result[v], lanes);
        }
        from = to;
        from_stride = to_stride;
    }
}

INLINE void scan_tiles(bool delta_rule, const accel_scan *op, const scan_head *own) {
    int64_t column = 0;
    for (; column + TILE_COLUMNS <= op->value_dim; column += TILE_COLUMNS)
        scan_tile(delta_rule, TILE_VECTORS, LANES, op, own, column);
    for (; column < op->value_dim; column += LANES)
        scan_tile(delta_rule, 1, least(LANES, op->value_dim - column), op, own, column);
}

static void scan_item(const void *task, int64_t item, int64_t thread) {
    const scan_job *job = task;
    const accel_scan *op = job->op;
    const accel_states *states = &op->states;
    const int64_t sequence = item / op->heads, head = item % op->heads;
    const int64_t shared = head / (op->heads / op->key_heads) * op->key_dim;
    float *tile = (float *)(job->scratch + thread * job->scratch_bytes);
    scan_factors *factors = (scan_factors *)(tile + op->key_dim * TILE_COLUMNS);
    scan_head own = {.head = head,
                     .start = states->query_starts[sequence],
                     .stop = states->query_starts[sequence + 1],
                     .query = {op->query.data + shared, op->query.stride},
                     .key = {op->key.data + shared, op->key.stride},
                     .factors = factors,
                     .tile = tile};
    if (own.start == own.stop) return;
    if (resumes(states, sequence))
        own.state = states->data +
                    (read_slot(states, sequence) * op->heads + head) * op->key_dim * op->value_dim;
    for (int64_t token = own.start; token < own.stop; token++)
        factors[token - own.start] = factors_of(op, &own, token);
    if (op->beta.data) scan_tiles(true, op, &own);
    else scan_tiles(false, op, &own);
}

accel_status PER_SET(scan)(const accel_call *call) {
    const accel_scan *op = &call->scan;
    const accel_status status = check_states(&op->states);
    if (status != ACCEL_OK || !op->states.tokens) return status;
    const int64_t bytes = op->key_dim * TILE_COLUMNS * FLOAT_BYTES +
                          op->states.tokens * (int64_t)sizeof(scan_factors);
    scan_job job = {.op = op, .scratch_bytes = round_up(bytes, CACHE_LINE)};
    job.scratch = pool_scratch(OP_SCRATCH, job.scratch_bytes * pool_threads());
    if (!job.scratch) return ACCEL_NO_MEMORY;
    pool_for_each(op->states.sequences * op->heads, scan_item, &job);
    return ACCEL_OK;
}
