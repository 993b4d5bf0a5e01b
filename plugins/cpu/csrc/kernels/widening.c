/* Unpacks a slice of a panel once, for all the tiles that will pass over it. */
#include "tiles.h"

INLINE void widen_dense(int64_t format, const tile *slice, uint8_t *to) {
    const uint8_t *from = slice->panel + slice->first * block_bytes(format);
    const int columns = (int)block_columns(format);
    for (int64_t i = 0; i < slice->blocks; i++, from += block_bytes(format)) {
        prefetch_bytes(slice->upcoming, i * slice->upcoming_step, block_bytes(format));
        UNROLLED (column, columns)
            UNROLLED (v, PANEL_VECTORS) {
                store(to, load_values(format, from, column, v));
                to += sizeof(vfloat);
            }
    }
}

INLINE void widen_integers(int64_t format, const tile *slice, uint8_t *to) {
    const int64_t wide = widened(format), step = slice->upcoming_step;
    const tile from = *slice;
    for (int64_t i = 0; i < from.blocks; i++, to += block_bytes(wide)) {
        const block_place at = place_of(format, from.panel, from.first + i);
        fetch_lines(from.upcoming, i * step, step);
        UNROLLED (v, PANEL_VECTORS) {
            const int row = v * LANES;
            vint codes[BLOCK_QUADS];
            UNROLLED (quad, BLOCK_QUADS) codes[quad] = load_codes(format, at.block, quad, v);
            UNROLLED (quad, BLOCK_QUADS) store(to + word_offset(quad, row), (vfloat)codes[quad]);
            UNROLLED (group, block_groups(format)) {
                const vfloat scales = load_scales(format, at, group, v);
                store(to + scale_offset(wide, group, row), scales);
                if (is_shifted(format))
                    store(to + minimum_offset(wide, group, row),
                          load_middles(format, at, group, v, scales));
            }
        }
    }
}

void PER_SET(widen)(int64_t stored, const tile *slice, uint8_t *to) {
#define DENSE(format)                                                                              \
    case format:                                                                                   \
        widen_dense(format, slice, to);                                                            \
        break;
#define INTEGERS(format)                                                                           \
    case format:                                                                                   \
        if (widened(format) != format) widen_integers(format, slice, to);                          \
        break;
    switch (stored) {
        DENSE(ACCEL_FP16)
        DENSE(ACCEL_BF16)
        DENSE(BF16_PAIRS)
        DENSE(ACCEL_FP8_E4M3)
        DENSE(ACCEL_FP8_E5M2)
        INTEGER_FORMATS(INTEGERS)
    }
#undef DENSE
#undef INTEGERS
}
