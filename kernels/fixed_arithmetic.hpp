// Sums, products and maxima in fixed point. A result's `last` and `count` are set by the caller.

// Loads an operand with exactly the result's places, which must reach at least as high as its own.
INLINE void load_aligned(const Fixed& from, const Place& at, int last, int count, Digits& x) {
    const int stored = from.planes.planes - 1, offset = from.last - last;
    const int begin = greater(offset, 0), end = greater(offset + stored, 0);
    for (int i = 0; i < begin; ++i) x.digit[i] = 0;
    for (int i = end; i < count; ++i) x.digit[i] = 0;
    reading(from.planes, at, [&](const auto& plane) __attribute__((always_inline)) {
        x.radius = mul_add(plane(0), place_value(offset), offset < 0 ? TAIL : 0);
        for (int i = begin; i < end; ++i) x.digit[i] = plane(1 + i - offset);
    });
}

// Aligned operands. The result replaces `a`.
INLINE void add(Digits& a, const Digits& b, double sign, int count) {
    Vec up = 0;
    for (int i = 0; i < count - 1; ++i) up = split(mul_add(b.digit[i], sign, a.digit[i]) + up, a.digit[i]);
    a.digit[count - 1] = mul_add(b.digit[count - 1], sign, a.digit[count - 1]) + up;
    a.radius = a.radius + b.radius;
}

// As `add`. The gap between the midpoints is exact until it passes 2^53, and after that no digit can change its sign
// or halve it, even at infinity. If the balls are certainly apart, the result is the upper one. Otherwise, moving each
// operand by at most r moves the maximum by at most r.
INLINE void take_maximum(Digits& a, const Digits& b, double sign, int count) {
    Vec gap = 0;
    for (int i = count - 1; i >= 0; --i) gap = mul_add(gap, BASE, a.digit[i] - b.digit[i]);
    const Mask first = gap * sign >= 0, apart = abs(gap) > (a.radius + b.radius) * 2;
    a.radius = select(apart, select(first, a.radius, b.radius), max(a.radius, b.radius));
    for (int i = 0; i < count; ++i) a.digit[i] = select(first, a.digit[i], b.digit[i]);
}

// |xy − mid a mid b| ≤ |mid a| rad b + |mid b| rad a + rad a rad b.
//
// The products in the place below the last are summed and carried, which leaves at most 1/2. Those further down are
// under (n / 4)(1 + 2 / BASE) units, as for balls, where n is the length of the shorter operand.
// `plus` has a digit to add in each place of the result, or is null.
INLINE void multiply(const Digits& a, const Digits& b, Digits& out, const float* plus = nullptr) {
    const int offset = out.last - a.last - b.last;
    Vec up = 0;
    for (int place = -1; place < out.count; ++place) {
        const int level = place + offset, end = lesser(level + 1, a.count);
        Vec sum = plus && place >= 0 ? plus[place] : 0;
        for (int i = greater(0, level - b.count + 1); i < end; ++i) sum = mul_add(a.digit[i], b.digit[level - i], sum);
        if (place < out.count - 1) up = split(sum + up, out.digit[greater(place, 0)]);
        else out.digit[place] = sum + up;
    }
    const double dropped = (offset > 0 ? 0.5 : 0) + (offset > 1 ? lesser(a.count, b.count) * (0.25 + 0.5 / BASE) : 0);
    const Vec of_b = mul_add(top_size(a), place_value(a.count - 1 - offset), a.radius * place_value(-offset)) * b.radius;
    out.radius = mul_add(top_size(b) * place_value(b.count - 1 - offset), a.radius, of_b + dropped);
}

// The result's top place must be at least that of each operand, or for a product the sum of theirs.
void fixed_binary(Op op, const Fixed& a, const Fixed& b, const Fixed& out, Extent& extent) {
    const int count = out.planes.planes - 1, a_top = a.last + a.planes.planes - 2, b_top = b.last + b.planes.planes - 2;
    parallel(out.planes.count, fixed_grain(out), [&](Index begin, Index end) {
        Cursor left(a.planes, begin), right(b.planes, begin), target(out.planes, begin);
        FixedWriter writer(out, extent);
        Digits x, y, z;
        z.last = out.last, z.count = count;
        Place at;
        for (Index i = begin; i < end; i += LANES) {
            if (op == Op::mul) {
                left.next(end - i, at), load(a, at, out.last - 1 - b_top, x);
                right.next(end - i, at), load(b, at, out.last - 1 - a_top, y);
                multiply(x, y, z);
            } else {
                left.next(end - i, at), load_aligned(a, at, out.last, count, z);
                right.next(end - i, at), load_aligned(b, at, out.last, count, y);
                if (op == Op::add || op == Op::sub) add(z, y, op == Op::add ? 1 : -1, count);
                else take_maximum(z, y, op == Op::max ? 1 : -1, count);
            }
            target.next(end - i, at), writer.write(at, z.radius, z.digit);
        }
    });
}

INLINE Vec lane_numbers() {
    double numbers[LANES];
    for (int lane = 0; lane < LANES; ++lane) numbers[lane] = lane;
    return load(numbers);
}

// The sum or the maximum of each row of `length`, up to 2^24. The result has x's last place, and at least its digits.
//
// First each row is folded into one vector. Then the vectors of LANES rows are transposed, and folded side by side.
// Lanes past a row's end repeat its last element, which does no harm to a maximum. Digits are summed exactly.
void fixed_fold(Op op, const Fixed& x, Index length, const Fixed& out, Extent& extent) {
    const int count = x.planes.planes - 1, places = out.planes.planes - 1, used = int(lesser<Index>(length, LANES));
    parallel(out.planes.count, LANES * (1 + fixed_grain(x) / LANES / length), [&](Index begin, Index end) {
        Scratch scratch(LANES * (count + 1) * Index(sizeof(Vec)));
        if (!scratch.block) return FixedWriter::fail(extent);
        double* partial = scratch.take<double>(LANES * (count + 1) * LANES);  // [plane, row, lane]
        Cursor source(x.planes, begin * length), target(out.planes, begin);
        FixedWriter writer(out, extent);
        Digits total, term;
        Place at;
        const auto join = [&](bool first) {
            if (first) {
                total.radius = term.radius;
                for (int d = 0; d < count; ++d) total.digit[d] = term.digit[d];
            } else if (op == Op::max) {
                take_maximum(total, term, 1, count);
            } else {
                total.radius = total.radius + term.radius;
                for (int d = 0; d < count; ++d) total.digit[d] = total.digit[d] + term.digit[d];
            }
        };
        for (Index first = begin; first < end; first += LANES) {
            const Index rows = lesser<Index>(LANES, end - first);
            for (Index row = 0; row < rows; ++row) {
                for (Index k = 0; k < length; k += LANES) {
                    source.next(length - k, at), load(x, at, term);
                    if (op == Op::add && at.count < LANES) {
                        const Mask inside = lane_numbers() < at.count;
                        term.radius = select(inside, term.radius, 0);
                        for (int d = 0; d < count; ++d) term.digit[d] = select(inside, term.digit[d], 0);
                    }
                    join(k == 0);
                }
                store(partial + row * LANES, total.radius);
                for (int d = 0; d < count; ++d) store(partial + ((1 + d) * LANES + row) * LANES, total.digit[d]);
            }
            Index starts[LANES];
            for (int lane = 0; lane < LANES; ++lane) starts[lane] = lesser<Index>(lane, rows - 1) * LANES;
            for (int lane = 0; lane < used; ++lane) {
                term.radius = gather(partial + lane, starts);
                for (int d = 0; d < count; ++d) term.digit[d] = gather(partial + (1 + d) * LANES * LANES + lane, starts);
                join(lane == 0);
            }
            for (int d = count; d < places; ++d) total.digit[d] = 0;
            for (int d = 0; d < places - 1; ++d) total.digit[d + 1] = total.digit[d + 1] + split(Vec(total.digit[d]), total.digit[d]);
            target.next(rows, at), writer.write(at, total.radius, total.digit);
        }
    });
}
