// Both ends of a matrix product of balls (Ozaki's scheme). Rows are cut into slices of digits under one
// exponent; the caller multiplies slices with any float64 GEMM, which is exact on them in every order;
// the partial products are put together again.
//
// A row's entry is 2^(TOP − 21) × Σ slice[i] × BASE^-i, give or take its radius. The row's summary has the
// 1-, 2- and maximum norms of the sizes of its entries (radii included) in units of 2^TOP, the same of their
// radii in units of 2^UNIT, and in USED the number of slices up to the last that is not all 0.

struct Norms {
    Vec sum = 0, squares = 0, largest = 0;

    INLINE void add(Vec x) {
        sum = (sum + x) * UPWARD, squares = mul_add(x, x, squares) * UPWARD, largest = max(largest, x);
    }

    void write(double* to, Index plane) const {
        to[0] = sum_of_lanes(sum) * UPWARD;
        to[plane] = __builtin_sqrt(sum_of_lanes(squares)) * UPWARD;
        to[2 * plane] = greatest_lane(largest);
    }
};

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
    double lane_numbers[LANES];
    for (int lane = 0; lane < LANES; ++lane) lane_numbers[lane] = lane;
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
            Norms sizes, radii;
            Vec used = 0;
            for (Index i = 0; i < length; i += LANES) {
                source.next(length - i, at), load(x, at, ball, 0, 1);
                const Mask zero = ball.digit[1] == 0, real = load(lane_numbers) < at.count;
                shift_bits(ball, 21 - top);
                ball.scale = select(zero, NONE, ball.scale);
                fold_into_units(ball);
                const Magnitude radius = ball.radius + magnitude(align(ball, 0, slices.count), last_place);
                const Vec here = used_digits(ball), size = select(here == 0, 0, (abs(ball.digit[0]) + TAIL) * 0x1p-21);
                used = max(used, here);
                sizes.add(select(real, (size + in_units(radius, top)) * UPWARD, 0));
                radii.add(select(real, in_units(radius, unit), 0));
                for (int s = 0; s < slices.count; ++s) {
                    double* to = slices.data + row * slices.row_stride + s * slices.slice_stride + i;
                    if (at.count == LANES) store(to, ball.digit[s]);
                    else for (int lane = 0; lane < at.count; ++lane) to[lane] = ball.digit[s][lane];
                }
            }
            summary[TOP * rows + row] = top;
            summary[UNIT * rows + row] = unit;
            summary[USED * rows + row] = greatest_lane(used);
            sizes.write(summary + SIZE_1 * rows + row, rows);
            radii.write(summary + RADIUS_1 * rows + row, rows);
        }
    });
}

// Hölder's inequality, Σ r_k s_k ≤ ‖r‖_p ‖s‖_q, for the best of three choices of p.
INLINE Magnitude holder(const Vec* radii, const Vec* sizes) {
    const Vec best = min(radii[RADIUS_2] * sizes[SIZE_2], min(radii[RADIUS_1] * sizes[SIZE_MAXIMUM], radii[RADIUS_MAXIMUM] * sizes[SIZE_1]));
    return magnitude(best * UPWARD, radii[UNIT] + sizes[TOP]);
}

constexpr int ABOVE = 4;  // places above level 0: one for the shift, and three for sums up to 2^87

// The summaries of the rows and columns, the result, and the place reached in each.
struct ProductWalk {
    const Strided &a, &b, &out;
    Cursor &left, &right, &target;
};

// Stores the next results, given in digit[ABOVE + level] the sums, not yet carried, of the products of slices
// i and j with i + j = level. Levels past the last digit are bounded as in `multiply`, `depth` times.
void finish_product(const ProductWalk& walk, Index remaining, Index depth, Ball& ball) {
    Place at;
    Vec row[SUMMARY_PLANES], column[SUMMARY_PLANES];
    walk.left.next(remaining, at);
    for (int s = 0; s < SUMMARY_PLANES; ++s) row[s] = load(static_cast<const double*>(walk.a.data) + s * walk.a.plane, at);
    walk.right.next(remaining, at);
    for (int s = 0; s < SUMMARY_PLANES; ++s) column[s] = load(static_cast<const double*>(walk.b.data) + s * walk.b.plane, at);

    const int levels = ball.limbs - ABOVE;
    const Vec tops = row[TOP] + column[TOP], pairs = min(row[USED], column[USED]) * double(depth);
    const Vec dropped = select(row[USED] + column[USED] - 1 > levels, pairs * (1 + 2 / BASE), 0);
    ball.radius = holder(row, column) + holder(column, row) + magnitude(dropped, tops - LIMB_BITS * levels);
    carry(ball.digit, 1, ball.limbs);
    ball.scale = ABOVE;
    shift_bits(ball, tops - 42);
    normalise(ball, walk.out.planes - HEAD_PLANES);
    walk.target.next(remaining, at), store(walk.out, at, ball);
}

// Each partial product is a sum, at most 2^53, of products of slices i and j with i + j its level. Every pair
// with i + j < levels must be in one of them.
void ball_combine(const Partials& partials, const Strided& a, const Strided& b, const Strided& out) {
    parallel(out.count, ball_grain(out), [&](Index begin, Index end) {
        Cursor source(partials.terms, begin), left(a, begin), right(b, begin), target(out, begin);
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
            finish_product({a, b, out, left, right, target}, end - i, partials.depth, ball);
        }
    });
}
