/* Reads rows back out of panels. */
#include "panels.h"

static void read_dense_row(const accel_weight *weight, int64_t panel, int vector, int lane,
                           float *out) {
    const int64_t format = form_of(weight), blocks = panel_blocks(weight);
    const uint8_t *block = panel_at(weight, panel);
    vfloat scales[PANEL_VECTORS] = {splat(1), splat(1)};
    for (int64_t b = 0; b < blocks; b++, block += block_bytes(format)) {
        if (is_fp8(format) && b % FP8_SCALE_COLUMNS == 0) find_fp8_scales(weight, panel, b, scales);
        for (int column = 0; column < block_columns(format); column++)
            *out++ = load_values(format, block, column, vector)[lane] * scales[vector][lane];
    }
}

static void read_integer_row(const accel_weight *weight, int64_t panel, int vector, int lane,
                             float *out) {
    static const float nf4_levels[] = {EACH_NF4_LEVEL(+)};
    const int64_t format = weight->format, blocks = panel_blocks(weight);
    const int groups = block_groups(format), quads = BLOCK_QUADS / groups;
    const int centre = is_shifted(format) ? 0 : ENCODINGS[format].centre;
    const uint8_t *start = panel_at(weight, panel);
    for (int64_t b = 0; b < blocks; b++) {
        const block_place at = place_of(format, start, b);
        for (int group = 0; group < groups; group++) {
            const vfloat scales = load_scales(format, at, group, vector);
            const float minimum =
                is_shifted(format) ? load_minimums(format, at, group, vector, scales)[lane] : 0;
            for (int quad = group * quads; quad < (group + 1) * quads; quad++) {
                const int32_t codes = load_codes(format, at.block, quad, vector)[lane];
                for (int byte = 0; byte < WORD_BYTES; byte++) {
                    const int8_t code = (int8_t)(codes >> BYTE_BITS * byte);
                    const float level =
                        format == ACCEL_NF4 ? nf4_levels[code] : (float)(code - centre);
                    *out++ = level * scales[lane] + minimum;
                }
            }
        }
    }
}

static void embed_token(const void *job, int64_t token, int64_t thread) {
    const accel_embedding *op = job;
    const int64_t id = op->token_ids[token];
    float *out = row_of(op->out, token);
    (is_dense(op->weight->format) ? read_dense_row : read_integer_row)(
        op->weight, id / PANEL_ROWS, (int)(id % PANEL_ROWS / LANES), (int)(id % LANES), out);
    for (int64_t column = 0; column < op->weight->columns; column++)
        out[column] *= (float)op->scale;
}

accel_status PER_SET(embedding)(const accel_call *call) {
    const accel_embedding *op = &call->embedding;
    for (int64_t token = 0; token < op->tokens; token++)
        if (op->token_ids[token] < 0 || op->token_ids[token] >= op->weight->rows)
            return ACCEL_BAD_TOKEN;
    for_each_row(op->tokens, op->weight->columns, embed_token, op);
    return ACCEL_OK;
}
