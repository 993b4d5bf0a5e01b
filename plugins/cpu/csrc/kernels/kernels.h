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
#include "../simd/simd.h"

/* Gives an external name the instruction set's suffix. */
#define JOINED(name, suffix) name##_##suffix
#define EXPANDED(name, suffix) JOINED(name, suffix)
#define PER_SET(name) EXPANDED(name, INSTRUCTION_SET)

accel_status PER_SET(embedding)(const accel_call *call);
accel_status PER_SET(linear)(const accel_call *call);
accel_status PER_SET(norm)(const accel_call *call);
accel_status PER_SET(activation)(const accel_call *call);
accel_status PER_SET(rotary)(const accel_call *call);
accel_status PER_SET(attention)(const accel_call *call);
accel_status PER_SET(sample)(const accel_call *call);
int64_t PER_SET(packed_bytes)(const accel_weight *weight);
void PER_SET(pack)(const accel_weight *weight, const void *codes, const void *scales);

INLINE int64_t least(int64_t a, int64_t b) { return a < b ? a : b; }
INLINE int64_t most(int64_t a, int64_t b) { return a > b ? a : b; }
INLINE int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }
INLINE int64_t round_up(int64_t a, int64_t multiple) { return ceil_div(a, multiple) * multiple; }

INLINE float *row_of(accel_rows rows, int64_t row) { return rows.data + row * rows.stride; }

/* The address may lie beyond the object, where pointer arithmetic may not go. */
INLINE void prefetch(const void *base, int64_t offset) {
    __builtin_prefetch((const void *)((uintptr_t)base + (uintptr_t)offset));
}

INLINE void prefetch_bytes(const uint8_t *base, int64_t offset, int64_t bytes) {
    UNROLL for (int64_t line = 0; line < bytes; line += CACHE_LINE) prefetch(base, offset + line);
}

/* Values in the dense formats. Each function takes `count` values, or a whole vector if there are
 * more; a load leaves the other lanes zero. */

INLINE int64_t value_bytes(int64_t format) { return format == ACCEL_FP32 ? 4 : 2; }

INLINE vfloat load_as(int64_t format, const void *from, int64_t count) {
    uint8_t padded[sizeof(vfloat)];
    if (count < LANES) {
        memset(padded, 0, sizeof padded);
        from = memcpy(padded, from, (size_t)(count * value_bytes(format)));
    }
    if (format == ACCEL_FP16) return load_fp16(from);
    return format == ACCEL_BF16 ? (vfloat)(load_u16(from) << 16) : load(from);
}

INLINE vfloat clamp(vfloat values, float limit) {
    return -larger(splat(-limit), -larger(splat(-limit), values));
}

/* Values beyond a 16-bit format's range become its largest. */
INLINE void store_as(int64_t format, void *to, vfloat values, int64_t count) {
    const float fp16_max = 65504.0f, bf16_max = 0x1.fep127f;
    uint8_t padded[sizeof(vfloat)];
    void *whole = count < LANES ? padded : to;
    if (format == ACCEL_FP16) {
        store_fp16(whole, clamp(values, fp16_max));
    } else if (format == ACCEL_BF16) {
        const vbits bits = (vbits)choose(values == values, clamp(values, bf16_max), splat(NAN));
        store_u16(whole, (bits + 0x7fff + (bits >> 16 & 1)) >> 16); /* to nearest even */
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
