/* Packs weights into panels, and reads rows back out of them for the embedding. */
#include "panels.h"

typedef struct {
    const accel_weight *weight;
    accel_parts parts;
    bool undo;
} packing;

int64_t PER_SET(packed_bytes)(const accel_weight *weight) {
    return round_up(panel_count(weight), STREAMS) * panel_bytes(weight);
}

INLINE uint32_t swap_bits(uint32_t word, uint32_t mask, int distance) {
    const uint32_t changes = (word ^ word >> distance) & mask;
    return word ^ (changes | changes << distance);
}

/* Eight codes go between the portable order, nibbles 0 1 2 3 4 5 6 7, and 0 4 1 5 2 6 3 7. */
INLINE uint32_t reorder_nibbles(uint32_t word, bool undo) {
    const uint32_t middle_byte = 0x0000ff00, middle_nibbles = 0x00f000f0;
    return undo ? swap_bits(swap_bits(word, middle_nibbles, 4), middle_byte, 8)
                : swap_bits(swap_bits(word, middle_byte, 8), middle_nibbles, 4);
}

INLINE void transfer(uint8_t *packed, uint8_t *portable, int64_t bytes, bool undo) {
    memcpy(undo ? portable : packed, undo ? packed : portable, (size_t)bytes);
}

INLINE void transfer_codes(int64_t format, uint8_t *packed, uint8_t *portable, bool undo) {
    uint32_t word;
    memcpy(&word, undo ? packed : portable, WORD_BYTES);
    if (has_nibbles(format)) word = reorder_nibbles(word, undo);
    memcpy(undo ? portable : packed, &word, WORD_BYTES);
}

INLINE void pack_rows(int64_t format, const packing *job, int64_t panel) {
    const int64_t first = panel * PANEL_ROWS, rows = least(PANEL_ROWS, job->weight->rows - first);
    const int64_t blocks = panel_blocks(job->weight), words = code_words(format);
    const accel_parts parts = job->parts;
    const bool undo = job->undo;
    uint8_t *block = panel_at(job->weight, panel);
    for (int64_t b = 0; b < blocks; b++, block += block_bytes(format)) {
        for (int64_t row = 0; row < rows; row++) {
            const int64_t index = (first + row) * blocks + b, bytes = value_bytes(format);
            if (is_dense(format)) {
                transfer(block + row * bytes, parts.codes + index * bytes, bytes, undo);
                continue;
            }
            for (int64_t w = 0; w < words; w++)
                transfer_codes(format, block + word_offset(w, row),
                               parts.codes + (index * words + w) * WORD_BYTES, undo);
            const int64_t at = index * SCALE_BYTES;
            transfer(block + scale_offset(format, row), parts.scales + at, SCALE_BYTES, undo);
            if (format == ACCEL_ASYM_INT4)
                transfer(block + minimum_offset(row), parts.minimums + at, SCALE_BYTES, undo);
        }
    }
}

static void pack_panel(const void *job, int64_t panel, int64_t thread) {
    switch (((const packing *)job)->weight->format) {
    case ACCEL_FP32: pack_rows(ACCEL_FP32, job, panel); break;
    case ACCEL_FP16:
    case ACCEL_BF16: pack_rows(ACCEL_FP16, job, panel); break;
    case ACCEL_FP8_E4M3:
    case ACCEL_FP8_E5M2: pack_rows(ACCEL_FP8_E4M3, job, panel); break;
    case ACCEL_SYM_INT4:
    case ACCEL_NF4: pack_rows(ACCEL_SYM_INT4, job, panel); break;
    case ACCEL_ASYM_INT4: pack_rows(ACCEL_ASYM_INT4, job, panel); break;
    case ACCEL_SYM_INT8: pack_rows(ACCEL_SYM_INT8, job, panel); break;
    }
}

void PER_SET(pack)(const accel_weight *weight, const accel_parts *parts, bool undo) {
    pool_for_each(panel_count(weight), pack_panel, &(packing){weight, *parts, undo});
}

static float level(int64_t format, int8_t code) {
    static const float nf4_levels[] = {NF4_LEVELS(+)};
    if (format == ACCEL_NF4) return nf4_levels[code];
    return (float)(format == ACCEL_SYM_INT4 ? code - INT4_OFFSET : code);
}

static void embed_token(const void *job, int64_t token, int64_t thread) {
    const accel_embedding *op = job;
    const accel_weight *weight = op->weight;
    const int64_t format = weight->format, id = op->token_ids[token], panel = id / PANEL_ROWS;
    const int vector = (int)(id % PANEL_ROWS / LANES), lane = (int)(id % LANES);
    const uint8_t *block = panel_at(weight, panel);
    const float factor = (float)op->scale;
    float *out = row_of(op->out, token);
    vfloat fp8_scales[PANEL_VECTORS] = {0};
    for (int64_t b = 0; b < panel_blocks(weight); b++, block += block_bytes(format)) {
        if (is_fp8(format) && b % FP8_SCALE_COLUMNS == 0)
            find_fp8_scales(weight, panel, b, fp8_scales);
        if (is_dense(format)) {
            *out++ = load_values(format, block, vector, fp8_scales)[lane] * factor;
            continue;
        }
        const float scale = load_scales(format, block, vector)[lane];
        const float minimum = format == ACCEL_ASYM_INT4 ? load_minimums(block, vector)[lane] : 0;
        for (int word = 0; word < BLOCK_WORDS; word++) {
            const int32_t codes = load_codes(format, block, word, vector)[lane];
            for (int byte = 0; byte < WORD_BYTES; byte++)
                *out++ = (level(format, (int8_t)(codes >> 8 * byte)) * scale + minimum) * factor;
        }
    }
}

accel_status PER_SET(embedding)(const accel_call *call) {
    const accel_embedding *op = &call->embedding;
    for (int64_t token = 0; token < op->tokens; token++)
        if (op->token_ids[token] < 0 || op->token_ids[token] >= op->weight->rows)
            return ACCEL_BAD_TOKEN;
    for_each_row(op->tokens, op->weight->columns, embed_token, op);
    return ACCEL_OK;
}
