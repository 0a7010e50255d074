// The leading sums of a product of two numbers' digits, unrolled so that one operand stays in registers.

constexpr int LONGEST_TRIANGLE = 14;

// sums[k] = Σ a[i] b[k − i] for each k < N, with the operands' digits STEP apart. Every product and sum must be exact.
template <int N, int STEP> void triangle(const Vec* a, const Vec* b, Vec* __restrict sums) {
#pragma GCC unroll 1
    for (int p = 0; p < PARTS; ++p) {
        Doubles sum[N];
#pragma GCC unroll 16
        for (int i = 0; i < N; ++i) {
            const Doubles factor = a[i * STEP].part[p];
#pragma GCC unroll 16
            for (int k = i; k < N; ++k) sum[k] = i ? mul_add(factor, b[(k - i) * STEP].part[p], sum[k]) : factor * b[k * STEP].part[p];
            sums[i].part[p] = sum[i];
        }
    }
}

template <int STEP> INLINE void triangle(int n, const Vec* a, const Vec* b, Vec* sums) {
    static constexpr void (*UNROLLED[LONGEST_TRIANGLE])(const Vec*, const Vec*, Vec*) = {
        triangle<1, STEP>, triangle<2, STEP>, triangle<3, STEP>,  triangle<4, STEP>,  triangle<5, STEP>,  triangle<6, STEP>,  triangle<7, STEP>,
        triangle<8, STEP>, triangle<9, STEP>, triangle<10, STEP>, triangle<11, STEP>, triangle<12, STEP>, triangle<13, STEP>, triangle<14, STEP>};
    if (n > 0) UNROLLED[lesser(n, LONGEST_TRIANGLE) - 1](a, b, sums);
    for (int k = LONGEST_TRIANGLE; k < n; ++k) {
        Vec sum = 0;
        for (int i = 0; i <= k; ++i) sum = mul_add(a[i * STEP], b[(k - i) * STEP], sum);
        sums[k] = sum;
    }
}
