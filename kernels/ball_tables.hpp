// A function of y = x × scale, from a table of polynomials that the caller has proved.
//
// Row k stands for y = first + k + t. Coefficient j is a fixed-point number whose digits in the places
// lead[j] .. limbs − 1 are stored (place 0 is the units), highest j first. The caller guarantees that
//   - lead[0] = 0, lead never falls, and |coefficient j| ≤ 2^20 × BASE^-lead[j];
//   - for |t| ≤ TAIL the function is within 3 units of the last place from the polynomial;
//   - for |t| ≤ 1 its slope is at most slope[k];
//   - its value at 0 is stored exactly;
//   - if `exponential`, f(y + rows) = BASE × f(y), and |f(y)| ≤ 2^tail_exponent for y ≤ −2^20;
//   - if not, f is odd, first = 0, and |f(y) − 1| ≤ 2^tail_exponent for y ≥ 0.99 (rows − 2).

// Horner's rule. A step drops products under (limbs / 4)(1 + 2 / BASE) units of the last place, as in
// `multiply`, and a guard digit worth at most 1/2. Later steps scale that by |t| ≤ TAIL, so the whole error
// is under limbs + 2 units. Each partial value is at most about 2^21 in its leading place, and so exact.
INLINE void evaluate(const Table& table, const Index* rows, const Vec* t, Ball& out) {
    const int limbs = table.limbs;
    Vec* value = out.digit + 1;
    Vec sums[CAPACITY];
    float gathered[(MAX_LIMBS + 8) * LANES];  // the columns from `first` to `end`
    int column = 0, first = 0, end = 0;
    for (int j = table.terms - 1, previous = limbs; j >= 0; previous = table.lead[j--]) {
        const int lead = table.lead[j];
        // Rows are read four digits at a time, so each is followed by at least three spare floats.
        if (column + limbs - lead > end) {
            first = column, end = lesser(column + greater(limbs, 32), table.width - 3);
            gather_columns(table.coefficients + first, rows, end - first, gathered);
        }
        const float* columns = gathered + (column - first) * LANES;
        triangle<1>(limbs - previous, value + previous, t + 1, sums);
        Vec up = 0;
        for (int place = limbs; place >= lead; --place) {
            Vec sum = 0;
            if (place > previous) sum = sums[place - previous - 1];
            if (place < limbs) sum = sum + load(columns + (place - lead) * LANES);
            if (place > lead) up = split(sum + up, value[place]);
            else value[place] = sum + up;
        }
        column += limbs - lead;
    }
    out.limbs = limbs + 1;
    out.digit[0] = 0;
    carry(out.digit, 0, 2);
}

void ball_tabulated(const Table& table, const Strided& x, const Strided& scale, const Strided& out) {
    const int limbs = table.limbs;
    const double reach = table.exponential ? BASE / 2 - BASE / 8 : table.rows - 2;
    parallel(out.count, ball_grain(out) / 4 / LANES * LANES + LANES, [&](Index begin, Index end) {
        Cursor source(x, begin), factors(scale, begin), target(out, begin);
        Ball argument, factor, y, result;
        Place at;
        for (Index i = begin; i < end; i += LANES) {
            source.next(end - i, at), load(x, at, argument);
            factors.next(end - i, at), load(scale, at, factor);
            multiply(argument, factor, limbs + 1, y);

            // Beyond the table the ball must be narrow enough to lie in the tail, and within it in its row.
            const Magnitude size = normalised(midpoint_size(y));
            const Mask negative = y.digit[0] < 0, exact_zero = (y.digit[0] == 0) & (y.radius.m == 0);
            const Mask beyond = (y.scale > 0) | ((y.scale == 0) & (abs(y.digit[0]) > reach));
            Magnitude radius = normalised(y.radius);
            Mask known = (beyond & (radius.e < size.e - 10)) | (~beyond & (radius.e < -2));
            if (table.exponential) known = known & (negative | ~beyond);

            const Vec sign = table.exponential ? Vec(1) : select(negative, -1, 1);
            for (int d = 0; d < y.limbs; ++d) y.digit[d] = select(beyond, 0, y.digit[d] * sign);
            y.scale = select(beyond, NONE, y.scale);
            const Vec lost = align(y, 0, limbs + 1);
            radius = radius + magnitude(lost, -LIMB_BITS * limbs);

            const Vec periods = table.exponential ? floor_divide(y.digit[0] - table.first, table.rows) : Vec(0);
            const Vec row = y.digit[0] - table.first - periods * table.rows;
            Index rows[LANES], starts[LANES];
            for (int lane = 0; lane < LANES; ++lane) rows[lane] = Index(row[lane]), starts[lane] = rows[lane] * table.width;
            evaluate(table, starts, y.digit, result);

            result.scale = periods + 1;
            const Vec error = select(exact_zero, 0, 3 + (limbs + 2));
            result.radius = of_place(result, limbs, error) + of_place(result, 1, gather(table.slope, rows)) * radius;
            if (any(beyond)) {
                for (int d = 0; d < result.limbs; ++d) result.digit[d] = select(beyond, d == 1 && !table.exponential, result.digit[d]);
                result.radius = select(beyond, {1, table.tail_exponent}, result.radius);
            }
            result.radius = select(known, result.radius, {1, UNBOUNDED});
            if (!table.exponential)
                for (int d = 0; d < result.limbs; ++d) result.digit[d] = result.digit[d] * sign;
            normalise(result, out.planes - HEAD_PLANES);
            target.next(end - i, at), store(out, at, result);
        }
    });
}
