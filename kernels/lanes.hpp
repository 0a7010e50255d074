// Sixteen doubles, in as many registers as the instruction set needs.

#define INLINE inline __attribute__((always_inline))

#if defined(__AVX512F__)
constexpr int REGISTER_BYTES = 64;
#elif defined(__AVX2__)
constexpr int REGISTER_BYTES = 32;
#else
constexpr int REGISTER_BYTES = 16;
#endif

constexpr int LANES = 16, WIDTH = REGISTER_BYTES / 8, PARTS = LANES / WIDTH;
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

    Vec() = default;
    INLINE Vec(double x) { EACH_PART part[p] = splat<Doubles>(x); }
    INLINE double operator[](int lane) const { return part[lane / WIDTH][lane % WIDTH]; }
};

#define LANEWISE(expression) \
    Vec result;              \
    EACH_PART result.part[p] = (expression); \
    return result

INLINE Vec operator+(Vec a, Vec b) { LANEWISE(a.part[p] + b.part[p]); }
INLINE Vec operator-(Vec a, Vec b) { LANEWISE(a.part[p] - b.part[p]); }
INLINE Vec operator*(Vec a, Vec b) { LANEWISE(a.part[p] * b.part[p]); }
INLINE Vec operator/(Vec a, Vec b) { LANEWISE(a.part[p] / b.part[p]); }
INLINE Vec operator-(Vec a) { LANEWISE(-a.part[p]); }
INLINE Vec max(Vec a, Vec b) { LANEWISE(a.part[p] > b.part[p] ? a.part[p] : b.part[p]); }
INLINE Vec min(Vec a, Vec b) { LANEWISE(a.part[p] < b.part[p] ? a.part[p] : b.part[p]); }

constexpr std::uint64_t SIGN_BIT = std::uint64_t{1} << 63, FRACTION_BITS = (std::uint64_t{1} << 52) - 1;

INLINE Vec abs(Vec a) { LANEWISE(Doubles(Bits(a.part[p]) & ~SIGN_BIT)); }
INLINE Vec copy_sign(Vec size, Vec sign) {
    LANEWISE(Doubles((Bits(size.part[p]) & ~SIGN_BIT) | (Bits(sign.part[p]) & SIGN_BIT)));
}

// a × b + c, fused or not: for where the product is exact, or where the error analysis allows for either.
INLINE Vec mul_add(Vec a, Vec b, Vec c) {
#ifdef NNBOUNDS_SLOW_FMA
    return a * b + c;
#else
    LANEWISE(fused(a.part[p], b.part[p], c.part[p]));
#endif
}

// The nearest integer, for |x| ≤ 2^51.
INLINE Vec nearest(Vec x) { return (x + 0x1.8p52) - 0x1.8p52; }

// floor(n / divisor) for integers, |n| ≤ 2^40 and 0 < divisor ≤ 2^12, or |n| ≤ 2^30 and divisor ≤ 2^20.
// The shifted quotient is at least 1 / (2 divisor) from a tie, and its rounding errors are far smaller.
INLINE Vec floor_divide(Vec n, double divisor) { return nearest((n - (divisor - 1) / 2) * (1 / divisor)); }

// 2^n for an integer n in [−1022, 1023].
INLINE Vec power_of_two(Vec n) { LANEWISE(Doubles(Bits(n.part[p] + (0x1p52 + 1023)) << 52)); }

// A positive normal x is significand(x) × 2^exponent(x), with the significand in [1, 2).
INLINE Vec exponent(Vec x) { LANEWISE(Doubles((Bits(x.part[p]) >> 52) | 0x4330000000000000u) - (0x1p52 + 1023)); }
INLINE Vec significand(Vec x) { LANEWISE(Doubles((Bits(x.part[p]) & FRACTION_BITS) | 0x3ff0000000000000u)); }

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

INLINE Mask operator<(Vec a, Vec b) { MASKWISE(COMPARE(<, _CMP_LT_OQ)); }
INLINE Mask operator<=(Vec a, Vec b) { MASKWISE(COMPARE(<=, _CMP_LE_OQ)); }
INLINE Mask operator==(Vec a, Vec b) { MASKWISE(COMPARE(==, _CMP_EQ_OQ)); }
INLINE Mask operator!=(Vec a, Vec b) { MASKWISE(COMPARE(!=, _CMP_NEQ_UQ)); }
INLINE Mask operator>(Vec a, Vec b) { return b < a; }
INLINE Mask operator>=(Vec a, Vec b) { return b <= a; }
INLINE Mask operator&(Mask a, Mask b) { MASKWISE(a.part[p] & b.part[p]); }
INLINE Mask operator|(Mask a, Mask b) { MASKWISE(a.part[p] | b.part[p]); }
INLINE Mask operator~(Mask a) { MASKWISE(PartMask(~a.part[p])); }
INLINE Vec select(Mask m, Vec a, Vec b) { LANEWISE(blend(m.part[p], a.part[p], b.part[p])); }

INLINE bool any(Mask m) {
    PartMask all = m.part[0];
    EACH_PART all |= m.part[p];
    return any(all);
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
INLINE void store(double* to, Vec x) { EACH_PART write(to + p * WIDTH, x.part[p]); }
INLINE void store(float* to, Vec x) { EACH_PART write(to + p * WIDTH, __builtin_convertvector(x.part[p], HalfOfFloats)); }

template <class T, class Offset> INLINE Doubles gather_part(const T* base, const Offset* offsets) {
    Doubles result{};
#pragma GCC unroll 8
    for (int i = 0; i < WIDTH; ++i) result[i] = base[offsets[i]];
    return result;
}

#if defined(__AVX512F__)
INLINE Doubles gather_part(const float* base, const Index* offsets) {
    return _mm512_maskz_cvtps_pd(0xff, _mm512_mask_i64gather_ps(__m256{}, 0xff, read<__m512i>(offsets), base, 4));
}
#elif defined(__AVX2__)
INLINE Doubles gather_part(const float* base, const Index* offsets) {
    return _mm256_cvtps_pd(_mm_setr_ps(base[offsets[0]], base[offsets[1]], base[offsets[2]], base[offsets[3]]));
}
#endif

template <class T> INLINE Vec gather(const T* base, const Index* offsets) { LANEWISE(gather_part(base, offsets + p * WIDTH)); }
