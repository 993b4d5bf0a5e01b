/* Chooses a token from each row of logits. Top-k and top-p are thresholds, found without a sort. */
#include "kernels.h"

enum {
    /* Values that are summed or searched as one, before a closer look at the run that matters. */
    RUN = 256,
    DIGIT_BITS = 10,
    DIGITS = 1 << DIGIT_BITS,
    /* A weight is at most 1, so the two top bits of its float32 are zero. */
    WEIGHT_BITS = 30,
};

typedef struct {
    const accel_sample *op;
    /* For each thread, a row of weights and a row of candidates, each padded to whole runs. */
    float *scratch;
    int64_t padded;
} sampling;

/* The first of the largest logits. NaN is passed over. */
static int64_t best_token(const float *logits, int64_t count) {
    float best = -INFINITY;
    int64_t token = 0, best_run = 0, whole = count / RUN * RUN;
    for (int64_t run = 0; run < whole; run += RUN) {
        vfloat maxima = splat(-INFINITY);
        for (int64_t i = run; i < run + RUN; i += LANES) {
            const vfloat values = load(logits + i);
            maxima = larger(maxima, choose(values == values, values, splat(-INFINITY)));
        }
        const float max = lane_max(maxima);
        if (max > best) best = max, best_run = run;
    }
    if (best > -INFINITY)
        for (token = best_run; logits[token] != best;) token++;
    for (int64_t i = whole; i < count; i++)
        if (logits[i] > best) best = logits[i], token = i;
    return token;
}

INLINE int digit_of(float weight, int shift) {
    uint32_t bits;
    memcpy(&bits, &weight, sizeof bits);
    return (int)(bits >> shift & (DIGITS - 1));
}

/* The largest weight such that those at least as large reach `target`, in number or by their sum.
 * Positive floats order as their bits do, so each round fixes one digit and keeps its weights. */
static float threshold(const float *weights, int64_t count, bool by_sum, double target,
                       float *candidates) {
    for (int shift = WEIGHT_BITS - DIGIT_BITS; shift >= 0; shift -= DIGIT_BITS) {
        double amounts[DIGITS] = {0};
        for (int64_t i = 0; i < count; i++)
            if (weights[i] > 0) amounts[digit_of(weights[i], shift)] += by_sum ? weights[i] : 1;
        int chosen = DIGITS - 1;
        for (; chosen >= 0 && (amounts[chosen] == 0 || amounts[chosen] < target); chosen--)
            target -= amounts[chosen];
        if (chosen < 0) return 0; /* out of reach, so every weight stays */
        int64_t kept = 0;
        for (int64_t i = 0; i < count; i++)
            if (digit_of(weights[i], shift) == chosen && weights[i] > 0)
                candidates[kept++] = weights[i];
        weights = candidates;
        count = kept;
    }
    return candidates[0];
}

/* The sum of a run's weights that are at least `floor`. */
static float run_sum(const float *weights, float floor) {
    vfloat sums = {0};
    for (int64_t i = 0; i < RUN; i += LANES) {
        const vfloat values = load(weights + i);
        sums += (vfloat)((vint)values & (values >= floor));
    }
    return lane_sum(sums);
}

static double kept_sum(const float *weights, int64_t padded, float floor) {
    double sum = 0;
    for (int64_t run = 0; run < padded; run += RUN) sum += run_sum(weights + run, floor);
    return sum;
}

/* The first kept token at which the running sum passes `target`, or -1. */
static int64_t draw_token(const float *weights, int64_t padded, float floor, double target) {
    int64_t run = 0, token = -1;
    for (; run < padded; run += RUN) {
        const float sum = run_sum(weights + run, floor);
        if (sum > target) break;
        target -= sum;
    }
    /* Rounding can leave the run just short of the target; its last kept token then stands. */
    for (int64_t i = run; i < least(run + RUN, padded) && target >= 0; i++)
        if (weights[i] >= floor && weights[i] > 0) target -= weights[i], token = i;
    return token;
}

static void sample_row(const void *job, int64_t row, int64_t thread) {
    const sampling *work = job;
    const accel_sample *op = work->op;
    const int64_t count = op->vocab_size, padded = work->padded;
    const float *logits = row_of(op->logits, row), temperature = op->temperature[row];
    const int64_t best = best_token(logits, count);
    op->out[row] = (int32_t)best;
    if (!(temperature > 0)) return;

    float *weights = work->scratch + thread * 2 * padded, *candidates = weights + padded;
    const float max = logits[best];
    for (int64_t i = 0; i < count; i += LANES)
        store(weights + i, exponential((load_some(logits + i, count - i) - max) / temperature));
    memset(weights + count, 0, (size_t)(padded - count) * sizeof(float));

    float floor = 0;
    if (op->top_k[row] < count)
        floor = threshold(weights, count, false, op->top_k[row], candidates);
    if (op->top_p[row] < 1) {
        const double target = op->top_p[row] * kept_sum(weights, padded, floor);
        floor = fmaxf(floor, threshold(weights, count, true, target, candidates));
    }
    const double target = op->uniform[row] * kept_sum(weights, padded, floor);
    const int64_t token = draw_token(weights, padded, floor, target);
    if (token >= 0) op->out[row] = (int32_t)token;
}

accel_status PER_SET(sample)(const accel_call *call) {
    const accel_sample *op = &call->sample;
    sampling work = {.op = op, .padded = round_up(op->vocab_size, RUN)};
    work.scratch = pool_scratch(OP_SCRATCH, pool_threads() * 2 * work.padded * FLOAT_BYTES);
    if (!work.scratch) return ACCEL_NO_MEMORY;
    pool_for_each(op->rows, sample_row, &work);
    return ACCEL_OK;
}
