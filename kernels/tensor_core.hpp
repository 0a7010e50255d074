// Matrix products on a tensor core, which nnbounds/semantics/tensor_cores.py defines. A result has a lane to itself.
//
// Every step is exact in doubles: operands have at most 24 bits, sizes stay between 2^−800 and 2^800, scalings are by
// powers of two, and a block's sum is an integer under 2^49. Scales are finite and not zero, so infinities and NaNs
// pass through as IEEE 754 adds them.

constexpr std::uint64_t EXPONENT_BITS = ~SIGN_BIT & ~FRACTION_BITS;

INLINE Doubles whole_part(Doubles x) {
#if defined(__AVX512F__)
    return _mm512_maskz_roundscale_pd(0xff, x, _MM_FROUND_TO_ZERO | _MM_FROUND_NO_EXC);
#elif defined(__AVX2__)
    return _mm256_round_pd(x, _MM_FROUND_TO_ZERO | _MM_FROUND_NO_EXC);
#else
    for (int i = 0; i < WIDTH; ++i) x[i] = __builtin_trunc(x[i]);
    return x;
#endif
}

INLINE Vec whole_part(const Vec& x) { LANEWISE(whole_part(x.part[p])); }
INLINE Vec without_fraction(const Vec& x) { LANEWISE(Doubles(Bits(x.part[p]) & EXPONENT_BITS)); }
INLINE Vec inverse_of_power(const Vec& x) { LANEWISE(Doubles((std::uint64_t{2046} << 52) - Bits(x.part[p]))); }

// 2^exponent in a format with this least normal value. Infinities and NaNs get a large one.
INLINE Vec binade(const Vec& x, double least_normal) { return min(max(without_fraction(x), least_normal), 0x1p300); }

// A zero gets 0, so that it has no say in a block's largest exponent.
INLINE Vec aligning_binade(const Vec& x, double least_normal) { return select(x == 0, 0, binade(x, least_normal)); }

struct TensorCoreSteps {
    const double least_normal, largest, shift, tie_breaker, fraction_scale, last_place;

    TensorCoreSteps(Format f, const TensorCore& core)
        : least_normal(__builtin_ldexp(1, f.min_exponent)), largest(f.largest), shift(__builtin_ldexp(1.5, 53 - f.precision)),
          tie_breaker(core.ties_away ? 1 + 0x1p-26 : 1), fraction_scale(__builtin_ldexp(1, core.fraction_bits)), last_place(1 / fraction_scale) {}

    // The doubles near `far` are spaced as the format is near x. The tie-breaker moves a float by under its last place.
    INLINE Vec operand(const Vec& x) const {
        const Vec far = binade(x, least_normal) * shift, near = (x * tie_breaker + far) - far;
        return select(abs(near) > largest, near * INF, near);
    }

    INLINE Vec after_block(const Vec& total, const double* a, const double* a_binade, const Vec* b, const Vec* b_binade, Index terms) const {
        Vec top = max(aligning_binade(total, 0x1p-126), 0x1p-300);
        for (Index k = 0; k < terms; ++k) top = max(top, b_binade[k] * a_binade[k]);
        const Vec scale = inverse_of_power(top) * fraction_scale;
        Vec count = whole_part(total * scale);
        for (Index k = 0; k < terms; ++k) count = count + whole_part(b[k] * a[k] * scale);
        const Vec sum = count * (top * last_place), spacing = binade(sum, 0x1p-126) * 0x1p-23;
        return select(abs(sum) >= 0x1p128, sum * INF, whole_part(sum * inverse_of_power(spacing)) * spacing);
    }
};

// Up to LANES floats that are `apart` elements apart, and then zeros.
INLINE Vec load_some(const float* from, Index apart, Index count) {
    if (apart == 1 && count >= LANES) return load(from);
    float lanes[LANES] = {};
    for (Index i = 0; i < lesser<Index>(count, LANES); ++i) lanes[i] = from[i * apart];
    return load(lanes);
}

void multiply_on_tensor_core(const Product& p, const Block<float>& block, Index terms, const TensorCoreSteps steps) {
    static_assert(MAX_BLOCK % LANES == 0);
    Vec totals[BLOCK_ROWS], b[MAX_BLOCK], b_binade[MAX_BLOCK];
    double a[MAX_BLOCK], a_binade[MAX_BLOCK];
    for (Index row = 0; row < block.rows; ++row) totals[row] = 0;
    const Index panel = MAX_BLOCK / terms * terms;
    for (Index start = 0; start < p.depth; start += panel) {
        const Index depth = lesser(panel, p.depth - start);
        for (Index k = 0; k < depth; ++k) {
            b[k] = steps.operand(load_some(block.b + (start + k) * p.b_depth, p.b_column, block.columns));
            b_binade[k] = aligning_binade(b[k], steps.least_normal);
        }
        for (Index row = 0; row < block.rows; ++row) {
            for (Index k = 0; k < depth; k += LANES) {
                const Vec x = steps.operand(load_some(block.a + row * p.a_row + (start + k) * p.a_depth, p.a_depth, depth - k));
                store(a + k, x);
                store(a_binade + k, aligning_binade(x, steps.least_normal));
            }
            Vec total = totals[row];
            for (Index k = 0; k < depth; k += terms) total = steps.after_block(total, a + k, a_binade + k, b + k, b_binade + k, lesser(terms, depth - k));
            totals[row] = total;
        }
    }
    for (Index row = 0; row < block.rows; ++row) {
        float lanes[LANES];
        store(lanes, totals[row] + 0.0);  // which makes −0 into +0
        for (Index j = 0; j < block.columns; ++j) block.out[row * p.columns + j] = one_nan(lanes[j]);
    }
}

void tensor_core_matmul(Format operands, const Product& p, const TensorCore& core) {
    in_blocks<float>(p, LANES, [&](const Block<float>& block) { multiply_on_tensor_core(p, block, core.block, TensorCoreSteps(operands, core)); });
}
