/* A few tokens against a slice of a panel, with their sums in registers. */
#include "blocks.h"

enum { DENSE_UNROLL = 4 };

INLINE void multiply_tile_of(int64_t format, int tokens, const tile *work) {
    vfloat sums[MAX_TILE_TOKENS][PANEL_VECTORS];
    const vfloat *scales = format == ACCEL_FP32 ? work->fp8_scales : NULL;
    UNROLLED (t, tokens)
        UNROLLED (v, PANEL_VECTORS)
            sums[t][v] = scales ? splat(0) : load(row_of(work->start, t) + v * LANES);
    const int64_t step = work->upcoming_step;
    if (is_dense(format)) {
        const uint8_t *weights = work->panel + work->first * block_bytes(format);
        int64_t b = 0;
        for (; b + DENSE_UNROLL <= work->blocks; b += DENSE_UNROLL) {
            fetch_lines(work->upcoming, b * step, DENSE_UNROLL * step);
            UNROLLED (u, DENSE_UNROLL)
                add_dense_block(format, tokens, weights + (b + u) * block_bytes(format), work->x,
                                b + u, sums);
        }
        for (; b < work->blocks; b++)
            add_dense_block(format, tokens, weights + b * block_bytes(format), work->x, b, sums);
    } else {
        for (int64_t b = 0; b < work->blocks; b++) {
            fetch_lines(work->upcoming, b * step, step);
            add_integer_block(format, tokens, place_of(format, work->panel, work->first + b),
                              work->rounded + b * tokens, sums, NULL);
        }
    }
    UNROLLED (t, tokens)
        UNROLLED (v, PANEL_VECTORS) {
            if (scales)
                sums[t][v] = fused(sums[t][v], scales[v], load(row_of(work->start, t) + v * LANES));
            store(row_of(work->out, t) + v * LANES, sums[t][v]);
        }
}

INLINE void multiply_tile_in(int64_t format, int64_t tokens, const tile *work) {
    _Static_assert(MAX_TILE_TOKENS <= 8, "add cases");
#define TOKENS(n)                                                                                  \
    case n:                                                                                        \
        if (n <= tile_tokens(format)) multiply_tile_of(format, n, work);                           \
        break;
    switch (tokens) {
        TOKENS(1)
        TOKENS(2)
        TOKENS(3)
        TOKENS(4)
        TOKENS(5)
        TOKENS(6)
        TOKENS(7)
        TOKENS(8)
    }
#undef TOKENS
}

/* A function for each format, since compilers take much longer over one large one. */
#define DEFINE(format)                                                                             \
    static __attribute__((noinline)) void tile_##format(int64_t tokens, const tile *work) {        \
        multiply_tile_in(format, tokens, work);                                                    \
    }
TILED_FORMATS(DEFINE)
#undef DEFINE

void PER_SET(multiply_tile)(int64_t format, int64_t tokens, const tile *work) {
#define CASE(format)                                                                               \
    case format: tile_##format(tokens, work); break;
    switch (format) { TILED_FORMATS(CASE) }
#undef CASE
}
