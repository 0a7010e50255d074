// Balls in fixed point: all the elements of a tensor have their digits in the same places.
//
// An element is every real within radius × BASE^last of Σ digit[i] × BASE^(last + i), so the last digit comes first.
// Digits are as in ball.hpp, but may begin with zeros. Nothing is aligned or normalised lane by lane, which makes
// each step several times cheaper. The price is that small elements have fewer good bits than large ones.
//
// Stored, a tensor is float planes: the radius, then the digits. A radius is 0 or from 2^-60 to 2^120.
// The caller chooses the places of each result. Whatever lies below them is added to the radius. If they do not reach
// high enough, or a radius is too large, the `Extent` shows that, and the caller must drop the result.

constexpr int PADDING = 3;

// There are PADDING zeros before the last digit, so that a product may read past it.
struct Digits {
    int last, count;
    Vec radius;
    Vec* digit;

    INLINE int top() const { return last + count - 1; }

    INLINE void lay_out(Vec* room) {
        for (int i = 0; i < PADDING; ++i) room[i] = 0;
        digit = room + PADDING;
    }
};

struct OwnDigits : Digits {
    Vec room[PADDING + CAPACITY];

    OwnDigits() { lay_out(room); }
    OwnDigits(const OwnDigits&) = delete;
};

// BASE^places, held within 2^±400. Raising a small factor raises a bound. A large one makes any radius but 0 too large.
INLINE double place_value(int places) { return bit_cast<double>(std::uint64_t(1023 + lesser(greater(places * LIMB_BITS, -400), 400)) << 52); }

// A tensor has more planes than the hardware follows at once.
template <int WRITING = 0> INLINE void prefetch_ahead(const float* at) {
    for (int line = 0; line < LANES; line += 16) __builtin_prefetch(at + 128 + line, WRITING);
}

// The reader of one stored tensor's planes, at one `Place`.
template <class Use> INLINE void reading(const Strided& from, const Place& at, const Use& use) {
    const float* data = static_cast<const float*>(from.data);
    const Index plane = from.plane;
    if (at.kind == Place::contiguous)
        use([=, first = data + at.offsets[0]](int i) {
            prefetch_ahead(first + i * plane);
            return load(first + i * plane);
        });
    else if (at.kind == Place::uniform)
        use([=, first = data + at.offsets[0]](int i) { return Vec(first[i * plane]); });
    else
        use([=, &at](int i) { return gather(data + i * plane, at.offsets); });
}

INLINE void load(const Fixed& from, const Place& at, Digits& x) {
    const int count = from.planes.planes - 1;
    Vec* const digit = x.digit;
    x.last = from.last, x.count = count;
    reading(from.planes, at, [&](const auto& plane) __attribute__((always_inline)) {
        x.radius = plane(0);
        for (int i = 0; i < count; ++i) digit[i] = plane(1 + i);
    });
}

// Raises the radius to one that could be stored, and says where the ball is then as a stored one must be.
INLINE Mask fits(Digits& x) {
    const Mask inside = (x.radius <= 0x1p120) & (abs(x.digit[x.count - 1]) <= BASE / 2);
    x.radius = select(x.radius == 0, 0, max(x.radius, 0x1p-60));
    return inside;
}

// About the midpoint, in units of the top place. It has the midpoint's sign, or is 0.
INLINE Vec estimate(const Digits& x) {
    Vec near = x.digit[0];
    for (int i = 1; i < x.count; ++i) near = mul_add(near, 1 / BASE, x.digit[i]);
    return near;
}

// At least the size of the midpoint, in units of the top place, and never 0.
INLINE Vec top_size(const Vec& top, const Vec& next) { return abs(mul_add(next, 1 / BASE, top)) + 1 / BASE; }
INLINE Vec top_size(const Digits& x) { return top_size(x.digit[x.count - 1], x.digit[x.count - 2]); }

// Stores results, and adds what it has seen of them to the `Extent` when it ends.
class FixedWriter {
  public:
    FixedWriter(const Fixed& to, Extent& extent) : to(to.planes), extent(extent) {}
    FixedWriter(const FixedWriter&) = delete;
    ~FixedWriter() { raise(extent.leading, greatest_lane(leading)), raise(extent.radius, greatest_lane(radii)); }

    // For when memory runs out.
    static void fail(Extent& extent) { raise(extent.radius, INF); }

    // Every digit but the top one must be in range. The radius may have been rounded to nearest up to 2^28 times.
    INLINE void write(const Place& at, const Vec& radius, const Vec* digit, bool in_order = true) {
        const int count = to.planes - 1;
        const Index plane = to.plane;
        const Vec bound = select(radius == 0, 0, max(radius, 0x1p-60) * (1 + 0x1p-22));
        leading = max(leading, abs(mul_add(digit[count - 1], BASE, count > 1 ? digit[count - 2] : Vec(0))));
        radii = max(radii, bound);
        float* data = static_cast<float*>(to.data);
        if (at.kind == Place::contiguous) {
            data += at.offsets[0];
            for (int i = 0; in_order && i <= count; ++i) prefetch_ahead<1>(data + i * plane);
            store(data, bound);
            for (int i = 0; i < count; ++i) store(data + (1 + i) * plane, digit[i]);
        } else {
            store(data, at, bound);
            for (int i = 0; i < count; ++i) store(data + (1 + i) * plane, at, digit[i]);
        }
    }

  private:
    static void raise(double& shared, double value) {
        double seen;
        __atomic_load(&shared, &seen, __ATOMIC_RELAXED);
        while (seen < value && !__atomic_compare_exchange(&shared, &seen, &value, true, __ATOMIC_RELAXED, __ATOMIC_RELAXED)) {}
    }

    const Strided& to;
    Extent& extent;
    Vec leading = 0, radii = 0;
};

INLINE Index fixed_grain(const Fixed& x) { return 2 * ball_grain(x.planes); }

// No ball's scale may be above the top place.
void fixed_from_balls(const Strided& x, const Fixed& out, Extent& extent) {
    const int count = out.planes.planes - 1;
    parallel(x.count, fixed_grain(out), [&](Index begin, Index end) {
        Cursor source(x, begin), target(out.planes, begin);
        FixedWriter writer(out, extent);
        Ball ball;
        Vec digit[CAPACITY];
        Place at;
        for (Index i = begin; i < end; i += LANES) {
            source.next(end - i, at), load(x, at, ball);
            const Vec lost = align(ball, out.last + count - 1, count);
            for (int d = 0; d < count; ++d) digit[d] = ball.digit[count - 1 - d];
            target.next(end - i, at), writer.write(at, in_units(ball.radius, out.last * LIMB_BITS) + lost, digit);
        }
    });
}

void fixed_to_balls(const Fixed& x, const Strided& out) {
    parallel(out.count, fixed_grain(x), [&](Index begin, Index end) {
        Cursor source(x.planes, begin), target(out, begin);
        OwnDigits value;
        Ball ball;
        Place at;
        for (Index i = begin; i < end; i += LANES) {
            source.next(end - i, at), load(x, at, value);
            ball.limbs = value.count;
            ball.scale = value.last + value.count - 1;
            ball.radius = magnitude(value.radius, value.last * LIMB_BITS);
            for (int d = 0; d < value.count; ++d) ball.digit[d] = value.digit[value.count - 1 - d];
            normalise(ball, out.planes - HEAD_PLANES);
            target.next(end - i, at), store(out, at, ball);
        }
    });
}
