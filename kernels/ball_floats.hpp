// Between balls and floats.

// Exact for finite operands, given three digits for a float and four for a double.
template <class T> void balls_of(const Strided& x, const Strided& out) {
    const int limbs = out.planes - HEAD_PLANES;
    parallel(out.count, ball_grain(out), [&](Index begin, Index end) {
        Cursor source(x, begin), target(out, begin);
        Ball ball;
        Place at;
        for (Index i = begin; i < end; i += LANES) {
            source.next(end - i, at);
            const Vec value = load(static_cast<const T*>(x.data), at);
            const Mask tiny = abs(value) < 0x1p-900, zero = value == 0;
            const Vec size = abs(value) * select(tiny, 0x1p200, 1), binade = exponent(size) - select(tiny, 200, 0);
            // What is left is in [1, BASE): it needs a further digit only where it is above BASE / 2.
            const Vec scale = floor_divide(binade, LIMB_BITS);
            Vec rest = select(zero, 0, copy_sign(significand(size), value) * power_of_two(binade - scale * LIMB_BITS));
            const Mask high = abs(rest) > BASE / 2;
            rest = select(high, rest * (1 / BASE), rest);
            for (int place = 0; place < limbs; ++place) {
                ball.digit[place] = nearest(rest);
                rest = (rest - ball.digit[place]) * BASE;
            }
            ball.limbs = limbs;
            ball.scale = select(zero, NONE, select(high, scale + 1, scale));
            ball.radius = of_place(ball, limbs, abs(rest));
            target.next(end - i, at), store(out, at, ball);
        }
    });
}

void ball_from_floats(const Strided& x, const Strided& out) { x.wide ? balls_of<double>(x, out) : balls_of<float>(x, out); }

// A double that is at least a + b, and equal to it if that is a double. Sizes are 0 or within 2^±900.
INLINE Vec add_upward(Vec a, Vec b) {
    const Vec sum = a + b, z = sum - a, error = (a - (sum - z)) + (b - z);
    return select(error > 0, sum + abs(sum) * (0x1p-53 + 0x1p-100), sum);
}

// Four planes of doubles, lower, middle, upper and e: the ball lies in [lower, upper] × 2^e, and its
// midpoint is about middle × 2^e. A ball that is exactly a double has lower = upper.
void ball_bounds(const Strided& x, const Strided& out) {
    parallel(out.count, ball_grain(x), [&](Index begin, Index end) {
        Cursor source(x, begin), target(out, begin);
        Ball ball;
        Place at;
        for (Index i = begin; i < end; i += LANES) {
            source.next(end - i, at), load(x, at, ball);
            const Vec own = ball.scale * LIMB_BITS, e = max(own, ball.radius.e);
            // A midpoint far below the radius joins it, so that nothing underflows.
            const Mask lost = own - e < -100;
            const Magnitude cut = of_place(ball, 3, resize(ball, 4));
            const Magnitude radius = ball.radius + cut + only_where(lost, midpoint_size(ball));
            const Vec factor = select(lost, 0, power_of_two(max(own - e, -100))), spread = in_units(radius, e);
            const Vec high = mul_add(ball.digit[1], 1 / BASE, ball.digit[0]) * factor;
            const Vec low = mul_add(ball.digit[3], 1 / BASE, ball.digit[2]) * (factor * (1 / BASE / BASE));
            target.next(end - i, at);
            double* data = static_cast<double*>(out.data);
            store(data, at, -add_upward(-high, add_upward(-low, spread)));
            store(data + out.plane, at, high + low);
            store(data + 2 * out.plane, at, add_upward(high, add_upward(low, spread)));
            store(data + 3 * out.plane, at, select(e == NONE, 0, e));
        }
    });
}
