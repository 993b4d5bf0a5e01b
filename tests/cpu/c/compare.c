/* Runs every op on seeded odd shapes in each usable instruction set, against the portable code,
 * which test_kernels.py holds to the reference. Each buffer is an allocation of exactly its size,
 * so that AddressSanitizer sees any overrun. Usage: compare ROUNDS. Prints the sets that passed. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "accel_cpu.h"

enum { MAX_BUFFERS = 32, SEQUENCES = 3 };

static uint64_t state;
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

static accel_weight weight(int64_t set) {
    accel_weight w = {.format = below(5)};
    w.rows = PICK(1, 15, 32, 45, 130);
    const void *codes, *scales = NULL;
    if (w.format < ACCEL_SYM_INT4) {
        w.columns = PICK(1, 19, 64, 333);
        codes = values(w.format, w.rows * w.columns);
    } else {
        w.columns = 32 * PICK(1, 3, 37);
        const int64_t count = w.rows * w.columns / (w.format == ACCEL_SYM_INT4 ? 2 : 1);
        int8_t *bytes = allocate(count);
        for (int64_t i = 0; i < count; i++) bytes[i] = (int8_t)(below(255) - 127);
        codes = bytes;
        scales = values(ACCEL_FP16, w.rows * w.columns / 32);
    }
    w.data = allocate(accel_packed_bytes(set, &w));
    if (accel_pack(set, &w, codes, scales, 2)) abort();
    return w;
}

/* The rotary call that fills a cache, and the attention call that reads it. */
static void paged(accel_rotary *rotary, accel_attention *attention) {
    accel_cache cache = {.kv_heads = PICK(1, 2)};
    cache.heads = cache.kv_heads * PICK(1, 3, 5);
    cache.head_dim = PICK(2, 22, 64, 90, 256);
    cache.block_size = PICK(1, 7, 16);
    cache.format = below(3);
    int32_t *starts = integers(SEQUENCES + 1, 1), *contexts = integers(SEQUENCES, 1);
    int64_t width = 0;
    for (int s = 0; s < SEQUENCES; s++) {
        const int64_t tokens = PICK(1, 1, 2, 19);
        starts[s + 1] = (int32_t)(starts[s] + tokens);
        contexts[s] = (int32_t)(tokens + PICK(0, 5, 120, 260));
        const int64_t blocks = (contexts[s] + cache.block_size - 1) / cache.block_size;
        if (blocks > width) width = blocks;
    }
    cache.blocks = SEQUENCES * width;
    const int64_t tokens = starts[SEQUENCES], kv_width = cache.kv_heads * cache.head_dim;
    cache.keys = values(cache.format, cache.blocks * cache.block_size * kv_width);
    cache.values = values(cache.format, cache.blocks * cache.block_size * kv_width);
    int32_t *tables = integers(cache.blocks, 1), *slots = integers(tokens, 1);
    for (int32_t block = 0; block < cache.blocks; block++) tables[block] = block;
    for (int s = 0; s < SEQUENCES; s++)
        for (int32_t t = starts[s]; t < starts[s + 1]; t++)
            slots[t] = (int32_t)(s * width * cache.block_size + contexts[s] - (starts[s + 1] - t));

    *rotary = (accel_rotary){.table_rows = 9, .cache = cache, .tokens = tokens, .slots = slots};
    rotary->table = values(ACCEL_FP32, rotary->table_rows * cache.head_dim);
    rotary->positions = integers(tokens, rotary->table_rows);
    rotary->query = rows(tokens, cache.heads * cache.head_dim);
    rotary->key = rows(tokens, kv_width);
    rotary->value = rows(tokens, kv_width);
    *attention = (accel_attention){
        0.3,       cache, tokens, rotary->query, rows(tokens, cache.heads * cache.head_dim),
        SEQUENCES, width, starts, contexts,      tables};
}

/* Runs the op on the seed's inputs. Returns its output, which the caller frees. */
static float *run(int64_t set, accel_op op, uint64_t seed, int64_t *count) {
    state = seed * ACCEL_OP_COUNT + op;
    accel_call calls[2] = {{.op = op, .instruction_set = set},
                           {.op = ACCEL_ATTENTION, .instruction_set = set}};
    int64_t tokens = PICK(1, 1, 2, 5, 11, 49);
    const int64_t width = PICK(1, 13, 256, 1001);
    accel_rows out = rows(tokens, width);
    if (op == ACCEL_EMBEDDING) {
        const accel_weight w = weight(set);
        out = rows(tokens, w.columns);
        calls->embedding = (accel_embedding){w, tokens, integers(tokens, w.rows), out};
    } else if (op == ACCEL_LINEAR) {
        const accel_weight w = weight(set);
        const float *bias = values(ACCEL_FP32, w.rows + (-w.rows & (ACCEL_BIAS_MULTIPLE - 1)));
        out = rows(tokens, w.rows);
        /* Whole numbers up to 127 in every block, which all instruction sets round alike. */
        const accel_rows x = rows(tokens, w.columns);
        for (int64_t i = 0; i < tokens * w.columns; i++)
            x.data[i] = i % 32 ? roundf(x.data[i] * 127) : 127;
        calls->linear = (accel_linear){w, below(2) ? bias : NULL, tokens, x, out};
    } else if (op == ACCEL_NORM) {
        calls->norm = (accel_norm){1e-5, values(ACCEL_FP32, width), width, tokens, .out = out};
        calls->norm.x = rows(tokens, width);
        if (below(2)) calls->norm.addend = rows(tokens, width);
    } else if (op == ACCEL_ACTIVATION) {
        calls->activation = (accel_activation){width, tokens, rows(tokens, 2 * width), out};
    } else if (op == ACCEL_ROTARY) {
        paged(&calls[0].rotary, &calls[1].attention);
        out = calls[1].attention.out;
        tokens = calls[1].attention.tokens;
    } else {
        float *temperature = allocate(tokens * 4), *top_p = allocate(tokens * 4);
        float *uniform = allocate(tokens * 4);
        int32_t *top_k = integers(tokens, width);
        for (int64_t row = 0; row < tokens; row++) {
            temperature[row] = (float)below(3) / 4;
            top_p[row] = (float)PICK(3, 9, 10) / 10;
            uniform[row] = (float)below(1000) / 1000;
            top_k[row]++;
        }
        calls->sample = (accel_sample){width, tokens, out,     temperature,
                                       top_p, top_k,  uniform, integers(tokens, 1)};
        out = rows(tokens, 1);
    }
    if (accel_run(calls, op == ACCEL_ROTARY ? 2 : 1, 1 + below(3))) abort();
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
        for (accel_op op = 0; op < ACCEL_OP_COUNT; op++)
            for (uint64_t seed = 0; op != ACCEL_ATTENTION && seed < rounds; seed++)
                compare(set, op, seed);
        puts(accel_instruction_set_name(set));
    }
}
