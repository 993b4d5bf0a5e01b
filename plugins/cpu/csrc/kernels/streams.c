/* One token's product. It is bound by memory, which some CPUs read fastest in several streams. */
#include "blocks.h"

typedef vfloat stream_vectors[STREAMS][PANEL_VECTORS];

/* Where the fp8 scales that hold for `block` end. */
INLINE int64_t scales_end(const accel_weight *weight, int64_t block) {
    return weight->bands ? round_up(block + 1, FP8_SCALE_COLUMNS) : panel_blocks(weight);
}

INLINE void stream_dense(int64_t format, const product *p, int64_t index, int64_t apart,
                         stream_vectors sums) {
    const accel_weight *weight = p->weight;
    const int64_t stream_bytes = apart * panel_bytes(weight), blocks = panel_blocks(weight);
    const int line_blocks = (int)ceil_div(CACHE_LINE, block_bytes(format));
    const uint8_t *first = panel_at(weight, index);
    const accel_rows x = dense_x(p);
    stream_vectors scales;
    for (int64_t b = 0; b < blocks;) {
        for (int s = 0; is_fp8(format) && s < STREAMS; s++)
            find_fp8_scales(weight, index + s * apart, b, scales[s]);
        const int64_t end = is_fp8(format) ? scales_end(weight, b) : blocks;
        for (; b + line_blocks <= end; b += line_blocks)
            UNROLLED (s, STREAMS) {
                const uint8_t *line = first + s * stream_bytes + b * block_bytes(format);
                prefetch_bytes(line, STREAM_PREFETCH_BYTES, block_bytes(format));
                UNROLLED (i, line_blocks)
                    add_dense_block(format, 1, line + i * block_bytes(format), scales[s], x, b + i,
                                    &sums[s]);
            }
        for (; b < end; b++)
            UNROLLED (s, STREAMS)
                add_dense_block(format, 1, first + s * stream_bytes + b * block_bytes(format),
                                scales[s], x, b, &sums[s]);
    }
}

INLINE void stream_integers(int64_t format, const product *p, int64_t index, int64_t apart,
                            stream_vectors sums) {
    const int64_t stream_bytes = apart * panel_bytes(p->weight), blocks = panel_blocks(p->weight);
    const uint8_t *first = panel_at(p->weight, index);
    const rounded_block *x = p->rounded;
    for (int64_t b = 0; b < blocks; b++)
        UNROLLED (s, STREAMS) {
            const block_place at = place_of(format, first + s * stream_bytes, b);
            prefetch_bytes(at.block, STREAM_PREFETCH_BYTES,
                           block_bytes(format) + header_bytes(format));
            add_integer_block(format, 1, at, &x[b], &sums[s]);
        }
}

INLINE void multiply_streams_of(int64_t format, const product *p, int64_t index) {
    const int64_t rows = p->weight->rows, apart = ceil_div(panel_count(p->weight), STREAMS);
    stream_vectors sums;
    UNROLLED (s, STREAMS)
        UNROLLED (v, PANEL_VECTORS) sums[s][v] = load(panel_bias(p, index + s * apart) + v * LANES);
    if (is_dense(format)) stream_dense(format, p, index, apart, sums);
    else stream_integers(format, p, index, apart, sums);
    float results[STREAMS][PANEL_ROWS];
    UNROLLED (s, STREAMS)
        UNROLLED (v, PANEL_VECTORS) store(results[s] + v * LANES, sums[s][v]);
    for (int64_t s = 0, row = index * PANEL_ROWS; s < STREAMS && row < rows;
         s++, row += apart * PANEL_ROWS)
        memcpy(p->out.data + row, results[s], (size_t)least(PANEL_ROWS, rows - row) * FLOAT_BYTES);
}

/* clang-format off */
#define STREAMED_FORMATS(each)                                                                     \
    each(ACCEL_FP32) each(ACCEL_FP16) each(ACCEL_BF16) each(ACCEL_FP8_E4M3) each(ACCEL_FP8_E5M2)   \
    WITH_PAIR_DOT(each(BF16_PAIRS) each(BF16_DOTS)) INTEGER_FORMATS(each)
/* clang-format on */

/* A function for each format, since compilers take much longer over one large one. */
#define DEFINE(format)                                                                             \
    static __attribute__((noinline)) void stream_##format(const product *p, int64_t index) {       \
        multiply_streams_of(format, p, index);                                                     \
    }
STREAMED_FORMATS(DEFINE)
#undef DEFINE

void PER_SET(multiply_streams)(const product *p, int64_t index) {
#define CASE(format)                                                                               \
    case format: stream_##format(p, index); break;
    switch (form_of(p->weight)) { STREAMED_FORMATS(CASE) }
#undef CASE
}
