// Upper bounds m × 2^e with an exponent of their own, so that they neither overflow nor underflow.
//
// Either m is 0 and e is about NONE, or m lies within 2^±500 and e within ±2^32. So the term with the
// greater exponent in a sum is 0 only if both are, and whatever the other loses to underflow is far below
// what UPWARD adds.

constexpr double NONE = -0x1p36;

// Covers up to 2^12 roundings to nearest, in sums and products of numbers that are not negative.
constexpr double UPWARD = 1 + 0x1p-40;

struct Magnitude {
    Vec m, e;
};

INLINE Magnitude magnitude(Vec m, Vec e) { return {m, select(m == 0, NONE, e)}; }

INLINE Magnitude select(Mask which, Magnitude a, Magnitude b) { return {select(which, a.m, b.m), select(which, a.e, b.e)}; }

INLINE Magnitude only_where(Mask which, Magnitude a) { return select(which, a, {0, NONE}); }

// At least a / 2^e, for a.e ≤ e + 400, and 0 only if a is.
INLINE Vec in_units(Magnitude a, Vec e) { return a.m * power_of_two(min(max(a.e - e, -200), 400)); }

INLINE Magnitude operator*(Magnitude a, Magnitude b) { return {a.m * b.m * UPWARD, a.e + b.e}; }

INLINE Magnitude operator+(Magnitude a, Magnitude b) {
    const Vec e = max(a.e, b.e);
    return {(in_units(a, e) + in_units(b, e)) * UPWARD, e};
}

INLINE Magnitude max(Magnitude a, Magnitude b) {
    const Vec e = max(a.e, b.e);
    return {max(in_units(a, e), in_units(b, e)), e};
}

// The same value with m in [1, 2), or 0.
INLINE Magnitude normalised(Magnitude a) { return only_where(a.m != 0, {significand(a.m), a.e + exponent(a.m)}); }
