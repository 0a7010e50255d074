// Correctly rounded exp, erf, tanh and sigmoid for formats no wider than float32.
//
// Each is computed in double, with a relative error under 2^-45; below, u = 2^-53, and every count of
// roundings holds with or without fusing. If both ends of that margin round to the same value, it is the
// correctly rounded one. Otherwise the element is left as a NaN for the caller to settle with more bits.

constexpr double MARGIN = 0x1p-44;  // also covers the roundings in applying it

template <int N> struct Series {
    double term[N];
};

// term[n] = 1 / ((1 + step)(1 + 2 step)...(1 + n step)), within n u.
template <int N> constexpr Series<N> reciprocal_products(int step) {
    Series<N> series{};
    series.term[0] = 1;
    for (int n = 1; n < N; ++n) series.term[n] = series.term[n - 1] / (1 + n * step);
    return series;
}

// e^x = scale × (1 + excess) for |x| ≤ 256, with `scale` a power of two.
//
// k × LN2_HIGH is exact, and so is its difference from x (Sterbenz, or k = 0), so r is within u |r| + 2^-75 of
// x − k ln 2, and equals x if k = 0. With |r| < 0.3466, the series for (e^r − 1) / r is cut at 2^-55 of its
// value, and Horner's rule and its coefficients lose under 5 u. So `excess` is within 8 u |excess| + 2^-74.
struct Exponential {
    Vec scale, excess;

    INLINE explicit Exponential(Vec x) {
        constexpr double LN2_HIGH = 0x1.62e42fee00000p-1, LN2_LOW = 0x1.a39ef35793c76p-33;
        constexpr auto series = reciprocal_products<13>(1);
        const Vec k = nearest(x * 0x1.71547652b82fep0), r = mul_add(k, -LN2_LOW, mul_add(k, -LN2_HIGH, x));
        Vec sum = series.term[12];
#pragma GCC unroll 12
        for (int n = 11; n >= 0; --n) sum = mul_add(sum, r, series.term[n]);
        scale = power_of_two(k);
        excess = sum * r;
    }

    INLINE Vec value() const { return mul_add(scale, excess, scale); }  // within 6 u
};

// Beyond these limits each function rounds to what it does at them, in every format up to float32.
INLINE Vec limited(Vec x, double limit) { return min(max(x, -limit), limit); }

INLINE Vec exp(Vec x) { return Exponential(limited(x, 128)).value(); }

// Within 8 u.
INLINE Vec sigmoid(Vec x) { return 1 / (1 + exp(-x)); }

// m = e^2|x| − 1 is within 12 u, as scale × |excess| ≤ 1.42 m; then m / (m + 2) is within 14 u.
INLINE Vec tanh(Vec x) {
    const Exponential e(2 * abs(limited(x, 16)));
    const Vec m = mul_add(e.scale, e.excess, e.scale - 1);
    return copy_sign(m / (m + 2), x);
}

// erf x = (2 / √π) x e^-x² Σ (2x²)^n / (2n + 1)!!, and erfc 4 < 2^-25. A float's square is exact in double.
// All terms are positive, and for x² ≤ 16 those from n = 60 on are under 2^-55 of the sum. Each term meets
// at most 59 roundings in its coefficient, 59 in powers and 60 in the sum: within 190 u in all.
INLINE Vec erf(Vec x) {
    constexpr auto series = reciprocal_products<60>(2);
    x = limited(x, 4);
    const Vec z = 2 * x * x, z2 = z * z, z4 = z2 * z2;
    Vec sum[4] = {series.term[56], series.term[57], series.term[58], series.term[59]};
    for (int n = 52; n >= 0; n -= 4)
#pragma GCC unroll 4
        for (int i = 0; i < 4; ++i) sum[i] = mul_add(sum[i], z4, series.term[n + i]);
    const Vec total = mul_add(mul_add(sum[3], z, sum[2]), z2, mul_add(sum[1], z, sum[0]));
    return 0x1.20dd750429b6dp0 * x * Exponential(-0.5 * z).value() * total;
}

template <Vec (*approximate)(Vec), class Round> bool settle(const Strided& x, const Strided& out, const Round round) {
    int open = 0;
    parallel(out.count, 4 * SPAN, [&](Index begin, Index end) {
        Cursor cursor(x, begin);
        float buffer[SPAN];
        double near[SPAN];
        int here = 0;
        for (Index at = begin; at < end; at += SPAN) {
            const Index n = lesser(SPAN, end - at);
            const float* __restrict from = cursor.span(n, buffer);
            Index i = 0;
            for (; i + LANES <= n; i += LANES) store(near + i, approximate(load(from + i)));
            if (i < n) {
                float rest[LANES] = {};
                for (Index j = i; j < n; ++j) rest[j - i] = from[j];
                store(near + i, approximate(load(rest)));
            }
            float* __restrict to = static_cast<float*>(out.data) + at;
            for (i = 0; i < n; ++i) {
                const float inner = float(round(near[i] * (1 - MARGIN))), outer = float(round(near[i] * (1 + MARGIN)));
                const bool number = from[i] == from[i];
                to[i] = ((inner == outer) & number) ? inner : __builtin_nanf("");
                here |= (inner != outer) & number;
            }
        }
        __atomic_fetch_or(&open, here, __ATOMIC_RELAXED);
    });
    return !open;
}

// False if some element was left open.
bool function(Op op, Format f, const Strided& x, const Strided& out) {
    const auto run = [&](auto round) {
        switch (op) {
            case Op::exp: return settle<exp>(x, out, round);
            case Op::erf: return settle<erf>(x, out, round);
            case Op::tanh: return settle<tanh>(x, out, round);
            default: return settle<sigmoid>(x, out, round);
        }
    };
    return f.precision == 24 ? run([](double v) { return v; }) : run(Narrow(f));
}
