// Matrix products in fixed point, by 16-bit residues.
//
// The operands are rounded to integers, whose product X is found as in ball_residues.hpp. The caller gives coprime odd
// moduli up to MAX_MODULUS, with a product M of at least 3 |X|. The radius comes from the norms of rows and columns.
// Weights are read where they lie. Their residues are made a panel of LANES columns at a time, and never kept.

// `count` elements `apart` from each other, and then zeros.
template <class T> void copy_span(const T* from, Index apart, Index count, T* lanes) {
    for (int lane = 0; lane < LANES; ++lane) lanes[lane] = lane < count ? from[lane * apart] : 0;
}

template <class T> INLINE Vec load_span(const T* from, Index apart, Index count) {
    T lanes[LANES];
    if (apart != 1 || count < LANES) copy_span(from, apart, count, lanes), from = lanes;
    return load(from);
}

// The 1-, 2- and ∞-norms of each lane's terms. They are rounded to nearest: whoever uses them must allow for that.
struct Norms {
    Vec sum = 0, squares = 0, greatest = 0;

    INLINE void include(const Vec& x) { sum = sum + x, squares = mul_add(x, x, squares), greatest = max(greatest, x); }

    void store_lanes(double* to, Index apart, Index count) const {
        for (int lane = 0; lane < lesser<Index>(count, LANES); ++lane)
            to[lane] = sum[lane], to[apart + lane] = __builtin_sqrt(squares[lane]), to[2 * apart + lane] = greatest[lane];
    }

    void store_joined(double* to, Index apart) const {
        double all = 0, all_squares = 0;
        for (int lane = 0; lane < LANES; ++lane) all += sum[lane], all_squares += squares[lane];
        to[0] = all, to[apart] = __builtin_sqrt(all_squares), to[2 * apart] = greatest_lane(greatest);
    }
};

// norms[2 × NORMS, batch, line]: those of the sizes in units of the top place, then those of the radii.
void fixed_norms(const Lines& x, double* norms) {
    const Index all = x.batch.count * x.lines, plane = x.batch.plane;
    const int count = x.batch.planes - 1;
    const bool along = x.depth_stride == 1 || x.line_stride != 1;
    const Index step = along ? 1 : LANES, groups = (x.lines + step - 1) / step;
    parallel(x.batch.count * groups, 1 + 8192 / (x.depth * step), [&](Index begin, Index end) {
        for (Index task = begin; task < end; ++task) {
            const Index batch = task / groups, line = task % groups * step;
            const float* data = static_cast<const float*>(x.batch.data) + Cursor(x.batch, batch).offset + line * x.line_stride;
            Norms sizes, radii;
            for (Index k = 0; k < x.depth; k += LANES / step) {
                const auto get = [&](int i) {
                    prefetch_ahead(data + i * plane + k * x.depth_stride);
                    return load_span(data + i * plane + k * x.depth_stride, along ? x.depth_stride : 1, along ? x.depth - k : x.lines - line);
                };
                sizes.include(top_size(get(count), count > 1 ? get(count - 1) : Vec(0)));
                radii.include(get(0));
            }
            double* to = norms + batch * x.lines + line;
            if (along) sizes.store_joined(to, all), radii.store_joined(to + NORMS * all, all);
            else sizes.store_lanes(to, all, x.lines - line), radii.store_lanes(to + NORMS * all, all, x.lines - line);
        }
    });
}

// errors = radius × to_errors + rounding, and sizes = `top_size` + errors × to_sizes. Each is rounded a few times in
// double, and then once to a float.
void fixed_sizes(const Fixed& x, double to_errors, double rounding, double to_sizes, float* errors, float* sizes) {
    const int count = x.planes.planes - 1;
    parallel(x.planes.count, 256 * LANES, [&](Index begin, Index end) {
        Cursor source(x.planes, begin);
        Place at;
        for (Index i = begin; i < end; i += LANES) {
            Vec error, size;
            source.next(end - i, at);
            reading(x.planes, at, [&](const auto& plane) __attribute__((always_inline)) {
                error = mul_add(plane(0), to_errors, rounding);
                size = mul_add(error, to_sizes, top_size(plane(count), count > 1 ? plane(count - 1) : Vec(0)));
            });
            if (at.count == LANES) store(errors + i, error), store(sizes + i, size);
            else for (int lane = 0; lane < at.count; ++lane) errors[i + lane] = float(error[lane]), sizes[i + lane] = float(size[lane]);
        }
    });
}

INLINE const char* weight_address(const Lines& w, Index k, Index column) {
    return static_cast<const char*>(w.batch.data) + (k * w.depth_stride + column * w.line_stride) * (w.batch.wide ? 8 : 4);
}

INLINE Vec load_weights(const Lines& w, Index k, Index column) {
    const char* from = weight_address(w, k, column);
    return w.batch.wide ? load_span(reinterpret_cast<const double*>(from), w.line_stride, w.lines - column)
                        : load_span(reinterpret_cast<const float*>(from), w.line_stride, w.lines - column);
}

// For the weights times `scale`, a power of two from 1: norms[NORMS, column] of sizes a little above theirs, and
// strays[depth, group], whether a group of STRAY_GROUP columns may have one that is no integer.
void weight_norms(const Lines& w, double scale, double* norms, std::uint8_t* strays) {
    constexpr int PANELS = 8;
    const Index groups = (w.lines + STRAY_GROUP - 1) / STRAY_GROUP;
    static_assert(STRAY_GROUP % LANES == 0 && PANELS * LANES % STRAY_GROUP == 0);
    parallel((w.lines + PANELS * LANES - 1) / (PANELS * LANES), 1, [&](Index begin, Index end) {
        for (Index first = begin * PANELS * LANES; first < end * PANELS * LANES; first += PANELS * LANES) {
            const Index panels = lesser<Index>(PANELS, (w.lines - first + LANES - 1) / LANES);
            Norms found[PANELS];
            for (Index k = 0; k < w.depth; ++k)
                for (Index panel = 0, column = first; panel < panels; ++panel, column += LANES) {
                    __builtin_prefetch(weight_address(w, lesser(k + 4, w.depth - 1), column));
                    const Vec x = load_weights(w, k, column) * scale;
                    found[panel].include(abs(x) + 0x1p-20);
                    if (any(nearest(x) != x)) strays[k * groups + column / STRAY_GROUP] = 1;
                }
            for (Index panel = 0, column = first; panel < panels; ++panel, column += LANES) found[panel].store_lanes(norms + column, w.lines, w.lines - column);
        }
    });
}

constexpr double LOW_BITS = 0x1.8p52;  // added to an integer under 2^51, it leaves that in the last bits

struct Reducer {
    Doubles inverse;
    Halves modulus;

    Reducer() {}
    INLINE explicit Reducer(const Modulus& m) : inverse(splat<Doubles>(m.inverse)), modulus(splat<Halves>(std::uint16_t(m.value))) {}

    // x − m × round(x / m), which is under m / 2 in size, for integers under 2^50: the quotient's error is under 2^-15.
    // It fits in 16 bits, so it is computed modulo 2^16. `low` holds the last bits of x.
    INLINE Words residues(const Vec& x, Halves low) const {
        Vec by;
        EACH_PART by.part[p] = inverse;
        return Words(low - low_halves(mul_add(x, by, LOW_BITS)) * modulus);
    }

    // Those of Σ digit[i] × factor[i], which is exact and under 2^42.
    INLINE Words residues(const Vec* digit, const double* factors, int count) const {
        Vec sum = digit[0] * factors[0];
        for (int i = 1; i < count; ++i) sum = mul_add(digit[i], factors[i], sum);
        return residues(sum, low_halves(sum + LOW_BITS));
    }
};

// Σ digit[i] × factor[i], less a multiple of `both`, the product of two moduli. No factor is over half of that, so eight
// terms and what is left of the earlier ones are exact, and under 2^50.
INLINE Vec sum_for_two(const Vec* digit, const double* factors, int count, double both) {
    static_assert((8 * (Index(1) << (LIMB_BITS - 1)) + 2) * (Index(MAX_MODULUS) * MAX_MODULUS / 2) < Index(1) << 50);
    Vec sum = digit[0] * factors[0];
    for (int i = 1, end = 8;; end += 8) {
        for (; i < lesser(end, count); ++i) sum = mul_add(digit[i], factors[i], sum);
        if (i == count) return sum;
        sum = mul_add(nearest(sum * (1 / both)), -both, sum);
    }
}

// The digits of an operand's integers: those from `first` up, with the lowest rounded to fewer bits.
INLINE void load_integers(const Rounded& x, const float* from, Index apart, Index count, Vec* digit) {
    from += (1 + x.first) * x.lines.batch.plane;
    for (int i = 0; i < x.count; ++i, from += x.lines.batch.plane) prefetch_ahead(from), digit[i] = load_span(from, apart, count);
    digit[0] = nearest(digit[0] * x.factor);
}

// A step takes LANES terms. A sum of CHUNK_STEPS of them, and one that has been folded, is under 2^31 in size.
constexpr int PAIRS = LANES / 2, CHUNK_STEPS = 64 / LANES, SLAB_STEPS = 6 * CHUNK_STEPS, MOST_ROWS = 32 * TILE_ROWS, GROUP = 64 / LANES;
static_assert(64 * Index(MAX_MODULUS / 2) * (MAX_MODULUS / 2) + 32768 * (MAX_MODULUS / 2 + 1) < Index(1) << 31);

// With s = low + 2^16 high, this is (low − 2^15) + (2^16 mod m) high ≡ s − 2^15. The first fold leaves at most 2^27.5,
// the second 2^23.9 and the third 2^20.4. Sums start from what all their folds will take away.
INLINE Words folded(Words sum, Words one_and_carry) { return pair_products(sum ^ 0x8000, one_and_carry); }

// a[step, row] holds pairs of terms, and panel[step, pair, 2] the same pairs of LANES columns.
template <int ROWS> APART void extend_sums(const Words* a, const Words* panel, Index steps, const Words* from, Words* to, const Words& fold) {
    Words sum[ROWS][2];
#pragma GCC unroll 8
    for (int r = 0; r < ROWS; ++r) sum[r][0] = from[2 * r], sum[r][1] = from[2 * r + 1];
    do {
#pragma GCC unroll 1
        for (Index step = lesser<Index>(steps, CHUNK_STEPS); step > 0; --step, a += TILE_ROWS, panel += 2 * PAIRS) {
#pragma GCC unroll 16
            for (int pair = 0; pair < PAIRS; ++pair) {
                if (pair % 2 == 0 && 32 * pair < TILE_ROWS * REGISTER_BYTES) __builtin_prefetch(reinterpret_cast<const char*>(a) + 2048 + 32 * pair);
#pragma GCC unroll 8
                for (int r = 0; r < ROWS; ++r) {
                    const Words both = Words{} + read<std::int32_t>(reinterpret_cast<const std::int32_t*>(a + r) + pair);
                    sum[r][0] = add_pairs(sum[r][0], both, panel[2 * pair]), sum[r][1] = add_pairs(sum[r][1], both, panel[2 * pair + 1]);
                }
            }
        }
#pragma GCC unroll 8
        for (int r = 0; r < ROWS; ++r) sum[r][0] = folded(sum[r][0], fold), sum[r][1] = folded(sum[r][1], fold);
    } while ((steps -= CHUNK_STEPS) > 0);
#pragma GCC unroll 8
    for (int r = 0; r < ROWS; ++r) to[2 * r] = sum[r][0], to[2 * r + 1] = sum[r][1];
}

// Some rows of one matrix of the batch.
class RowBlock {
  public:
    RowBlock(const FixedProduct& p, Index batch, Index first, Index rows)
        : p(p), batch(batch), first(first), rows(rows), padded((rows + TILE_ROWS - 1) / TILE_ROWS * TILE_ROWS), steps((p.a.lines.depth + LANES - 1) / LANES),
          a(static_cast<const float*>(p.a.lines.batch.data) + Cursor(p.a.lines.batch, batch).offset + first * p.a.lines.line_stride),
          b(static_cast<const float*>(p.b.lines.batch.data) + Cursor(p.b.lines.batch, batch).offset) {}

    Index left_size() const { return p.moduli * padded * steps; }
    Index tiles() const { return padded / TILE_ROWS; }

    // left[slab, modulus, tile, step, row in the tile], which a panel reads straight through.
    APART void left_residues(Index tile, Words* left) const {
        const Lines& x = p.a.lines;
        const int moduli = p.moduli, count = p.a.count;
        Reducer reducers[MAX_MODULI];
        for (int i = 0; i < moduli; ++i) reducers[i] = Reducer(p.modulus[i]);
        Vec digit[CAPACITY];
        for (Index start = 0; start < steps; start += SLAB_STEPS) {
            const Index length = lesser<Index>(SLAB_STEPS, steps - start);
            for (Index r = 0, row = tile * TILE_ROWS; r < TILE_ROWS; ++r, ++row)
                for (Index step = 0, k = start * LANES; step < length; ++step, k += LANES) {
                    Words* to = left + start * p.moduli * padded + (tile * length + step) * TILE_ROWS + r;
                    if (row < rows) load_integers(p.a, a + row * x.line_stride + k * x.depth_stride, x.depth_stride, x.depth - k, digit);
                    else for (int d = 0; d < count; ++d) digit[d] = 0;
                    const Index apart = padded * length;
                    for (int i = 0; i < moduli; i += 2, to += 2 * apart) {
                        const bool is_pair = i + 1 < moduli;
                        const Vec sum = sum_for_two(digit, p.a.factors + i * count, count, p.modulus[i].value * p.modulus[i + is_pair].value);
                        const Halves low = low_halves(sum + LOW_BITS);
                        to[0] = reducers[i].residues(sum, low);
                        if (is_pair) to[apart] = reducers[i + 1].residues(sum, low);
                    }
                }
        }
    }

    struct Room {
        Vec* right;       // [step, pair, 2, digit]: laid out so that `residues` gives a register of the panel
        Halves* low;      // the last bits of weights
        Words* sums;      // [tile, modulus, row in the tile, 2]
        double* weights;  // [depth, column], or as many floats
    };

    Index room_bytes() const { return terms() * (digits() * Index(sizeof(Vec)) + REGISTER_BYTES) + sum_count() * REGISTER_BYTES + weight_count() * 8; }
    Room room(Scratch& s) const { return {s.take<Vec>(terms() * digits()), s.take<Halves>(terms()), s.take<Words>(sum_count()), s.take<double>(weight_count())}; }

    // The columns of GROUP panels.
    void multiply_group(Index column, const Words* left, const Room& room, FixedWriter& writer) const {
        const Index count = lesser<Index>(GROUP * LANES, p.b.lines.lines - column);
        if (!p.b.count) p.b.lines.batch.wide ? copy_weights(column, count, room.weights) : copy_weights(column, count, reinterpret_cast<float*>(room.weights));
        for (Index j = 0; j < count; j += LANES) multiply_panel(column + j, left, room, room.sums), finish(column + j, room.sums, writer);
    }

  private:
    APART void multiply_panel(Index column, const Words* left, const Room& room, Words* sums) const {
        Words panel[SLAB_STEPS * LANES];
        for (Index start = 0; start < steps; start += SLAB_STEPS) {
            const Index length = lesser<Index>(SLAB_STEPS, steps - start);
            load_right(column, start, length, room);
            for (int i = 0; i < p.moduli; ++i) {
                const Modulus& m = p.modulus[i];
                right_residues(room, length * LANES, i, panel);
                const Words fold = fold_of(m), origin = Words{} + std::int32_t(32768 * ((steps + CHUNK_STEPS - 1) / CHUNK_STEPS + 2) % Index(m.value));
                Words fresh[2 * TILE_ROWS];
                for (Words& sum : fresh) sum = origin;
                for (Index row = 0; row < rows; row += TILE_ROWS, left += length * TILE_ROWS) {
                    Words* to = sums + 2 * (row * p.moduli + i * TILE_ROWS);
                    if (start + length == steps) prefetch_results(column, row, p.moduli - 1 - i);
                    const Words* from = start ? to : fresh;
                    if (rows - row > 4) extend_sums<6>(left, panel, length, from, to, fold);
                    else if (rows - row > 2) extend_sums<4>(left, panel, length, from, to, fold);
                    else extend_sums<2>(left, panel, length, from, to, fold);
                }
            }
        }
    }

    Index sum_count() const { return p.moduli * padded * 2; }
    Index weight_count() const { return p.b.count ? 0 : p.b.lines.depth * GROUP * LANES; }
    Index terms() const { return lesser<Index>(steps, SLAB_STEPS) * LANES; }
    int digits() const { return greater(p.b.count, 1); }
    static Words fold_of(const Modulus& m) { return Words(UnsignedWords{} + (1u | std::uint32_t(std::int32_t(m.carry)) << 16)); }

    // Each term is paired with the one that `low_halves` pairs it with on the left. A stray weight counts as 0.
    APART void load_right(Index column, Index start, Index length, const Room& room) const {
        const Lines& x = p.b.lines;
        const int count = digits();
        Vec digit[CAPACITY];
        for (Index j = 0; j < length * LANES; ++j) {
            const Index half = j % 2, k = start * LANES + j / LANES * LANES + lane_of_word(int(j % LANES / 2)) + half * PAIRS;
            if (k >= x.depth) {
                for (int i = 0; i < count; ++i) digit[i] = 0;
            } else if (p.b.count) {
                load_integers(p.b, b + k * x.depth_stride + column * x.line_stride, x.line_stride, x.lines - column, digit);
            } else {
                const Index at = k * GROUP * LANES + column % (GROUP * LANES);
                const Vec weights = (x.batch.wide ? load(room.weights + at) : load(reinterpret_cast<const float*>(room.weights) + at)) * p.b.factor;
                digit[0] = select(nearest(weights) == weights, weights, 0);
            }
            Vec* to = room.right + (j - half) * count;
            for (int i = 0; i < count; ++i)
                EACH_PART to[p / 2 * count + i].part[2 * half + p % 2] = digit[i].part[p];
        }
        if (!p.b.count)
            for (Index j = 0; j < length * LANES; ++j) room.low[j] = low_halves(room.right[j] + LOW_BITS);
    }

    APART void right_residues(const Room& room, Index terms, int i, Words* __restrict panel) const {
        const Reducer m(p.modulus[i]);
        const int count = p.b.count;
        if (count)
            for (Index j = 0; j < terms; ++j) panel[j] = m.residues(room.right + j * count, p.b.factors + i * count, count);
        else
            for (Index j = 0; j < terms; ++j) panel[j] = m.residues(room.right[j], room.low[j]);
    }

    // The processor has time for this while it multiplies: each of the last moduli fetches a line of a plane of the results.
    INLINE void prefetch_results(Index column, Index row, int turn) const {
        constexpr int LINES = (LANES + 15) / 16;
        const int plane = turn / LINES;
        const Strided& out = p.out.planes;
        const Index columns = p.b.lines.lines;
        if (plane >= out.planes) return;
        const float* to = static_cast<const float*>(out.data) + plane * out.plane + (batch * p.a.lines.lines + first + row) * columns + column + turn % LINES * 16;
        for (int r = 0; r < TILE_ROWS; ++r) __builtin_prefetch(to + r * columns, 1, 2);
    }

    // Rows of weights lie pages apart, so a group's part of each is fetched in one go.
    template <class T> APART void copy_weights(Index column, Index count, T* to) const {
        const Lines& x = p.b.lines;
        const T* from = static_cast<const T*>(x.batch.data) + column * x.line_stride;
        if (x.line_stride == 1 && count == GROUP * LANES)
            for (Index k = 0; k < x.depth; ++k) __builtin_memcpy(to + k * GROUP * LANES, from + k * x.depth_stride, GROUP * LANES * sizeof(T));
        else
            for (Index first = 0; first < x.depth; first += 16)
                for (Index j = 0; j < GROUP * LANES; ++j)
                    for (Index k = first; k < lesser(first + 16, x.depth); ++k) to[k * GROUP * LANES + j] = j < count ? from[k * x.depth_stride + j * x.line_stride] : 0;
    }

    // X = Σ y[i] M / m[i] − q M, with the cofactors rounded to the place below the last. Every sum is under 2^52.
    // As |y| < 2^20.4 and |q| is far less, that rounding and the digit that is dropped cost under moduli / 6 + 1 units.
    APART void finish(Index column, const Words* sums, FixedWriter& writer) const {
        const Index columns = p.b.lines.lines, all_rows = p.a.lines.batch.count * p.a.lines.lines, all_columns = p.a.lines.batch.count * columns;
        const int places = p.out.planes.planes, count = int(lesser<Index>(LANES, columns - column));
        Vec y[MAX_MODULI + 1], digit[CAPACITY], norms[2 * NORMS], floor = p.moduli / 6.0 + 1;
        for (int n = 0; n < p.terms * NORMS; ++n) norms[n] = load_span(p.column_norms + n * all_columns + batch * columns + column, 1, count);
        const Stray *strays = p.strays + (p.strays ? p.first_stray[column] : 0), *strays_end = p.strays + (p.strays ? p.first_stray[column + count] : 0);
        floor = floor + double(strays_end - strays) * 0.26;
        const int moduli = p.moduli;
        Words folds[MAX_MODULI];
        for (int i = 0; i < moduli; ++i) folds[i] = fold_of(p.modulus[i]);
        Place at;
        at.count = count, at.kind = count == LANES ? Place::contiguous : Place::scattered;
        for (Index row = 0; row < rows; ++row) {
            Vec quotient = 0;
            const Index within = row % TILE_ROWS;
            const Words *sum = sums + 2 * ((row - within) * moduli + within), *ahead = sums + 2 * (row + TILE_ROWS) * moduli;
            for (int i = 0; i < moduli; ++i, sum += 2 * TILE_ROWS, ahead += 2) {
                const Words fold = folds[i];
                for (int line = 0; line < 2 * REGISTER_BYTES; line += 64) __builtin_prefetch(reinterpret_cast<const char*>(ahead) + line);
                const Words small[2] = {folded(folded(sum[0], fold), fold), folded(folded(sum[1], fold), fold)};
                y[i] = from_words(small);
                quotient = mul_add(y[i], p.modulus[i].inverse, quotient);
            }
            y[moduli] = -nearest(quotient);
            if (places % 2) {
                Vec sum = 0;
                for (int i = 0; i <= moduli; ++i) sum = mul_add(y[i], p.cofactors[i], sum);
                digit[0] = sum;
            }
            for (int place = places % 2; place < places; place += 2) {
                const double *low = p.cofactors + place * (moduli + 1), *high = low + moduli + 1;
                Vec sum[2] = {0, 0};
                for (int i = 0; i <= moduli; ++i) sum[0] = mul_add(y[i], low[i], sum[0]), sum[1] = mul_add(y[i], high[i], sum[1]);
                digit[place] = sum[0], digit[place + 1] = sum[1];
            }
            for (const Stray* stray = strays; stray < strays_end; ++stray) add_stray(*stray, row, int(stray->column - column), digit);
            Vec up = 0;
            for (int place = 0; place < places - 1; ++place) up = split(digit[place] + up, digit[place]);
            digit[places - 1] = digit[places - 1] + up;

            // Hölder's inequality, with whichever pair of norms gives least. The factor covers the norms' roundings.
            const Index line = batch * p.a.lines.lines + first + row;
            Vec radius = 0;
            for (int n = 0; n < p.terms * NORMS; n += NORMS) {
                const double* own = p.row_norms + n * all_rows + line;
                radius = radius + min(norms[n + 1] * own[all_rows], min(norms[n + 2] * own[0], norms[n] * own[2 * all_rows]));
            }
            if (p.spread) radius = min(load_span(p.spread + line * columns + column, 1, count), radius);  // never a NaN
            for (int lane = 0; lane < (count == LANES ? 1 : count); ++lane) at.offsets[lane] = line * columns + column + lane;
            writer.write(at, mul_add(radius, 1 + 0x1p-20, floor), digit + 1, false);
        }
    }

    // One digit of a stray weight, times the whole midpoint. The products below digit[0] are under 0.26 units together.
    INLINE void add_stray(const Stray& stray, Index row, int lane, Vec* digit) const {
        const Lines& x = p.a.lines;
        const float* from = a + row * x.line_stride + stray.row * x.depth_stride + x.batch.plane;
        const int offset = p.a_last + int(stray.place) - (p.out.last - 1);
        for (int i = greater(0, -offset); i < x.batch.planes - 1; ++i) {
            __builtin_prefetch(from + i * x.batch.plane + 2 * x.line_stride);
            digit[offset + i].part[lane / WIDTH][lane % WIDTH] += double(from[i * x.batch.plane]) * double(stray.digit);
        }
    }

    const FixedProduct& p;
    const Index batch, first, rows, padded, steps;
    const float *const a, *const b;
};

// Threads take whole blocks of rows if there are many, and otherwise share the tiles and the columns of each.
void fixed_product(const FixedProduct& p, Extent& extent) {
    const Index all_rows = p.a.lines.lines, columns = p.b.lines.lines, groups = (columns + GROUP * LANES - 1) / (GROUP * LANES);
    const Index down = (all_rows + MOST_ROWS - 1) / MOST_ROWS, rows = ((all_rows + down - 1) / down + TILE_ROWS - 1) / TILE_ROWS * TILE_ROWS;
    const Index across = (all_rows + rows - 1) / rows, blocks = p.a.lines.batch.count * across;
    const auto block = [&](Index n) { return RowBlock(p, n / across, n % across * rows, lesser(rows, all_rows - n % across * rows)); };
    const auto blocks_between = [&](Index begin, Index end, const auto& share) {
        Scratch for_left(block(0).left_size() * REGISTER_BYTES);
        if (!for_left.block) return FixedWriter::fail(extent);
        Words* left = for_left.take<Words>(0);
        for (Index n = begin; n < end; ++n) {
            const RowBlock own = block(n);
            share(own.tiles(), [&](Index from, Index to) {
                for (Index tile = from; tile < to; ++tile) own.left_residues(tile, left);
            });
            share(groups, [&](Index from, Index to) {
                Scratch scratch(own.room_bytes());
                if (!scratch.block) return FixedWriter::fail(extent);
                const RowBlock::Room room = own.room(scratch);
                FixedWriter writer(p.out, extent);
                for (Index group = from; group < to; ++group) own.multiply_group(group * GROUP * LANES, left, room, writer);
            });
        }
    };
    if (p.a.lines.batch.count > 1 && blocks >= 4)
        parallel(blocks, 1 + 65536 / (rows * (columns + 16) * (p.a.lines.depth + 16)), [&](Index begin, Index end) {
            blocks_between(begin, end, [](Index count, const auto& work) { work(0, count); });
        });
    else
        blocks_between(0, blocks, [](Index count, const auto& work) { parallel(count, 1, work); });
}
