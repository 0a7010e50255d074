// nnbounds._kernels: checks the arrays, and calls the kernels for the chosen instruction set.
// Callers allocate the results. Operands broadcast against them along axes of size 1.
#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <atomic>
#include <initializer_list>
#include <stdexcept>

#include "buffers.hpp"
#include "environment.hpp"
#include "interface.hpp"
#include "mappings.hpp"
#include "threads.hpp"

namespace nb = nanobind;

namespace nnbounds {

namespace baseline { extern const Kernels kernels; }
namespace avx2 { extern const Kernels kernels; }
namespace avx512 { extern const Kernels kernels; }

namespace {

using Array = nb::ndarray<nb::ro, nb::device::cpu>;
using Integers = nb::ndarray<const std::int32_t, nb::ndim<1>, nb::c_contig>;
template <int RANK> using FloatArray = nb::ndarray<const float, nb::ndim<RANK>, nb::c_contig>;
template <int RANK> using DoubleArray = nb::ndarray<const double, nb::ndim<RANK>, nb::c_contig>;
using Parameters = std::tuple<int, int, double, double>;
using Shape = std::vector<Index>;
using Unlocked = nb::call_guard<nb::gil_scoped_release>;

// Fastest last.
std::vector<const Kernels*> supported() {
    std::vector<const Kernels*> found{&baseline::kernels};
#ifdef NNBOUNDS_X86
    __builtin_cpu_init();
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) found.push_back(&avx2::kernels);
    if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl") &&
        __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vnni"))
        found.push_back(&avx512::kernels);
#endif
    return found;
}

std::atomic<const Kernels*> chosen{supported().back()};
const Kernels& kernels() { return *chosen.load(); }

void require(bool condition, const char* message) {
    if (!condition) throw std::invalid_argument(message);
}

Op op_named(const std::string& name, std::initializer_list<Op> allowed) {
    static const char* const NAMES[] = {"add", "sub", "mul", "div", "max", "min", "sqrt", "floor", "neg",
                                        "abs", "round", "exp", "erf", "tanh", "sigmoid", "widen", "sum", "cumsum"};
    for (const Op op : allowed)
        if (name == NAMES[int(op)]) return op;
    throw std::invalid_argument("this kernel has no operation " + name);
}

bool is_wide(const Array& x) {
    require(x.dtype() == nb::dtype<float>() || x.dtype() == nb::dtype<double>(), "expected float32 or float64");
    return x.dtype() == nb::dtype<double>();
}

Format format_for(Parameters parameters, std::initializer_list<const Array*> arrays) {
    const auto [precision, min_exponent, largest, overflowed] = parameters;
    for (const Array* x : arrays) require(is_wide(*x) == (precision == 53), "an array is not in the format's carrier type");
    return {precision, min_exponent, largest, overflowed};
}

// The sizes of the axes from `first` on, less the last `dropped`.
Shape shape_of(const Array& x, std::size_t first = 0, std::size_t dropped = 0) {
    require(x.ndim() >= first + dropped, "an array has too few axes");
    return Shape(x.shape_ptr() + first, x.shape_ptr() + x.ndim() - dropped);
}

// Walks the axes from `first` on as `shape`, merging those that are evenly spaced. Axis 0 holds planes if first = 1.
Strided walk(const Array& x, const Shape& shape, std::size_t first = 0, std::size_t dropped = 0) {
    require(x.ndim() == first + shape.size() + dropped, "ranks differ");
    Strided s{const_cast<void*>(x.data()), is_wide(x), 0, {}, {}, first ? int(x.shape(0)) : 1, first ? x.stride(0) : 0, 1};
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
        const Index size = shape[axis], own = Index(x.shape(first + axis)), stride = own == 1 ? 0 : x.stride(first + axis);
        require(own == size || own == 1, "shapes do not broadcast");
        s.count *= size;
        if (size == 1) continue;
        if (s.rank == 0 || s.stride[s.rank - 1] != stride * size) {
            require(s.rank < MAX_RANK, "too many axes");
            s.size[s.rank++] = 1;
        }
        s.size[s.rank - 1] *= size;
        s.stride[s.rank - 1] = stride;
    }
    if (s.rank == 0) s.size[0] = s.stride[0] = s.rank = 1;
    return s;
}

Strided contiguous(const Array& x) {
    const Strided s = walk(x, shape_of(x));
    require(s.count == 0 || (s.rank == 1 && s.stride[0] == 1), "expected a contiguous array");
    return s;
}

Product product(const Array& a, const Array& b, const Array& out) {
    const Shape batch = shape_of(out, 0, 2);
    const std::size_t i = batch.size(), j = i + 1;
    const Strided left = walk(a, batch, 0, 2), right = walk(b, batch, 0, 2);
    require(a.shape(i) == out.shape(i) && a.shape(j) == b.shape(i) && b.shape(j) == out.shape(j), "shapes differ");
    return {left, right, Index(a.shape(i)), Index(a.shape(j)), Index(b.shape(j)),
            a.stride(i), a.stride(j), b.stride(i), b.stride(j), contiguous(out).data};
}

Schedule schedule(const Integers& steps, bool fused, Index terms) {
    const Schedule s{steps.data(), steps.data() + steps.size(), fused};
    int totals = 1;
    for (const std::int32_t* step = s.begin; step < s.end; ++step) {
        totals += (*step == START) - (*step == ADD);
        require(*step >= ADD && *step < terms && totals >= 1 && totals <= MAX_TOTALS, "not a schedule");
    }
    require(totals == 1, "not a schedule");
    return s;
}

Strided balls(const Array& x, const Shape& shape, std::size_t dropped = 0) {
    const Strided s = walk(x, shape, 1, dropped);
    require(!s.wide && s.planes > 3 && s.planes <= 3 + MAX_LIMBS, "not a tensor of balls");
    return s;
}

Strided doubles(const Array& x, const Shape& shape, std::size_t planes) {
    const Strided s = walk(x, shape, 1);
    require(s.wide && x.shape(0) == planes, "wrong planes of doubles");
    return s;
}

ProductResult product_result(const Array& rows, const Array& columns, const Array& spread, const Array& out, Index depth) {
    const Shape shape = shape_of(out, 1);
    require(!is_wide(spread) && shape_of(spread, 1) == shape && spread.shape(0) >= 1, "wrong spread");
    return {doubles(rows, shape, SUMMARY_PLANES), doubles(columns, shape, SUMMARY_PLANES), walk(spread, shape, 1), balls(out, shape), depth};
}

void bind_runtime(nb::module_& m) {
    m.attr("LIMB_BITS") = LIMB_BITS;
    m.attr("MAX_LIMBS") = MAX_LIMBS;
    m.attr("MAX_MODULI") = MAX_MODULI;
    m.attr("SUMMARY_PLANES") = int(SUMMARY_PLANES);
    m.attr("START") = START;
    m.attr("ADD") = ADD;
    m.attr("STANDARD_ENVIRONMENT") = STANDARD_ENVIRONMENT;
    m.def("swap_environment", [](std::uint64_t state) {
        const auto previous = get_environment();
        set_environment(state);
        return previous;
    });
    m.def("swap_thread_count", swap_thread_count);
    m.def("instruction_sets", [] {
        std::vector<std::string> names;
        for (const Kernels* k : supported()) names.push_back(k->name);
        return names;
    });
    m.def("swap_instruction_set", [](const std::string& name) {
        for (const Kernels* k : supported())
            if (name == k->name) return std::string(chosen.exchange(k)->name);
        throw std::invalid_argument("this processor has no instruction set " + name);
    });
    m.def("guard_mapping", guard_mapping);
    m.def("is_lost", is_lost);
    m.def("drop_guard", drop_guard);
    m.def("swap_unused_limit", swap_unused_limit);
    m.def("buffer", [](std::size_t bytes) {
        void* data = acquire_buffer(bytes);
        return nb::ndarray<nb::numpy, std::uint8_t>(data, {bytes}, nb::capsule(data, release_buffer));
    });
}

void bind_pinned(nb::module_& m) {
    m.def("unary", [](const std::string& name, Parameters f, const Array& x, const Array& out) {
        const Op op = op_named(name, {Op::neg, Op::abs, Op::floor, Op::sqrt, Op::round});
        kernels().unary(op, format_for(f, {op == Op::round ? &out : &x, &out}), walk(x, shape_of(out)), contiguous(out));
    }, Unlocked());
    m.def("binary", [](const std::string& name, Parameters f, const Array& a, const Array& b, const Array& out) {
        const Op op = op_named(name, {Op::add, Op::sub, Op::mul, Op::div, Op::max, Op::min});
        kernels().binary(op, format_for(f, {&a, &b, &out}), walk(a, shape_of(out)), walk(b, shape_of(out)), contiguous(out));
    }, Unlocked());
    m.def("fma", [](Parameters f, const Array& a, const Array& b, const Array& c, const Array& out) {
        const Shape shape = shape_of(out);
        kernels().fma(format_for(f, {&a, &b, &c, &out}), walk(a, shape), walk(b, shape), walk(c, shape), contiguous(out));
    }, Unlocked());
    m.def("function", [](const std::string& name, Parameters f, const Array& x, const Array& out) {
        require(std::get<0>(f) <= 24, "the format is wider than float32");
        const Op op = op_named(name, {Op::exp, Op::erf, Op::tanh, Op::sigmoid});
        return kernels().function(op, format_for(f, {&x, &out}), walk(x, shape_of(out)), contiguous(out));
    }, Unlocked());
    m.def("reduce", [](const std::string& name, Parameters f, const Array& x, const Array& out) {
        const Op op = op_named(name, {Op::sum, Op::cumsum, Op::max});
        require(shape_of(x, 0, 1) == shape_of(out, 0, 1), "shapes differ");
        const Index length = shape_of(x).back(), kept = op == Op::cumsum ? length : 1;
        require(shape_of(out).back() == kept && (length > 0 || op != Op::max), "wrong length");
        const Strided from = contiguous(x), to = contiguous(out);
        if (to.count) kernels().reduce(op, format_for(f, {&x, &out}), from.data, from.wide, to.count / kept, length, to.data);
    }, Unlocked());
    m.def("matmul", [](Parameters f, const Array& a, const Array& b, const Array& out) {
        kernels().matmul(format_for(f, {&a, &b, &out}), product(a, b, out));
    }, Unlocked());
    m.def("scheduled_matmul", [](Integers steps, bool fused, Parameters f, const Array& a, const Array& b, const Array& out) {
        const Product p = product(a, b, out);
        kernels().scheduled_matmul(format_for(f, {&a, &b, &out}), p, schedule(steps, fused, p.depth));
    }, Unlocked());
    m.def("tensor_core_matmul", [](bool ties_away, int block, int fraction_bits, Parameters f, const Array& a, const Array& b, const Array& out) {
        require(std::get<0>(f) < 24 && block > 0 && block <= MAX_BLOCK && fraction_bits >= 0 && fraction_bits <= MAX_FRACTION_BITS, "not a tensor core");
        kernels().tensor_core_matmul(format_for(f, {&a, &b, &out}), product(a, b, out), {ties_away, block, fraction_bits});
    }, Unlocked());
    m.def("largest_size", [](const Array& x) { return kernels().largest_size(walk(x, shape_of(x))); }, Unlocked());
}

void bind_balls(nb::module_& m) {
    m.def("ball_from_floats", [](const Array& x, const Array& out) {
        const Shape shape = shape_of(out, 1);
        kernels().ball_from_floats(walk(x, shape), balls(out, shape));
    }, Unlocked());
    m.def("ball_bounds", [](const Array& x, const Array& out) {
        const Shape shape = shape_of(out, 1);
        kernels().ball_bounds(balls(x, shape), doubles(out, shape, 4));
    }, Unlocked());
    m.def("ball_binary", [](const std::string& name, const Array& a, const Array& b, const Array& out) {
        const Shape shape = shape_of(out, 1);
        const Op op = op_named(name, {Op::add, Op::sub, Op::mul, Op::max, Op::min, Op::widen});
        kernels().ball_binary(op, balls(a, shape), balls(b, shape), balls(out, shape));
    }, Unlocked());
    m.def("ball_fold", [](const std::string& name, const Array& x, const Array& out) {
        const Shape shape = shape_of(out, 1);
        const Index length = shape_of(x).back();
        require(length > 0, "nothing to fold");
        kernels().ball_fold(op_named(name, {Op::add, Op::max}), balls(x, shape, 1), length, x.stride(x.ndim() - 1), balls(out, shape));
    }, Unlocked());
    m.def("ball_tabulated", [](FloatArray<2> coefficients, FloatArray<1> slope, Integers lead, int limbs,
                               bool exponential, int first, int tail_exponent, const Array& x, const Array& scale, const Array& out) {
        const Shape shape = shape_of(out, 1);
        const std::size_t rows = coefficients.shape(0);
        const std::int32_t *begin = lead.data(), *end = begin + lead.size();
        Index width = 0;
        for (const std::int32_t* place = begin; place < end; ++place) width += limbs - *place;
        require(limbs < MAX_LIMBS && begin < end && *begin == 0 && std::is_sorted(begin, end) && end[-1] < limbs &&
                    width + 3 == Index(coefficients.shape(1)) && rows > 2 && slope.size() == rows &&
                    (exponential || first == 0), "not a table");
        const Table table{coefficients.data(), slope.data(), begin, int(rows), int(width + 3), int(lead.size()),
                          limbs, exponential, double(first), double(tail_exponent)};
        kernels().ball_tabulated(table, balls(x, shape), balls(scale, shape), balls(out, shape));
    }, Unlocked());
    // x is [planes, ..., length], digits [count, rows, length], bounds [2, rows, length] and summary [planes, rows].
    m.def("ball_slice", [](const Array& x, const Array& digits, const Array& bounds, const Array& summary) {
        const Strided from = balls(x, shape_of(x, 1));
        const Shape shape = shape_of(digits);
        require(shape.size() == 3 && !is_wide(digits) && shape[2] > 0 && shape[2] == shape_of(x).back() &&
                    shape[1] * shape[2] == from.count && shape[0] > 0 && shape[0] <= MAX_LIMBS &&
                    !is_wide(bounds) && shape_of(bounds) == Shape{2, shape[1], shape[2]} &&
                    is_wide(summary) && shape_of(summary) == Shape{SUMMARY_PLANES, shape[1]}, "wrong slices");
        const Slices to{static_cast<float*>(contiguous(digits).data), static_cast<float*>(contiguous(bounds).data), int(shape[0])};
        kernels().ball_slice(from, shape[2], to, static_cast<double*>(contiguous(summary).data));
    }, Unlocked());
    m.def("ball_combine", [](const Array& terms, Integers level, int levels, Index depth, const Array& rows, const Array& columns,
                             const Array& spread, const Array& out) {
        require(levels <= MAX_LIMBS && level.size() < (1 << 20) &&
                    std::all_of(level.data(), level.data() + level.size(), [=](int l) { return l >= 0 && l < levels; }), "wrong levels");
        kernels().ball_combine({doubles(terms, shape_of(out, 1), level.size()), level.data(), levels}, product_result(rows, columns, spread, out, depth));
    }, Unlocked());
    m.def("has_residues", [] { return kernels().multiply_by_residues != nullptr; });
    m.def("multiply_by_residues", [](FloatArray<4> a, FloatArray<4> b, DoubleArray<2> modulus, DoubleArray<2> a_factors,
                                     DoubleArray<2> b_factors, DoubleArray<2> cofactors, nb::ndarray<std::int16_t, nb::ndim<4>, nb::c_contig> room,
                                     const Array& rows, const Array& columns, const Array& spread, const Array& out) {
        const auto sizes = [](const auto& x) { return Shape(x.shape_ptr(), x.shape_ptr() + x.ndim()); };
        const ResidueProduct p{sizes(a)[1], sizes(a)[2], sizes(a)[3], sizes(b)[3], a.data(), b.data(), int(a.shape(0)), int(b.shape(0)),
                               int(modulus.shape(1)), int(cofactors.shape(0)), modulus.data(), a_factors.data(), b_factors.data(), cofactors.data(), room.data(), sizes(room)[3]};
        const Shape shape{p.batch, p.rows, p.columns};
        const auto multiply = kernels().multiply_by_residues;
        require(multiply && a.size() && b.size() && p.moduli <= MAX_MODULI && p.a_count + p.b_count < MAX_LIMBS &&
                    sizes(b) == Shape{p.b_count, p.batch, p.depth, p.columns} && modulus.shape(0) == 2 && shape_of(out, 1) == shape &&
                    sizes(a_factors) == Shape{p.moduli, p.a_count} && sizes(b_factors) == Shape{p.moduli, p.b_count} &&
                    sizes(cofactors)[1] == p.moduli + 1 && p.places > 2 && p.places <= p.a_count + p.b_count + 1 &&
                    sizes(room) == Shape{p.moduli, p.batch, p.rows, p.padded_depth} && p.padded_depth >= p.depth && p.padded_depth % 32 == 0,
                "not a product by residues");
        if (!multiply(p, product_result(rows, columns, spread, out, p.depth))) throw std::bad_alloc();
    }, Unlocked());
}

}  // namespace
}  // namespace nnbounds

NB_MODULE(_kernels, m) {
    nnbounds::bind_runtime(m);
    nnbounds::bind_pinned(m);
    nnbounds::bind_balls(m);
}
