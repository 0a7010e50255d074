// Both ends of a matrix product of balls (Ozaki's scheme). Rows are cut into slices of digits under one
// exponent; the caller multiplies slices with any float64 GEMM, which is exact on them in every order;
// the partial products are put together again.
//
// A row's entry is 2^(TOP − 21) × Σ slice[i] × BASE^-i, give or take its radius. USED is the number of slices up
// to the last that is not all 0. Two more matrices of floats bound each entry's size (radius included) in units of
// 2^TOP, and its radius in units of 2^UNIT. Their entries are 0 or in [2^-60, 4], so the caller can multiply them
// in float, with no underflow or overflow, for the result's radius: Σ radius a × size b + Σ size a × radius b.

INLINE Vec as_float_bound(const Vec& x) { return select(x == 0, 0, max(x, 0x1p-60) * (1 + 0x1p-23)); }

template <class T> INLINE void store_first(T* to, int count, const Vec& x) {
    if (count == LANES) return store(to, x);
    T lanes[LANES];
    store(lanes, x);
    for (int lane = 0; lane < count; ++lane) to[lane] = lanes[lane];
}

// For a midpoint under BASE / 2 in size, moves any digits above the units' place into it. That digit is then
// an integer within TAIL of the midpoint, and so in range.
INLINE void fold_into_units(Ball& x) {
    for (Mask high = x.scale > 0; any(high); high = x.scale > 0) {
        x.digit[0] = select(high, mul_add(x.digit[0], BASE, x.digit[1]), x.digit[0]);
        for (int i = 1; i < x.limbs - 1; ++i) x.digit[i] = select(high, x.digit[i + 1], x.digit[i]);
        x.digit[x.limbs - 1] = select(high, 0, x.digit[x.limbs - 1]);
        x.scale = select(high, x.scale - 1, x.scale);
    }
}

void ball_slice(const Strided& x, Index length, const Slices& slices, double* summary) {
    const Index rows = x.count / length;
    Strided leading = x;
    leading.planes = lesser(x.planes, HEAD_PLANES + 2);
    parallel(rows, 1 + ball_grain(x) / length, [&](Index begin, Index end) {
        Cursor scout(x, begin * length), source(x, begin * length);
        Ball ball;
        Place at;
        for (Index row = begin; row < end; ++row) {
            Vec tops = NONE, units = NONE;
            for (Index i = 0; i < length; i += LANES) {
                scout.next(length - i, at), load(leading, at, ball);
                tops = max(tops, normalised(midpoint_size(ball) + ball.radius).e + 1);
                units = max(units, ball.radius.e);
            }
            const double found = greatest_lane(tops), top = found < NONE / 2 ? 0 : found;
            const double last_place = top - 21 - LIMB_BITS * (slices.count - 1), unit = greater(greatest_lane(units), last_place);
            Vec used = 0;
            for (Index i = 0; i < length; i += LANES) {
                source.next(length - i, at), load(x, at, ball, 0, 1);
                const Mask zero = ball.digit[1] == 0;
                shift_bits(ball, 21 - top);
                ball.scale = select(zero, NONE, ball.scale);
                fold_into_units(ball);
                const Magnitude radius = ball.radius + magnitude(align(ball, 0, slices.count), last_place);
                const Vec here = used_digits(ball), size = select(here == 0, 0, (abs(ball.digit[0]) + TAIL) * 0x1p-21);
                used = max(used, here);
                const Index entry = row * length + i;
                store_first(slices.bounds + entry, at.count, as_float_bound(size + in_units(radius, top)));
                store_first(slices.bounds + x.count + entry, at.count, as_float_bound(in_units(radius, unit)));
                for (int s = 0; s < slices.count; ++s) store_first(slices.digits + s * x.count + entry, at.count, ball.digit[s]);
            }
            summary[TOP * rows + row] = top;
            summary[UNIT * rows + row] = unit;
            summary[USED * rows + row] = greatest_lane(used);
        }
    });
}

constexpr int ABOVE = 4;  // places above level 0: one for the shift, and three for sums up to 2^87

// The place reached in each part of the result.
struct ProductWalk {
    Cursor rows, columns, spread, out;

    ProductWalk(const ProductResult& r, Index start) : rows(r.rows, start), columns(r.columns, start), spread(r.spread, start), out(r.out, start) {}
};

// Stores the next results, given in digit[ABOVE + level] the sums, not yet carried, of the products of slices
// i and j with i + j = level. Levels past the last digit are bounded as in `multiply`, `depth` times; with
// `inexact`, even where their products are all 0.
//
// A float dot product of terms that are not negative never falls, so each of its roundings is at most 2^-24 of the result.
void finish_product(const ProductResult& r, ProductWalk& walk, Index remaining, bool inexact, Ball& ball) {
    Place at;
    Vec row[SUMMARY_PLANES], column[SUMMARY_PLANES];
    walk.rows.next(remaining, at);
    for (int s = 0; s < SUMMARY_PLANES; ++s) row[s] = load(static_cast<const double*>(r.rows.data) + s * r.rows.plane, at);
    walk.columns.next(remaining, at);
    for (int s = 0; s < SUMMARY_PLANES; ++s) column[s] = load(static_cast<const double*>(r.columns.data) + s * r.columns.plane, at);

    const int levels = ball.limbs - ABOVE;
    const Vec tops = row[TOP] + column[TOP], pairs = min(row[USED], column[USED]) * double(r.depth);
    const Vec dropped = select(row[USED] + column[USED] - 1 > (inexact ? 0 : levels), pairs * (1 + 2 / BASE), 0);
    const float* spread = static_cast<const float*>(r.spread.data);
    const double rounding = (1 + double(r.depth) * 0x1p-24) * UPWARD;
    walk.spread.next(remaining, at);
    ball.radius = magnitude(dropped, tops - LIMB_BITS * levels) + magnitude(load(spread, at) * rounding, row[UNIT] + column[TOP]);
    if (r.spread.planes > 1) ball.radius = ball.radius + magnitude(load(spread + r.spread.plane, at) * rounding, row[TOP] + column[UNIT]);
    carry(ball.digit, 1, ball.limbs);
    ball.scale = ABOVE;
    shift_bits(ball, tops - 42);
    normalise(ball, r.out.planes - HEAD_PLANES);
    walk.out.next(remaining, at), store(r.out, at, ball);
}

// Each partial product is a sum, at most 2^53, of products of slices i and j with i + j its level. Every pair
// with i + j < levels must be in one of them.
void ball_combine(const Partials& partials, const ProductResult& result) {
    parallel(result.out.count, ball_grain(result.out), [&](Index begin, Index end) {
        Cursor source(partials.terms, begin);
        ProductWalk walk(result, begin);
        Ball ball;
        Place at;
        for (Index i = begin; i < end; i += LANES) {
            ball.limbs = ABOVE + partials.levels;
            for (int place = 0; place < ball.limbs; ++place) ball.digit[place] = 0;
            source.next(end - i, at);
            for (int t = 0; t < partials.terms.planes; ++t) {
                const double* plane = static_cast<const double*>(partials.terms.data) + t * partials.terms.plane;
                const Vec term = load(plane, at), up = nearest(term * (1 / BASE));
                Vec* place = ball.digit + ABOVE + partials.level[t];
                place[0] = place[0] + mul_add(up, -BASE, term);
                place[-1] = place[-1] + up;
            }
            finish_product(result, walk, end - i, false, ball);
        }
    });
}
