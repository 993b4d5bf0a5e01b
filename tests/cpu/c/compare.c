/* Runs every op on seeded odd shapes in each usable instruction set, against the portable code,
 * which test_kernels.py holds to the reference. Each buffer is an allocation of exactly its size,
 * so that AddressSanitizer sees any overrun. Usage: compare ROUNDS. Prints the sets that passed. */
#include <math.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "accel_cpu.h"

enum { MAX_BUFFERS = 128, SEQUENCES = 3, EXPERTS = 4, TOP_K = 2 };

/* A product takes each format with each of these, and then again with x in bfloat16. */
static const int64_t PRODUCT_TOKENS[] = {1, 5, 29};
enum { PRODUCT_SIZES = 3, PRODUCT_VARIANTS = 2 * PRODUCT_SIZES };

static uint64_t state, round_number;
static void *buffers[MAX_BUFFERS];
static int buffer_count;

static int64_t below(int64_t limit) {
    state = state * 6364136223846793005u + 1442695040888963407u;
    return (int64_t)((state >> 33) % (uint64_t)limit);
}

#define PICK(...)                                                                                  \
    ((int64_t[]){__VA_ARGS__}[below(sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t))])

static void *allocate(int64_t bytes) {
    void *memory;
    if (posix_memalign(&memory, 64, (size_t)bytes)) abort();
    return buffers[buffer_count++] = memset(memory, 0, (size_t)bytes);
}

/* Values of either sign and of a size near 1. */
static void *values(int64_t format, int64_t count) {
    if (format == ACCEL_FP32) {
        float *wide = allocate(count * 4);
        for (int64_t i = 0; i < count; i++) wide[i] = (float)below(1 << 20) / (1 << 19) - 1;
        return wide;
    }
    if (format >= ACCEL_FP8_E4M3) {
        uint8_t *codes = allocate(count);
        for (int64_t i = 0; i < count; i++) codes[i] = (uint8_t)(below(0x3c) | below(2) << 7);
        return codes;
    }
    uint16_t *narrow = allocate(count * 2);
    for (int64_t i = 0; i < count; i++) {
        const int64_t size = format == ACCEL_FP16 ? 0x3400 + below(0x800) : 0x3e80 + below(0x100);
        narrow[i] = (uint16_t)(size | below(2) << 15);
    }
    return narrow;
}

static accel_rows rows(int64_t count, int64_t width) {
    return (accel_rows){values(ACCEL_FP32, count * width), width};
}

static int32_t *integers(int64_t count, int64_t limit) {
    int32_t *all = allocate(count * 4);
    for (int64_t i = 0; i < count; i++) all[i] = (int32_t)below(limit);
    return all;
}

/* Bytes that make a finite, moderate number as a scale of any type, or as either half of one. */
static uint8_t *scale_bytes(int64_t format, int64_t count) {
    uint8_t *bytes = allocate(count);
    const int64_t lowest = format == ACCEL_MXFP4 ? 120 : 0x30;
    for (int64_t i = 0; i < count; i++) bytes[i] = (uint8_t)(lowest + below(8));
    return bytes;
}

/* For each integer format from ACCEL_SYM_INT4 on, the bytes in 256 columns: of the codes, the high
 * codes, the scales or minimums, and ggml's blocks where the library reads those. */
static const struct {
    int64_t codes, high_codes, scales, ggml;
} SIZES[] = {
    {128, 0, 16, 144}, {128, 0, 16, 160},  {128, 0, 16, 0},    {256, 0, 16, 272},  {64, 0, 8, 84},
    {64, 32, 16, 110}, {128, 0, 8, 144},   {128, 32, 8, 176},  {128, 64, 16, 210}, {128, 0, 8, 136},
    {128, 0, 16, 144}, {128, 32, 16, 176}, {128, 32, 16, 192}, {128, 0, 8, 136},   {128, 0, 16, 0},
    {128, 0, 4, 0},    {128, 0, 4, 0},     {256, 0, 4, 0},     {256, 0, 4, 0},     {256, 0, 0, 0},
};
_Static_assert(sizeof SIZES / sizeof *SIZES == ACCEL_FORMAT_COUNT - ACCEL_SYM_INT4, "add a format");

static uint8_t *any_bytes(int64_t count) {
    uint8_t *bytes = allocate(count);
    for (int64_t i = 0; i < count; i++) bytes[i] = (uint8_t)below(256);
    return bytes;
}

static void pack_source(int64_t set, const accel_weight *w, int64_t format, int64_t row_bytes,
                        const uint8_t *data) {
    const uint8_t **starts = allocate(w->rows * (int64_t)sizeof *starts);
    for (int64_t row = 0; row < w->rows; row++) starts[row] = data + row * row_bytes;
    int64_t held;
    if (accel_pack_source(set, w, &(accel_source){format, starts}, &held, 2) || !held) abort();
}

static accel_weight weight(int64_t set, int64_t format, int64_t height, int64_t width) {
    accel_weight w = {.format = format, .rows = height, .columns = width};
    w.data = allocate(accel_packed_bytes(set, &w));
    accel_parts parts = {0};
    const int64_t count = height * width;
    if (format < ACCEL_SYM_INT4) {
        parts.codes = values(format, count);
        w.bands = width % 128 ? NULL : integers(height, 3);
        w.scales = values(ACCEL_FP32, w.bands ? 3 * width / 128 : height);
    } else if ((format == ACCEL_SYM_INT4 || format == ACCEL_SYM_INT8) && below(2)) {
        const int64_t type = below(ACCEL_BF16 + 1);
        pack_source(set, &w, type, width * (type == ACCEL_FP32 ? 4 : 2), values(type, count));
        return w;
    } else if (SIZES[format - ACCEL_SYM_INT4].ggml && below(2)) {
        const int64_t row_bytes = width * SIZES[format - ACCEL_SYM_INT4].ggml / 256;
        pack_source(set, &w, format, row_bytes, scale_bytes(format, height * row_bytes));
        return w;
    } else {
        parts.codes = any_bytes(count * SIZES[format - ACCEL_SYM_INT4].codes / 256);
        parts.high_codes = any_bytes(count * SIZES[format - ACCEL_SYM_INT4].high_codes / 256);
        parts.scales = scale_bytes(format, count * SIZES[format - ACCEL_SYM_INT4].scales / 256);
        parts.minimums = parts.scales;
        parts.zeros = any_bytes(count / 128);
        parts.super_scales = values(ACCEL_FP16, count / 256);
        parts.super_minimums = values(ACCEL_FP16, count / 256);
        parts.row_scales = values(ACCEL_FP32, height);
    }
    if (accel_pack(set, &w, &parts, 0, 2) || accel_pack(set, &w, &parts, 1, 2)) abort();
    return w;
}

static accel_weight *weights(int64_t set, int64_t count, int64_t format, int64_t height,
                             int64_t width) {
    accel_weight *all = allocate(count * (int64_t)sizeof *all);
    for (int64_t i = 0; i < count; i++) all[i] = weight(set, format, height, width);
    return all;
}

/* Each format takes its turn. */
static accel_weight *any_weights(int64_t set, int64_t count, bool rounds_x) {
    const int64_t format = (int64_t)(round_number % ACCEL_FORMAT_COUNT);
    const int64_t height = PICK(1, 15, 32, 45, 70);
    const bool super_blocks = format >= ACCEL_Q2_K && format <= ACCEL_IQ4_XS;
    const bool wide_groups = format >= ACCEL_SYM_INT4_G128 && format < ACCEL_INT8_ROW;
    const int64_t width = format < ACCEL_SYM_INT4
                              ? (rounds_x ? PICK(334, 384) : PICK(1, 19, 333, 384))
                          : super_blocks ? 256 * PICK(1, 3)
                          : wide_groups  ? 128 * PICK(1, 5)
                                         : 32 * PICK(1, 3, 37);
    accel_weight *all = weights(set, count, format, height, width);
    for (int64_t i = 0; i < count; i++) all[i].rounds_x = rounds_x;
    return all;
}

/* The rotary call that fills a cache, and the attention call that reads it. */
static void paged(accel_rotary *rotary, accel_attention *attention) {
    accel_cache cache = {.kv_heads = PICK(1, 2)};
    cache.heads = cache.kv_heads * PICK(1, 3, 5);
    cache.head_dim = PICK(2, 22, 64, 90, 256);
    cache.block_size = PICK(1, 7, 16);
    cache.token_stride = cache.head_dim;
    cache.head_stride = cache.block_size * cache.token_stride;
    cache.block_stride = cache.kv_heads * cache.head_stride;
    cache.format = below(ACCEL_FP8_E4M3 + 1);
    cache.latent_dim = below(3) ? 0 : 1 + below(cache.head_dim);
    int32_t *starts = integers(SEQUENCES + 1, 1), *contexts = integers(SEQUENCES, 1);
    int64_t width = 0;
    for (int s = 0; s < SEQUENCES; s++) {
        const int64_t tokens = s == SEQUENCES - 1 ? PICK(1, 23) : PICK(1, 1, 2, 7);
        starts[s + 1] = (int32_t)(starts[s] + tokens);
        contexts[s] = (int32_t)(tokens + PICK(0, 5, 120, 260));
        const int64_t blocks = (contexts[s] + cache.block_size - 1) / cache.block_size;
        if (blocks > width) width = blocks;
    }
    cache.blocks = SEQUENCES * width;
    const int64_t tokens = starts[SEQUENCES], kv_width = cache.kv_heads * cache.head_dim;
    cache.keys = values(cache.format, cache.blocks * cache.block_size * kv_width);
    if (!cache.latent_dim)
        cache.values = values(cache.format, cache.blocks * cache.block_size * kv_width);
    int32_t *tables = integers(cache.blocks, 1), *slots = integers(tokens, 1);
    for (int32_t block = 0; block < cache.blocks; block++) tables[block] = block;
    for (int s = 0; s < SEQUENCES; s++)
        for (int32_t t = starts[s]; t < starts[s + 1]; t++)
            slots[t] = (int32_t)(s * width * cache.block_size + contexts[s] - (starts[s + 1] - t));

    *rotary = (accel_rotary){.table_rows = 9, .cache = cache, .tokens = tokens, .slots = slots};
    rotary->rotary_dim = below(2) ? cache.head_dim : 2 + 2 * below(cache.head_dim / 2);
    rotary->table = values(ACCEL_FP32, rotary->table_rows * rotary->rotary_dim);
    rotary->positions = integers(tokens, rotary->table_rows);
    rotary->query = rows(tokens, cache.heads * cache.head_dim);
    rotary->key = rows(tokens, kv_width);
    rotary->value = rows(tokens, kv_width);
    *attention = (accel_attention){.scale = 0.3,
                                   .cache = cache,
                                   .tokens = tokens,
                                   .query = rotary->query,
                                   .sequences = SEQUENCES,
                                   .table_width = width,
                                   .query_starts = starts,
                                   .context_lens = contexts,
                                   .block_tables = tables};
    attention->soft_cap = (double)PICK(0, 0, 3);
    if (below(2)) attention->sinks = values(ACCEL_FP32, attention->cache.heads);
    attention->window = PICK(0, 0, 3, 140);
    attention->out =
        rows(tokens, cache.heads * (cache.latent_dim ? cache.latent_dim : cache.head_dim));
}

static accel_linear linear(int64_t set, uint64_t seed) {
    const int64_t variant = seed % PRODUCT_VARIANTS, tokens = PRODUCT_TOKENS[seed % PRODUCT_SIZES];
    round_number = seed / PRODUCT_VARIANTS;
    accel_linear op = {.groups = PICK(1, 1, 2), .tokens = tokens};
    op.weights = any_weights(set, op.groups, variant >= PRODUCT_SIZES);
    const int64_t height = op.weights->rows;
    if (below(2)) op.bias = values(ACCEL_FP32, height + (-height & (ACCEL_BIAS_MULTIPLE - 1)));
    op.out = rows(tokens, op.groups * height);
    op.x = rows(tokens, op.groups * op.weights->columns);
    /* Whole numbers up to 127 in every block, which all instruction sets round alike. */
    for (int64_t i = 0; i < tokens * op.x.stride; i++)
        op.x.data[i] = i % 32 ? roundf(op.x.data[i] * 127) : 127;
    return op;
}

/* The route call that chooses experts, and the experts call that runs them. */
static void routed(int64_t set, int64_t tokens, accel_route *route, accel_experts *experts) {
    *route = (accel_route){
        .scale = 2, .experts = EXPERTS, .top_k = TOP_K, .top_groups = 1, .tokens = tokens};
    route->normalize = below(2);
    route->sigmoid = below(2);
    route->groups = PICK(1, 2);
    route->bias = values(ACCEL_FP32, EXPERTS);
    if (below(2)) route->scales = values(ACCEL_FP32, EXPERTS);
    route->logits = rows(tokens, EXPERTS);
    route->expert_ids = (accel_id_rows){integers(tokens * TOP_K, 1), TOP_K};
    route->weights = rows(tokens, TOP_K);
    const int64_t format = below(ACCEL_SYM_INT4), width = PICK(5, 40), inner = PICK(3, 37);
    *experts = (accel_experts){.gated = 1,
                               .experts = EXPERTS,
                               .top_k = TOP_K,
                               .tokens = tokens,
                               .expert_ids = route->expert_ids,
                               .weights = route->weights};
    const int64_t apart = below(2);
    experts->gate_up.weights = weights(set, EXPERTS, format, apart ? inner : 2 * inner, width);
    if (apart) experts->up.weights = weights(set, EXPERTS, below(ACCEL_SYM_INT4), inner, width);
    experts->down.weights = weights(set, EXPERTS, format, width, inner);
    if (below(2)) {
        experts->gate_up.bias = rows(EXPERTS, 3 * ACCEL_BIAS_MULTIPLE);
        experts->up.bias = rows(EXPERTS, 2 * ACCEL_BIAS_MULTIPLE);
        experts->down.bias = rows(EXPERTS, 2 * ACCEL_BIAS_MULTIPLE);
    }
    experts->x = rows(tokens, width);
    experts->out = rows(tokens, width);
}

static accel_sample sample(accel_rows logits, int64_t count) {
    float *temperature = allocate(count * 4), *top_p = allocate(count * 4);
    float *uniform = allocate(count * 4);
    int32_t *top_k = integers(count, logits.stride);
    for (int64_t row = 0; row < count; row++) {
        temperature[row] = (float)below(3) / 4;
        top_p[row] = (float)PICK(3, 9, 10) / 10;
        uniform[row] = (float)below(1000) / 1000;
        top_k[row]++;
    }
    return (accel_sample){logits.stride, count, logits,  temperature,
                          top_p,         top_k, uniform, integers(count, 1)};
}

/* Sequences that start or go on, each in a slot of its own. Some tokens save their state there. */
static accel_states states(int64_t size) {
    int32_t *starts = integers(SEQUENCES + 1, 1), *contexts = integers(SEQUENCES, 1);
    int32_t *tables = integers(SEQUENCES, 1);
    for (int32_t s = 0; s < SEQUENCES; s++) {
        const int32_t tokens = (int32_t)PICK(1, 1, 2, 19);
        starts[s + 1] = starts[s] + tokens;
        contexts[s] = tokens + (int32_t)PICK(0, 5);
        tables[s] = s;
    }
    int32_t *slots = integers(starts[SEQUENCES], 1);
    for (int32_t s = 0; s < SEQUENCES; s++)
        for (int32_t t = starts[s]; t < starts[s + 1]; t++) slots[t] = below(3) ? ACCEL_NO_SLOT : s;
    float *data = values(ACCEL_FP32, SEQUENCES * size);
    return (accel_states){data,   SEQUENCES, starts[SEQUENCES], SEQUENCES, 1, starts, contexts,
                          tables, slots};
}

static accel_convolution convolution(int64_t width) {
    accel_convolution op = {.width = width, .taps = PICK(2, 4, ACCEL_MOST_TAPS)};
    op.gated = below(2);
    op.weight = values(ACCEL_FP32, op.taps * width);
    if (below(2)) op.bias = values(ACCEL_FP32, width);
    op.states = states((op.taps - 1) * width);
    op.x = rows(op.states.tokens, op.gated ? 3 * width : width);
    op.out = rows(op.states.tokens, width);
    return op;
}

static accel_scan scan(void) {
    static const float rates[] = {0.01f, 0.3f, 1, 90};
    accel_scan op = {.eps = 1e-6, .rate = rates, .key_heads = PICK(1, 2)};
    op.heads = op.key_heads * PICK(1, 2);
    op.key_dim = PICK(1, 21, 64);
    op.value_dim = PICK(1, 16, 51, 64);
    op.step_bias = values(ACCEL_FP32, op.heads);
    op.states = states(op.heads * op.key_dim * op.value_dim);
    const int64_t tokens = op.states.tokens;
    op.query = rows(tokens, op.key_heads * op.key_dim);
    op.key = rows(tokens, op.key_heads * op.key_dim);
    op.value = rows(tokens, op.heads * op.value_dim);
    op.step = rows(tokens, op.heads);
    op.out = rows(tokens, op.heads * op.value_dim);
    if (below(2)) op.beta = rows(tokens, op.heads);
    else op.skip = values(ACCEL_FP32, op.heads);
    return op;
}

/* The indexer call, and the attention over its choice. Both read one cache, of whole numbers, so
 * that all instruction sets choose alike. */
static void sparse(accel_indexer *indexer, accel_sparse_attention *attention) {
    accel_rotary unused;
    accel_attention dense;
    paged(&unused, &dense);
    accel_cache cache = dense.cache;
    cache.kv_heads = 1;
    cache.format = ACCEL_FP32;
    cache.latent_dim = 1 + below(cache.head_dim);
    const int64_t tokens = dense.tokens, top_k = PICK(1, 9, 128, 140);
    const accel_rows keys = rows(cache.blocks * cache.block_size, cache.head_dim);
    for (int64_t i = 0; i < cache.blocks * cache.block_size * cache.head_dim; i++)
        keys.data[i] = roundf(keys.data[i]);
    for (int64_t i = 0; i < tokens * dense.query.stride; i++)
        dense.query.data[i] = roundf(dense.query.data[i]);
    cache.keys = (uint8_t *)keys.data;
    const accel_selection selection = {
        cache, top_k, tokens, dense.query, {integers(tokens * top_k, 1), top_k}};
    *indexer = (accel_indexer){selection,         rows(tokens, cache.heads), SEQUENCES,
                               dense.table_width, dense.query_starts,        dense.context_lens,
                               dense.block_tables};
    *attention =
        (accel_sparse_attention){0.25, selection, rows(tokens, cache.heads * cache.latent_dim)};
}

/* The last token by itself takes other loops than in a prompt, and has to give the same bits. */
static void decode_last_token(accel_call call) {
    accel_attention *op = &call.attention;
    const float *expected = op->out.data + (op->tokens - 1) * op->out.stride;
    op->query.data += (op->tokens - 1) * op->query.stride;
    op->context_lens += SEQUENCES - 1;
    op->block_tables += (SEQUENCES - 1) * op->table_width;
    op->query_starts = (const int32_t[]){0, 1};
    op->tokens = op->sequences = 1;
    op->out = rows(1, op->out.stride);
    if (accel_run(&call, 1, 2) || memcmp(op->out.data, expected, (size_t)op->out.stride * 4))
        abort();
}

/* Rotary, route and the indexer run along with the op that reads their results. */
static int is_follower(accel_op op) {
    return op == ACCEL_ATTENTION || op == ACCEL_EXPERTS || op == ACCEL_SPARSE_ATTENTION;
}

/* Runs the op on the seed's inputs. Returns its output, which the caller frees. */
static float *run(int64_t set, accel_op op, uint64_t seed, int64_t *count) {
    round_number = seed;
    state = seed * ACCEL_OP_COUNT + op;
    accel_call calls[2] = {{.op = op, .instruction_set = set}, {.instruction_set = set}};
    int64_t tokens = PICK(1, 1, 2, 5, 11, 49);
    const int64_t width = PICK(1, 13, 256, 1001);
    accel_rows out = rows(tokens, width);
    if (op == ACCEL_EMBEDDING) {
        const accel_weight *w = any_weights(set, 1, false);
        out = rows(tokens, w->columns);
        calls->embedding = (accel_embedding){2, w, tokens, integers(tokens, w->rows), out};
    } else if (op == ACCEL_LINEAR) {
        calls->linear = linear(set, seed);
        tokens = calls->linear.tokens;
        out = calls->linear.out;
    } else if (op == ACCEL_GATHER) {
        int32_t *columns = integers(width, 8);
        for (int64_t i = 0; i < width; i++) columns[i]--;
        calls->gather = (accel_gather){columns, width, tokens, rows(tokens, 7), out};
    } else if (op == ACCEL_NORM) {
        const int64_t groups = width % 13 ? 1 : 13;
        calls->norm = (accel_norm){
            .eps = 1e-5, .groups = groups, .width = width / groups, .tokens = tokens, .out = out};
        calls->norm.scale = values(ACCEL_FP32, width);
        calls->norm.x = rows(tokens, width);
        if (below(2)) calls->norm.shift = values(ACCEL_FP32, width);
        if (below(2)) calls->norm.addend = rows(tokens, width);
    } else if (op == ACCEL_ACTIVATION) {
        const int64_t function = below(ACCEL_CLAMPED_SWIGLU + 1), gated = below(2);
        calls->activation = (accel_activation){
            2, 1.7, function, gated, width, tokens, rows(tokens, width << gated), out};
    } else if (op == ACCEL_GATE) {
        const int64_t gates = PICK(0, 1, width);
        calls->gate = (accel_gate){0.5, ACCEL_SIGMOID, gates, width, tokens, .out = out};
        calls->gate.x = rows(tokens, width);
        calls->gate.gate = rows(tokens, width);
        if (below(2)) calls->gate.addend = rows(tokens, width);
    } else if (op == ACCEL_ROTARY) {
        calls[1].op = ACCEL_ATTENTION;
        paged(&calls[0].rotary, &calls[1].attention);
        out = calls[1].attention.out;
        tokens = calls[1].attention.tokens;
    } else if (op == ACCEL_ROUTE) {
        calls[1].op = ACCEL_EXPERTS;
        routed(set, tokens, &calls[0].route, &calls[1].experts);
        out = calls[1].experts.out;
    } else if (op == ACCEL_CONVOLUTION) {
        calls->convolution = convolution(width);
        out = calls->convolution.out;
        tokens = calls->convolution.states.tokens;
    } else if (op == ACCEL_INDEXER) {
        calls[1].op = ACCEL_SPARSE_ATTENTION;
        sparse(&calls[0].indexer, &calls[1].sparse_attention);
        out = calls[1].sparse_attention.out;
        tokens = calls->indexer.selection.tokens;
    } else if (op == ACCEL_SCAN) {
        calls->scan = scan();
        out = calls->scan.out;
        tokens = calls->scan.states.tokens;
    } else {
        calls->sample = sample(out, tokens);
        out = rows(tokens, 1);
    }
    if (accel_run(calls, 1 + is_follower((accel_op)calls[1].op), 1 + below(3))) abort();
    if (op == ACCEL_ROTARY) decode_last_token(calls[1]);
    for (int64_t row = 0; op == ACCEL_SAMPLE && row < tokens; row++)
        out.data[row] = (float)calls->sample.out[row];

    *count = tokens * out.stride;
    float *copy = memcpy(malloc((size_t)*count * 4), out.data, (size_t)*count * 4);
    while (buffer_count) free(buffers[--buffer_count]);
    return copy;
}

static void compare(int64_t set, accel_op op, uint64_t seed) {
    int64_t count;
    float *expected = run(0, op, seed, &count), *actual = run(set, op, seed, &count);
    double error = 0, size = 0;
    for (int64_t i = 0; i < count; i++) {
        error += pow(actual[i] - expected[i], 2);
        size += pow(expected[i], 2);
    }
    if (!(sqrt(error) <= (op == ACCEL_SAMPLE ? 0 : 2e-5) * sqrt(size))) {
        fprintf(stderr, "%s: op %d, seed %d is off by %g\n", accel_instruction_set_name(set), op,
                (int)seed, sqrt(error / size));
        exit(1);
    }
    free(expected);
    free(actual);
}

int main(int count, char **arguments) {
    const uint64_t rounds = count > 1 ? strtoul(arguments[1], NULL, 10) : 1;
    for (int64_t set = 0; accel_instruction_set_name(set); set++) {
        if (!accel_instruction_set_usable(set)) continue;
        for (accel_op op = 0; op < ACCEL_OP_COUNT; op++) {
            const uint64_t seeds = rounds * (op == ACCEL_LINEAR ? PRODUCT_VARIANTS : 1);
            for (uint64_t seed = 0; !is_follower(op) && seed < seeds; seed++)
                compare(set, op, seed);
        }
        puts(accel_instruction_set_name(set));
    }
}
