/* One token's product. It is bound by memory, which some CPUs read fastest in several streams. */
#include "blocks.h"

typedef vfloat stream_vectors[STREAMS][PANEL_VECTORS];

/* The blocks from `b` to `end`. */
INLINE void stream_dense(int64_t format, const product *p, int64_t index, int64_t apart, int64_t b,
                         int64_t end, stream_vectors sums) {
    const int64_t stream_bytes = apart * panel_bytes(p->weight), bytes = block_bytes(format);
    const int line_blocks = (int)ceil_div(CACHE_LINE, bytes);
    const uint8_t *first = panel_at(p->weight, index);
    const accel_rows x = dense_x(p);
    for (; b + line_blocks <= end; b += line_blocks)
        UNROLLED (s, STREAMS) {
            const uint8_t *line = first + s * stream_bytes + b * bytes;
            prefetch_bytes(line, WIDE_PREFETCH_BYTES, bytes);
            UNROLLED (i, line_blocks)
                add_dense_block(format, 1, line + i * bytes, x, b + i, &sums[s]);
        }
    for (; b < end; b++)
        UNROLLED (s, STREAMS)
            add_dense_block(format, 1, first + s * stream_bytes + b * bytes, x, b, &sums[s]);
}

INLINE void stream_fp8(int64_t format, const product *p, int64_t index, int64_t apart,
                       stream_vectors sums) {
    const int64_t blocks = p->weight->columns;
    stream_vectors scales = {0};
    for (int64_t b = 0; b < blocks; b += FP8_SCALE_COLUMNS) {
        for (int s = 0; (b == 0 || p->weight->bands) && s < STREAMS; s++)
            find_fp8_scales(p->weight, index + s * apart, b, scales[s]);
        stream_vectors dots = {0};
        stream_dense(format, p, index, apart, b, least(b + FP8_SCALE_COLUMNS, blocks), dots);
        UNROLLED (s, STREAMS)
            UNROLLED (v, PANEL_VECTORS) sums[s][v] = fused(dots[s][v], scales[s][v], sums[s][v]);
    }
}

INLINE void stream_integers(int64_t format, const product *p, int64_t index, int64_t apart,
                            stream_vectors sums) {
    const int64_t stream_bytes = apart * panel_bytes(p->weight), blocks = panel_blocks(p->weight);
    const uint8_t *first = panel_at(p->weight, index);
    const rounded_block *x = p->rounded;
    const int64_t span = ENCODINGS[format].span_blocks > 1 ? ENCODINGS[format].span_blocks : blocks;
    for (int64_t start = 0; start < blocks; start += span) {
        block_place at = place_of(format, first, start);
        const uint8_t *ahead = at.header;
        for (int64_t b = start; b < start + span; b++) {
            UNROLLED (s, STREAMS) {
                const int64_t offset = s * stream_bytes;
                add_integer_block(format, 1, (block_place){at.header + offset, at.block + offset},
                                  &x[b], &sums[s], ahead + offset);
            }
            at.block += block_bytes(format);
            ahead += mean_block_bytes(format);
        }
    }
}

INLINE void multiply_streams_of(int64_t format, const product *p, int64_t index) {
    const int64_t rows = p->weight->rows, apart = ceil_div(panel_count(p->weight), STREAMS);
    stream_vectors sums;
    UNROLLED (s, STREAMS)
        UNROLLED (v, PANEL_VECTORS) sums[s][v] = load(panel_bias(p, index + s * apart) + v * LANES);
    if (is_fp8(format)) stream_fp8(format, p, index, apart, sums);
    else if (is_dense(format))
        stream_dense(format, p, index, apart, 0, panel_blocks(p->weight), sums);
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
