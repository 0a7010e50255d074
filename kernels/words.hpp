// Registers of 32-bit words, each of which may hold two 16-bit integers.

typedef std::int32_t Words __attribute__((vector_size(REGISTER_BYTES)));
typedef std::uint32_t UnsignedWords __attribute__((vector_size(REGISTER_BYTES)));
typedef std::uint16_t Halves __attribute__((vector_size(REGISTER_BYTES)));

// pair_products: in each word, the sum of the products of the two signed halves. add_pairs adds that to `sum`.
// low_words: in each group of four, the low words of a's two doubles, and then those of b's.
#if defined(__AVX512F__)
INLINE Words pair_products(Words a, Words b) { return Words(_mm512_madd_epi16(__m512i(a), __m512i(b))); }
INLINE Words add_pairs(Words sum, Words a, Words b) {
    asm("vpdpwssd %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));  // GCC's own intrinsic copies the sum at every step
    return sum;
}
INLINE Words low_words(Doubles a, Doubles b) { return Words(_mm512_maskz_shuffle_ps(0xffff, Floats(a), Floats(b), 0x88)); }
#elif defined(__AVX2__)
INLINE Words pair_products(Words a, Words b) { return Words(_mm256_madd_epi16(__m256i(a), __m256i(b))); }
INLINE Words add_pairs(Words sum, Words a, Words b) {
    Words products;
    asm("vpmaddwd %3, %2, %1\n\tvpaddd %1, %0, %0" : "+x"(sum), "=&x"(products) : "x"(a), "x"(b));
    return sum;
}
INLINE Words low_words(Doubles a, Doubles b) { return Words(_mm256_shuffle_ps(Floats(a), Floats(b), 0x88)); }
#else
#if defined(__aarch64__)
INLINE Words pair_products(Words a, Words b) {
    const int16x8_t x = int16x8_t(a), y = int16x8_t(b);
    return Words(vpaddq_s32(vmull_s16(vget_low_s16(x), vget_low_s16(y)), vmull_high_s16(x, y)));
}
#else
INLINE Words pair_products(Words a, Words b) { return Words(_mm_madd_epi16(__m128i(a), __m128i(b))); }
#endif
INLINE Words add_pairs(Words sum, Words a, Words b) { return sum + pair_products(a, b); }
INLINE Words low_words(Doubles a, Doubles b) { return Words{Words(a)[0], Words(a)[2], Words(b)[0], Words(b)[2]}; }
#endif

// Which of a's and b's lanes, counted in a row, `low_words` puts in this word.
constexpr int lane_of_word(int word) { return word / 2 % 2 * WIDTH + word / 4 * 2 + word % 2; }

// The integers of two registers as doubles, each in the lane that `low_words` takes it from.
INLINE Vec from_words(const Words* words) {
    const Floats high = Floats(Words{} + 0x43300000);  // with any low word u, the double 2^52 + u
    Vec result;
    EACH_PART {
        const Floats raised = Floats(UnsignedWords(words[p / 2]) ^ 0x80000000u);
        result.part[p] = Doubles(p % 2 ? zip_high(raised, high) : zip_low(raised, high)) - (0x1p52 + 0x1p31);
    }
    return result;
}

// The last 16 bits of each lane: those of the first two parts in the low halves of the words, and the rest above.
INLINE Halves low_halves(const Vec& x) {
    const UnsignedWords low = UnsignedWords(low_words(x.part[0], x.part[1])), high = UnsignedWords(low_words(x.part[2], x.part[3]));
#if defined(__AVX512F__)
    return Halves(_mm512_mask_blend_epi16(0xaaaaaaaa, __m512i(low), __m512i(high << 16)));
#elif defined(__AVX2__)
    return Halves(_mm256_blend_epi16(__m256i(low), __m256i(high << 16), 0xaa));
#else
    return Halves((low & 0xffff) | (high << 16));
#endif
}

// Memory for one piece of work, in at most eight parts.
struct Scratch {
    void* const block;
    char* next;

    explicit Scratch(Index bytes) : block(__builtin_malloc(std::size_t(bytes) + 512)), next(static_cast<char*>(block)) {}
    Scratch(const Scratch&) = delete;
    ~Scratch() { __builtin_free(block); }

    template <class T> T* take(Index count) {
        char* start = next + (-reinterpret_cast<std::uintptr_t>(next) & 63);
        next = start + count * Index(sizeof(T));
        return reinterpret_cast<T*>(start);
    }
};
