/* Packs weights into panels, and reads rows back out of them for the embedding. */
#include "panels.h"

typedef struct {
    const accel_weight *weight;
    const uint8_t *codes, *scales;
} packing;

int64_t PER_SET(packed_bytes)(const accel_weight *weight) {
    return round_up(panel_count(weight), STREAMS) * panel_bytes(weight);
}

/* Eight codes from the portable order, nibbles 0 1 2 3 4 5 6 7, to 0 4 1 5 2 6 3 7. */
INLINE uint32_t interleave_nibbles(uint32_t word) {
    uint32_t swap = (word ^ word >> 8) & 0x0000ff00;
    word ^= swap | swap << 8;
    swap = (word ^ word >> 4) & 0x00f000f0;
    return word ^ (swap | swap << 4);
}

INLINE void pack_rows(int64_t format, const packing *job, int64_t panel) {
    const int64_t first = panel * PANEL_ROWS, rows = least(PANEL_ROWS, job->weight->rows - first);
    const int64_t blocks = panel_blocks(job->weight);
    const uint8_t *codes = job->codes, *scales = job->scales;
    uint8_t *block = panel_at(job->weight, panel);
    for (int64_t b = 0; b < blocks; b++, block += block_bytes(format)) {
        for (int64_t row = 0; row < rows; row++) {
            const int64_t source = (first + row) * blocks + b;
            if (is_dense(format)) {
                const int64_t bytes = value_bytes(format);
                memcpy(block + row * bytes, codes + source * bytes, (size_t)bytes);
                continue;
            }
            for (int64_t w = 0; w < code_words(format); w++) {
                uint32_t word;
                memcpy(&word, codes + (source * code_words(format) + w) * WORD_BYTES, WORD_BYTES);
                if (format == ACCEL_SYM_INT4) word = interleave_nibbles(word);
                memcpy(block + word_offset(w, row), &word, WORD_BYTES);
            }
            memcpy(block + scale_offset(format, row), scales + source * SCALE_BYTES, SCALE_BYTES);
        }
    }
}

static void pack_panel(const void *job, int64_t panel, int64_t thread) {
    switch (((const packing *)job)->weight->format) {
    case ACCEL_FP32: pack_rows(ACCEL_FP32, job, panel); break;
    case ACCEL_FP16:
    case ACCEL_BF16: pack_rows(ACCEL_FP16, job, panel); break;
    case ACCEL_SYM_INT4: pack_rows(ACCEL_SYM_INT4, job, panel); break;
    case ACCEL_SYM_INT8: pack_rows(ACCEL_SYM_INT8, job, panel); break;
    }
}

void PER_SET(pack)(const accel_weight *weight, const void *codes, const void *scales) {
    pool_for_each(panel_count(weight), pack_panel, &(packing){weight, codes, scales});
}

static void embed_token(const void *job, int64_t token, int64_t thread) {
    const accel_embedding *op = job;
    const int64_t format = op->weight.format, id = op->token_ids[token];
    const int vector = (int)(id % PANEL_ROWS / LANES), lane = (int)(id % LANES);
    const uint8_t *block = panel_at(&op->weight, id / PANEL_ROWS);
    const int offset = format == ACCEL_SYM_INT4 ? INT4_OFFSET : 0;
    float *out = row_of(op->out, token);
    for (int64_t b = 0; b < panel_blocks(&op->weight); b++, block += block_bytes(format)) {
        if (is_dense(format)) {
            *out++ = load_values(format, block, vector)[lane];
            continue;
        }
        const float scale = load_scales(format, block, vector)[lane];
        for (int word = 0; word < BLOCK_WORDS; word++) {
            const int32_t codes = load_codes(format, block, word, vector)[lane];
            for (int byte = 0; byte < WORD_BYTES; byte++)
                *out++ = (float)((int8_t)(codes >> 8 * byte) - offset) * scale;
        }
    }
}

accel_status PER_SET(embedding)(const accel_call *call) {
    const accel_embedding *op = &call->embedding;
    for (int64_t token = 0; token < op->tokens; token++)
        if (op->token_ids[token] < 0 || op->token_ids[token] >= op->weight.rows)
            return ACCEL_BAD_TOKEN;
    for_each_row(op->tokens, op->weight.columns, embed_token, op);
    return ACCEL_OK;
}
