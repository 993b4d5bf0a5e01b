// The state of a launch, and what every instruction needs to read and write registers.
#pragma once

#include <math.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

enum {
    LANES = 32,
    MOST_GROUPS = 8,
    FAULT_BYTES = 256,
    // The unit of asynchronous copies, and of the rows that tensor cores read.
    CHUNK_BYTES = 16,
    // Bytes of all ones are NaN in every floating-point type.
    POISON = 0xff,
};
#define ALL_LANES UINT32_MAX

// The suffixes of an opcode that change what it does. program.py reads their names from here.
// clang-format off
#define MODIFIERS(X) \
    X(ftz) X(sat) X(NaN) X(wide) X(hi) X(wrap) X(l) X(trans) X(global) X(param) X(rzi) X(rni) \
    X(rmi) X(rpi) X(bfly) X(up) X(down) X(add) X(min) X(max) X(and) X(or) X(xor) X(all) X(any)
// clang-format on
#define AS_ENUM(name) MODIFIER_##name,
enum { MODIFIERS(AS_ENUM) };
#define HAS(name) (in->modifiers >> MODIFIER_##name & 1)

typedef uint64_t Register[LANES];

typedef struct {
    // 's', 'u', 'f', or 'b' for bfloat16. Predicates and plain bits are unsigned.
    int32_t kind;
    int32_t bits;
    // 2 where a register holds a pair of values.
    int32_t count;
} Type;

typedef enum { PLAIN, WARP_WIDE, BARRIER, BRANCH, EXIT } Control;
// How two values compare.
enum { LESS = 1, EQUAL = 2, GREATER = 4, UNORDERED = 8 };

typedef struct Warp Warp;
typedef struct Instruction Instruction;

struct Instruction {
    void (*run)(Warp *, const Instruction *);
    // Register numbers. Constants have registers too.
    const int32_t *operands;
    // Where each of the comma-separated groups of operands starts, and where the last ends.
    int32_t starts[MOST_GROUPS + 1];
    int32_t control, modifiers;
    // For a comparison, the outcomes that make it true.
    int32_t outcomes;
    // Its first type and its last, which differ in a conversion or a matrix product.
    Type type, source;
    // The predicate's register or -1, and the value for which the instruction runs.
    int32_t guard, guard_value;
    int32_t target, line;
};

typedef struct {
    uint64_t start, end;
} Span;

typedef struct {
    const Instruction *code;
    // What each register starts as.
    const uint64_t *initial;
    const uint64_t *parameters;
    const Span *tensors;
    int32_t register_count, tensor_count, warps, shared_bytes, grid[3], ignores_barriers;
    uint64_t seed;
    int32_t fault_line;
    char fault[FAULT_BYTES];
} Launch;

// Asynchronous work, oldest first: a copy to shared memory, or a wgmma's read of one chunk.
typedef struct {
    uint32_t address, size, group;
    uint8_t data[CHUNK_BYTES];
} Transfer;

typedef struct {
    Transfer *items;
    uint32_t count, capacity, open_group;
} Queue;

struct Warp {
    Launch *launch;
    Register *registers;
    int index;
    // The lanes that have not exited, and those that run the current instruction.
    uint32_t live, active;
    // Lanes move together, from `next`, unless they have diverged and each has its own.
    bool diverged;
    int32_t next, lane_next[LANES];
    uint8_t *shared;
    // For each chunk of shared memory, the wgmma reads that have not been waited for.
    uint32_t *readers;
    Queue copies, reads;
};

void fault(Warp *warp, const Instruction *in, const char *format, ...);
uint8_t *shared_memory(Warp *warp, const Instruction *in, uint32_t address, int size, bool writes);
Transfer *enqueue(Queue *queue);
// How many transfers end when all but the `newest` groups are waited for.
uint32_t finished(const Queue *queue, uint32_t newest);
void dequeue(Queue *queue, uint32_t count);

#define OP(name) void op_##name(Warp *warp, const Instruction *in)
#define OPERAND(group, index) (warp->registers[in->operands[in->starts[group] + (index)]])
#define GROUP_SIZE(group) (in->starts[(group) + 1] - in->starts[group])
#define EACH_LANE for (int lane = 0; lane < LANES; lane++)
#define EACH_ACTIVE_LANE EACH_LANE if (warp->active >> lane & 1)

static inline uint64_t low_bits(int count) { return count >= 64 ? ~0ULL : (1ULL << count) - 1; }

static inline bool is_float(Type type) { return type.kind == 'f' || type.kind == 'b'; }

static inline void write_register(const Warp *warp, Register target, const Register values) {
    if (warp->active == ALL_LANES) {
        memcpy(target, values, sizeof(Register));
    } else {
        EACH_ACTIVE_LANE target[lane] = values[lane];
    }
}

// A register's bits above its type's are arbitrary, so every read extends them anew.
static inline void read_integers(const Register source, Type type, int part, int64_t out[LANES]) {
    int up = 64 - type.bits * (part + 1), down = 64 - type.bits;
    if (type.kind == 's') {
        EACH_LANE out[lane] = (int64_t)(source[lane] << up) >> down;
    } else {
        EACH_LANE out[lane] = source[lane] << up >> down;
    }
}

static inline float float_of(uint32_t bits) {
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static inline uint32_t bits_of(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

static inline float widened(uint16_t bits, int kind) {
    if (kind == 'b') return float_of((uint32_t)bits << 16);
    _Float16 value;
    memcpy(&value, &bits, sizeof value);
    return value;
}
