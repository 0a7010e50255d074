// Sums, products and maxima in fixed point. A result's `last` and `count` are set by the caller.

// The radius in units of the place `last`, with whatever digits lie below that.
INLINE Vec radius_at(const Digits& x, int last) { return mul_add(x.radius, place_value(x.last - last), x.last < last ? TAIL : 0); }

// The same ball in these places, which must reach at least as high as its own.
INLINE void align(const Digits& x, int last, int count, Digits& out) {
    out.last = last, out.count = count, out.radius = radius_at(x, last);
    for (int place = 0, i = last - x.last; place < count; ++place, ++i) out.digit[place] = unsigned(i) < unsigned(x.count) ? x.digit[i] : Vec(0);
}

// a + sign × b. The result's places must reach at least as high as those of each operand.
INLINE void add(const Digits& a, const Digits& b, double sign, Digits& out) {
    const int count = out.count, a_count = a.count, b_count = b.count;
    const Vec *const left = a.digit, *const right = b.digit;
    Vec* const digit = out.digit;
    Vec up = 0;
    for (int place = 0, i = out.last - a.last, j = out.last - b.last;; ++place, ++i, ++j) {
        Vec sum = 0;
        if (unsigned(i) < unsigned(a_count)) sum = left[i];
        if (unsigned(j) < unsigned(b_count)) sum = mul_add(right[j], sign, sum);
        if (place == count - 1) {
            digit[place] = sum + up;
            break;
        }
        up = split(sum + up, digit[place]);
    }
    out.radius = radius_at(a, out.last) + radius_at(b, out.last);
}

// Aligned operands, and the result replaces `a`. The gap between the midpoints is exact until it passes 2^53, and after
// that no digit can change its sign or halve it, even at infinity. If the balls are certainly apart, the result is the
// upper one. Otherwise, moving each operand by at most r moves the maximum by at most r.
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
// `plus` has a digit to add in each place of the result, or is null. The result's top place must be at least the sum
// of the operands'.
APART void multiply(const Digits& a, const Digits& b, Digits& out, const float* plus = nullptr) {
    const int offset = out.last - a.last - b.last, count = out.count, levels = a.count + b.count - offset;
    const Vec *const left = a.digit, *const right = b.digit;
    Vec* const digit = out.digit;
    Vec sums[CAPACITY + 1], up = 0;  // from the top level down to the place below the last
    if (levels <= lesser(a.count, b.count) + PADDING) {
        triangle<-1>(levels, left + a.count - 1, right + b.count - 1, sums);
    } else {
        for (int k = 0, level = a.count + b.count - 2; k < levels; ++k, --level) {
            Vec sum = 0;
            for (int i = greater(0, level - b.count + 1), end = lesser(level + 1, a.count); i < end; ++i) sum = mul_add(left[i], right[level - i], sum);
            sums[k] = sum;
        }
    }
    if (levels > 0) up = nearest(sums[levels - 1] * (1 / BASE));
    for (int place = 0, k = levels - 2;; ++place, --k) {
        Vec sum = 0;
        if (k >= 0) sum = sums[k];
        if (plus) sum = sum + plus[place];
        if (place == count - 1) {
            digit[place] = sum + up;
            break;
        }
        up = split(sum + up, digit[place]);
    }
    const double dropped = (offset > 0 ? 0.5 : 0) + (offset > 1 ? lesser(a.count, b.count) * (0.25 + 0.5 / BASE) : 0);
    const Vec of_b = mul_add(top_size(a), place_value(a.count - 1 - offset), a.radius * place_value(-offset)) * b.radius;
    out.radius = mul_add(top_size(b) * place_value(b.count - 1 - offset), a.radius, of_b + dropped);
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
        OwnDigits total, term;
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
