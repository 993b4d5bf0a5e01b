/* The library's whole interface. accel_cpu/library.py and accel_cpu/ops.py mirror it.
 *
 * Every field is eight bytes wide, so that records have no padding. The contract of each op is in
 * accel/spi. The caller vouches for pointers and shapes; indices that are read from
 * tensors are checked here, each time that a call runs.
 */
#pragma once

#include <stdint.h>

#define ACCEL_EXPORT __attribute__((visibility("default")))

enum {
    ACCEL_ABI_VERSION = 5,
    ACCEL_CALL_BYTES = 256,
    /* A bias is padded with zeros to a multiple of this, which is the tallest panel. */
    ACCEL_BIAS_MULTIPLE = 32,
    ACCEL_NO_SLOT = -1,
    /* Of a convolution. */
    ACCEL_MOST_TAPS = 16,
};

typedef enum {
    ACCEL_OK,
    ACCEL_NO_MEMORY,
    ACCEL_NO_THREADS,
    ACCEL_BAD_TOKEN,
    ACCEL_BAD_POSITION,
    ACCEL_BAD_SLOT,
    ACCEL_BAD_BLOCK,
    ACCEL_BAD_LENGTHS,
    ACCEL_BAD_EXPERT,
} accel_status;

typedef enum {
    ACCEL_EMBEDDING,
    ACCEL_LINEAR,
    ACCEL_NORM,
    ACCEL_ACTIVATION,
    ACCEL_GATE,
    ACCEL_ROTARY,
    ACCEL_ATTENTION,
    ACCEL_SAMPLE,
    ACCEL_GATHER,
    ACCEL_ROUTE,
    ACCEL_EXPERTS,
    ACCEL_CONVOLUTION,
    ACCEL_SCAN,
    ACCEL_INDEXER,
    ACCEL_SPARSE_ATTENTION,
    ACCEL_OP_COUNT,
} accel_op;

/* How weights are stored. A KV cache has one of the first four. */
typedef enum {
    ACCEL_FP32,
    ACCEL_FP16,
    ACCEL_BF16,
    ACCEL_FP8_E4M3,
    ACCEL_FP8_E5M2,
    ACCEL_SYM_INT4,
    ACCEL_ASYM_INT4,
    ACCEL_NF4,
    ACCEL_SYM_INT8,
    ACCEL_Q2_K,
    ACCEL_Q3_K,
    ACCEL_Q4_K,
    ACCEL_Q5_K,
    ACCEL_Q6_K,
    ACCEL_IQ4_XS,
    ACCEL_IQ4_NL,
    ACCEL_SYM_INT5,
    ACCEL_ASYM_INT5,
    ACCEL_MXFP4,
    ACCEL_NVFP4,
    ACCEL_SYM_INT4_G128,
    ACCEL_ASYM_INT4_G128,
    ACCEL_SYM_INT8_G128,
    ACCEL_ASYM_INT8_G128,
    ACCEL_INT8_ROW,
    ACCEL_FORMAT_COUNT,
} accel_format;

typedef enum {
    ACCEL_SILU,
    ACCEL_GELU,
    ACCEL_GELU_TANH,
    ACCEL_SOFT_CAP,
    ACCEL_SQUARED_RELU,
    ACCEL_CLAMPED_SWIGLU,
    ACCEL_SIGMOID,
} accel_function;

/* Rows of float32 values, `stride` values apart. */
typedef struct {
    float *data;
    int64_t stride;
} accel_rows;

/* A matrix in the layout of one instruction set. */
typedef struct {
    uint8_t *data;
    int64_t format, rows, columns;
    /* For fp8: a scale for each row; or, with `bands`, the table of fp8_block. */
    const float *scales;
    const int32_t *bands;
    /* For bf16: whether a product may round x to bfloat16. The layout does not depend on it. */
    int64_t rounds_x;
} accel_weight;

/* A matrix's contiguous portable parts, as far as its format has them. Dense values are `codes`. */
typedef struct {
    uint8_t *codes, *scales, *minimums, *high_codes, *zeros, *super_scales, *super_minimums,
        *row_scales;
} accel_parts;

/* A matrix's rows as a file has them. `format` is a dense one, whose values are rounded to sym_int4
 * or sym_int8; or the weight's own, in ggml's blocks. */
typedef struct {
    int64_t format;
    const uint8_t *const *rows;
} accel_source;

typedef struct {
    int64_t heads, kv_heads, head_dim, latent_dim, block_size, format, blocks;
    int64_t block_stride, head_stride, token_stride; /* in elements */
    uint8_t *keys, *values /* NULL if latent */;
} accel_cache;

typedef struct {
    double scale;
    const accel_weight *weight;
    int64_t tokens;
    const int32_t *token_ids;
    accel_rows out;
} accel_embedding;

typedef struct {
    const accel_weight *weights; /* one for each group */
    int64_t groups;
    const float *bias; /* or NULL */
    int64_t tokens;
    accel_rows x, out;
} accel_linear;

typedef struct {
    double eps;
    const float *scale, *shift /* NULL unless centered */;
    int64_t groups, width, tokens;
    accel_rows x, addend /* its data may be NULL */, out;
} accel_norm;

typedef struct {
    double cap, slope;
    int64_t function, gated, width, tokens;
    accel_rows gate_up, out;
} accel_activation;

typedef struct {
    double scale;
    int64_t function, gates /* 0, 1 or the width */, width, tokens;
    accel_rows x, gate, addend /* its data may be NULL */, out;
} accel_gate;

/* Without the query's data it only writes, and `rotary_dim` is 0. Without the key's, it only
 * rotates. */
typedef struct {
    const float *table;
    int64_t table_rows, rotary_dim;
    accel_cache cache;
    int64_t tokens;
    accel_rows query, key, value;
    const int32_t *positions, *slots;
} accel_rotary;

typedef struct {
    double scale, soft_cap /* or 0 */;
    int64_t window /* or 0 */;
    const float *sinks; /* or NULL */
    accel_cache cache;
    int64_t tokens;
    accel_rows query, out;
    int64_t sequences, table_width;
    const int32_t *query_starts, *context_lens, *block_tables;
} accel_attention;

typedef struct {
    int64_t vocab_size, rows;
    accel_rows logits;
    const float *temperature, *top_p;
    const int32_t *top_k;
    const float *uniform;
    int32_t *out;
} accel_sample;

typedef struct {
    const int32_t *columns;
    int64_t width, tokens;
    accel_rows x, out;
} accel_gather;

/* Rows of int32 values, `stride` values apart. */
typedef struct {
    int32_t *data;
    int64_t stride;
} accel_id_rows;

typedef struct {
    double scale;
    const float *bias, *scales; /* each may be NULL */
    int64_t experts, top_k, normalize, sigmoid, groups, top_groups, tokens;
    accel_rows logits;
    accel_id_rows expert_ids;
    accel_rows weights;
} accel_route;

/* One matrix of every expert. */
typedef struct {
    const accel_weight *weights;
    accel_rows bias; /* a row for each expert; its data may be NULL */
} accel_expert_stack;

typedef struct {
    double cap, slope;
    int64_t function, gated;
    accel_expert_stack gate_up, up, down; /* where `up` has weights, `gate_up` is the gate alone */
    int64_t experts, top_k, tokens;
    accel_rows x;
    accel_id_rows expert_ids;
    accel_rows weights, out;
} accel_experts;

/* `count` slots of recurrent state, and the batch that says which are read and written. */
typedef struct {
    float *data;
    int64_t count, tokens, sequences, table_width;
    const int32_t *query_starts, *context_lens, *block_tables, *slots;
} accel_states;

typedef struct {
    const float *weight /* one row for each tap */, *bias /* or NULL */;
    int64_t width, taps, gated;
    accel_states states;
    accel_rows x, out;
} accel_convolution;

/* With the data of `beta` it is the delta rule, and has no `skip`. */
typedef struct {
    double eps;
    const float *rate, *step_bias, *skip;
    int64_t heads, key_heads, key_dim, value_dim;
    accel_states states;
    accel_rows query, key, value, step, beta, out;
} accel_scan;

/* Queries over a cache with one KV head, and the slots that are chosen for each. */
typedef struct {
    accel_cache cache;
    int64_t top_k, tokens;
    accel_rows query;
    accel_id_rows chosen;
} accel_selection;

typedef struct {
    accel_selection selection;
    accel_rows weights;
    int64_t sequences, table_width;
    const int32_t *query_starts, *context_lens, *block_tables;
} accel_indexer;

typedef struct {
    double scale;
    accel_selection selection;
    accel_rows out;
} accel_sparse_attention;

typedef struct {
    int64_t op, instruction_set;
    union {
        accel_embedding embedding;
        accel_linear linear;
        accel_norm norm;
        accel_activation activation;
        accel_gate gate;
        accel_rotary rotary;
        accel_attention attention;
        accel_sample sample;
        accel_gather gather;
        accel_route route;
        accel_experts experts;
        accel_convolution convolution;
        accel_scan scan;
        accel_indexer indexer;
        accel_sparse_attention sparse_attention;
        uint8_t padding[ACCEL_CALL_BYTES - 2 * sizeof(int64_t)];
    };
} accel_call;

_Static_assert(sizeof(accel_call) == ACCEL_CALL_BYTES, "an op's record outgrew accel_call");

ACCEL_EXPORT int64_t accel_abi_version(void);

/* The name of an instruction set that was compiled in, or NULL past the last. Later is faster. */
ACCEL_EXPORT const char *accel_instruction_set_name(int64_t instruction_set);

/* Whether this CPU has it. No other may be passed to the functions below. */
ACCEL_EXPORT int64_t accel_instruction_set_usable(int64_t instruction_set);

ACCEL_EXPORT int64_t accel_packed_bytes(int64_t instruction_set, const accel_weight *weight);

/* Fill `weight->data`, which is zeroed and aligned to 64 bytes, from the parts; or with `undo`, the
 * parts from it. Returns a status. */
ACCEL_EXPORT int64_t accel_pack(int64_t instruction_set, const accel_weight *weight,
                                const accel_parts *parts, int64_t undo, int64_t threads);

/* Fill `weight->data` from a source. `held` becomes 0 if a value is not finite or is out of the
 * format's range, and else 1. Returns a status. */
ACCEL_EXPORT int64_t accel_pack_source(int64_t instruction_set, const accel_weight *weight,
                                       const accel_source *source, int64_t *held, int64_t threads);

/* Run calls in order on one team of threads, up to the first that fails. Returns a status. */
ACCEL_EXPORT int64_t accel_run(const accel_call *calls, int64_t count, int64_t threads);

/* GOMP_parallel and omp_get_thread_num, of an OpenMP runtime that the process has loaded. */
typedef struct {
    void (*parallel)(void (*work)(void *), void *data, unsigned threads, unsigned flags);
    int (*thread_number)(void);
} accel_openmp;

/* The same as `accel_run`, on at most `threads` of the calling thread's OpenMP team. */
ACCEL_EXPORT int64_t accel_run_on_openmp(const accel_call *calls, int64_t count, int64_t threads,
                                         const accel_openmp *openmp);
