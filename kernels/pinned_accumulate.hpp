// Sums and matrix products. Each result is one chain from +0 in index order, or follows a schedule. Vectors and
// threads only ever run different results side by side, and cannot change a bit.

template <class T, class Step> void scan_rows(const T* x, Index rows, Index length, T start, bool keep, T* out, const Step step) {
    constexpr Index SIDE_BY_SIDE = 8;
    parallel(rows, SIDE_BY_SIDE * (1 + 2048 / (length + 1)), [&](Index begin, Index end) {
        for (Index first = begin; first < end; first += SIDE_BY_SIDE) {
            Index row[SIDE_BY_SIDE];
            T total[SIDE_BY_SIDE];
            for (Index r = 0; r < SIDE_BY_SIDE; ++r) row[r] = lesser(first + r, end - 1), total[r] = start;
            for (Index i = 0; i < length; ++i)
#pragma GCC unroll 8
                for (Index r = 0; r < SIDE_BY_SIDE; ++r) {
                    total[r] = T(step(total[r], x[row[r] * length + i]));
                    if (keep) out[row[r] * length + i] = one_nan(total[r]);
                }
            if (!keep)
                for (Index r = 0; r < SIDE_BY_SIDE; ++r) out[row[r]] = one_nan(total[r]);
        }
    });
}

// Signed integers order the bit patterns of floats once the negative ones are reflected, with −0 < +0.
template <class T, class Key> void row_maxima(const T* x, Index rows, Index length, T* out) {
    const auto reflect = [](Key k) { return k < 0 ? Key(k ^ Key(~SIGN_BIT >> (64 - 8 * sizeof(Key)))) : k; };
    parallel(rows, 1 + ELEMENTWISE_GRAIN / length, [&](Index begin, Index end) {
        for (Index row = begin; row < end; ++row) {
            Key best = reflect(bit_cast<Key>(T(-INF)));
            for (Index i = 0; i < length; ++i) best = greater(best, reflect(bit_cast<Key>(one_nan(x[row * length + i]))));
            out[row] = bit_cast<T>(reflect(best));
        }
    });
}

void reduce(Op op, Format f, const void* x, bool wide, Index rows, Index length, void* out) {
    if (op == Op::max && wide) return row_maxima<double, std::int64_t>(static_cast<const double*>(x), rows, length, static_cast<double*>(out));
    if (op == Op::max) return row_maxima<float, std::int32_t>(static_cast<const float*>(x), rows, length, static_cast<float*>(out));
    in_format(f, [&](auto stored, auto computed, auto round) {
        using T = decltype(stored);
        using C = decltype(computed);
        scan_rows(static_cast<const T*>(x), rows, length, T(0), op == Op::cumsum, static_cast<T*>(out), [=](C a, C b) { return round(a + b); });
    });
}

constexpr int TILE_ROWS = 6, PANEL_DEPTH = 128, BLOCK_ROWS = 40 * TILE_ROWS;
#if defined(__AVX512F__) || defined(__aarch64__)
constexpr int MAX_TILE_VECTORS = 4;
#else
constexpr int MAX_TILE_VECTORS = 2;
#endif

// One matrix product, or the part of it in some rows and columns.
template <class T> struct Block {
    const T *a, *b;
    T* out;
    Index rows, columns;
};

// Goes on with the chains of ROWS × VECTORS registers of results, for `depth` more terms.
template <class V, int ROWS, int VECTORS, class T>
INLINE void extend_tile(const Product& p, const T* a, const V* panel, Index depth, V (*tile)[VECTORS], const char* upcoming, Index lines) {
    V sum[ROWS][VECTORS];
#pragma GCC unroll 8
    for (int r = 0; r < ROWS; ++r)
#pragma GCC unroll 4
        for (int v = 0; v < VECTORS; ++v) sum[r][v] = tile[r][v];
    for (Index line = 0; line < lines; ++line)
        for (int v = 0; v < VECTORS * REGISTER_BYTES; v += 64) __builtin_prefetch(upcoming + line * p.b_depth * Index(sizeof(T)) + v, 0, 2);
    const Index a_row = p.a_row, a_depth = p.a_depth;
    for (Index k = 0; k < depth; ++k, a += a_depth, panel += VECTORS)
#pragma GCC unroll 8
        for (int r = 0; r < ROWS; ++r) {
            const V factor = splat<V>(a[r * a_row]);
#pragma GCC unroll 4
            for (int v = 0; v < VECTORS; ++v) sum[r][v] = fused(factor, panel[v], sum[r][v]);
        }
#pragma GCC unroll 8
    for (int r = 0; r < ROWS; ++r)
#pragma GCC unroll 4
        for (int v = 0; v < VECTORS; ++v) tile[r][v] = sum[r][v];
}

template <class V, int VECTORS, class T> void multiply_block(const Product& p, const Block<T>& block) {
    constexpr Index COLUMNS = VECTORS * sizeof(V) / sizeof(T);
    V panel[PANEL_DEPTH * VECTORS], sums[BLOCK_ROWS][VECTORS];
    __builtin_memset(sums, 0, std::size_t(block.rows) * sizeof sums[0]);
    for (Index start = 0; start < p.depth; start += PANEL_DEPTH) {
        const Index depth = lesser<Index>(PANEL_DEPTH, p.depth - start);
        const T* b = block.b + start * p.b_depth;
        if (p.b_column == 1 && block.columns == COLUMNS) {
            for (Index k = 0; k < depth; ++k)
                for (int v = 0; v < VECTORS; ++v) panel[k * VECTORS + v] = read<V>(b + k * p.b_depth + v * COLUMNS / VECTORS);
        } else {
            if (block.columns < COLUMNS) __builtin_memset(panel, 0, std::size_t(depth) * sizeof sums[0]);
            for (Index j = 0; j < block.columns; ++j)
                for (Index k = 0; k < depth; ++k) reinterpret_cast<T*>(panel)[k * COLUMNS + j] = b[k * p.b_depth + j * p.b_column];
        }
        // Each tile fetches its share of the next panel's rows, which are too far apart for the hardware to see.
        const Index ahead = p.b_column == 1 ? lesser<Index>(PANEL_DEPTH, p.depth - start - depth) : 0;
        const Index share = 1 + ahead / greater<Index>(1, block.rows / TILE_ROWS);
        const T* a = block.a + start * p.a_depth;
        Index row = 0;
        for (Index fetched = 0; row + TILE_ROWS <= block.rows; row += TILE_ROWS) {
            const Index lines = lesser(share, ahead - fetched);
            const T* upcoming = lines ? b + (depth + fetched) * p.b_depth : b;
            extend_tile<V, TILE_ROWS, VECTORS>(p, a + row * p.a_row, panel, depth, sums + row, reinterpret_cast<const char*>(upcoming), lines);
            fetched += lines;
        }
        for (; row + 2 <= block.rows; row += 2) extend_tile<V, 2, VECTORS>(p, a + row * p.a_row, panel, depth, sums + row, nullptr, 0);
        if (row < block.rows) extend_tile<V, 1, VECTORS>(p, a + row * p.a_row, panel, depth, sums + row, nullptr, 0);
    }
    for (Index row = 0; row < block.rows; ++row) {
        const T* __restrict from = reinterpret_cast<const T*>(sums[row]);
        T* __restrict to = block.out + row * p.columns;
        for (Index j = 0; j < block.columns; ++j) to[j] = one_nan(from[j]);
    }
}

constexpr Index ROW_SPAN = 256;

// Adds term k to the totals of one row of results, by `step(left, right, total)`.
template <class T, class Step> INLINE void add_term(const Product& p, const Block<T>& block, Index row, Index k, T* __restrict total, const Step& step) {
    const T factor = block.a[row * p.a_row + k * p.a_depth], *b = block.b + k * p.b_depth;
    for (Index j = 0; j < block.columns; ++j) total[j] = T(step(factor, b[j * p.b_column], total[j]));
}

// The chain in a half-precision accumulator.
void multiply_narrow_block(const Product& p, const Block<float>& block, const Narrow round) {
    for (Index row = 0; row < block.rows; ++row) {
        float* total = block.out + row * p.columns;
        for (Index j = 0; j < block.columns; ++j) total[j] = 0;
        for (Index k = 0; k < p.depth; ++k)
            add_term(p, block, row, k, total, [&](double a, double b, double c) { return multiply_add(a, b, c, round); });
        for (Index j = 0; j < block.columns; ++j) total[j] = one_nan(total[j]);
    }
}

// Any order: a row of results takes each step of the schedule side by side.
template <class C, class T, class Round> void follow_schedule(const Product& p, const Block<T>& block, const Schedule& schedule, const Round round) {
    T totals[MAX_TOTALS][ROW_SPAN];
    for (Index row = 0; row < block.rows; ++row) {
        int top = 0;
        for (Index j = 0; j < block.columns; ++j) totals[0][j] = 0;
        for (const std::int32_t* step = schedule.begin; step < schedule.end; ++step) {
            if (*step == START) {
                ++top;
                for (Index j = 0; j < block.columns; ++j) totals[top][j] = 0;
            } else if (*step == ADD) {
                --top;
                for (Index j = 0; j < block.columns; ++j) totals[top][j] = T(round(C(totals[top][j]) + C(totals[top + 1][j])));
            } else if (schedule.fused) {
                add_term(p, block, row, *step, totals[top], [&](C a, C b, C c) { return multiply_add(a, b, c, round); });
            } else {
                add_term(p, block, row, *step, totals[top], [&](C a, C b, C c) { return round(round(a * b) + c); });
            }
        }
        for (Index j = 0; j < block.columns; ++j) block.out[row * p.columns + j] = one_nan(totals[0][j]);
    }
}

template <class T, class Multiply> void in_blocks(const Product& p, Index columns, const Multiply& multiply) {
    const Index across = (p.columns + columns - 1) / columns, down = (p.rows + BLOCK_ROWS - 1) / BLOCK_ROWS;
    const Index work = 1 + lesser<Index>(p.rows, BLOCK_ROWS) * columns * p.depth;
    parallel(p.a.count * down * across, 1 + 300000 / work, [&](Index begin, Index end) {
        for (Index task = begin; task < end; ++task) {
            const Index column = task % across * columns, row = task / across % down * BLOCK_ROWS, batch = task / across / down;
            multiply(Block<T>{
                static_cast<const T*>(p.a.data) + Cursor(p.a, batch).offset + row * p.a_row,
                static_cast<const T*>(p.b.data) + Cursor(p.b, batch).offset + column * p.b_column,
                static_cast<T*>(p.out) + (batch * p.rows + row) * p.columns + column,
                lesser<Index>(BLOCK_ROWS, p.rows - row),
                lesser(columns, p.columns - column),
            });
        }
    });
}

template <class T, class V, int VECTORS = MAX_TILE_VECTORS> void multiply(const Product& p) {
    constexpr Index COLUMNS = VECTORS * sizeof(V) / sizeof(T);
    if constexpr (VECTORS > 1)
        if (p.columns <= COLUMNS / 2) return multiply<T, V, VECTORS / 2>(p);
    in_blocks<T>(p, COLUMNS, [&](const Block<T>& block) { multiply_block<V, VECTORS>(p, block); });
}

void matmul(Format f, const Product& p) {
    if (f.precision == 53) return multiply<double, Doubles>(p);
    if (f.precision == 24) return multiply<float, Floats>(p);
    in_blocks<float>(p, ROW_SPAN, [&](const Block<float>& block) { multiply_narrow_block(p, block, Narrow(f)); });
}

void scheduled_matmul(Format f, const Product& p, const Schedule& schedule) {
    in_format(f, [&](auto stored, auto computed, auto round) {
        using T = decltype(stored);
        // Columns that lie apart each hold a line of the cache, so fewer go side by side.
        in_blocks<T>(p, p.b_column == 1 ? ROW_SPAN : 16, [&](const Block<T>& block) { follow_schedule<decltype(computed)>(p, block, schedule, round); });
    });
}
