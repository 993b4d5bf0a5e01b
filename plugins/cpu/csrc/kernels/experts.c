/* Routed experts: choosing them, and running each chosen one once on all of its tokens. */
#include "tiles.h"

/* A longer batch is taken in parts, to bound the working memory. */
enum { EXPERT_SCRATCH_BYTES = 64 << 20 };

typedef struct {
    const accel_route *op;
    float *scratch; /* for each thread: scores, merits and the worth of groups */
    int64_t thread_floats;
} routing;

/* The first of the largest values, which is then taken out by becoming NaN. */
static int64_t take_best(float *values, int64_t count) {
    int64_t best = 0;
    for (int64_t i = 1; i < count; i++)
        if (values[i] > values[best] || (isnan(values[best]) && !isnan(values[i]))) best = i;
    values[best] = NAN;
    return best;
}

static void score_experts(const accel_route *op, const float *logits, float *scores) {
    float max = -INFINITY, sum = 0;
    for (int64_t e = 0; e < op->experts; e++) max = logits[e] > max ? logits[e] : max;
    for (int64_t e = 0; e < op->experts; e += LANES) {
        const vfloat values = load_some(logits + e, op->experts - e);
        store_some(scores + e, op->sigmoid ? sigmoid(values) : exponential(values - max),
                   op->experts - e);
    }
    if (op->sigmoid) return;
    for (int64_t e = 0; e < op->experts; e++) sum += scores[e];
    for (int64_t e = 0; e < op->experts; e++) scores[e] /= sum;
}

static void drop_groups(const accel_route *op, float *merits, float *worth) {
    const int64_t size = op->experts / op->groups;
    for (int64_t group = 0; group < op->groups; group++) {
        float best = -INFINITY, second = -INFINITY;
        for (int64_t e = group * size; e < (group + 1) * size; e++) {
            second = fmaxf(second, fminf(best, merits[e]));
            best = fmaxf(best, merits[e]);
        }
        worth[group] = size > 1 ? best + second : best;
    }
    for (int64_t kept = 0; kept < op->top_groups; kept++) take_best(worth, op->groups);
    for (int64_t e = 0; e < op->experts; e++)
        if (!isnan(worth[e / size])) merits[e] = -INFINITY;
}

static void route_token(const void *job, int64_t token, int64_t thread) {
    const routing *work = job;
    const accel_route *op = work->op;
    float *scores = work->scratch + thread * work->thread_floats, *merits = scores + op->experts;
    score_experts(op, row_of(op->logits, token), scores);
    for (int64_t e = 0; e < op->experts; e++) merits[e] = scores[e] + (op->bias ? op->bias[e] : 0);
    if (op->groups > 1) drop_groups(op, merits, merits + op->experts);

    int32_t *ids = op->expert_ids.data + token * op->expert_ids.stride;
    float *weights = row_of(op->weights, token), sum = 0;
    for (int64_t k = 0; k < op->top_k; k++) {
        ids[k] = (int32_t)take_best(merits, op->experts);
        sum += scores[ids[k]];
    }
    const float divisor = op->normalize ? fmaxf(sum, FLT_MIN) : 1;
    for (int64_t k = 0; k < op->top_k; k++) {
        weights[k] = scores[ids[k]] / divisor * (float)op->scale;
        if (op->scales) weights[k] *= op->scales[ids[k]];
    }
}

accel_status PER_SET(route)(const accel_call *call) {
    const accel_route *op = &call->route;
    routing work = {op, NULL, round_up(2 * op->experts + op->groups, CACHE_LINE)};
    work.scratch = pool_scratch(OP_SCRATCH, pool_threads() * work.thread_floats * FLOAT_BYTES);
    if (!work.scratch) return ACCEL_NO_MEMORY;
    for_each_row(op->tokens, op->experts * op->top_k, route_token, &work);
    return ACCEL_OK;
}

/* A part of the batch. Each choice of an expert has a row, and an expert's rows are adjacent. */
typedef struct {
    const accel_experts *op;
    int64_t first_token, tokens;
    accel_rows outer; /* x on the way in, and the expert's result on the way out */
    accel_rows inner;
    product *products;
    int64_t *choice_rows, *expert_ends;
} dispatch;

static int64_t outer_width(const accel_experts *op) { return op->down.weights->rows; }

static int64_t inner_width(const accel_experts *op) { return op->down.weights->columns; }

static int32_t chosen_expert(const accel_experts *op, int64_t token, int64_t k) {
    return op->expert_ids.data[token * op->expert_ids.stride + k];
}

static void sort_choices(const dispatch *work) {
    const accel_experts *op = work->op;
    int64_t *next = work->expert_ends;
    memset(next, 0, (size_t)op->experts * sizeof *next);
    for (int64_t t = 0; t < work->tokens; t++)
        for (int64_t k = 0; k < op->top_k; k++) next[chosen_expert(op, work->first_token + t, k)]++;
    for (int64_t e = 0, start = 0; e < op->experts; e++) {
        const int64_t count = next[e];
        next[e] = start;
        start += count;
    }
    for (int64_t t = 0; t < work->tokens; t++)
        for (int64_t k = 0; k < op->top_k; k++)
            work->choice_rows[t * op->top_k + k] =
                next[chosen_expert(op, work->first_token + t, k)]++;
}

static void scatter_token(const void *job, int64_t t, int64_t thread) {
    const dispatch *work = job;
    const accel_experts *op = work->op;
    for (int64_t k = 0; k < op->top_k; k++)
        memcpy(row_of(work->outer, work->choice_rows[t * op->top_k + k]),
               row_of(op->x, work->first_token + t), (size_t)outer_width(op) * sizeof(float));
}

static accel_status multiply_chosen(const dispatch *work, accel_expert_stack stack, accel_rows x,
                                    accel_rows out) {
    int64_t count = 0;
    for (int64_t e = 0, start = 0; e < work->op->experts; start = work->expert_ends[e++]) {
        if (work->expert_ends[e] == start) continue;
        work->products[count++] = (product){
            .weight = &stack.weights[e],
            .bias = stack.bias.data ? row_of(stack.bias, e) : NULL,
            .tokens = work->expert_ends[e] - start,
            .x = {row_of(x, start), x.stride},
            .out = {row_of(out, start), out.stride},
        };
    }
    return PER_SET(multiply_all)(work->products, count);
}

static void combine_token(const void *job, int64_t t, int64_t thread) {
    const dispatch *work = job;
    const accel_experts *op = work->op;
    const int64_t width = outer_width(op), *rows = work->choice_rows + t * op->top_k;
    const float *weights = row_of(op->weights, work->first_token + t);
    float *out = row_of(op->out, work->first_token + t);
    for (int64_t i = 0; i < width; i += LANES) {
        vfloat sum = {0};
        for (int64_t k = 0; k < op->top_k; k++)
            sum = fused(load_some(row_of(work->outer, rows[k]) + i, width - i), splat(weights[k]),
                        sum);
        store_some(out + i, sum, width - i);
    }
}

static accel_status run_experts(const dispatch *work) {
    const accel_experts *op = work->op;
    sort_choices(work);
    for_each_row(work->tokens, outer_width(op), scatter_token, work);
    accel_status status = multiply_chosen(work, op->gate_up, work->outer, work->inner);
    if (status == ACCEL_OK && op->up.weights) {
        const accel_rows after_gate = {work->inner.data + inner_width(op), work->inner.stride};
        status = multiply_chosen(work, op->up, work->outer, after_gate);
    }
    if (status != ACCEL_OK) return status;
    const accel_activation gating = {
        .cap = op->cap,
        .slope = op->slope,
        .function = op->function,
        .gated = op->gated,
        .width = inner_width(op),
        .tokens = work->tokens * op->top_k,
        .gate_up = work->inner,
        .out = work->inner,
    };
    PER_SET(activation)(&(accel_call){.activation = gating});
    status = multiply_chosen(work, op->down, work->inner, work->outer);
    if (status == ACCEL_OK) for_each_row(work->tokens, outer_width(op), combine_token, work);
    return status;
}

accel_status PER_SET(experts)(const accel_call *call) {
    const accel_experts *op = &call->experts;
    for (int64_t token = 0; token < op->tokens; token++)
        for (int64_t k = 0; k < op->top_k; k++)
            if (chosen_expert(op, token, k) < 0 || chosen_expert(op, token, k) >= op->experts)
                return ACCEL_BAD_EXPERT;

    const int64_t line = CACHE_LINE / FLOAT_BYTES;
    dispatch work = {.op = op};
    work.outer.stride = round_up(outer_width(op), line);
    work.inner.stride = round_up((op->gated ? 2 : 1) * inner_width(op), line);
    const int64_t row_bytes =
        (work.outer.stride + work.inner.stride) * FLOAT_BYTES + (int64_t)sizeof(int64_t);
    const int64_t part = most(1, least(op->tokens, EXPERT_SCRATCH_BYTES / (op->top_k * row_bytes)));
    const int64_t rows = part * op->top_k, expert_bytes = sizeof(product) + sizeof(int64_t);
    work.outer.data = pool_scratch(OP_SCRATCH, rows * row_bytes + op->experts * expert_bytes);
    if (!work.outer.data) return ACCEL_NO_MEMORY;
    work.inner.data = row_of(work.outer, rows);
    work.products = (product *)row_of(work.inner, rows);
    work.expert_ends = (int64_t *)(work.products + op->experts);
    work.choice_rows = work.expert_ends + op->experts;

    accel_status status = ACCEL_OK;
    for (; status == ACCEL_OK && work.first_token < op->tokens; work.first_token += part) {
        work.tokens = least(part, op->tokens - work.first_token);
        status = run_experts(&work);
    }
    return status;
}
