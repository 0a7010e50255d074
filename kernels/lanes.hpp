// Doubles side by side, in four registers: enough independent work to hide the latency of each step.

#define INLINE inline __attribute__((always_inline))
#define APART __attribute__((noinline))  // so that its loops have the registers to themselves

#if defined(__AVX512F__)
constexpr int REGISTER_BYTES = 64;
#elif defined(__AVX2__)
constexpr int REGISTER_BYTES = 32;
#else
constexpr int REGISTER_BYTES = 16;
#endif

constexpr int WIDTH = REGISTER_BYTES / 8, PARTS = 4, LANES = PARTS * WIDTH;
constexpr double INF = __builtin_inf();

typedef double Doubles __attribute__((vector_size(REGISTER_BYTES)));
typedef float Floats __attribute__((vector_size(REGISTER_BYTES)));
typedef float HalfOfFloats __attribute__((vector_size(REGISTER_BYTES / 2)));
typedef std::uint64_t Bits __attribute__((vector_size(REGISTER_BYTES)));

template <class T> INLINE T lesser(T a, T b) { return b < a ? b : a; }
template <class T> INLINE T greater(T a, T b) { return a < b ? b : a; }

template <class To, class From> INLINE To bit_cast(From x) {
    static_assert(sizeof(To) == sizeof(From));
    To result;
    __builtin_memcpy(&result, &x, sizeof x);
    return result;
}

template <class V, class T> INLINE V read(const T* from) {
    V result;
    __builtin_memcpy(&result, from, sizeof result);
    return result;
}

template <class V, class T> INLINE void write(T* to, V x) { __builtin_memcpy(to, &x, sizeof x); }

// x − 0 is x for every x, −0 included.
template <class V, class T> INLINE V splat(T x) { return x - V{}; }

// a × b + c with one rounding.
#if defined(__AVX512F__)
INLINE Doubles fused(Doubles a, Doubles b, Doubles c) { return _mm512_fmadd_pd(a, b, c); }
INLINE Floats fused(Floats a, Floats b, Floats c) { return _mm512_fmadd_ps(a, b, c); }
#elif defined(__AVX2__)
INLINE Doubles fused(Doubles a, Doubles b, Doubles c) { return _mm256_fmadd_pd(a, b, c); }
INLINE Floats fused(Floats a, Floats b, Floats c) { return _mm256_fmadd_ps(a, b, c); }
#elif defined(__aarch64__)
INLINE Doubles fused(Doubles a, Doubles b, Doubles c) { return vfmaq_f64(c, a, b); }
INLINE Floats fused(Floats a, Floats b, Floats c) { return vfmaq_f32(c, a, b); }
#else
#define NNBOUNDS_SLOW_FMA
INLINE Doubles fused(Doubles a, Doubles b, Doubles c) {
    for (int i = 0; i < WIDTH; ++i) c[i] = __builtin_fma(a[i], b[i], c[i]);
    return c;
}
INLINE Floats fused(Floats a, Floats b, Floats c) {
    for (int i = 0; i < 2 * WIDTH; ++i) c[i] = __builtin_fmaf(a[i], b[i], c[i]);
    return c;
}
#endif

#define EACH_PART _Pragma("GCC unroll 8") for (int p = 0; p < PARTS; ++p)

struct Vec {
    Doubles part[PARTS];

    // Copies go register by register. GCC passes a plain struct of this size through memory.
    INLINE Vec() {}
    INLINE Vec(const Vec& x) { EACH_PART part[p] = x.part[p]; }
    INLINE void operator=(const Vec& x) { EACH_PART part[p] = x.part[p]; }
    INLINE Vec(double x) { EACH_PART part[p] = splat<Doubles>(x); }
    INLINE double operator[](int lane) const { return part[lane / WIDTH][lane % WIDTH]; }
};

#define LANEWISE(expression) \
    Vec result;              \
    EACH_PART result.part[p] = (expression); \
    return result

INLINE Vec operator+(const Vec& a, const Vec& b) { LANEWISE(a.part[p] + b.part[p]); }
INLINE Vec operator-(const Vec& a, const Vec& b) { LANEWISE(a.part[p] - b.part[p]); }
INLINE Vec operator*(const Vec& a, const Vec& b) { LANEWISE(a.part[p] * b.part[p]); }
INLINE Vec operator/(const Vec& a, const Vec& b) { LANEWISE(a.part[p] / b.part[p]); }
INLINE Vec operator-(const Vec& a) { LANEWISE(-a.part[p]); }
INLINE Vec max(const Vec& a, const Vec& b) { LANEWISE(a.part[p] > b.part[p] ? a.part[p] : b.part[p]); }
INLINE Vec min(const Vec& a, const Vec& b) { LANEWISE(a.part[p] < b.part[p] ? a.part[p] : b.part[p]); }

constexpr std::uint64_t SIGN_BIT = std::uint64_t{1} << 63, FRACTION_BITS = (std::uint64_t{1} << 52) - 1;

INLINE Vec abs(const Vec& a) { LANEWISE(Doubles(Bits(a.part[p]) & ~SIGN_BIT)); }
INLINE Vec copy_sign(const Vec& size, const Vec& sign) {
    LANEWISE(Doubles((Bits(size.part[p]) & ~SIGN_BIT) | (Bits(sign.part[p]) & SIGN_BIT)));
}

// a × b + c, fused or not: for where the product is exact, or where the error analysis allows for either.
INLINE Doubles mul_add(Doubles a, Doubles b, Doubles c) {
#ifdef NNBOUNDS_SLOW_FMA
    return a * b + c;
#else
    return fused(a, b, c);
#endif
}
INLINE Vec mul_add(const Vec& a, const Vec& b, const Vec& c) { LANEWISE(mul_add(a.part[p], b.part[p], c.part[p])); }

INLINE Vec sqrt(const Vec& x) {
    Vec result;
    EACH_PART for (int lane = 0; lane < WIDTH; ++lane) result.part[p][lane] = __builtin_sqrt(x.part[p][lane]);
    return result;
}

// The nearest integer, for |x| ≤ 2^51.
INLINE Vec nearest(const Vec& x) { return (x + 0x1.8p52) - 0x1.8p52; }

// floor(n / divisor) for integers, |n| ≤ 2^40 and 0 < divisor ≤ 2^12, or |n| ≤ 2^30 and divisor ≤ 2^20.
// The shifted quotient is at least 1 / (2 divisor) from a tie, and its rounding errors are far smaller.
INLINE Vec floor_divide(const Vec& n, double divisor) { return nearest((n - (divisor - 1) / 2) * (1 / divisor)); }

// 2^n for an integer n in [−1022, 1023].
INLINE Vec power_of_two(const Vec& n) { LANEWISE(Doubles(Bits(n.part[p] + (0x1p52 + 1023)) << 52)); }

// A positive normal x is significand(x) × 2^exponent(x), with the significand in [1, 2).
INLINE Vec exponent(const Vec& x) { LANEWISE(Doubles((Bits(x.part[p]) >> 52) | 0x4330000000000000u) - (0x1p52 + 1023)); }
INLINE Vec significand(const Vec& x) { LANEWISE(Doubles((Bits(x.part[p]) & FRACTION_BITS) | 0x3ff0000000000000u)); }

#if defined(__AVX512F__)
using PartMask = __mmask8;
#define COMPARE(op, predicate) _mm512_cmp_pd_mask(a.part[p], b.part[p], predicate)
INLINE Doubles blend(PartMask m, Doubles a, Doubles b) { return _mm512_mask_blend_pd(m, b, a); }
INLINE bool any(PartMask m) { return m; }
#else
using PartMask = decltype(Doubles{} < Doubles{});
#define COMPARE(op, predicate) (a.part[p] op b.part[p])
#if defined(__AVX2__)
INLINE Doubles blend(PartMask m, Doubles a, Doubles b) { return _mm256_blendv_pd(b, a, Doubles(m)); }
INLINE bool any(PartMask m) { return _mm256_movemask_pd(Doubles(m)); }
#else
INLINE Doubles blend(PartMask m, Doubles a, Doubles b) { return Doubles((m & PartMask(a)) | (~m & PartMask(b))); }
INLINE bool any(PartMask m) { return m[0] | m[1]; }
#endif
#endif

struct Mask {
    PartMask part[PARTS];
};

#define MASKWISE(expression) \
    Mask result;             \
    EACH_PART result.part[p] = (expression); \
    return result

INLINE Mask operator<(const Vec& a, const Vec& b) { MASKWISE(COMPARE(<, _CMP_LT_OQ)); }
INLINE Mask operator<=(const Vec& a, const Vec& b) { MASKWISE(COMPARE(<=, _CMP_LE_OQ)); }
INLINE Mask operator==(const Vec& a, const Vec& b) { MASKWISE(COMPARE(==, _CMP_EQ_OQ)); }
INLINE Mask operator!=(const Vec& a, const Vec& b) { MASKWISE(COMPARE(!=, _CMP_NEQ_UQ)); }
INLINE Mask operator>(const Vec& a, const Vec& b) { return b < a; }
INLINE Mask operator>=(const Vec& a, const Vec& b) { return b <= a; }
INLINE Mask operator&(const Mask& a, const Mask& b) { MASKWISE(a.part[p] & b.part[p]); }
INLINE Mask operator|(const Mask& a, const Mask& b) { MASKWISE(a.part[p] | b.part[p]); }
INLINE Mask operator~(const Mask& a) { MASKWISE(PartMask(~a.part[p])); }
INLINE Vec select(const Mask& m, const Vec& a, const Vec& b) { LANEWISE(blend(m.part[p], a.part[p], b.part[p])); }

INLINE bool any(const Mask& m) {
    PartMask all = m.part[0];
    EACH_PART all |= m.part[p];
    return any(all);
}

INLINE double greatest_lane(const Vec& x) {
    Doubles all = x.part[0];
    EACH_PART all = x.part[p] > all ? x.part[p] : all;
    double result = all[0];
#pragma GCC unroll 8
    for (int lane = 1; lane < WIDTH; ++lane) result = greater<double>(result, all[lane]);
    return result;
}

INLINE Doubles widened(const float* from) {
#if defined(__AVX512F__)
    return _mm512_maskz_cvtps_pd(0xff, _mm256_loadu_ps(from));
#elif defined(__AVX2__)
    return _mm256_cvtps_pd(_mm_loadu_ps(from));
#else
    return __builtin_convertvector(read<HalfOfFloats>(from), Doubles);
#endif
}

INLINE Vec load(const double* from) { LANEWISE(read<Doubles>(from + p * WIDTH)); }
INLINE Vec load(const float* from) { LANEWISE(widened(from + p * WIDTH)); }
INLINE void store(double* to, const Vec& x) { EACH_PART write(to + p * WIDTH, x.part[p]); }
INLINE void store(float* to, const Vec& x) { EACH_PART write(to + p * WIDTH, __builtin_convertvector(x.part[p], HalfOfFloats)); }

// For integers from 0 to 2^52.
INLINE void store_indices(Index* to, const Vec& x) { EACH_PART write(to + p * WIDTH, Bits(x.part[p] + 0x1p52) & FRACTION_BITS); }

// The processors' own gather instructions are slower than this, under the microcode that mends Downfall.
template <class T> INLINE Vec gather(const T* base, const Index* offsets) {
    T lanes[LANES];
#pragma GCC unroll 32
    for (int i = 0; i < LANES; ++i) lanes[i] = base[offsets[i]];
    return load(lanes);
}

// One register of floats from groups of four, each at its own offset.
INLINE Floats quads(const float* base, const Index* offsets, int apart) {
#if defined(__AVX512F__)
    __m512 all = _mm512_maskz_broadcast_f32x4(0xffff, _mm_loadu_ps(base + offsets[0]));
    all = _mm512_mask_broadcast_f32x4(all, 0x00f0, _mm_loadu_ps(base + offsets[apart]));
    all = _mm512_mask_broadcast_f32x4(all, 0x0f00, _mm_loadu_ps(base + offsets[2 * apart]));
    return _mm512_mask_broadcast_f32x4(all, 0xf000, _mm_loadu_ps(base + offsets[3 * apart]));
#elif defined(__AVX2__)
    return _mm256_loadu2_m128(base + offsets[apart], base + offsets[0]);
#else
    (void)apart;
    return read<Floats>(base + offsets[0]);
#endif
}

// Interleaves the low or the high halves of each group of four.
#if defined(__AVX512F__)
INLINE Floats zip_low(Floats a, Floats b) { return _mm512_maskz_unpacklo_ps(0xffff, a, b); }
INLINE Floats zip_high(Floats a, Floats b) { return _mm512_maskz_unpackhi_ps(0xffff, a, b); }
#elif defined(__AVX2__)
INLINE Floats zip_low(Floats a, Floats b) { return _mm256_unpacklo_ps(a, b); }
INLINE Floats zip_high(Floats a, Floats b) { return _mm256_unpackhi_ps(a, b); }
#elif defined(__aarch64__)
INLINE Floats zip_low(Floats a, Floats b) { return vzip1q_f32(a, b); }
INLINE Floats zip_high(Floats a, Floats b) { return vzip2q_f32(a, b); }
#else
INLINE Floats zip_low(Floats a, Floats b) { return _mm_unpacklo_ps(a, b); }
INLINE Floats zip_high(Floats a, Floats b) { return _mm_unpackhi_ps(a, b); }
#endif

// columns[c × LANES + lane] = rows[offsets[lane] + c], for c up to `count`, rounded up to a multiple of four.
APART void gather_columns(const float* rows, const Index* __restrict offsets, int count, float* __restrict columns) {
#pragma GCC unroll 1
    for (int lane = 0; lane < LANES; lane += 2 * WIDTH) {
        float* to = columns + lane;
        for (const float* base = rows; base < rows + count; base += 4, to += 4 * LANES) {
            const Floats a = quads(base, offsets + lane, 4), b = quads(base, offsets + lane + 1, 4);
            const Floats c = quads(base, offsets + lane + 2, 4), d = quads(base, offsets + lane + 3, 4);
            const Floats low[2] = {zip_low(a, c), zip_low(b, d)}, high[2] = {zip_high(a, c), zip_high(b, d)};
            write(to, zip_low(low[0], low[1]));
            write(to + LANES, zip_high(low[0], low[1]));
            write(to + 2 * LANES, zip_low(high[0], high[1]));
            write(to + 3 * LANES, zip_high(high[0], high[1]));
        }
    }
}
