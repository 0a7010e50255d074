// exp and tabulated functions in fixed point.

// The row of a table that each lane names. Each row has the radius, the digits, and at least three spare floats.
INLINE void look_up(const FixedRows& table, const Vec& row, Digits& x) {
    double rows[LANES];
    Index starts[LANES];
    float planes[CAPACITY * LANES];
    store(rows, row * double(table.width));
    for (int lane = 0; lane < LANES; ++lane) starts[lane] = Index(rows[lane]);
    for (int i = 0; i <= table.count; i += 4) gather_four(table.rows + i, starts, planes + i * LANES, LANES);
    x.last = table.last, x.count = table.count, x.radius = load(planes);
    for (int i = 0; i < x.count; ++i) x.digit[i] = load(planes + (1 + i) * LANES);
}

void multiply_into(const Digits& a, const Digits& b, int last, int top, Digits& out, const float* plus = nullptr) {
    out.last = last, out.count = top - last + 1;
    multiply(a, b, out, plus);
}

// The integer that the digits from the units' place up make. It is exact up to 2^53, and beyond keeps its sign.
INLINE Vec whole_part(const Digits& x) {
    Vec whole = x.digit[x.count - 1];
    for (int d = x.count - 2; d >= -x.last; --d) whole = mul_add(whole, BASE, x.digit[d]);
    return whole;
}

// exp x = exp n × exp(h / 2^11) × exp(l / 2^22) × Σ t^k / k!, where the place below the units has the digit 2^11 h + l,
// and t is the rest. All of it is ball arithmetic. For |t| ≤ 2^-22, the terms from the n-th on are t^n times at most 1, if
// n ≥ 2. The first row of `whole` must hold everything below it. Above `most_whole`, or with a wider t, nothing is known.
//
// Term k is multiplied by t^k, so its last place is k higher. The result's top place is the units'.
void fixed_exp(const ExpTables& e, const Fixed& x, const Fixed& out, Extent& extent) {
    const int last = out.last, places = greater(x.last + x.planes.planes - 2, 0) - last + 1;
    parallel(out.planes.count, fixed_grain(out) / 4 / LANES * LANES + LANES, [&](Index begin, Index end) {
        Cursor source(x.planes, begin), target(out.planes, begin);
        FixedWriter writer(out, extent);
        Digits t, factor, value[2];
        Place at;
        for (Index i = begin; i < end; i += LANES) {
            source.next(end - i, at), load_aligned(x, at, last, places, t);
            t.last = last, t.count = places;
            const Vec whole = whole_part(t), fraction = t.digit[-last - 1], high = nearest(fraction * 0x1p-11);
            const Mask known = (whole <= e.most_whole) & (t.radius * place_value(last) <= 0x1p-24);
            t.count = -last - 1, t.radius = select(known, t.radius, 0);
            Digits *sum = value, *next = value + 1;
            sum->last = 0, sum->count = 1, sum->digit[0] = 0, sum->radius = 1;
            for (int k = e.series.length - 1; k >= 0; --k) {
                const int skipped = lesser(k, -last);
                const float* term = e.series.rows + k * e.series.width;
                multiply_into(*sum, t, last + skipped, 0, *next, term + 1 + skipped);
                next->radius = next->radius + (term[0] * place_value(-skipped) + (skipped ? TAIL : 0));
                Digits* const done = sum;
                sum = next, next = done;
            }
            look_up(e.low, mul_add(high, -0x1p11, fraction) + 0x1p10, factor), multiply_into(*sum, factor, last, 0, *next);
            look_up(e.high, high + 0x1p10, factor), multiply_into(*next, factor, last, 0, *sum);
            look_up(e.whole, max(min(whole - e.most_whole, 0) + (e.whole.length - 1), 0), factor), multiply_into(*sum, factor, last, 0, *next);
            target.next(end - i, at), writer.write(at, select(known, next->radius, INF), next->digit);
        }
    });
}

// An odd function of y = x × scale from a table, as in ball_tables.hpp. The result's top place is the units'.
//
// Each y must have a radius of at most 1/4, so that it stays within 1 of its row's centre. Beyond the table, the function
// is within a unit of the last place from ±1. `evaluate` leaves a digit above the units, which is 0 for such values.
void fixed_tabulated(const Table& table, const Fixed& x, const Fixed& scale, const Fixed& out, Extent& extent) {
    const int limbs = table.limbs, x_top = x.last + x.planes.planes - 2, scale_top = scale.last + scale.planes.planes - 2;
    parallel(out.planes.count, fixed_grain(out) / 4 / LANES * LANES + LANES, [&](Index begin, Index end) {
        Cursor source(x.planes, begin), factors(scale.planes, begin), target(out.planes, begin);
        FixedWriter writer(out, extent);
        Digits argument, factor, y;
        Ball result;
        Vec t[CAPACITY];
        Place at;
        factors.next(1, at), load(scale, at, factor);
        for (Index i = begin; i < end; i += LANES) {
            source.next(end - i, at), load(x, at, -limbs - 1 - scale_top, argument);
            multiply_into(argument, factor, -limbs, greater(0, x_top + scale_top), y);
            const Vec whole = whole_part(y), sign = select(whole < 0, -1, 1);
            const Mask beyond = abs(whole) > table.rows - 2, known = y.radius * place_value(-limbs) <= 0.25;
            const Vec kept = select(beyond, 0, sign);
            for (int d = 1; d <= limbs; ++d) t[d] = y.digit[limbs - d] * kept;
            double numbers[LANES];
            Index rows[LANES], starts[LANES];
            store(numbers, select(beyond, 0, abs(whole)));
            for (int lane = 0; lane < LANES; ++lane) rows[lane] = Index(numbers[lane]), starts[lane] = rows[lane] * table.width;
            evaluate(table, starts, t, result);
            const Vec radius = mul_add(gather(table.slope, rows) * (1 / BASE), y.radius, 3 + (limbs + 2));
            for (int d = 0; d < limbs; ++d) t[d] = result.digit[limbs - d] * kept;
            t[limbs - 1] = select(beyond, sign, t[limbs - 1]);
            target.next(end - i, at), writer.write(at, select(known, select(beyond, 1, radius), INF), t);
        }
    });
}
