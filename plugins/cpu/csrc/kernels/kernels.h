/* What the kernels share. These sources are compiled once for each instruction set.
 *
 * A row's result must not depend on the batch, the chunking or the threads. So each output value
 * is computed by one fixed sequence of roundings, whatever tile it falls in, and the compiler is
 * not allowed to fuse or reorder floating-point operations.
 */
#pragma once

#include <float.h>
#include <math.h>

#include "../accel_cpu.h"
#include "../pool.h"
#include "functions.h"

/* Gives an external name the instruction set's suffix. */
#define JOINED(name, suffix) name##_##suffix
#define EXPANDED(name, suffix) JOINED(name, suffix)
#define PER_SET(name) EXPANDED(name, INSTRUCTION_SET)

accel_status PER_SET(embedding)(const accel_call *call);
accel_status PER_SET(linear)(const accel_call *call);
accel_status PER_SET(norm)(const accel_call *call);
accel_status PER_SET(activation)(const accel_call *call);
accel_status PER_SET(gate)(const accel_call *call);
accel_status PER_SET(rotary)(const accel_call *call);
accel_status PER_SET(attention)(const accel_call *call);
accel_status PER_SET(sample)(const accel_call *call);
accel_status PER_SET(gather)(const accel_call *call);
accel_status PER_SET(route)(const accel_call *call);
accel_status PER_SET(experts)(const accel_call *call);
accel_status PER_SET(convolution)(const accel_call *call);
accel_status PER_SET(scan)(const accel_call *call);
accel_status PER_SET(indexer)(const accel_call *call);
accel_status PER_SET(sparse_attention)(const accel_call *call);
int64_t PER_SET(packed_bytes)(const accel_weight *weight);
void PER_SET(pack)(const accel_weight *weight, const accel_parts *parts, bool undo);
bool PER_SET(pack_source)(const accel_weight *weight, const accel_source *source);

enum { FLOAT_BYTES = sizeof(float) };

INLINE int64_t least(int64_t a, int64_t b) { return a < b ? a : b; }
INLINE int64_t most(int64_t a, int64_t b) { return a > b ? a : b; }
INLINE int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }
INLINE int64_t round_up(int64_t a, int64_t multiple) { return ceil_div(a, multiple) * multiple; }

INLINE float *row_of(accel_rows rows, int64_t row) { return rows.data + row * rows.stride; }

/* The address may lie beyond the object, where pointer arithmetic may not go. */
INLINE const void *beyond(const void *base, int64_t offset) {
    return (const void *)((uintptr_t)base + (uintptr_t)offset);
}

INLINE void prefetch(const void *base, int64_t offset) {
    __builtin_prefetch(beyond(base, offset), 0, PREFETCH_LOCALITY);
}

INLINE void prefetch_bytes(const uint8_t *base, int64_t offset, int64_t bytes) {
    const int lines = (int)ceil_div(bytes, CACHE_LINE);
    UNROLLED (line, lines) prefetch(base, offset + line * CACHE_LINE);
}

/* Values in the dense formats. Each function takes `count` values, or a whole vector if there are
 * more; a load leaves the other lanes zero. */

INLINE bool is_fp8(int64_t format) { return format == ACCEL_FP8_E4M3 || format == ACCEL_FP8_E5M2; }

INLINE int64_t value_bytes(int64_t format) {
    return format == ACCEL_FP32 ? 4 : is_fp8(format) ? 1 : 2;
}

/* What the result of `load_fp8` has to be multiplied by: e4m3's exponent bias is 8 below fp16's. */
INLINE float fp8_factor(int64_t format) { return format == ACCEL_FP8_E4M3 ? 256 : 1; }

/* The code's bits move into a float16, which keeps subnormals right. */
INLINE vfloat load_fp8(int64_t format, const void *from) {
    enum { EXTRA_EXPONENT_BIT = 0x4000 };
    const vhalves codes = load_i8(from);
    const vhalves halves =
        format == ACCEL_FP8_E5M2 ? codes << 8 : codes << 7 & (uint16_t)~EXTRA_EXPONENT_BIT;
    return load_fp16(&halves);
}

INLINE vfloat load_as(int64_t format, const void *from, int64_t count) {
    uint8_t padded[sizeof(vfloat)];
    if (__builtin_expect(count < LANES, 0)) {
        memset(padded, 0, sizeof padded);
        from = memcpy(padded, from, (size_t)(count * value_bytes(format)));
    }
    if (is_fp8(format)) return load_fp8(format, from) * fp8_factor(format);
    if (format == ACCEL_FP16) return load_fp16(from);
    return format == ACCEL_BF16 ? (vfloat)(load_u16(from) << 16) : load(from);
}

INLINE vfloat clamp(vfloat values, float limit) {
    return -larger(splat(-limit), -larger(splat(-limit), values));
}

/* Drop low bits, to the nearest even. */
INLINE vbits round_off(vbits bits, int dropped) {
    return (bits + ((1u << (dropped - 1)) - 1) + (bits >> dropped & 1)) >> dropped;
}

/* As signed bytes. */
INLINE vint e4m3_codes(vfloat values) {
    enum { EXTRA_MANTISSA = 20, EXTRA_EXPONENT = (127 - 7) << 23, NAN_CODE = 0x7f, SIGN = -0x80 };
    const float largest = 448.0f, least_normal = 0x1p-6f, steps_in_one = 0x1p9f;
    const vfloat size = magnitude(clamp(values, largest));
    const vbits normal = round_off((vbits)size - EXTRA_EXPONENT, EXTRA_MANTISSA);
    const vint subnormal = rounded_integers(size * steps_in_one + ROUNDER);
    const vint codes = (vint)choose(size < least_normal, (vfloat)subnormal, (vfloat)normal);
    return ((codes | (values != values)) & NAN_CODE) | ((vint)values >> 31 & SIGN);
}

/* For the formats of a cache. Values beyond float16's range become NaN, which reaches the logits;
 * beyond another's, its largest. */
INLINE void store_as(int64_t format, void *to, vfloat values, int64_t count) {
    const float fp16_max = 65504.0f, bf16_max = 0x1.fep127f;
    uint8_t padded[sizeof(vfloat)];
    void *whole = count < LANES ? padded : to;
    if (format == ACCEL_FP16) {
        store_fp16(whole, choose(magnitude(values) > fp16_max, splat(NAN), values));
    } else if (format == ACCEL_BF16) {
        const vfloat held = choose(values == values, clamp(values, bf16_max), splat(NAN));
        store_u16(whole, round_off((vbits)held, 16));
    } else if (format == ACCEL_FP8_E4M3) {
        store_i8(whole, e4m3_codes(values));
    } else {
        store(whole, values);
    }
    if (count < LANES) memcpy(to, padded, (size_t)(count * value_bytes(format)));
}

INLINE vfloat load_some(const float *from, int64_t count) {
    return load_as(ACCEL_FP32, from, count);
}

INLINE void store_some(float *to, vfloat values, int64_t count) {
    store_as(ACCEL_FP32, to, values, count);
}

/* Run a task for each row, on the leader alone where sharing would cost more than the work. */
INLINE void for_each_row(int64_t rows, int64_t width, pool_task *task, const void *job) {
    enum { LEAST_SHARED_VALUES = 8192 };
    if (rows * width >= LEAST_SHARED_VALUES) pool_for_each(rows, task, job);
    else
        for (int64_t row = 0; row < rows; row++) task(job, row, 0);
}
