// oneDNN's weight-only matmul, set up as torch's _weight_int4pack_mm_with_scales_and_zeros does.
#include <oneapi/dnnl/dnnl.hpp>
#include <string>

using dnnl::memory;
using Type = memory::data_type;
using Order = memory::format_tag;

struct Problem {
    int on_gpu, activation_type;
    long tokens, rows, columns, group;
};

struct Buffers {
    void *x, *codes, *scales, *zeros, *out;
};

static std::string multiply(const Problem &problem, const Buffers *buffers) {
    static dnnl::engine engine(problem.on_gpu ? dnnl::engine::kind::gpu : dnnl::engine::kind::cpu, 0);
    const auto type = Type(problem.activation_type);
    const memory::dims table = {problem.columns / problem.group, problem.rows};
    const memory::desc x({problem.tokens, problem.columns}, type, Order::ab);
    const memory::desc codes({problem.columns, problem.rows}, Type::u4, Order::ba);
    const memory::desc out({problem.tokens, problem.rows}, type, Order::ab);

    const int along_both_dimensions = 0b11;
    dnnl::primitive_attr attributes;
    attributes.set_scales(DNNL_ARG_WEIGHTS, along_both_dimensions, {problem.group, 1}, Type::f16);
    attributes.set_zero_points(DNNL_ARG_WEIGHTS, along_both_dimensions, {problem.group, 1}, Type::s8);
    using Mode = dnnl::fpmath_mode;
    const auto mode = type == Type::f16 ? Mode::f16 : type == Type::bf16 ? Mode::bf16 : Mode::strict;
    attributes.set_fpmath_mode(mode, /*apply_to_int=*/true);

    const dnnl::matmul::primitive_desc description(engine, x, codes, out, attributes);
    const dnnl::matmul matmul(description);
    if (buffers) {
        dnnl::stream stream(engine);
        matmul.execute(stream, {
            {DNNL_ARG_SRC, {x, engine, buffers->x}},
            {DNNL_ARG_WEIGHTS, {codes, engine, buffers->codes}},
            {DNNL_ARG_ATTR_SCALES | DNNL_ARG_WEIGHTS, {{table, Type::f16, Order::ab}, engine, buffers->scales}},
            {DNNL_ARG_ATTR_ZERO_POINTS | DNNL_ARG_WEIGHTS, {{table, Type::s8, Order::ab}, engine, buffers->zeros}},
            {DNNL_ARG_DST, {out, engine, buffers->out}},
        });
        stream.wait();
    }
    return description.impl_info_str();
}

// Without buffers it only builds the kernel. `text` becomes the kernel's name, or the error.
extern "C" bool int4_matmul(const Problem *problem, const Buffers *buffers, const char **text) {
    static std::string kept;
    bool succeeded = true;
    try {
        kept = multiply(*problem, buffers);
    } catch (const std::exception &error) {
        kept = error.what();
        succeeded = false;
    }
    *text = kept.c_str();
    return succeeded;
}
