/* The sources in kernels/ are compiled once for each instruction set, each time into one of these.
 */
#pragma once

#include <stdbool.h>

#include "accel_cpu.h"

typedef struct {
    accel_status (*ops[ACCEL_OP_COUNT])(const accel_call *call);
    int64_t (*packed_bytes)(const accel_weight *weight);
    void (*pack)(const accel_weight *weight, const accel_parts *parts, bool undo);
    bool (*pack_source)(const accel_weight *weight, const accel_source *source);
} kernel_set;
