#include "../kernel_set.h"

#include "kernels.h"

const kernel_set PER_SET(kernels) = {
    .ops =
        {
            [ACCEL_EMBEDDING] = PER_SET(embedding),
            [ACCEL_LINEAR] = PER_SET(linear),
            [ACCEL_NORM] = PER_SET(norm),
            [ACCEL_ACTIVATION] = PER_SET(activation),
            [ACCEL_GATE] = PER_SET(gate),
            [ACCEL_ROTARY] = PER_SET(rotary),
            [ACCEL_ATTENTION] = PER_SET(attention),
            [ACCEL_SAMPLE] = PER_SET(sample),
            [ACCEL_GATHER] = PER_SET(gather),
            [ACCEL_ROUTE] = PER_SET(route),
            [ACCEL_EXPERTS] = PER_SET(experts),
            [ACCEL_CONVOLUTION] = PER_SET(convolution),
            [ACCEL_SCAN] = PER_SET(scan),
            [ACCEL_INDEXER] = PER_SET(indexer),
            [ACCEL_SPARSE_ATTENTION] = PER_SET(sparse_attention),
        },
    .packed_bytes = PER_SET(packed_bytes),
    .pack = PER_SET(pack),
    .pack_source = PER_SET(pack_source),
};
