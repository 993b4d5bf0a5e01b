// Instructions that work on each lane's own registers.
#include <float.h>

#include "machine.h"

// The NaN that a card's arithmetic returns.
enum { NAN_32 = 0x7fffffff, NAN_16 = 0x7fff };

static void flush_subnormals(float values[LANES]) {
    EACH_LANE if (fabsf(values[lane]) < FLT_MIN) values[lane] = copysignf(0, values[lane]);
}

static void read_floats(const Register source, Type type, int part, float out[LANES]) {
    int shift = part * type.bits;
    if (type.bits == 32) {
        EACH_LANE out[lane] = float_of(source[lane] >> shift);
    } else {
        EACH_LANE out[lane] = widened(source[lane] >> shift, type.kind);
    }
}

static uint16_t to_bfloat16(float value) {
    uint32_t bits = bits_of(value);
    return value != value ? NAN_16 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

static uint16_t to_float16(float value) {
    _Float16 narrow = value;
    uint16_t bits;
    memcpy(&bits, &narrow, sizeof bits);
    return value != value ? NAN_16 : bits;
}

// Rounds to the instruction's type, into one part of a result that starts as zeros.
static void pack_floats(const Instruction *in, float values[LANES], int part, Register result) {
    int shift = part * in->type.bits;
    if (HAS(sat)) EACH_LANE values[lane] = fminf(fmaxf(values[lane], 0), 1);
    if (HAS(ftz)) flush_subnormals(values);
    if (in->type.bits == 32) {
        EACH_LANE {
            uint32_t bits = values[lane] != values[lane] ? NAN_32 : bits_of(values[lane]);
            result[lane] |= (uint64_t)bits << shift;
        }
    } else if (in->type.kind == 'b') {
        EACH_LANE result[lane] |= (uint64_t)to_bfloat16(values[lane]) << shift;
    } else {
        EACH_LANE result[lane] |= (uint64_t)to_float16(values[lane]) << shift;
    }
}

static void float_input(Warp *warp, const Instruction *in, int group, int part, float out[LANES]) {
    // Blackwell's add, sub and fma may take 16-bit inputs, but for the last, which is float32.
    bool is_addend = group > 1 && !GROUP_SIZE(group + 1) && in->type.bits > in->source.bits;
    read_floats(OPERAND(group, 0), is_addend ? in->type : in->source, part, out);
    if (HAS(ftz)) flush_subnormals(out);
}

// In these two, `expression` gives a lane's result from the first `inputs` of a, b and c.
#define ON_FLOATS(inputs, expression)                                                              \
    do {                                                                                           \
        Register result = {0};                                                                     \
        if (GROUP_SIZE(inputs + 1)) fault(warp, in, "more operands than the executor knows");      \
        for (int part = 0; part < in->type.count; part++) {                                        \
            float given[3][LANES], values[LANES];                                                  \
            for (int n = 0; n < inputs; n++) float_input(warp, in, n + 1, part, given[n]);         \
            EACH_LANE {                                                                            \
                float a = given[0][lane], b = given[1 % inputs][lane], c = given[2 % inputs][lane];\
                values[lane] = (expression);                                                       \
            }                                                                                      \
            pack_floats(in, values, part, result);                                                 \
        }                                                                                          \
        write_register(warp, OPERAND(0, 0), result);                                               \
    } while (0)

#define ON_INTEGERS(inputs, expression)                                                            \
    do {                                                                                           \
        Register result = {0};                                                                     \
        uint64_t kept = in->type.count > 1 ? low_bits(in->type.bits) : ~0ULL;                      \
        for (int part = 0; part < in->type.count; part++) {                                        \
            int64_t given[3][LANES];                                                               \
            for (int n = 0; n < inputs; n++)                                                       \
                read_integers(OPERAND(n + 1, 0), in->source, part, given[n]);                      \
            EACH_LANE {                                                                            \
                int64_t a = given[0][lane], b = given[1 % inputs][lane];                           \
                int64_t c = given[2 % inputs][lane];                                               \
                result[lane] |= ((uint64_t)(expression) & kept) << part * in->type.bits;           \
            }                                                                                      \
        }                                                                                          \
        write_register(warp, OPERAND(0, 0), result);                                               \
    } while (0)

#define FLOAT_OP(name, inputs, expression)                                                         \
    OP(name) { ON_FLOATS(inputs, expression); }
#define INTEGER_OP(name, inputs, expression)                                                       \
    OP(name) { ON_INTEGERS(inputs, expression); }
#define EITHER_OP(name, inputs, on_floats, on_integers)                                            \
    OP(name) {                                                                                     \
        if (is_float(in->type))                                                                    \
            ON_FLOATS(inputs, on_floats);                                                          \
        else                                                                                       \
            ON_INTEGERS(inputs, on_integers);                                                      \
    }

#define IS_SIGNED (in->source.kind == 's')
#define BELOW(a, b) (IS_SIGNED ? (a) < (b) : (uint64_t)(a) < (uint64_t)(b))
// An operand that is 32 bits wide whatever the instruction's type.
#define WORD(group) ((uint32_t)OPERAND(group, 0)[lane])

static int64_t product(const Instruction *in, int64_t a, int64_t b) {
    if (!HAS(hi)) return a * b;
    if (IS_SIGNED) return (__int128)a * b >> in->type.bits;
    return (unsigned __int128)(uint64_t)a * (uint64_t)b >> in->type.bits;
}

// Division by zero gives some value on a card, and no trap.
static int64_t quotient(const Instruction *in, int64_t a, int64_t b) {
    if (b == 0) return -1;
    if (!IS_SIGNED) return (uint64_t)a / (uint64_t)b;
    return b == -1 ? -a : a / b;
}

static int64_t shifted_right(const Instruction *in, int64_t value, uint32_t count) {
    if (IS_SIGNED) return value >> (count < 64 ? count : 63);
    return count < 64 ? (uint64_t)value >> count : 0;
}

static int64_t bit_field(const Instruction *in, int64_t value, uint8_t start, uint8_t length) {
    if (length == 0) return 0;
    int unused = length < 64 ? 64 - length : 0;
    return shifted_right(in, shifted_right(in, value, start) << unused, unused);
}

static uint64_t with_field(uint64_t field, uint64_t value, uint8_t start, uint8_t length) {
    uint64_t mask = low_bits(length) << start;
    return (value & ~mask) | (field << start & mask);
}

static uint32_t funnel_shift(const Instruction *in, uint64_t both, uint32_t count) {
    count = HAS(wrap) ? count % 32 : count < 32 ? count : 32;
    return HAS(l) ? both << count >> 32 : both >> count;
}

// Each nibble of the selector picks a byte, or with its top bit that byte's sign.
static uint32_t permuted(uint64_t bytes, uint32_t selector) {
    uint32_t result = 0;
    for (int place = 0; place < 4; place++, selector >>= 4) {
        int8_t byte = bytes >> 8 * (selector & 7);
        result |= (uint32_t)(uint8_t)(selector & 8 ? byte >> 7 : byte) << 8 * place;
    }
    return result;
}

static uint64_t by_truth_table(uint64_t a, uint64_t b, uint64_t c, uint32_t table) {
    uint64_t result = 0;
    for (int row = 0; row < 8; row++) {
        if (table >> row & 1) result |= (row & 4 ? a : ~a) & (row & 2 ? b : ~b) & (row & 1 ? c : ~c);
    }
    return result;
}

EITHER_OP(add, 2, a + b, a + b)
EITHER_OP(sub, 2, a - b, a - b)
EITHER_OP(mul, 2, (a * b), product(in, a, b))
EITHER_OP(div, 2, a / b, quotient(in, a, b))
EITHER_OP(neg, 1, -a, -a)
EITHER_OP(abs, 1, fabsf(a), a < 0 ? -a : a)

static float extreme(const Instruction *in, bool largest, float a, float b) {
    if (HAS(NaN) && isunordered(a, b)) return NAN;
    return (largest ? a > b : a < b) || b != b ? a : b;
}

// From Blackwell on, these may have a third float.
#define EXTREME_OP(name, largest)                                                                  \
    OP(name) {                                                                                     \
        if (!is_float(in->type)) {                                                                 \
            ON_INTEGERS(2, BELOW(a, b) != largest ? a : b);                                        \
        } else if (GROUP_SIZE(3)) {                                                                \
            ON_FLOATS(3, extreme(in, largest, extreme(in, largest, a, b), c));                     \
        } else {                                                                                   \
            ON_FLOATS(2, extreme(in, largest, a, b));                                              \
        }                                                                                          \
    }
EXTREME_OP(min, false)
EXTREME_OP(max, true)

FLOAT_OP(fma, 3, fmaf(a, b, c))
FLOAT_OP(rcp, 1, 1 / a)
FLOAT_OP(sqrt, 1, sqrtf(a))
FLOAT_OP(rsqrt, 1, 1 / sqrtf(a))
FLOAT_OP(ex2, 1, exp2f(a))
FLOAT_OP(lg2, 1, log2f(a))
FLOAT_OP(tanh, 1, tanhf(a))
FLOAT_OP(copysign, 2, copysignf(b, a))

// The addend is read whole, because a wide product's is twice as wide as the type.
INTEGER_OP(mad, 2, product(in, a, b) + OPERAND(3, 0)[lane])
INTEGER_OP(rem, 2, a - quotient(in, a, b) * b)
INTEGER_OP(and, 2, (a & b))
INTEGER_OP(or, 2, a | b)
INTEGER_OP(xor, 2, a ^ b)
INTEGER_OP(not, 1, ~a)
INTEGER_OP(lop3, 3, by_truth_table(a, b, c, WORD(4)))
INTEGER_OP(shl, 1, WORD(2) < 64 ? (uint64_t)a << WORD(2) : 0)
INTEGER_OP(shr, 1, shifted_right(in, a, WORD(2)))
INTEGER_OP(shf, 3, funnel_shift(in, b << 32 | a, c))
INTEGER_OP(prmt, 3, permuted(b << 32 | a, c))
INTEGER_OP(bfe, 1, bit_field(in, a, WORD(2), WORD(3)))
INTEGER_OP(bfi, 2, with_field(a, b, WORD(3), WORD(4)))
INTEGER_OP(popc, 1, __builtin_popcountll(a))
INTEGER_OP(clz, 1, a ? __builtin_clzll(a) - (64 - in->type.bits) : in->type.bits)

OP(selp) {
    const uint64_t *yes = OPERAND(1, 0), *no = OPERAND(2, 0), *choice = OPERAND(3, 0);
    Register result;
    EACH_LANE result[lane] = choice[lane] & 1 ? yes[lane] : no[lane];
    write_register(warp, OPERAND(0, 0), result);
}

// It also packs several registers into one, and unpacks one into several.
OP(mov) {
    int targets = GROUP_SIZE(0), sources = GROUP_SIZE(1), bits = in->type.bits;
    Register whole = {0}, piece;
    for (int part = 0; part < sources; part++) {
        const uint64_t *source = OPERAND(1, part), kept = low_bits(bits / sources);
        EACH_LANE whole[lane] |= (source[lane] & kept) << bits / sources * part;
    }
    for (int part = 0; part < targets; part++) {
        EACH_LANE piece[lane] = whole[lane] >> bits / targets * part;
        write_register(warp, OPERAND(0, part), piece);
    }
}

static void compare(Warp *warp, const Instruction *in, int part, Register holds) {
    if (is_float(in->source)) {
        float a[LANES], b[LANES];
        float_input(warp, in, 1, part, a);
        float_input(warp, in, 2, part, b);
        EACH_LANE {
            int ordered = a[lane] < b[lane] ? LESS : a[lane] > b[lane] ? GREATER : UNORDERED;
            holds[lane] = (in->outcomes & (a[lane] == b[lane] ? EQUAL : ordered)) != 0;
        }
        return;
    }
    int64_t a[LANES], b[LANES];
    read_integers(OPERAND(1, 0), in->source, part, a);
    read_integers(OPERAND(2, 0), in->source, part, b);
    EACH_LANE {
        int outcome = a[lane] == b[lane] ? EQUAL : BELOW(a[lane], b[lane]) ? LESS : GREATER;
        holds[lane] = (in->outcomes & outcome) != 0;
    }
}

OP(setp) {
    if (GROUP_SIZE(0) != in->source.count || GROUP_SIZE(3)) {
        fault(warp, in, "this form of setp is not implemented");
    }
    for (int part = 0; part < in->source.count; part++) {
        Register holds;
        compare(warp, in, part, holds);
        write_register(warp, OPERAND(0, part), holds);
    }
}

static float rounded(const Instruction *in, float value) {
    if (HAS(rzi)) return truncf(value);
    if (HAS(rni)) return nearbyintf(value);
    return HAS(rmi) ? floorf(value) : HAS(rpi) ? ceilf(value) : value;
}

// NaN becomes 0, and a value beyond the type's range its nearest end.
static uint64_t saturated(float value, Type type) {
    uint64_t most = low_bits(type.bits - (type.kind == 's'));
    int64_t least = type.kind == 's' ? ~most : 0;
    if (value != value) return 0;
    if (value >= (float)most) return most;
    return value <= least ? least : value < 0 ? (uint64_t)(int64_t)value : (uint64_t)value;
}

OP(cvt) {
    Register result = {0};
    float values[LANES];
    int64_t integers[LANES];
    // A pair is made of two operands, of which the first becomes the upper half.
    for (int part = 0; part < in->type.count; part++) {
        int group = in->type.count - part;
        if (is_float(in->source)) {
            float_input(warp, in, group, 0, values);
            if (in->modifiers) EACH_LANE values[lane] = rounded(in, values[lane]);
        } else {
            read_integers(OPERAND(group, 0), in->source, 0, integers);
            EACH_LANE values[lane] = integers[lane];
        }
        if (is_float(in->type)) {
            pack_floats(in, values, part, result);
        } else if (is_float(in->source)) {
            EACH_LANE result[lane] = saturated(values[lane], in->type);
        } else {
            if (HAS(sat)) fault(warp, in, "this form of cvt is not implemented");
            // The register may be wider than the type.
            read_integers((uint64_t *)integers, in->type, 0, (int64_t *)result);
        }
    }
    write_register(warp, OPERAND(0, 0), result);
}
