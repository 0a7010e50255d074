// Sums, products and maxima of balls. Each may overwrite its operands.

INLINE void copy(const Ball& from, Ball& to) {
    to.limbs = from.limbs, to.scale = from.scale, to.radius = from.radius;
    for (int i = 0; i < from.limbs; ++i) to.digit[i] = from.digit[i];
}

// mid a + sign × mid b, with only the error of that as its radius.
INLINE void add_midpoints(Ball& a, Ball& b, double sign, int limbs, Ball& out) {
    const Vec scale = max(a.scale, b.scale), lost = align(a, scale, limbs) + align(b, scale, limbs);
    out.limbs = limbs + 1;
    out.scale = scale + 1;
    out.radius = of_place(out, limbs, lost);
    Vec up = 0;
    for (int i = limbs - 1; i >= 0; --i) up = split(mul_add(b.digit[i], sign, a.digit[i]) + up, out.digit[i + 1]);
    out.digit[0] = up;
    normalise(out, limbs);
}

INLINE void add(Ball& a, Ball& b, double sign, int limbs, Ball& out) {
    add_midpoints(a, b, sign, limbs, out);
    out.radius = out.radius + (a.radius + b.radius);
}

// How many digits there are up to the last that is not 0.
INLINE Vec used_digits(const Ball& x) {
    Vec used = 0;
    for (int i = x.limbs; i > 0 && any(used == 0); --i) used = select((used == 0) & (x.digit[i - 1] != 0), i, used);
    return used;
}

// |xy − mid a mid b| ≤ (|mid a| + rad a) rad b + |mid b| rad a.
//
// Products of digits i and j with i + j > limbs are dropped. For each value of i + j there are at most
// n = min(used a, used b), each at most BASE² / 4, so together they are under (n / 4)(1 + 2 / BASE) units
// of the place i + j = limbs − 1.
INLINE void multiply(const Ball& a, const Ball& b, int limbs, Ball& out) {
    const int all = a.limbs + b.limbs - 1, kept = lesser(all, limbs + 1);
    out.limbs = kept + 1;
    out.scale = a.scale + b.scale + 1;
    Vec up = 0;
    for (int place = kept - 1; place >= 0; --place) {
        Vec sum = 0;
        for (int i = greater(0, place - b.limbs + 1); i <= lesser(place, a.limbs - 1); ++i)
            sum = mul_add(a.digit[i], b.digit[place - i], sum);
        up = split(sum + up, out.digit[place + 1]);
    }
    out.digit[0] = up;  // in range, since the product is under (BASE / 2 + 1)²
    out.radius = (midpoint_size(a) + a.radius) * b.radius + midpoint_size(b) * a.radius;
    if (kept < all) {
        const Vec used_a = used_digits(a), used_b = used_digits(b);
        const Vec dropped = select(used_a + used_b - 1 > kept, min(used_a, used_b) * (0.25 + 0.5 / BASE), 0);
        out.radius = out.radius + of_place(out, limbs, dropped);
    }
    normalise(out, limbs);
}

// Moving each operand by at most r moves the maximum by at most r. The midpoint taken is within the error
// of the comparison from the greater one. If the balls are certainly apart, the result is the upper ball.
INLINE void take_maximum(Ball& a, Ball& b, double sign, int limbs, Ball& out) {
    Ball left, right;
    copy(a, left), copy(b, right);
    add_midpoints(left, right, -1, limbs, out);
    const Mask first = out.digit[0] * sign >= 0;
    const Magnitude doubt = normalised(out.radius + (a.radius + b.radius));
    const Vec gap = select(out.digit[0] == 0, NONE, out.scale * LIMB_BITS + exponent(abs(out.digit[0]) - TAIL));
    out.radius = select(gap > doubt.e, select(first, a.radius, b.radius), max(a.radius, b.radius) + out.radius);
    out.limbs = greater(a.limbs, b.limbs);
    resize(a, out.limbs), resize(b, out.limbs);
    out.scale = select(first, a.scale, b.scale);
    for (int i = 0; i < out.limbs; ++i) out.digit[i] = select(first, a.digit[i], b.digit[i]);
    if (out.limbs > limbs) normalise(out, limbs);
}

// `a`, with its radius grown by the greatest size of anything in `b`.
INLINE void widen(const Ball& a, const Ball& b, int limbs, Ball& out) {
    copy(a, out);
    out.radius = a.radius + (midpoint_size(b) + b.radius);
    if (out.limbs > limbs) normalise(out, limbs);
}

void apply(Op op, Ball& a, Ball& b, int limbs, Ball& out) {
    switch (op) {
        case Op::add:
        case Op::sub: return add(a, b, op == Op::add ? 1 : -1, limbs, out);
        case Op::max:
        case Op::min: return take_maximum(a, b, op == Op::max ? 1 : -1, limbs, out);
        case Op::mul: return multiply(a, b, limbs, out);
        default: return widen(a, b, limbs, out);
    }
}

void ball_binary(Op op, const Strided& a, const Strided& b, const Strided& out) {
    parallel(out.count, ball_grain(out), [&](Index begin, Index end) {
        Cursor left(a, begin), right(b, begin), target(out, begin);
        Ball x, y, z;
        Place at;
        for (Index i = begin; i < end; i += LANES) {
            left.next(end - i, at), load(a, at, x);
            right.next(end - i, at), load(b, at, y);
            apply(op, x, y, out.planes - HEAD_PLANES, z);
            target.next(end - i, at), store(out, at, z);
        }
    });
}

// Combines each element of `x` with the `length` − 1 that follow it at intervals of `stride`.
void ball_fold(Op op, const Strided& x, Index length, Index stride, const Strided& out) {
    const int limbs = out.planes - HEAD_PLANES;
    parallel(out.count, LANES * (1 + ball_grain(out) / LANES / length), [&](Index begin, Index end) {
        Cursor source(x, begin), target(out, begin);
        Ball total[2], term;
        Place at;
        for (Index i = begin; i < end; i += LANES) {
            source.next(end - i, at), load(x, at, total[0]);
            if (total[0].limbs > limbs && length == 1) normalise(total[0], limbs);
            for (Index t = 1; t < length; ++t) {
                load(x, at, term, t * stride);
                apply(op, total[(t - 1) % 2], term, limbs, total[t % 2]);
                total[t % 2].radius = normalised(total[t % 2].radius);
            }
            target.next(end - i, at), store(out, at, total[(length - 1) % 2]);
        }
    });
}
