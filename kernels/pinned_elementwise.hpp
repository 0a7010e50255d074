// Elementwise IEEE 754 operations, rounded to nearest-even. Outputs are contiguous.
//
// A half format's operation runs in double and is then rounded. The two roundings give the result of one,
// since 53 ≥ 2p + 2 and no operand or result is subnormal in double (Figueroa, 1995).

constexpr Index SPAN = 512, ELEMENTWISE_GRAIN = 32 * SPAN;

template <class T> INLINE T one_nan(T x) { return x != x ? T(__builtin_nan("")) : x; }

// Rounds doubles to a narrower format.
struct Narrow {
    double smallest_normal, ceiling, lift, largest, overflowed;

    explicit Narrow(Format f)
        : smallest_normal(__builtin_ldexp(1, f.min_exponent)),
          ceiling(2 * bit_cast<double>(bit_cast<std::uint64_t>(f.largest) & ~FRACTION_BITS)),
          lift(__builtin_ldexp(1, 53 - f.precision)),
          largest(f.largest),
          overflowed(f.overflowed) {}

    // Adding a power of two whose ulp in double is x's ulp in the format makes the hardware round there.
    INLINE double operator()(double x) const {
        const double size = __builtin_fabs(x), binade = bit_cast<double>(bit_cast<std::uint64_t>(size) & ~FRACTION_BITS);
        const double anchor = lesser(greater(binade, smallest_normal), ceiling) * lift;
        const double rounded = (size + anchor) - anchor;
        return __builtin_copysign(rounded > largest ? overflowed : rounded, x);
    }
};

// Calls `kernel(stored, computed, round)`: a zero of the carrier type, a zero of the type to compute in,
// and the rounding that follows each operation.
template <class Kernel> void in_format(Format f, const Kernel& kernel) {
    const auto same = [](auto x) { return x; };
    if (f.precision == 53) return kernel(0.0, 0.0, same);
    if (f.precision == 24) return kernel(0.0f, 0.0f, same);
    kernel(0.0f, 0.0, Narrow(f));
}

// a × b + c, rounded once, in the types and with the rounding that `in_format` gives.
template <class Round> INLINE float multiply_add(float a, float b, float c, const Round&) { return __builtin_fmaf(a, b, c); }
template <class Round> INLINE double multiply_add(double a, double b, double c, const Round&) { return __builtin_fma(a, b, c); }

// In a half format the product is exact in double, but the sum may not be. Rounding the sum to odd there, from its
// exact error (Knuth's two-sum), makes the rounding to the format that follows a correct one.
INLINE double multiply_add(double a, double b, double c, const Narrow& round) {
    const double x = a * b, sum = x + c, z = sum - x, error = (x - (sum - z)) + (c - z);
    const std::uint64_t inexact = __builtin_fabs(error) > 0, beyond = inexact & ((error < 0) != (sum < 0));
    return round(bit_cast<double>((bit_cast<std::uint64_t>(sum) - beyond) | inexact));
}

template <class In, class Out, class F> void map(const Strided& x, const Strided& out, const F f) {
    parallel(out.count, ELEMENTWISE_GRAIN, [&](Index begin, Index end) {
        Cursor cursor(x, begin);
        In buffer[SPAN];
        const F local = f;
        for (Index at = begin; at < end; at += SPAN) {
            const Index n = lesser(SPAN, end - at);
            const In* __restrict from = cursor.span(n, buffer);
            Out* __restrict to = static_cast<Out*>(out.data) + at;
            for (Index i = 0; i < n; ++i) to[i] = one_nan(Out(local(from[i])));
        }
    });
}

template <class T, class F> void map(const Strided& a, const Strided& b, const Strided& out, const F f) {
    parallel(out.count, ELEMENTWISE_GRAIN, [&](Index begin, Index end) {
        Cursor left(a, begin), right(b, begin);
        T left_buffer[SPAN], right_buffer[SPAN];
        const F local = f;
        for (Index at = begin, n; at < end; at += n) {
            // Stopping where a long row ends saves copying it.
            n = lesser(SPAN, end - at);
            if (const Index run = lesser(left.run(), right.run()); run >= 64) n = lesser(n, run);
            const T* __restrict x = left.span(n, left_buffer);
            T* __restrict to = static_cast<T*>(out.data) + at;
            if (right.step() == 0 && right.run() >= n) {
                const T y = static_cast<const T*>(b.data)[right.offset];
                right.advance(n);
                for (Index i = 0; i < n; ++i) to[i] = one_nan(T(local(x[i], y)));
            } else {
                const T* __restrict y = right.span(n, right_buffer);
                for (Index i = 0; i < n; ++i) to[i] = one_nan(T(local(x[i], y[i])));
            }
        }
    });
}

INLINE float square_root(float x) { return __builtin_sqrtf(x); }
INLINE double square_root(double x) { return __builtin_sqrt(x); }

// Propagates NaN, and has −0 < +0: equal operands are both zeros or the same number.
template <class T> INLINE T maximum(T a, T b) {
    const T tie = a == 0 ? a + b : a;
    return a > b ? a : a < b ? b : a == b ? tie : a + b;
}

void unary(Op op, Format f, const Strided& x, const Strided& out) {
    in_format(f, [&](auto stored, auto computed, auto round) {
        using T = decltype(stored);
        using C = decltype(computed);
        switch (op) {
            case Op::neg: return map<T, T>(x, out, [](T v) { return -v; });
            case Op::abs: return map<T, T>(x, out, [](T v) { return __builtin_fabs(v); });
            case Op::floor: return map<T, T>(x, out, [](T v) { return __builtin_floor(v); });
            case Op::sqrt: return map<T, T>(x, out, [=](C v) { return round(square_root(v)); });
            default: return x.wide ? map<double, T>(x, out, round) : map<float, T>(x, out, round);
        }
    });
}

void binary(Op op, Format f, const Strided& a, const Strided& b, const Strided& out) {
    in_format(f, [&](auto stored, auto computed, auto round) {
        using T = decltype(stored);
        using C = decltype(computed);
        switch (op) {
            case Op::add: return map<T>(a, b, out, [=](C x, C y) { return round(x + y); });
            case Op::sub: return map<T>(a, b, out, [=](C x, C y) { return round(x - y); });
            case Op::mul: return map<T>(a, b, out, [=](C x, C y) { return round(x * y); });
            case Op::div: return map<T>(a, b, out, [=](C x, C y) { return round(x / y); });
            case Op::max: return map<T>(a, b, out, [](T x, T y) { return maximum(x, y); });
            default: return map<T>(a, b, out, [](T x, T y) { return -maximum(-x, -y); });
        }
    });
}

void fma(Format f, const Strided& a, const Strided& b, const Strided& c, const Strided& out) {
    in_format(f, [&](auto stored, auto computed, auto round) {
        using T = decltype(stored);
        using C = decltype(computed);
        parallel(out.count, ELEMENTWISE_GRAIN, [&](Index begin, Index end) {
            Cursor left(a, begin), right(b, begin), addend(c, begin);
            T buffers[3][SPAN];
            const auto local = round;
            for (Index at = begin; at < end; at += SPAN) {
                const Index n = lesser(SPAN, end - at);
                const T *x = left.span(n, buffers[0]), *y = right.span(n, buffers[1]), *z = addend.span(n, buffers[2]);
                T* __restrict to = static_cast<T*>(out.data) + at;
                for (Index i = 0; i < n; ++i) to[i] = one_nan(T(multiply_add(C(x[i]), C(y[i]), C(z[i]), local)));
            }
        });
    });
}

// Without their signs, the bit patterns of floats are in the order of their sizes, with NaN last.
template <class T, class Key> double largest_size_in(const Strided& x) {
    Key found = 0;
    parallel(x.count, 4 * ELEMENTWISE_GRAIN, [&](Index begin, Index end) {
        Cursor cursor(x, begin);
        T buffer[8 * SPAN];
        Key here = 0;
        for (Index at = begin; at < end; at += 8 * SPAN) {
            const Index n = lesser(8 * SPAN, end - at);
            const T* from = cursor.span(n, buffer);
            for (Index i = 0; i < n; ++i) here = greater(here, bit_cast<Key>(T(__builtin_fabs(from[i]))));
        }
        Key seen = __atomic_load_n(&found, __ATOMIC_RELAXED);
        while (seen < here && !__atomic_compare_exchange_n(&found, &seen, here, true, __ATOMIC_RELAXED, __ATOMIC_RELAXED)) {}
    });
    return bit_cast<T>(found);
}

double largest_size(const Strided& x) { return x.wide ? largest_size_in<double, std::int64_t>(x) : largest_size_in<float, std::int32_t>(x); }
