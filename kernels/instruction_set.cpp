// All kernels, for the instruction set that this file is compiled for.
// They use no template from the standard library: see interface.hpp.
#include <new>

#include "interface.hpp"

#if defined(__x86_64__)
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

#define NNBOUNDS_TEXT_OF(name) #name
#define NNBOUNDS_TEXT(name) NNBOUNDS_TEXT_OF(name)

namespace nnbounds::NNBOUNDS_ISA {
namespace {

// In order of dependence.
#include "lanes.hpp"
#include "walk.hpp"
#include "words.hpp"
#include "triangles.hpp"

#include "pinned_elementwise.hpp"
#include "pinned_functions.hpp"
#include "pinned_accumulate.hpp"
#include "tensor_core.hpp"

#include "magnitude.hpp"
#include "ball.hpp"
#include "ball_arithmetic.hpp"
#include "ball_floats.hpp"
#include "ball_products.hpp"
#include "ball_residues.hpp"
#include "ball_tables.hpp"

#include "fixed.hpp"
#include "fixed_arithmetic.hpp"
#include "fixed_functions.hpp"
#include "fixed_chain.hpp"
#include "fixed_products.hpp"

}  // namespace

extern const Kernels kernels = {
    NNBOUNDS_TEXT(NNBOUNDS_ISA),
    unary, binary, fma, function, reduce, matmul, scheduled_matmul, tensor_core_matmul, largest_size,
    ball_from_floats, ball_bounds, ball_binary, ball_fold, ball_tabulated, ball_slice, ball_combine,
    multiply_by_residues,
    fixed_from_balls, fixed_to_balls, fixed_chain, fixed_fold, fixed_norms, weight_norms, fixed_product, fixed_sizes,
};

}  // namespace nnbounds::NNBOUNDS_ISA
