/* The entry points. This file is compiled for the plainest CPU, and decides what else may run. */
#include <stdbool.h>
#include <stddef.h>

#include "kernel_set.h"
#include "pool.h"

#if defined(__x86_64__)
#include <cpuid.h>
#elif defined(__aarch64__) && defined(__linux__)
#include <sys/auxv.h>
#endif

extern const kernel_set kernels_portable, kernels_avx2, kernels_avx_vnni, kernels_avx512_vnni,
    kernels_neon_dot;

static bool always(void) { return true; }

#ifdef HAVE_avx2
/* The builtin also checks that the operating system saves the registers. */
static bool has_avx2(void) {
    unsigned a, b, c, d;
    return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
           __get_cpuid(1, &a, &b, &c, &d) && (c & bit_F16C);
}
#endif

#ifdef HAVE_avx_vnni
static bool has_avx_vnni(void) {
    unsigned a, b, c, d;
    return has_avx2() && __get_cpuid_count(7, 1, &a, &b, &c, &d) && (a & bit_AVXVNNI);
}
#endif

#ifdef HAVE_avx512_vnni
static bool has_avx512_vnni(void) {
    return has_avx2() && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
           __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl") &&
           __builtin_cpu_supports("avx512vnni");
}
#endif

#ifdef HAVE_neon_dot
static bool has_neon_dot(void) {
#if defined(__linux__)
    return getauxval(AT_HWCAP) & HWCAP_ASIMDDP;
#elif defined(__APPLE__)
    return true;
#else
    return false;
#endif
}
#endif

static const struct {
    const char *name;
    bool (*usable)(void);
    const kernel_set *kernels;
} instruction_sets[] = {
    {"portable", always, &kernels_portable},
#ifdef HAVE_avx2
    {"avx2", has_avx2, &kernels_avx2},
#endif
#ifdef HAVE_avx_vnni
    {"avx_vnni", has_avx_vnni, &kernels_avx_vnni},
#endif
#ifdef HAVE_avx512_vnni
    {"avx512_vnni", has_avx512_vnni, &kernels_avx512_vnni},
#endif
#ifdef HAVE_neon_dot
    {"neon_dot", has_neon_dot, &kernels_neon_dot},
#endif
};

int64_t accel_abi_version(void) { return ACCEL_ABI_VERSION; }

const char *accel_instruction_set_name(int64_t instruction_set) {
    const size_t count = sizeof instruction_sets / sizeof *instruction_sets;
    return (size_t)instruction_set < count ? instruction_sets[instruction_set].name : NULL;
}

int64_t accel_instruction_set_usable(int64_t instruction_set) {
    return instruction_sets[instruction_set].usable();
}

int64_t accel_packed_bytes(int64_t instruction_set, const accel_weight *weight) {
    return instruction_sets[instruction_set].kernels->packed_bytes(weight);
}

int64_t accel_pack(int64_t instruction_set, const accel_weight *weight, const accel_parts *parts,
                   int64_t undo, int64_t threads) {
    const accel_status status = pool_acquire(threads);
    if (status == ACCEL_OK) instruction_sets[instruction_set].kernels->pack(weight, parts, undo);
    pool_release();
    return status;
}

int64_t accel_pack_source(int64_t instruction_set, const accel_weight *weight,
                          const accel_source *source, int64_t *held, int64_t threads) {
    const accel_status status = pool_acquire(threads);
    if (status == ACCEL_OK)
        *held = instruction_sets[instruction_set].kernels->pack_source(weight, source);
    pool_release();
    return status;
}

static int64_t run_and_release(const accel_call *calls, int64_t count, accel_status status) {
    for (const accel_call *call = calls; status == ACCEL_OK && call < calls + count; call++)
        status = instruction_sets[call->instruction_set].kernels->ops[call->op](call);
    pool_release();
    return status;
}

int64_t accel_run(const accel_call *calls, int64_t count, int64_t threads) {
    return run_and_release(calls, count, pool_acquire(threads));
}

int64_t accel_run_on_openmp(const accel_call *calls, int64_t count, int64_t threads,
                            const accel_openmp *openmp) {
    return run_and_release(calls, count, pool_borrow(threads, openmp));
}
