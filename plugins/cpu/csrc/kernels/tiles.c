#include "tiles.h"

enum { INT8_LIMIT = 127, DENSE_UNROLL = 4 };

/* An nf4 level is (high + low / NF4_BASE) / INT8_LIMIT, which keeps about 16 bits of it. */
#define NF4_BASE 254
#define NEAREST(value) ((int8_t)((value) + ((value) < 0 ? -0.5f : 0.5f)))
#define NF4_HIGH(level) NEAREST((level)*INT8_LIMIT)
#define NF4_LOW(level) NEAREST(((level)*INT8_LIMIT - NF4_HIGH(level)) * NF4_BASE)
static const int8_t NF4_DIGITS[][16] = {{NF4_LEVELS(NF4_HIGH)}, {NF4_LEVELS(NF4_LOW)}};
static const float NF4_UNITS[] = {1.0f / INT8_LIMIT, 1.0f / INT8_LIMIT / NF4_BASE};

/* Whether codes go to `int4_dot`, as opposed to `int8_dot`. */
INLINE bool dots_nibbles(int64_t format) { return format != ACCEL_SYM_INT8 && format != ACCEL_NF4; }

INLINE void round_block(int64_t format, const float *x, rounded_block *to) {
    enum { VECTORS = BLOCK_COLUMNS / LANES };
    vfloat sizes = {0}, poison = {0}, sums = {0};
    UNROLLED (v, VECTORS) {
        const vfloat values = load(x + v * LANES);
        sizes = larger(sizes, magnitude(values));
        poison = fused(values, splat(0), poison);
    }
    const float size = lane_max(sizes);
    const vfloat inverse = splat(size > INT8_LIMIT * FLT_MIN ? INT8_LIMIT / size : 0);
    UNROLLED (v, VECTORS) {
        const vfloat shifted = fused(load(x + v * LANES), inverse, splat(ROUNDER));
        store_i8(to->codes + v * LANES, rounded_integers(shifted));
        sums += shifted - ROUNDER;
    }
    /* `poison` is zero unless x holds NaN or infinity, which then reaches the output as NaN. */
    const float total = lane_sum(sums + poison);
    const int32_t sum = isnan(total) ? 0 : (int32_t)total;
    to->scale = isnan(total) ? NAN : size / INT8_LIMIT;
    to->start = dots_nibbles(format) ? int4_start(sum) : int8_start(sum);
    to->sum = to->scale * (float)sum;
    if (isnan(total)) memset(to->codes, 0, sizeof to->codes);
}

void PER_SET(round_tile)(const product *p, int64_t index) {
    const int64_t first = index * INTEGER_TILE_TOKENS, blocks = panel_blocks(p->weight);
    const int64_t tokens = least(INTEGER_TILE_TOKENS, p->tokens - first),
                  format = p->weight->format;
    for (int64_t t = 0; t < tokens; t++) {
        const float *x = row_of(p->x, first + t);
        rounded_block *to = p->rounded + first * blocks + t;
        for (int64_t b = 0; b < blocks; b++)
            round_block(format, x + b * BLOCK_COLUMNS, to + b * tokens);
    }
}

/* Only nf4 has a second `digit`. */
INLINE void add_dots(int64_t format, int digit, int tokens, const uint8_t *block,
                     const rounded_block *x, vfloat sums[][PANEL_VECTORS]) {
    const bool nibbles = dots_nibbles(format);
    vint dots[MAX_TILE_TOKENS][PANEL_VECTORS];
    UNROLLED (t, tokens)
        UNROLLED (v, PANEL_VECTORS) dots[t][v] = splat_word(&x[t].start);
    UNROLLED (word, BLOCK_WORDS) {
        vint codes[PANEL_VECTORS];
        UNROLLED (v, PANEL_VECTORS) {
            codes[v] = load_codes(format, block, word, v);
            if (format == ACCEL_NF4) codes[v] = look_up(NF4_DIGITS[digit], codes[v]);
        }
        UNROLLED (t, tokens) {
            const vint four = splat_word(x[t].codes + word * WORD_BYTES);
            UNROLLED (v, PANEL_VECTORS)
                dots[t][v] = nibbles ? int4_dot(dots[t][v], codes[v], four)
                                     : int8_dot(dots[t][v], codes[v], four);
        }
    }
    UNROLLED (v, PANEL_VECTORS) {
        vfloat scales = load_scales(format, block, v);
        if (format == ACCEL_NF4) scales *= NF4_UNITS[digit];
        UNROLLED (t, tokens) {
            const vfloat dot = to_floats(nibbles ? int4_end(dots[t][v]) : dots[t][v]);
            sums[t][v] = fused(dot, scales * x[t].scale, sums[t][v]);
        }
    }
}

INLINE void add_integer_block(int64_t format, int tokens, const uint8_t *block,
                              const rounded_block *x, vfloat sums[][PANEL_VECTORS]) {
    for (int digit = 0; digit < (format == ACCEL_NF4 ? 2 : 1); digit++)
        add_dots(format, digit, tokens, block, x, sums);
    if (format != ACCEL_ASYM_INT4) return;
    /* The dots were of code - 8, so what remains of each weight is the value of code 8. */
    UNROLLED (v, PANEL_VECTORS) {
        const vfloat middle =
            fused(load_scales(format, block, v), splat(INT4_OFFSET), load_minimums(block, v));
        UNROLLED (t, tokens) sums[t][v] = fused(middle, splat(x[t].sum), sums[t][v]);
    }
}

INLINE void add_dense_block(int64_t format, int tokens, const uint8_t *block, const vfloat *scales,
                            accel_rows x, int64_t column, vfloat sums[][PANEL_VECTORS]) {
    vfloat values[PANEL_VECTORS];
    UNROLLED (v, PANEL_VECTORS) values[v] = load_values(format, block, v, scales);
    UNROLLED (t, tokens) {
        const vfloat factor = splat(row_of(x, t)[column]);
        UNROLLED (v, PANEL_VECTORS) sums[t][v] = fused(values[v], factor, sums[t][v]);
    }
}

/* Where the fp8 scales that hold for `block` end. */
INLINE int64_t scales_end(const accel_weight *weight, int64_t block) {
    return weight->bands ? round_up(block + 1, FP8_SCALE_COLUMNS) : panel_blocks(weight);
}

/* One token is bound by memory, which some CPUs read fastest in several long streams. */
INLINE void multiply_streams_of(int64_t format, const product *p, int64_t index) {
    const accel_weight *weight = p->weight;
    const int64_t apart = ceil_div(panel_count(weight), STREAMS), blocks = panel_blocks(weight);
    const int64_t stream_bytes = apart * panel_bytes(weight);
    const uint8_t *first = panel_at(weight, index);
    vfloat sums[STREAMS][PANEL_VECTORS], scales[STREAMS][PANEL_VECTORS];
    UNROLLED (s, STREAMS)
        UNROLLED (v, PANEL_VECTORS) sums[s][v] = load(panel_bias(p, index + s * apart) + v * LANES);
    for (int64_t b = 0; b < blocks;) {
        for (int s = 0; is_fp8(format) && s < STREAMS; s++)
            find_fp8_scales(weight, index + s * apart, b, scales[s]);
        for (const int64_t end = is_fp8(format) ? scales_end(weight, b) : blocks; b < end; b++) {
            UNROLLED (s, STREAMS) {
                const uint8_t *block = first + s * stream_bytes + b * block_bytes(format);
                prefetch_bytes(block, STREAM_PREFETCH_BYTES, block_bytes(format));
                if (is_dense(format))
                    add_dense_block(format, 1, block, scales[s], p->x, b, &sums[s]);
                else add_integer_block(format, 1, block, &p->rounded[b], &sums[s]);
            }
        }
    }
    UNROLLED (s, STREAMS)
        UNROLLED (v, PANEL_VECTORS) {
            const int64_t row = (index + s * apart) * PANEL_ROWS + v * LANES;
            if (row < weight->rows) store_some(p->out.data + row, sums[s][v], weight->rows - row);
        }
}

void PER_SET(multiply_streams)(const product *p, int64_t index) {
    switch (p->weight->format) {
    case ACCEL_FP32: multiply_streams_of(ACCEL_FP32, p, index); break;
    case ACCEL_FP16: multiply_streams_of(ACCEL_FP16, p, index); break;
    case ACCEL_BF16: multiply_streams_of(ACCEL_BF16, p, index); break;
    case ACCEL_FP8_E4M3: multiply_streams_of(ACCEL_FP8_E4M3, p, index); break;
    case ACCEL_FP8_E5M2: multiply_streams_of(ACCEL_FP8_E5M2, p, index); break;
    case ACCEL_SYM_INT4: multiply_streams_of(ACCEL_SYM_INT4, p, index); break;
    case ACCEL_ASYM_INT4: multiply_streams_of(ACCEL_ASYM_INT4, p, index); break;
    case ACCEL_NF4: multiply_streams_of(ACCEL_NF4, p, index); break;
    case ACCEL_SYM_INT8: multiply_streams_of(ACCEL_SYM_INT8, p, index); break;
    }
}

INLINE void multiply_tile_of(int64_t format, int tokens, const tile *work) {
    const int64_t fetched_bytes =
        format == WIDE_INT4 ? block_bytes(ACCEL_SYM_INT4) / WIDENING_TILES : block_bytes(format);
    vfloat sums[MAX_TILE_TOKENS][PANEL_VECTORS];
    UNROLLED (t, tokens)
        UNROLLED (v, PANEL_VECTORS) sums[t][v] = load(row_of(work->start, t) + v * LANES);
    int64_t b = 0;
    for (; is_dense(format) && b + DENSE_UNROLL <= work->blocks; b += DENSE_UNROLL) {
        prefetch_bytes(work->upcoming, b * work->upcoming_step, DENSE_UNROLL * fetched_bytes);
        UNROLLED (u, DENSE_UNROLL)
            add_dense_block(format, tokens, work->weights + (b + u) * block_bytes(format), NULL,
                            work->x, b + u, sums);
    }
    for (; b < work->blocks; b++) {
        const uint8_t *block = work->weights + b * block_bytes(format);
        prefetch_bytes(work->upcoming, b * work->upcoming_step, fetched_bytes);
        if (is_dense(format)) add_dense_block(format, tokens, block, NULL, work->x, b, sums);
        else add_integer_block(format, tokens, block, work->rounded + b * tokens, sums);
    }
    UNROLLED (t, tokens)
        UNROLLED (v, PANEL_VECTORS) store(row_of(work->out, t) + v * LANES, sums[t][v]);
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

void PER_SET(multiply_tile)(int64_t format, int64_t tokens, const tile *work) {
    switch (format) {
    case ACCEL_FP32: multiply_tile_in(ACCEL_FP32, tokens, work); break;
    case ACCEL_FP16: multiply_tile_in(ACCEL_FP16, tokens, work); break;
    case ACCEL_BF16: multiply_tile_in(ACCEL_BF16, tokens, work); break;
    case ACCEL_SYM_INT4: multiply_tile_in(ACCEL_SYM_INT4, tokens, work); break;
    case ACCEL_ASYM_INT4: multiply_tile_in(ACCEL_ASYM_INT4, tokens, work); break;
    case ACCEL_NF4: multiply_tile_in(ACCEL_NF4, tokens, work); break;
    case ACCEL_SYM_INT8: multiply_tile_in(ACCEL_SYM_INT8, tokens, work); break;
    case WIDE_INT4: multiply_tile_in(WIDE_INT4, tokens, work); break;
    }
}

INLINE void widen_from(int64_t format, const accel_weight *weight, int64_t panel, int64_t first,
                       int64_t blocks, uint8_t *to) {
    const int64_t wide = widened(format);
    const uint8_t *from = panel_at(weight, panel) + first * block_bytes(format);
    vfloat scales[PANEL_VECTORS] = {0};
    for (int64_t b = first; b < first + blocks;
         b++, from += block_bytes(format), to += block_bytes(wide)) {
        if (is_fp8(format) && (b == first || b % FP8_SCALE_COLUMNS == 0))
            find_fp8_scales(weight, panel, b, scales);
        UNROLLED (v, PANEL_VECTORS) {
            if (is_dense(format)) {
                store(to + v * LANES * FLOAT_BYTES, load_values(format, from, v, scales));
                continue;
            }
            UNROLLED (word, BLOCK_WORDS)
                store(to + word_offset(word, v * LANES), (vfloat)load_codes(format, from, word, v));
            store(to + scale_offset(wide, v * LANES), load_scales(format, from, v));
        }
    }
}

void PER_SET(widen)(const accel_weight *weight, int64_t panel, int64_t first, int64_t blocks,
                    uint8_t *to) {
    switch (weight->format) {
    case ACCEL_FP16: widen_from(ACCEL_FP16, weight, panel, first, blocks, to); break;
    case ACCEL_BF16: widen_from(ACCEL_BF16, weight, panel, first, blocks, to); break;
    case ACCEL_FP8_E4M3: widen_from(ACCEL_FP8_E4M3, weight, panel, first, blocks, to); break;
    case ACCEL_FP8_E5M2: widen_from(ACCEL_FP8_E5M2, weight, panel, first, blocks, to); break;
    case ACCEL_SYM_INT4: widen_from(ACCEL_SYM_INT4, weight, panel, first, blocks, to); break;
    }
}
