/* The ops that treat each token by itself: norm, activation, and rotary with the KV write. */
#include "kernels.h"

enum { NO_SLOT = -1 };

static void norm_token(const void *job, int64_t token, int64_t thread) {
    const accel_norm *op = job;
    const int64_t width = op->width;
    const float *addend = op->addend.data ? row_of(op->addend, token) : NULL, *scale = op->scale;
    float *x = row_of(op->x, token), *out = row_of(op->out, token);
    vfloat squares = {0};
    for (int64_t i = 0; i < width; i += LANES) {
        vfloat values = load_some(x + i, width - i);
        if (addend) {
            values += load_some(addend + i, width - i);
            store_some(x + i, values, width - i);
        }
        squares += values * values;
    }
    const float factor = 1 / sqrtf(lane_sum(squares) / (float)width + (float)op->eps);
    for (int64_t i = 0; i < width; i += LANES) {
        const vfloat values = load_some(x + i, width - i) * factor;
        store_some(out + i, values * load_some(scale + i, width - i), width - i);
    }
}

accel_status PER_SET(norm)(const accel_call *call) {
    for_each_row(call->norm.tokens, call->norm.width, norm_token, &call->norm);
    return ACCEL_OK;
}

static void activate_token(const void *job, int64_t token, int64_t thread) {
    const accel_activation *op = job;
    const int64_t width = op->width;
    const float *gates = row_of(op->gate_up, token), *ups = gates + width;
    float *out = row_of(op->out, token);
    for (int64_t i = 0; i < width; i += LANES) {
        const vfloat gate = load_some(gates + i, width - i), up = load_some(ups + i, width - i);
        const vfloat small = exponential(-magnitude(gate));
        const vfloat sigmoid = choose(gate < 0, small, splat(1)) / (1 + small);
        store_some(out + i, gate * sigmoid * up, width - i);
    }
}

accel_status PER_SET(activation)(const accel_call *call) {
    const accel_activation *op = &call->activation;
    for_each_row(op->tokens, op->width, activate_token, op);
    return ACCEL_OK;
}

/* `to` may be `head`. */
INLINE void rotate_head(int64_t format, void *to, const float *head, const float *angles,
                        int64_t half) {
    uint8_t *bytes = to;
    for (int64_t i = 0; i < half; i += LANES) {
        const int64_t count = half - i;
        const vfloat cosine = load_some(angles + i, count),
                     sine = load_some(angles + half + i, count);
        const vfloat first = load_some(head + i, count), second = load_some(head + half + i, count);
        store_as(format, bytes + i * value_bytes(format), first * cosine - second * sine, count);
        store_as(format, bytes + (half + i) * value_bytes(format), second * cosine + first * sine,
                 count);
    }
}

static void rotate_token(const void *job, int64_t token, int64_t thread) {
    const accel_rotary *op = job;
    const accel_cache cache = op->cache;
    const int64_t size = cache.head_dim, slot = op->slots[token];
    const float *angles = op->table + op->positions[token] * size;
    for (int64_t head = 0; head < cache.heads; head++) {
        float *query = row_of(op->query, token) + head * size;
        rotate_head(ACCEL_FP32, query, query, angles, size / 2);
    }
    if (slot == NO_SLOT) return;

    const int64_t block = slot / cache.block_size, bytes = value_bytes(cache.format);
    for (int64_t head = 0; head < cache.kv_heads; head++) {
        const int64_t entry =
            (block * cache.kv_heads + head) * cache.block_size + slot % cache.block_size;
        const float *key = row_of(op->key, token) + head * size;
        const float *value = row_of(op->value, token) + head * size;
        rotate_head(cache.format, cache.keys + entry * size * bytes, key, angles, size / 2);
        for (int64_t i = 0; i < size; i += LANES)
            store_as(cache.format, cache.values + (entry * size + i) * bytes,
                     load_some(value + i, size - i), size - i);
    }
}

accel_status PER_SET(rotary)(const accel_call *call) {
    const accel_rotary *op = &call->rotary;
    const int64_t slots = op->cache.blocks * op->cache.block_size;
    for (int64_t token = 0; token < op->tokens; token++) {
        if (op->positions[token] < 0 || op->positions[token] >= op->table_rows)
            return ACCEL_BAD_POSITION;
        if (op->slots[token] < NO_SLOT || op->slots[token] >= slots) return ACCEL_BAD_SLOT;
    }
    for_each_row(op->tokens, op->cache.heads * op->cache.head_dim, rotate_token, op);
    return ACCEL_OK;
}
