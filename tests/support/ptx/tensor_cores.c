// Matrix instructions on 16-bit values, with float32 sums.
//
// All of them spread 8 x 8 tiles over a warp alike: lane `l` holds row `l / 4`, in the two columns
// from `l % 4 * 2` on.
#include "machine.h"

enum { TILE = 8, ROWS = 16, DEPTH = 16, MOST_COLUMNS = 256, WARPGROUP = 4 };

#define OWN_ROW (lane / 4)
#define OWN_COLUMN (lane % 4 * 2)

// `[depth][rows]` or `[depth][columns]`.
typedef float Factor[DEPTH][MOST_COLUMNS];

// Each of the first lanes gives the address of one row of a tile.
static void move_tiles(Warp *warp, const Instruction *in, int tiles, int addresses, bool stores) {
    uint16_t *rows[LANES];
    for (int lane = 0; lane < GROUP_SIZE(tiles) * TILE; lane++) {
        uint32_t address = OPERAND(addresses, 0)[lane] + OPERAND(addresses, 1)[lane];
        rows[lane] = (uint16_t *)shared_memory(warp, in, address, CHUNK_BYTES, stores);
    }
    for (int tile = 0; tile < GROUP_SIZE(tiles); tile++) {
        uint16_t **own = rows + tile * TILE;
        uint64_t *pairs = OPERAND(tiles, tile);
        EACH_LANE {
            uint16_t *low = HAS(trans) ? own[OWN_COLUMN] + OWN_ROW : own[OWN_ROW] + OWN_COLUMN;
            uint16_t *high = HAS(trans) ? own[OWN_COLUMN + 1] + OWN_ROW : low + 1;
            if (stores) {
                *low = pairs[lane];
                *high = pairs[lane] >> 16;
            } else {
                pairs[lane] = *low | (uint32_t)*high << 16;
            }
        }
    }
}

OP(ldmatrix) { move_tiles(warp, in, 0, 1, false); }
OP(stmatrix) { move_tiles(warp, in, 1, 0, true); }

// A factor's tiles are listed down its `height` rows first, and then along the depth.
static void from_registers(Warp *warp, const Instruction *in, int group, int height, Factor out) {
    for (int tile = 0; tile < GROUP_SIZE(group); tile++) {
        int row = tile * TILE % height, depth = tile * TILE / height * TILE;
        const uint64_t *pairs = OPERAND(group, tile);
        EACH_LANE for (int half = 0; half < 2; half++) {
            float value = widened(pairs[lane] >> 16 * half, in->source.kind);
            out[depth + OWN_COLUMN + half][row + OWN_ROW] = value;
        }
    }
}

// A wgmma's descriptor gives a factor's start, two strides and the width of its swizzle.
static void from_shared(Warp *warp, const Instruction *in, uint64_t descriptor, int first_row,
                        int height, bool transposed, Factor out) {
    enum { FIELD = 0x3fff, SWIZZLE_SHIFT = 7 };
    uint32_t start = (descriptor & FIELD) * CHUNK_BYTES, swizzle = descriptor >> 62;
    uint32_t leading = (descriptor >> 16 & FIELD) * CHUNK_BYTES;
    uint32_t stride = (descriptor >> 32 & FIELD) * CHUNK_BYTES;
    // The chunks in a line. Eight lines make the pattern that repeats.
    uint32_t chunks = swizzle ? 16 >> swizzle : 1;
    int lines = transposed ? DEPTH : height, line_chunks = (transposed ? height : DEPTH) / TILE;
    for (int line = 0; line < lines; line++) {
        for (int chunk = 0; chunk < line_chunks; chunk++) {
            int y = line + (transposed ? 0 : first_row);
            int x = chunk + (transposed ? first_row / TILE : 0);
            bool swapped = transposed && !swizzle;
            uint32_t address = start + (y % TILE * chunks + x % chunks) * CHUNK_BYTES +
                               y / TILE * (swapped ? leading : stride) +
                               x / chunks * (swapped ? stride : leading);
            address ^= (address >> SWIZZLE_SHIFT) % chunks * CHUNK_BYTES;
            const uint16_t *values = (void *)shared_memory(warp, in, address, CHUNK_BYTES, false);
            if (warp->launch->fault[0]) return;
            enqueue(&warp->reads)->address = address;
            warp->readers[address / CHUNK_BYTES]++;
            for (int index = 0; index < TILE; index++) {
                int along = chunk * TILE + index;
                float *cell = transposed ? &out[line][along] : &out[along][line];
                *cell = widened(values[index], in->source.kind);
            }
        }
    }
}

// Writes `left @ right`, plus the registers of group `addend` unless that is -1.
static void multiply(Warp *warp, const Instruction *in, Factor left, Factor right, int depth,
                     int addend) {
    // Four registers hold eight columns: two of the upper tile, then two of the lower.
    for (int first = 0; first < GROUP_SIZE(0); first += 4) {
        float sums[TILE][ROWS] = {0};
        for (int column = 0; column < TILE; column++) {
            for (int step = 0; step < depth; step++) {
                float factor = right[step][2 * first + column];
#pragma omp simd
                for (int row = 0; row < ROWS; row++) sums[column][row] += left[step][row] * factor;
            }
        }
        for (int index = 0; index < 4; index++) {
            uint64_t *out = OPERAND(0, first + index);
            const uint64_t *before = addend < 0 ? NULL : OPERAND(addend, first + index);
            EACH_LANE {
                float sum = sums[OWN_COLUMN + index % 2][OWN_ROW + index / 2 * TILE];
                out[lane] = bits_of(before ? sum + float_of(before[lane]) : sum);
            }
        }
    }
}

static bool is_implemented(Warp *warp, const Instruction *in) {
    bool known = in->type.bits == 32 && is_float(in->source) && in->source.bits == 16;
    if (!known) fault(warp, in, "products of these types are not implemented");
    return known;
}

OP(mma) {
    if (!is_implemented(warp, in)) return;
    Factor left, right;
    from_registers(warp, in, 1, ROWS, left);
    from_registers(warp, in, 2, TILE, right);
    multiply(warp, in, left, right, GROUP_SIZE(2) * TILE, 3);
}

// The operands are: sums, left, right, whether to add, two signs, and whether each factor that is
// in shared memory is transposed. Each warp of the group computes 16 of the 64 rows.
OP(wgmma_mma_async) {
    if (!is_implemented(warp, in)) return;
    Factor left, right;
    int transposes = 6;
    if (GROUP_SIZE(1) > 1) {
        from_registers(warp, in, 1, ROWS, left);
    } else {
        int first_row = warp->index % WARPGROUP * ROWS;
        from_shared(warp, in, OPERAND(1, 0)[0], first_row, ROWS, OPERAND(transposes++, 0)[0], left);
    }
    from_shared(warp, in, OPERAND(2, 0)[0], 0, 2 * GROUP_SIZE(0), OPERAND(transposes, 0)[0], right);
    multiply(warp, in, left, right, DEPTH, OPERAND(3, 0)[0] & 1 ? 0 : -1);
}

OP(wgmma_fence) {}
OP(wgmma_commit_group) { warp->reads.open_group++; }

OP(wgmma_wait_group) {
    uint32_t count = finished(&warp->reads, OPERAND(0, 0)[0]);
    for (uint32_t index = 0; index < count; index++) {
        warp->readers[warp->reads.items[index].address / CHUNK_BYTES]--;
    }
    dequeue(&warp->reads, count);
}
