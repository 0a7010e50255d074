// The product of sliced matrices by residues. The number of multiplications grows with the sum of the
// operands' lengths, not with their product, and 16-bit ones run four times as fast as those in double.
//
// Read as integers, the operands have an exact product X. The caller gives coprime odd moduli under 2^12,
// whose product M is at least 4 |X|. Any y[i] ≡ X (M / m[i])^-1 mod m[i] give X = Σ y[i] M / m[i] − q M
// (the Chinese remainder theorem), where q is the integer within 1/4 of Σ y[i] / m[i].

#if defined(__AVX2__)

typedef std::int32_t HalfOfWords __attribute__((vector_size(REGISTER_BYTES / 2)));

#if defined(__AVX512F__)
INLINE Words nearest_words(Floats x) { return Words(_mm512_maskz_cvtps_epi32(0xffff, x)); }
INLINE Doubles widened(const std::int32_t* from) { return _mm512_maskz_cvtepi32_pd(0xff, read<__m256i>(from)); }
#else
INLINE Words nearest_words(Floats x) { return Words(_mm256_cvtps_epi32(x)); }
INLINE Doubles widened(const std::int32_t* from) { return _mm256_cvtepi32_pd(read<__m128i>(from)); }
#endif

INLINE Vec load(const std::int32_t* from) { LANEWISE(widened(from + p * WIDTH)); }

// Residues are at most 2^11 in size, so this many products and one reduced sum stay under 2^31.
constexpr Index RESIDUE_DEPTH = 192, RESIDUE_ROWS = 132;

// The residue, at most modulus / 2 in size, of Σ digit[i] × factor[i]. The sum is exact and under 2^40, so its
// quotient, which an odd modulus keeps 2^-13 from a tie, is rounded to the right integer.
INLINE Vec residue(const double* digits, Index apart, const double* factors, int count, double modulus, double inverse) {
    Vec sum = load(digits) * factors[0];
    for (int i = 1; i < count; ++i) sum = mul_add(load(digits + i * apart), factors[i], sum);
    return mul_add(mul_add(sum, inverse, 0x1.8p52) - 0x1.8p52, -modulus, sum);
}

// [modulus, row, padded depth] from the left slices [slice, row, depth].
void left_residues(const ResidueProduct& p) {
    const Index rows = p.batch * p.rows;
    parallel(rows, 1 + 8192 / (p.depth * p.a_count), [&](Index begin, Index end) {
        alignas(64) double digits[MAX_LIMBS * LANES];
        for (Index row = begin; row < end; ++row)
            for (Index k = 0; k < p.depth; k += LANES) {
                for (int i = 0; i < p.a_count; ++i) {
                    const float* from = p.a + (i * rows + row) * p.depth + k;
                    if (k + LANES <= p.depth) store(digits + i * LANES, load(from));
                    else for (int lane = 0; lane < LANES; ++lane) digits[i * LANES + lane] = k + lane < p.depth ? from[lane] : 0;
                }
                for (int i = 0; i < p.moduli; ++i) {
                    const Vec r = residue(digits, LANES, p.a_factors + i * p.a_count, p.a_count, p.modulus[i], p.modulus[p.moduli + i]);
                    std::int16_t* to = p.a_residues + (i * rows + row) * p.padded_depth + k;
                    for (int part = 0; part < PARTS; ++part) {
                        const HalfOfWords words = __builtin_convertvector(r.part[part], HalfOfWords);
#if defined(__AVX512F__)
                        write(to + part * WIDTH, _mm256_maskz_cvtepi32_epi16(0xff, __m256i(words)));
#else
                        _mm_storel_epi64(reinterpret_cast<__m128i*>(to + part * WIDTH), _mm_packs_epi32(__m128i(words), __m128i(words)));
#endif
                    }
                }
            }
    });
}

// Adds `pairs` more pairs of products to each sum, and takes away a multiple of the modulus that leaves it under
// 2^12: the float quotient, at most 2^31 / modulus, is within 2^-22 of its size.
template <int ROWS, int VECTORS>
INLINE void extend_residues(const std::int16_t* a, Index a_row, const Words* panel, Index pairs, bool fresh, Words* tile, int modulus) {
    Words sum[ROWS][VECTORS];
#pragma GCC unroll 8
    for (int r = 0; r < ROWS; ++r)
#pragma GCC unroll 4
        for (int v = 0; v < VECTORS; ++v) sum[r][v] = fresh ? Words{} : tile[r * VECTORS + v];
    for (Index k = 0; k < pairs; ++k, a += 2, panel += VECTORS) {
        if (k % 16 == 0)
#pragma GCC unroll 8
            for (int r = 0; r < ROWS; ++r) __builtin_prefetch(a + (ROWS + r) * a_row);
#pragma GCC unroll 8
        for (int r = 0; r < ROWS; ++r) {
            const Words factor = Words{} + read<std::int32_t>(a + r * a_row);
#pragma GCC unroll 4
            for (int v = 0; v < VECTORS; ++v) sum[r][v] = add_pairs(sum[r][v], factor, panel[v]);
        }
    }
    const float inverse = 1.0f / float(modulus);
#pragma GCC unroll 8
    for (int r = 0; r < ROWS; ++r)
#pragma GCC unroll 4
        for (int v = 0; v < VECTORS; ++v)
            tile[r * VECTORS + v] = sum[r][v] - nearest_words(__builtin_convertvector(sum[r][v], Floats) * inverse) * modulus;
}

struct ResidueBlock {
    Index batch, row, column, rows, columns;
};

// sums[modulus, row, column] for one block of the result. The right slices are [slice, batch, depth, column].
template <int VECTORS>
void block_residues(const ResidueProduct& p, const ResidueBlock& block, double* digits, Words* sums) {
    constexpr Index COLUMNS = VECTORS * 2 * WIDTH;
    static_assert(COLUMNS % LANES == 0);
    Words panel[RESIDUE_DEPTH / 2 * VECTORS];
    for (Index start = 0; start < p.depth; start += RESIDUE_DEPTH) {
        const Index depth = lesser(RESIDUE_DEPTH, p.depth - start), pairs = (depth + 1) / 2;
        for (Index k = 0; k < 2 * pairs; ++k)
            for (int i = 0; i < p.b_count; ++i) {
                const float* from = p.b + ((i * p.batch + block.batch) * p.depth + start + lesser(k, depth - 1)) * p.columns + block.column;
                double* to = digits + (k * p.b_count + i) * COLUMNS;
                for (Index j = 0; j < COLUMNS; j += 16) __builtin_prefetch(from + 8 * p.columns + j);
                if (k < depth && block.columns == COLUMNS)
                    for (Index j = 0; j < COLUMNS; j += LANES) store(to + j, load(from + j));
                else
                    for (Index j = 0; j < COLUMNS; ++j) to[j] = k < depth && j < block.columns ? from[j] : 0;
            }
        for (int i = 0; i < p.moduli; ++i) {
            const double modulus = p.modulus[i], inverse = p.modulus[p.moduli + i], *factors = p.b_factors + i * p.b_count;
            for (Index k = 0; k < pairs; ++k)
                for (Index j = 0; j < COLUMNS; j += LANES) {
                    const double* even = digits + 2 * k * p.b_count * COLUMNS + j;
                    const Vec low = residue(even, COLUMNS, factors, p.b_count, modulus, inverse);
                    const Vec high = residue(even + p.b_count * COLUMNS, COLUMNS, factors, p.b_count, modulus, inverse);
                    // The offset keeps a negative low half from borrowing, and flipping its bit takes it away again.
                    const Vec both = mul_add(high, 65536, low + 32768);
                    std::int32_t* to = reinterpret_cast<std::int32_t*>(panel) + k * COLUMNS + j;
                    for (int part = 0; part < PARTS; ++part) write(to + part * WIDTH, __builtin_convertvector(both.part[part], HalfOfWords) ^ 32768);
                }
            const std::int16_t* a = p.a_residues + ((i * p.batch + block.batch) * p.rows + block.row) * p.padded_depth + start;
            Words* tile = sums + i * block.rows * VECTORS;
            const Index apart = p.padded_depth;
            Index row = 0;
            for (; row + TILE_ROWS <= block.rows; row += TILE_ROWS)
                extend_residues<TILE_ROWS, VECTORS>(a + row * apart, apart, panel, pairs, start == 0, tile + row * VECTORS, int(modulus));
            for (; row + 2 <= block.rows; row += 2)
                extend_residues<2, VECTORS>(a + row * apart, apart, panel, pairs, start == 0, tile + row * VECTORS, int(modulus));
            if (row < block.rows)
                extend_residues<1, VECTORS>(a + row * apart, apart, panel, pairs, start == 0, tile + row * VECTORS, int(modulus));
        }
    }
}

// X's digits, from level −2 on, out of residues that are `apart` from each other. Every sum is under 2^50.
// A sum past the last place is under (MAX_MODULI + 1) × 2^12 × 2^21, which is less than one product of digits.
INLINE void reconstruct(const ResidueProduct& p, const std::int32_t* residues, Index apart, Ball& ball) {
    Vec y[MAX_MODULI + 1], quotient = 0;
    for (int i = 0; i < p.moduli; ++i) {
        y[i] = load(residues + i * apart);
        quotient = mul_add(y[i], p.modulus[p.moduli + i], quotient);
    }
    y[p.moduli] = -nearest(quotient);
    const int places = p.places;
    ball.limbs = ABOVE - 2 + places;
    ball.digit[0] = 0, ball.digit[1] = 0;
    for (int place = 0; place < places; place += 2) {
        const double *first = p.cofactors + place * (p.moduli + 1), *second = place + 1 < places ? first + p.moduli + 1 : first;
        Vec sum[2] = {0, 0};
        for (int i = 0; i <= p.moduli; ++i) sum[0] = mul_add(y[i], first[i], sum[0]), sum[1] = mul_add(y[i], second[i], sum[1]);
        ball.digit[ABOVE - 2 + place] = sum[0], ball.digit[ABOVE - 1 + place] = sum[1];
    }
}

template <int VECTORS> bool residue_product(const ResidueProduct& p, const ProductResult& result) {
    constexpr Index COLUMNS = VECTORS * 2 * WIDTH;
    if constexpr (COLUMNS > LANES)
        if (p.columns <= COLUMNS / 2) return residue_product<VECTORS / 2>(p, result);
    left_residues(p);
    const Index across = (p.columns + COLUMNS - 1) / COLUMNS, down = (p.rows + RESIDUE_ROWS - 1) / RESIDUE_ROWS;
    const Index most_rows = (p.rows + down - 1) / down, digit_count = RESIDUE_DEPTH * p.b_count * COLUMNS, sum_count = p.moduli * most_rows * VECTORS;
    int failed = 0;
    parallel(p.batch * down * across, 1 + 100000 / (most_rows * COLUMNS * (p.depth + 64)), [&](Index begin, Index end) {
        Scratch scratch(digit_count * 8 + sum_count * REGISTER_BYTES);
        if (!scratch.block) return __atomic_store_n(&failed, 1, __ATOMIC_RELAXED);
        double* digits = scratch.take<double>(digit_count);
        Words* sums = scratch.take<Words>(sum_count);
        Ball ball;
        for (Index task = begin; task < end; ++task) {
            const Index column = task % across * COLUMNS, row = task / across % down * most_rows;
            const ResidueBlock block{task / across / down, row, column, lesser(most_rows, p.rows - row), lesser(COLUMNS, p.columns - column)};
            block_residues<VECTORS>(p, block, digits, sums);
            for (Index r = 0; r < block.rows; ++r) {
                const Index first = (block.batch * p.rows + row + r) * p.columns + column;
                ProductWalk walk(result, first);
                for (Index j = 0; j < block.columns; j += LANES) {
                    reconstruct(p, reinterpret_cast<const std::int32_t*>(sums) + r * COLUMNS + j, block.rows * COLUMNS, ball);
                    finish_product(result, walk, block.columns - j, p.places <= p.a_count + p.b_count, ball);
                }
            }
        }
    });
    return !failed;
}

// False if memory ran out.
bool multiply_by_residues(const ResidueProduct& p, const ProductResult& result) {
    return residue_product<MAX_TILE_VECTORS>(p, result);
}

#else
constexpr decltype(Kernels::multiply_by_residues) multiply_by_residues = nullptr;
#endif
