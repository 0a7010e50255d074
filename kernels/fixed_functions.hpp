// exp, tabulated functions and inverses in fixed point. A result's `last` and `count` are set by the caller.
// Where nothing is known, its radius is infinite.

constexpr int SPARE_DIGITS = 4;

// The row of a table that each lane names. Each row has the radius, the digits, and at least three spare floats.
INLINE void look_up(const FixedRows& table, const Vec& row, Digits& x) {
    Index starts[LANES];
    float planes[CAPACITY * LANES];
    store_indices(starts, row * double(table.width));
    gather_columns(table.rows, starts, table.count + 1, planes);
    x.last = table.last, x.count = table.count, x.radius = load(planes);
    for (int i = 0; i < x.count; ++i) x.digit[i] = load(planes + (1 + i) * LANES);
}

INLINE void multiply_into(const Digits& a, const Digits& b, int last, int top, Digits& out, const float* plus = nullptr) {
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
APART void exponential(const ExpTables& e, const Digits& x, Digits& out, OwnDigits* spare) {
    const int last = out.last;
    Digits &t = spare[0], &factor = spare[1], *sum = spare + 2, *next = spare + 3;
    align(x, last, greater(x.top(), 0) - last + 1, t);
    const Vec whole = whole_part(t), fraction = t.digit[-last - 1], high = nearest(fraction * 0x1p-11);
    const Mask known = (whole <= e.most_whole) & (t.radius * place_value(last) <= 0x1p-24);
    t.count = -last - 1, t.radius = select(known, t.radius, 0);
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
    look_up(e.whole, max(min(whole - e.most_whole, 0) + (e.whole.length - 1), 0), factor), multiply(*sum, factor, out);
    out.radius = select(known, out.radius, INF);
}

// An odd function from a table, as in ball_tables.hpp. y has `limbs` places below the units, and reaches the units. The
// result has one place fewer below them, and its top place is theirs.
//
// Each y must have a radius of at most 1/4, so that it stays within 1 of its row's centre. Beyond the table, the function
// is within a unit of the last place from ±1. `evaluate` leaves a digit above the units, which is 0 for such values.
APART void tabulated(const Table& table, const Digits& y, Digits& out) {
    const int limbs = table.limbs;
    const Vec whole = whole_part(y), sign = select(whole < 0, -1, 1);
    const Mask beyond = abs(whole) > table.rows - 2, known = y.radius * place_value(-limbs) <= 0.25;
    const Vec kept = select(beyond, 0, sign), row = select(beyond, 0, abs(whole));
    Vec t[CAPACITY];
    for (int d = 1; d <= limbs; ++d) t[d] = y.digit[limbs - d] * kept;
    Index rows[LANES], starts[LANES];
    store_indices(rows, row), store_indices(starts, row * double(table.width));
    Ball result;
    evaluate(table, starts, t, result);
    const Vec radius = mul_add(gather(table.slope, rows) * (1 / BASE), y.radius, 3 + (limbs + 2));
    for (int d = 0; d < limbs; ++d) out.digit[d] = result.digit[limbs - d] * kept;
    out.digit[limbs - 1] = select(beyond, sign, out.digit[limbs - 1]);
    out.radius = select(known, select(beyond, 1, radius), INF);
}

// About 1 / x or 1 / √x to 48 bits, or else 0, with a radius of 0. Nothing is claimed of it.
INLINE void guess_inverse(bool root, const Digits& x, int last, int top, Digits& y) {
    const Vec near = estimate(x) * place_value(x.top());
    Vec rest = place_value(-top) / (root ? sqrt(near) : near);
    rest = select(abs(rest) < BASE / 2, rest, 0);
    y.last = last, y.count = top - last + 1, y.radius = 0;
    for (int d = y.count - 1; d >= 0; --d) y.digit[d] = nearest(rest), rest = (rest - y.digit[d]) * BASE;
}

// At least the square of every real in the ball, in units of its last place, which is below the units.
// The size is found in units of a place halfway up, so that nothing overflows for a ball whose square is a few units.
INLINE Vec square_bound(const Digits& e) {
    const int middle = -e.last / 2;
    Vec size = 0;
    for (int d = e.count - 1; d >= middle; --d) size = mul_add(size, BASE, e.digit[d]);
    size = abs(size) + mul_add(e.radius, place_value(-middle), TAIL);
    return size * size * place_value(e.last + 2 * middle);
}

// 1 / x, or 1 / √x if `root`, by Newton's steps. Only the last is trusted, and it works with `places` below the units.
//
// For any y let e = 1 − xy. Then 1 / x = y / (1 − e), and if |e| ≤ 1/2 that is y (1 + e + θ), with |θ| ≤ 2e².
// For any y > 0 let e = 1 − xy². Then 1 / √x = y / √(1 − e), and if |e| ≤ 1/2 that is y (1 + (e + θ) / 2), since the later
// terms of the series are under (3/8) e² / (1 − |e|). Both hold for every real in the ball x, as e is a ball too.
APART void inverse_root(bool root, int places, const Digits& x, Digits& out, OwnDigits* spare) {
    const int top = out.top();
    const auto last_for = [&](int good) { return lesser(out.last + greater(places - good - 1, 0), top); };
    Digits *y = spare, *next = spare + 1, &e = spare[2], &other = spare[3];
    guess_inverse(root, x, last_for(3), top, *y);
    for (int bits = 48;; bits = 2 * bits - 4) {
        const bool is_last = 2 * bits >= LIMB_BITS * places;
        const int good = is_last ? places : lesser(2 * bits / LIMB_BITS + 1, places);
        const Digits& factor = root ? other : x;
        Mask known = root ? estimate(*y) > 0 : y->radius == 0;
        if (root) multiply_into(x, *y, -good - greater(top + 1, 0), greater(x.top() + greater(top, 0), 0), other), known = known & fits(other);
        multiply_into(factor, *y, -good, greater(factor.top() + top, 0), e), known = known & fits(e);
        for (; e.count > good + 1; --e.count) known = known & (e.digit[e.count - 1] == 0);
        for (int d = 0; d <= good; ++d) e.digit[d] = (d == good) - e.digit[d];
        known = known & (mul_add(e.radius, place_value(-good), top_size(e)) <= 0.49);
        e.radius = mul_add(square_bound(e), 2, e.radius), known = known & fits(e);
        if (root) {
            next->last = -1, next->count = 1, next->digit[0] = BASE / 2, next->radius = 0;
            multiply_into(e, *next, -good, 0, other), known = known & fits(other);
        }
        Digits& correction = root ? other : e;
        correction.digit[good] = correction.digit[good] + 1;
        if (is_last) {
            multiply(*y, correction, out), out.radius = select(known, out.radius, INF);
            return;
        }
        multiply_into(*y, correction, last_for(good), top, *next);
        const Mask usable = abs(next->digit[next->count - 1]) <= BASE / 2;
        for (int d = 0; d < next->count; ++d) next->digit[d] = select(known & usable, next->digit[d], 0);
        next->radius = 0;
        Digits* const done = y;
        y = next, next = done;
    }
}
