/* Packs portable parts into panels and back, and shares out the packing of a file's rows. */
#include <stdatomic.h>

#include "panels.h"

typedef struct {
    const accel_weight *weight;
    accel_parts parts;
    bool undo;
} packing;

int64_t PER_SET(packed_bytes)(const accel_weight *weight) {
    return round_up(panel_count(weight), STREAMS) * panel_bytes(weight);
}

/* Copies one field for some rows: side by side in the panel, and `stride` apart in the part. */
INLINE void transfer_of(int bytes, uint8_t *packed, uint8_t *part, int64_t stride, int64_t rows,
                        bool undo) {
    for (int64_t row = 0; row < rows; row++, packed += bytes, part += stride)
        memcpy(undo ? part : packed, undo ? packed : part, (size_t)bytes);
}

/* Field `index` of the `count` that each row of a part has, for the rows of a panel. */
static void transfer(const packing *job, int64_t panel, uint8_t *packed, uint8_t *part, int bytes,
                     int64_t index, int64_t count) {
    const int64_t first = panel * PANEL_ROWS, rows = least(PANEL_ROWS, job->weight->rows - first);
    part += (first * count + index) * bytes;
    if (bytes == 1) transfer_of(1, packed, part, count, rows, job->undo);
    else if (bytes == 2) transfer_of(2, packed, part, count * 2, rows, job->undo);
    else transfer_of(4, packed, part, count * 4, rows, job->undo);
}

/* A word's fields go between the order of their columns and that of encodings.h. */
INLINE vbits reordered(int bits, vbits words, bool undo) {
    vbits moved = {0};
    UNROLLED (quad, BYTE_BITS / bits)
        UNROLLED (byte, WORD_BYTES) {
            const int portable = (quad * WORD_BYTES + byte) * bits;
            const int packed = byte * BYTE_BITS + quad * bits;
            moved |= (words >> (undo ? packed : portable) & ((1u << bits) - 1))
                     << (undo ? portable : packed);
        }
    return moved;
}

static void reorder(int bits, const uint8_t *from, uint8_t *to, bool undo) {
    UNROLLED (v, PANEL_VECTORS) {
        vbits words = (vbits)load(from + word_offset(0, v * LANES));
        if (bits == 4) words = undo ? reordered(4, words, true) : reordered(4, words, false);
        else if (bits == 2) words = reordered(2, words, undo);
        else if (bits == 1) words = reordered(1, words, undo);
        store(to + word_offset(0, v * LANES), (vfloat)words);
    }
}

static void transfer_plane(const packing *job, int64_t panel, uint8_t *plane, uint8_t *part,
                           int bits, int64_t block, int64_t blocks) {
    uint8_t restored[PANEL_ROWS * WORD_BYTES];
    for (int w = 0; w < bits; w++) {
        uint8_t *words = plane + word_offset(w, 0);
        if (job->undo) reorder(bits, words, restored, true);
        transfer(job, panel, job->undo ? restored : words, part, WORD_BYTES, block * bits + w,
                 blocks * bits);
        if (!job->undo) reorder(bits, words, words, false);
    }
}

static void transfer_header(const packing *job, int64_t panel, uint8_t *header, int64_t span,
                            int64_t spans) {
    const int64_t format = job->weight->format;
    const encoding *e = &ENCODINGS[format];
    const accel_parts *parts = &job->parts;
    uint8_t *scales = e->span_blocks == WHOLE_ROW ? parts->row_scales
                      : e->inner == NO_SCALE      ? parts->scales
                                                  : parts->super_scales;
    uint8_t *shifts = header + outer_shift_offset(format, 0);
    transfer(job, panel, header, scales, scale_bytes(e->outer), span, spans);
    if (e->zeros) transfer(job, panel, shifts, parts->zeros, 1, span, spans);
    if (e->minimums) transfer(job, panel, shifts, parts->super_minimums, FP16_BYTES, span, spans);
}

static void pack_integer_panel(const void *data, int64_t panel, int64_t thread) {
    const packing *job = data;
    const int64_t format = job->weight->format, blocks = panel_blocks(job->weight);
    const encoding *e = &ENCODINGS[format];
    const int fields = e->inner == NO_SCALE ? 0 : scale_fields(format),
              bytes = scale_bytes(e->inner);
    const uint8_t *start = panel_at(job->weight, panel);
    for (int64_t b = 0; b < blocks; b++) {
        const block_place at = place_of(format, start, b);
        if (e->outer != NO_SCALE && at.block == at.header + header_bytes(format))
            transfer_header(job, panel, at.header, span_of(format, b),
                            span_of(format, blocks - 1) + 1);
        transfer_plane(job, panel, at.block, job->parts.codes, e->low_bits, b, blocks);
        transfer_plane(job, panel, at.block + word_offset(e->low_bits, 0), job->parts.high_codes,
                       e->high_bits, b, blocks);
        for (int f = 0; f < fields; f++) {
            transfer(job, panel, at.block + scale_offset(format, f, 0), job->parts.scales, bytes,
                     b * fields + f, blocks * fields);
            if (e->minimums)
                transfer(job, panel, at.block + minimum_offset(format, f, 0), job->parts.minimums,
                         bytes, b * fields + f, blocks * fields);
        }
    }
}

/* An fp8 block goes between the order of its rows and that of panels.h. */
static void interleave(const uint8_t *from, uint8_t *to, bool undo) {
    for (int row = 0; row < PANEL_ROWS; row++) {
        const int place = row % LANES * PANEL_VECTORS + row / LANES;
        to[undo ? row : place] = from[undo ? place : row];
    }
}

static void pack_dense_panel(const void *data, int64_t panel, int64_t thread) {
    const packing *job = data;
    const int64_t blocks = panel_blocks(job->weight), bytes = block_bytes(form_of(job->weight));
    uint8_t *block = panel_at(job->weight, panel);
    const bool fp8 = is_fp8(job->weight->format);
    uint8_t in_order[PANEL_ROWS] = {0};
    for (int64_t b = 0; b < blocks; b++, block += bytes) {
        if (fp8 && job->undo) interleave(block, in_order, true);
        transfer(job, panel, fp8 ? in_order : block, job->parts.codes, (int)(bytes / PANEL_ROWS), b,
                 blocks);
        if (fp8 && !job->undo) interleave(in_order, block, false);
    }
}

void PER_SET(pack)(const accel_weight *weight, const accel_parts *parts, bool undo) {
    pool_for_each(panel_count(weight),
                  is_dense(weight->format) ? pack_dense_panel : pack_integer_panel,
                  &(packing){weight, *parts, undo});
}

typedef struct {
    const accel_weight *weight;
    const accel_source *source;
    atomic_bool *held;
} reading;

static void read_panel(const void *data, int64_t panel, int64_t thread) {
    const reading *job = data;
    const accel_weight *weight = job->weight;
    const int64_t type = job->source->format;
    for (int v = 0; v < PANEL_VECTORS; v++) {
        /* The last row fills up the last panel. */
        const uint8_t *rows[LANES];
        for (int lane = 0; lane < LANES; lane++)
            rows[lane] =
                job->source->rows[least(panel * PANEL_ROWS + v * LANES + lane, weight->rows - 1)];
        uint8_t *to = panel_at(weight, panel);
        const bool held = is_dense(type) ? PER_SET(pack_floats)(weight, type, rows, to, v)
                                         : PER_SET(pack_ggml)(weight, rows, to, v);
        if (!held) *job->held = false;
    }
}

bool PER_SET(pack_source)(const accel_weight *weight, const accel_source *source) {
    atomic_bool held = true;
    pool_for_each(panel_count(weight), read_panel, &(reading){weight, source, &held});
    return held;
}
