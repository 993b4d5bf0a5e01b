/* The ops that treat each token by itself: gather, norm, activation, gate, and rotary with the KV
 * write. */
#include "kernels.h"

enum {
    /* A longer row of an activation, such as the logits, is shared among threads. */
    ACTIVATION_STRETCH = 4096,
};

static void gather_token(const void *job, int64_t token, int64_t thread) {
    const accel_gather *op = job;
    const float *x = row_of(op->x, token);
    float *out = row_of(op->out, token);
    for (int64_t i = 0; i < op->width; i++) out[i] = op->columns[i] < 0 ? 0 : x[op->columns[i]];
}

accel_status PER_SET(gather)(const accel_call *call) {
    for_each_row(call->gather.tokens, call->gather.width, gather_token, &call->gather);
    return ACCEL_OK;
}

static void subtract_mean(const float *x, float *out, int64_t width) {
    vfloat sums = {0};
    for (int64_t i = 0; i < width; i += LANES) sums += load_some(x + i, width - i);
    const float mean = lane_sum(sums) / (float)width;
    for (int64_t i = 0; i < width; i += LANES)
        store_some(out + i, load_some(x + i, width - i) - mean, width - i);
}

static void norm_group(const accel_norm *op, int64_t token, int64_t first) {
    const int64_t width = op->width;
    float *x = row_of(op->x, token) + first, *out = row_of(op->out, token) + first;
    if (op->addend.data) {
        const float *addend = row_of(op->addend, token) + first;
        for (int64_t i = 0; i < width; i += LANES)
            store_some(x + i, load_some(x + i, width - i) + load_some(addend + i, width - i),
                       width - i);
    }
    if (op->shift) {
        subtract_mean(x, out, width);
        x = out;
    }
    vfloat squares = {0};
    for (int64_t i = 0; i < width; i += LANES) {
        const vfloat values = load_some(x + i, width - i);
        squares += values * values;
    }
    const float factor = 1 / sqrtf(lane_sum(squares) / (float)width + (float)op->eps);
    const float *scale = op->scale + first, *shift = op->shift ? op->shift + first : NULL;
    for (int64_t i = 0; i < width; i += LANES) {
        vfloat values = load_some(x + i, width - i) * factor * load_some(scale + i, width - i);
        if (shift) values += load_some(shift + i, width - i);
        store_some(out + i, values, width - i);
    }
}

static void norm_token(const void *job, int64_t token, int64_t thread) {
    const accel_norm *op = job;
    for (int64_t group = 0; group < op->groups; group++) norm_group(op, token, group * op->width);
}

accel_status PER_SET(norm)(const accel_call *call) {
    const accel_norm *op = &call->norm;
    for_each_row(op->tokens, op->groups * op->width, norm_token, op);
    return ACCEL_OK;
}

INLINE vfloat activate(int64_t function, vfloat x, float cap, float slope) {
    /* (1 + tanh(y)) / 2 is sigmoid(2 y), and the factor is 2 sqrt(2 / pi). */
    const float factor = 1.5957691216f, cubic = 0.044715f;
    switch (function) {
    case ACCEL_SILU: return x * sigmoid(x);
    case ACCEL_GELU: return x * normal_cdf(x);
    case ACCEL_GELU_TANH: return x * sigmoid(factor * (x + cubic * x * x * x));
    case ACCEL_SQUARED_RELU: return choose(x < 0, splat(0), x * x);
    case ACCEL_CLAMPED_SWIGLU: x = choose(x > cap, splat(cap), x); return x * sigmoid(slope * x);
    case ACCEL_SIGMOID: return sigmoid(x);
    default: return soft_cap(x, cap);
    }
}

INLINE void activate_with(int64_t function, const accel_activation *op, int64_t index) {
    const int64_t width = op->width, stretches = ceil_div(width, ACTIVATION_STRETCH);
    const int64_t first = index % stretches * ACTIVATION_STRETCH;
    const int64_t end = least(width, first + ACTIVATION_STRETCH);
    const float *gates = row_of(op->gate_up, index / stretches), cap = (float)op->cap;
    const float *ups = op->gated ? gates + width : NULL;
    float *out = row_of(op->out, index / stretches);
    for (int64_t i = first; i < end; i += LANES) {
        vfloat values = activate(function, load_some(gates + i, end - i), cap, (float)op->slope);
        if (ups) {
            const vfloat up = load_some(ups + i, end - i);
            values *= function == ACCEL_CLAMPED_SWIGLU ? clamp(up, cap) + 1 : up;
        }
        store_some(out + i, values, end - i);
    }
}

static void activate_stretch(const void *job, int64_t index, int64_t thread) {
    switch (((const accel_activation *)job)->function) {
    case ACCEL_SILU: activate_with(ACCEL_SILU, job, index); break;
    case ACCEL_GELU: activate_with(ACCEL_GELU, job, index); break;
    case ACCEL_GELU_TANH: activate_with(ACCEL_GELU_TANH, job, index); break;
    case ACCEL_SOFT_CAP: activate_with(ACCEL_SOFT_CAP, job, index); break;
    case ACCEL_SQUARED_RELU: activate_with(ACCEL_SQUARED_RELU, job, index); break;
    case ACCEL_CLAMPED_SWIGLU: activate_with(ACCEL_CLAMPED_SWIGLU, job, index); break;
    }
}

accel_status PER_SET(activation)(const accel_call *call) {
    const accel_activation *op = &call->activation;
    const int64_t stretches = ceil_div(op->width, ACTIVATION_STRETCH);
    for_each_row(op->tokens * stretches, op->width / stretches, activate_stretch, op);
    return ACCEL_OK;
}

static void gate_token(const void *job, int64_t token, int64_t thread) {
    const accel_gate *op = job;
    const int64_t width = op->width;
    const float *x = row_of(op->x, token), *gates = op->gates ? row_of(op->gate, token) : NULL;
    const float *addend = op->addend.data ? row_of(op->addend, token) : NULL;
    float *out = row_of(op->out, token);
    vfloat factor = splat((float)op->scale);
    if (op->gates == 1) factor *= activate(op->function, splat(*gates), 0, 1);
    for (int64_t i = 0; i < width; i += LANES) {
        vfloat values = load_some(x + i, width - i) * factor;
        if (op->gates > 1) values *= activate(op->function, load_some(gates + i, width - i), 0, 1);
        if (addend) values += load_some(addend + i, width - i);
        store_some(out + i, values, width - i);
    }
}

accel_status PER_SET(gate)(const accel_call *call) {
    for_each_row(call->gate.tokens, call->gate.width, gate_token, &call->gate);
    return ACCEL_OK;
}

/* `to` may be `head`. */
INLINE void rotate_head(int64_t format, void *to, const float *head, const float *angles,
                        int64_t half) {
    uint8_t *bytes = to;
    for (int64_t i = 0; i < half; i += LANES) {
        const int64_t count = half - i;
        const vfloat cosine = load_some(angles + i, count);
        const vfloat sine = load_some(angles + half + i, count);
        const vfloat first = load_some(head + i, count), second = load_some(head + half + i, count);
        store_as(format, bytes + i * value_bytes(format), first * cosine - second * sine, count);
        store_as(format, bytes + (half + i) * value_bytes(format), second * cosine + first * sine,
                 count);
    }
}

static void store_head(int64_t format, uint8_t *to, const float *head, int64_t first, int64_t end) {
    for (int64_t i = first; i < end; i += LANES)
        store_as(format, to + i * value_bytes(format), load_some(head + i, end - i), end - i);
}

static void rotate_token(const void *job, int64_t token, int64_t thread) {
    const accel_rotary *op = job;
    const accel_cache cache = op->cache;
    const int64_t size = cache.head_dim, half = op->rotary_dim / 2;
    const float *angles = half ? op->table + op->positions[token] * op->rotary_dim : NULL;
    for (int64_t head = 0; half && head < cache.heads; head++) {
        float *query = row_of(op->query, token) + head * size;
        rotate_head(ACCEL_FP32, query, query, angles, half);
    }
    const int64_t slot = op->key.data ? op->slots[token] : ACCEL_NO_SLOT;
    if (slot == ACCEL_NO_SLOT) return;

    const int64_t block = slot / cache.block_size, within = slot % cache.block_size;
    for (int64_t head = 0; head < cache.kv_heads; head++) {
        const int64_t entry =
            block * cache.block_stride + head * cache.head_stride + within * cache.token_stride;
        const int64_t offset = entry * value_bytes(cache.format);
        const float *key = row_of(op->key, token) + head * size;
        rotate_head(cache.format, cache.keys + offset, key, angles, half);
        store_head(cache.format, cache.keys + offset, key, op->rotary_dim, size);
        if (cache.values)
            store_head(cache.format, cache.values + offset, row_of(op->value, token) + head * size,
                       0, size);
    }
}

accel_status PER_SET(rotary)(const accel_call *call) {
    const accel_rotary *op = &call->rotary;
    const int64_t slots = op->cache.blocks * op->cache.block_size;
    for (int64_t token = 0; token < op->tokens; token++) {
        if (op->query.data && (op->positions[token] < 0 || op->positions[token] >= op->table_rows))
            return ACCEL_BAD_POSITION;
        if (op->key.data && (op->slots[token] < ACCEL_NO_SLOT || op->slots[token] >= slots))
            return ACCEL_BAD_SLOT;
    }
    for_each_row(op->tokens, op->cache.heads * op->cache.head_dim, rotate_token, op);
    return ACCEL_OK;
}
