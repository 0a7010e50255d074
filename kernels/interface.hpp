// What the module and the per-instruction-set kernels share: plain data only. An inline function here
// would be compiled for several instruction sets, and the linker could keep the wrong copy.
#pragma once

#include <cstdint>

#if defined(__FAST_MATH__) || (defined(__FLT_EVAL_METHOD__) && __FLT_EVAL_METHOD__ > 0 && __FLT_EVAL_METHOD__ != 16)
#error "the kernels need IEEE 754 arithmetic, rounded as written"
#endif

namespace nnbounds {

using Index = std::int64_t;

constexpr int MAX_RANK = 24;
constexpr int LIMB_BITS = 22;
constexpr int MAX_LIMBS = 200;
constexpr int MAX_MODULI = 160;

// A tensor walked in row-major order. Strides count elements, and are 0 along a broadcast axis.
// Each element may have several components, `plane` elements apart.
struct Strided {
    void* data;
    bool wide;  // double rather than float
    int rank;
    Index size[MAX_RANK], stride[MAX_RANK];
    int planes;
    Index plane;
    Index count;
};

// Half formats are carried in floats.
struct Format {
    int precision, min_exponent;
    double largest, overflowed;  // a size that rounds to more than the first becomes the second
};

enum class Op { add, sub, mul, div, max, min, sqrt, floor, neg, abs, round, exp, erf, tanh, sigmoid, widen, sum, cumsum };

// Matrices [batch..., rows, depth] and [batch..., depth, columns]. `a` and `b` walk the batch.
struct Product {
    Strided a, b;
    Index rows, depth, columns;
    Index a_row, a_depth, b_depth, b_column;
    void* out;
};

// The steps of a summation order, which nnbounds/semantics/order.py defines. A step is a term's index, or one of these.
constexpr std::int32_t START = -1, ADD = -2;
constexpr int MAX_TOTALS = 16;

struct Schedule {
    const std::int32_t *begin, *end;
    bool fused;
};

// See nnbounds/semantics/tensor_cores.py.
constexpr int MAX_BLOCK = 64, MAX_FRACTION_BITS = 40;

struct TensorCore {
    bool ties_away;
    int block, fraction_bits;
};

// Piecewise polynomials in fixed point: see ball_tables.hpp.
struct Table {
    const float* coefficients;  // [rows, width]
    const float* slope;         // [rows]
    const std::int32_t* lead;   // [terms]
    int rows, width, terms, limbs;
    bool exponential;
    double first;          // the argument at the centre of row 0
    double tail_exponent;  // beyond the table, the function is within 2^tail_exponent of its limit
};

// What slicing records about a row, one plane each: see ball_products.hpp.
enum Summary { TOP, UNIT, USED, SUMMARY_PLANES };

struct Slices {
    float* digits;  // [count, rows, length]
    float* bounds;  // [2, rows, length]: sizes, then radii
    int count;
};

// A matrix product's result, and what goes into its radius. All are walked in the result's shape.
struct ProductResult {
    Strided rows, columns;  // summaries
    Strided spread;         // radii × sizes, and sizes × radii unless the right operand is exact
    Strided out;
    Index depth;
};

struct Partials {
    Strided terms;  // one plane for each partial product
    const std::int32_t* level;
    int levels;
};

// [batch, rows, depth] times [batch, depth, columns], as slices: see ball_residues.hpp.
struct ResidueProduct {
    Index batch, rows, depth, columns;
    const float* a;   // [a_count, batch, rows, depth]
    const float* b;   // [b_count, batch, depth, columns]
    int a_count, b_count, moduli;
    int places;               // how many leading digits to compute, of a_count + b_count + 1
    const double* modulus;    // [2, moduli]: each modulus m, and about 1 / m
    const double* a_factors;  // [moduli, a_count]: each slice's place value × (M / m)^-1, mod m
    const double* b_factors;  // [moduli, b_count]: each slice's place value mod m
    const double* cofactors;  // [places, moduli + 1]: the digits of each M / m, and of M
    std::int16_t* a_residues;  // room for [moduli, batch, rows, padded_depth]
    Index padded_depth;        // a multiple of 32
};

// Balls in fixed point: see fixed.hpp.
struct Fixed {
    Strided planes;
    int last;
};

// The largest |top digit × BASE + next digit| in a result, and its largest radius.
struct Extent {
    double leading, radius;
};

// Numbers in fixed point, each with its planes in a row.
struct FixedRows {
    const float* rows;
    int length, width, last, count;
};

// See fixed_functions.hpp.
struct ExpTables {
    FixedRows whole, high, low, series;
    double most_whole;
};

// A step of a chain reads the results of the steps `a` and `b`. For `load`, `a` is one of the operands. For `exp` and
// `tabulated`, `b` is a table, and for the inverses a number of places. The dear steps come last.
enum class Link { load, add, sub, mul, max, min, sign, exp, tabulated, reciprocal, inverse_root };
constexpr int MAX_STEPS = 64;

struct Step {
    Link link;
    int a, b, last, count;
};

// See fixed_chain.hpp.
struct Chain {
    const Step* steps;
    int length;
    const Fixed* operands;
    const ExpTables* exponentials;
    const Table* tables;
};

constexpr int NORMS = 3, MAX_MODULUS = 11083, STRAY_GROUP = 32;

// The rows of left operands, or the columns of right ones.
struct Lines {
    Strided batch;
    Index lines, depth, line_stride, depth_stride;
};

// An operand as integers: `count` digits from `first`, the lowest times `factor` and rounded. Weights have a count of 0.
struct Rounded {
    Lines lines;
    int first, count;
    double factor;
    const double* factors;  // [moduli, count]: place values mod m. On the left, times (M / m)^-1, and each even row serves the next too
};

struct Modulus {
    double value, inverse, carry;  // m, about 1 / m, and 2^16 mod m between ±m / 2
};

// One digit of a weight that its matrix's integers cannot hold.
struct Stray {
    std::int32_t column, row, place, digit;
};

// See fixed_products.hpp.
struct FixedProduct {
    Rounded a, b;
    int a_last, moduli, terms;
    const Modulus* modulus;
    const double* cofactors;                 // [1 + digits of the result, moduli + 1]: of each M / m, and of M
    const double *row_norms, *column_norms;  // [terms × NORMS, batch, line]
    const float* spread;                     // another bound on each radius, or null
    const Stray* strays;                     // in order of column, or null
    const std::int32_t* first_stray;         // [columns + 1]
    Fixed out;
};

struct Kernels {
    const char* name;
    void (*unary)(Op, Format, const Strided& x, const Strided& out);
    void (*binary)(Op, Format, const Strided& a, const Strided& b, const Strided& out);
    void (*fma)(Format, const Strided& a, const Strided& b, const Strided& c, const Strided& out);
    bool (*function)(Op, Format, const Strided& x, const Strided& out);
    void (*reduce)(Op, Format, const void* x, bool wide, Index rows, Index length, void* out);
    void (*matmul)(Format, const Product&);
    void (*scheduled_matmul)(Format, const Product&, const Schedule&);
    void (*tensor_core_matmul)(Format operands, const Product&, const TensorCore&);
    double (*largest_size)(const Strided& x);

    void (*ball_from_floats)(const Strided& x, const Strided& out);
    void (*ball_bounds)(const Strided& x, const Strided& out);
    void (*ball_binary)(Op, const Strided& a, const Strided& b, const Strided& out);
    void (*ball_fold)(Op, const Strided& x, Index length, Index stride, const Strided& out);
    void (*ball_tabulated)(const Table&, const Strided& x, const Strided& scale, const Strided& out);
    void (*ball_slice)(const Strided& x, Index length, const Slices&, double* summary);
    void (*ball_combine)(const Partials&, const ProductResult&);
    bool (*multiply_by_residues)(const ResidueProduct&, const ProductResult&);  // or null

    void (*fixed_from_balls)(const Strided& x, const Fixed& out, Extent&);
    void (*fixed_to_balls)(const Fixed& x, const Strided& out);
    void (*fixed_chain)(const Chain&, const Fixed& out, Extent&);
    void (*fixed_fold)(Op, const Fixed& x, Index length, const Fixed& out, Extent&);
    void (*fixed_norms)(const Lines& x, double* norms);
    void (*weight_norms)(const Lines& weights, double scale, double* norms, std::uint8_t* strays);
    void (*fixed_product)(const FixedProduct&, Extent&);
    void (*fixed_sizes)(const Fixed& x, double to_errors, double rounding, double to_sizes, float* errors, float* sizes);
};

// Calls `work(context, begin, end)` on pieces of [0, count), none but the last shorter than `grain`,
// on the pool's threads and in the standard floating-point environment.
void run_parallel(Index count, Index grain, void (*work)(const void*, Index, Index), const void* context);

}  // namespace nnbounds
