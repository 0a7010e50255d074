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

using TableParts = std::tuple<FloatArray<2>, FloatArray<1>, Integers, int, bool, int, int>;

Table table(const TableParts& parts) {
    const auto& [coefficients, slope, lead, limbs, exponential, first, tail_exponent] = parts;
    const std::size_t rows = coefficients.shape(0);
    const std::int32_t *begin = lead.data(), *end = begin + lead.size();
    Index width = 0;
    for (const std::int32_t* place = begin; place < end; ++place) width += limbs - *place;
    require(limbs < MAX_LIMBS && begin < end && *begin == 0 && std::is_sorted(begin, end) && end[-1] < limbs &&
                width + 3 == Index(coefficients.shape(1)) && rows > 2 && slope.size() == rows &&
                (exponential || first == 0), "not a table");
    return {coefficients.data(), slope.data(), begin, int(rows), int(width + 3), int(lead.size()),
            limbs, exponential, double(first), double(tail_exponent)};
}

// A tensor in fixed point is its planes and its last place.
using FixedParts = std::tuple<Array, int>;

int top(const FixedParts& x) { return std::get<1>(x) + int(std::get<0>(x).shape(0)) - 2; }
Shape shape_of(const FixedParts& x) { return shape_of(std::get<0>(x), 1); }

Fixed fixed(const FixedParts& x, const Shape& shape, std::size_t dropped = 0) {
    const Fixed found{walk(std::get<0>(x), shape, 1, dropped), std::get<1>(x)};
    require(!found.planes.wide && found.planes.planes > 1 && found.planes.planes <= 1 + MAX_LIMBS && std::abs(found.last) < 1 << 16, "not in fixed point");
    return found;
}

// The tables of whole numbers, of high and low parts and of the series, and the largest whole number.
using ExpParts = std::tuple<FloatArray<2>, FloatArray<2>, FloatArray<2>, FloatArray<2>, int>;

ExpTables exp_tables(const ExpParts& parts) {
    const auto& [whole, high, low, series, most_whole] = parts;
    const int width = int(whole.shape(1));
    const auto rows = [width](const FloatArray<2>& table, std::size_t least) {
        require(table.shape(0) >= least && int(table.shape(1)) == width && width > 6, "not a table");
        return FixedRows{table.data(), int(table.shape(0)), width, 5 - width, width - 4};
    };
    return {rows(whole, 1), rows(high, 2049), rows(low, 2049), rows(series, 2), double(most_whole)};
}

// A step's name, `a`, `b`, and its last and top places.
using StepParts = std::tuple<std::string, int, int, int, int>;

// Each step is held to what its kernel asks of the places.
struct CheckedChain {
    std::vector<Step> steps;
    std::vector<Fixed> operands;
    std::vector<ExpTables> exponentials;
    std::vector<Table> tables;

    Chain plain() const { return {steps.data(), int(steps.size()), operands.data(), exponentials.data(), tables.data()}; }

    void add(const StepParts& parts) {
        static const char* const NAMES[] = {"load", "add", "sub", "mul", "max", "min", "sign", "exp", "tabulated", "reciprocal", "inverse_root"};
        const auto& [name, a, b, last, top] = parts;
        const auto named = std::find(std::begin(NAMES), std::end(NAMES), name);
        const Step step{Link(named - NAMES), a, b, last, top - last + 1};
        require(named != std::end(NAMES) && steps.size() < MAX_STEPS && std::abs(last) < 1 << 16 && step.count > 0 && step.count <= MAX_LIMBS, "not a step");
        require(has_places(step), "a step has the wrong places");
        steps.push_back(step);
    }

  private:
    static int top(const Step& step) { return step.last + step.count - 1; }

    bool has_places(const Step& step) const {
        if (step.link == Link::load) return operands.at(step.a).last == step.last && operands[step.a].planes.planes == step.count + 1;
        const Step& x = steps.at(step.a);
        switch (step.link) {
            case Link::mul: return top(step) >= top(x) + top(steps.at(step.b));
            case Link::sign: return step.last == 0 && step.count == 1;
            case Link::exp: return top(step) == 0 && step.last == exponentials.at(step.b).whole.last && top(x) - step.last < MAX_LIMBS;
            case Link::tabulated: {
                const Table& t = tables.at(step.b);
                return !t.exponential && top(step) == 0 && step.last == 1 - t.limbs && t.tail_exponent <= LIMB_BITS * step.last && x.last == -t.limbs && top(x) >= 0;
            }
            case Link::reciprocal: case Link::inverse_root: return step.b >= 2 && step.b < MAX_LIMBS - 3 * std::abs(top(step)) - std::abs(top(x)) - 2;
            default: return top(step) >= std::max(top(x), top(steps.at(step.b)));
        }
    }
};

// The last two axes are the lines and their depth.
Lines lines(const Array& x, const Strided& batch) {
    const std::size_t i = x.ndim() - 2, j = i + 1;
    require(x.size() > 0 && x.shape(j) <= 1 << 24, "wrong lines");
    return {batch, Index(x.shape(i)), Index(x.shape(j)), x.stride(i), x.stride(j)};
}

// Weights, or else a tensor in fixed point; the first digit, the factor, and the place values.
using RoundedParts = std::tuple<FixedParts, int, double, DoubleArray<2>>;

Rounded rounded(const RoundedParts& parts, const Shape& batch, std::size_t moduli) {
    const auto& [x, first, factor, factors] = parts;
    const Array& values = std::get<0>(x);
    const int count = int(factors.shape(1));
    require(factors.shape(0) == moduli && (count ? first >= 0 && first + count + 1 == int(values.shape(0)) : batch.empty()), "wrong place values");
    return {lines(values, count ? fixed(x, batch, 2).planes : walk(values, {}, 0, 2)), first, count, factor, factors.data()};
}

template <class Kernel> std::tuple<double, double> extent_of(const Kernel& kernel) {
    Extent extent{0, 0};
    kernel(extent);
    return {extent.leading, extent.radius};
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
    m.def("ball_tabulated", [](const TableParts& parts, const Array& x, const Array& scale, const Array& out) {
        const Shape shape = shape_of(out, 1);
        kernels().ball_tabulated(table(parts), balls(x, shape), balls(scale, shape), balls(out, shape));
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

void bind_fixed(nb::module_& m) {
    m.attr("MAX_MODULUS") = MAX_MODULUS;
    m.attr("MAX_STEPS") = MAX_STEPS;
    m.attr("STRAY_GROUP") = STRAY_GROUP;
    m.def("fixed_from_balls", [](const Array& x, const FixedParts& out) {
        const Shape shape = shape_of(out);
        return extent_of([&](Extent& e) { kernels().fixed_from_balls(balls(x, shape), fixed(out, shape), e); });
    }, Unlocked());
    m.def("fixed_to_balls", [](const FixedParts& x, const Array& out) {
        const Shape shape = shape_of(out, 1);
        kernels().fixed_to_balls(fixed(x, shape), balls(out, shape));
    }, Unlocked());
    m.def("fixed_chain", [](const std::vector<StepParts>& steps, const std::vector<FixedParts>& operands, const std::vector<ExpParts>& exponentials,
                            const std::vector<TableParts>& tables, const FixedParts& out) {
        const Shape shape = shape_of(out);
        const Fixed to = fixed(out, shape);
        CheckedChain chain;
        for (const FixedParts& x : operands) chain.operands.push_back(fixed(x, shape));
        for (const ExpParts& parts : exponentials) chain.exponentials.push_back(exp_tables(parts));
        for (const TableParts& parts : tables) chain.tables.push_back(table(parts));
        for (const StepParts& parts : steps) chain.add(parts);
        require(!steps.empty() && chain.steps.back().last == to.last && chain.steps.back().count == to.planes.planes - 1, "wrong places");
        return extent_of([&](Extent& e) { kernels().fixed_chain(chain.plain(), to, e); });
    }, Unlocked());
    m.def("fixed_fold", [](const std::string& name, const FixedParts& x, const FixedParts& out) {
        const Op op = op_named(name, {Op::add, Op::max});
        const Fixed from = fixed(x, shape_of(x)), to = fixed(out, shape_of(std::get<0>(x), 1, 1));
        const Index length = shape_of(x).back();
        require(length > 0 && length <= 1 << 24 && to.last == from.last && top(out) >= top(x), "not a fold");
        return extent_of([&](Extent& e) { kernels().fixed_fold(op, from, length, to, e); });
    }, Unlocked());
    m.def("fixed_norms", [](const FixedParts& x, const Array& norms) {
        const Lines from = lines(std::get<0>(x), fixed(x, shape_of(std::get<0>(x), 1, 2), 2).planes);
        require(is_wide(norms) && Index(norms.size()) == 2 * NORMS * from.batch.count * from.lines, "wrong norms");
        kernels().fixed_norms(from, static_cast<double*>(contiguous(norms).data));
    }, Unlocked());
    m.def("fixed_sizes", [](const FixedParts& x, double to_errors, double rounding, double to_sizes, const Array& out) {
        const Fixed from = fixed(x, shape_of(x));
        require(!is_wide(out) && Index(out.size()) == 2 * from.planes.count, "wrong sizes");
        float* errors = static_cast<float*>(contiguous(out).data);
        kernels().fixed_sizes(from, to_errors, rounding, to_sizes, errors, errors + from.planes.count);
    }, Unlocked());
    m.def("weight_norms", [](const Array& columns, double scale, const Array& norms, nb::ndarray<std::uint8_t, nb::ndim<2>, nb::c_contig> strays) {
        const Lines from = lines(columns, walk(columns, {}, 0, 2));
        require(is_wide(norms) && Index(norms.size()) == NORMS * from.lines && Index(strays.shape(0)) == from.depth &&
                    Index(strays.shape(1)) == (from.lines + STRAY_GROUP - 1) / STRAY_GROUP, "wrong norms");
        kernels().weight_norms(from, scale, static_cast<double*>(contiguous(norms).data), strays.data());
    }, Unlocked());
    m.def("fixed_product", [](const RoundedParts& a, const RoundedParts& b, DoubleArray<2> moduli, DoubleArray<2> cofactors, const Array& row_norms,
                              const Array& column_norms, FloatArray<1> spread, nb::ndarray<const std::int32_t, nb::shape<-1, 4>, nb::c_contig> strays,
                              Integers first_stray, const FixedParts& out) {
        const Shape batch = shape_of(std::get<0>(out), 1, 2), shape = shape_of(out);
        const FixedParts& left = std::get<0>(a);
        const FixedProduct p{rounded(a, batch, moduli.shape(0)), rounded(b, batch, moduli.shape(0)), std::get<1>(left), int(moduli.shape(0)),
                             int(row_norms.shape(0)) / NORMS, reinterpret_cast<const Modulus*>(moduli.data()), cofactors.data(),
                             static_cast<const double*>(contiguous(row_norms).data), static_cast<const double*>(contiguous(column_norms).data),
                             spread.size() ? spread.data() : nullptr, strays.size() ? reinterpret_cast<const Stray*>(strays.data()) : nullptr, first_stray.data(), fixed(out, shape)};
        const Index matrices = p.a.lines.batch.count, rows = p.a.lines.lines, columns = p.b.lines.lines, count = Index(strays.shape(0));
        require(p.a.count && p.a.lines.depth == p.b.lines.depth && shape[batch.size()] == rows && shape.back() == columns &&
                    p.out.planes.rank == 1 && p.out.planes.stride[0] == 1 && p.moduli > 0 && p.moduli <= MAX_MODULI && moduli.shape(1) == 3 &&
                    int(cofactors.shape(0)) == p.out.planes.planes && int(cofactors.shape(1)) == p.moduli + 1 && p.terms <= 2 &&
                    (!p.spread || Index(spread.size()) == p.out.planes.count) &&
                    is_wide(row_norms) && Index(row_norms.size()) == p.terms * NORMS * matrices * rows &&
                    is_wide(column_norms) && Index(column_norms.size()) == p.terms * NORMS * matrices * columns, "not a product in fixed point");
        const std::int32_t* first = p.first_stray;
        require(!count || (Index(first_stray.size()) == columns + 1 && first[0] == 0 && first[columns] == count && std::is_sorted(first, first + columns + 1)), "wrong strays");
        for (Index n = 0; n < count; ++n) {
            const Stray& s = p.strays[n];
            require(s.column >= 0 && s.column < columns && first[s.column] <= n && n < first[s.column + 1] && first[s.column + 1] - first[s.column] <= 256 &&
                        s.row >= 0 && s.row < p.a.lines.depth && top(left) + s.place <= top(out), "wrong strays");
        }
        return extent_of([&](Extent& e) { kernels().fixed_product(p, e); });
    }, Unlocked());
}

}  // namespace
}  // namespace nnbounds

NB_MODULE(_kernels, m) {
    nnbounds::bind_runtime(m);
    nnbounds::bind_pinned(m);
    nnbounds::bind_balls(m);
    nnbounds::bind_fixed(m);
}
