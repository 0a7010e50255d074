// Multi-precision balls side by side, and their storage.
//
// A ball is every real within `radius` of Σ digit[i] × BASE^(scale − i). Digits are integers of either sign
// and at most BASE / 2 in size, so sums of up to 2^11 products of digits are exact in double.
// The first digit is 0 only if all are, and then `scale` is NONE.
//
// Inclusion rule: the result of each operation contains the exact result for all reals in its operands.
// Digits are only ever moved, added or multiplied exactly; whatever is dropped is added to the radius.
// Where nothing but zeros is dropped, the radius stays 0.
//
// Stored, a tensor of balls is float planes: the radius's m and e, the scale, then the digits.

constexpr double BASE = 1 << LIMB_BITS;
constexpr int HEAD_PLANES = 3, CAPACITY = MAX_LIMBS + 8;

// All digits after a place are together at most (1/2) / (1 − 1 / BASE) of a unit in that place.
constexpr double TAIL = 0.5 + 0x1p-22;

// Exponents within ±RANGE are exact in a float plane. Anything larger becomes the ball of all reals, with
// the radius 2^UNBOUNDED. No stored factor but 0 is small enough to bring that back into range.
constexpr double RANGE = 0x1p22, UNBOUNDED = 0x1p30;

struct Ball {
    int limbs;
    Vec scale;
    Magnitude radius;
    Vec digit[CAPACITY];
};

// `units` of the place of digit[place].
INLINE Magnitude of_place(const Ball& x, int place, Vec units) { return magnitude(units, (x.scale - place) * LIMB_BITS); }

// At least the size of the midpoint.
INLINE Magnitude midpoint_size(const Ball& x) {
    const Vec leading = x.limbs > 1 ? mul_add(x.digit[1], 1 / BASE, x.digit[0]) : x.digit[0];
    return of_place(x, 0, select(x.digit[0] == 0, 0, abs(leading) + 1 / BASE));
}

// Writes the digit of an integer under 2^53, and returns what it carries to the place before.
INLINE Vec split(const Vec& value, Vec& digit) {
    const Vec up = mul_add(value, 1 / BASE, 0x1.8p52) - 0x1.8p52;
    digit = mul_add(up, -BASE, value);
    return up;
}

// Brings digit[from + 1 .. to) into range, keeping their value. They may start at up to 2^52.
INLINE void carry(Vec* digit, int from, int to) {
    Vec rest = digit[to - 1];
    for (int i = to - 1; i > from; --i) rest = digit[i - 1] + split(rest, digit[i]);
    digit[from] = rest;
}

// The greatest power of two that is at most some lane, or 0 if all are 0. Lanes are integers from 0.
INLINE int highest_bit(Vec counts) {
    int bit = 1;
    while (any(counts >= bit)) bit *= 2;
    return bit / 2;
}

// Keeps `limbs` digits, adding zeros if there are fewer. Returns TAIL in the lanes that lost something.
INLINE Vec resize(Ball& x, int limbs) {
    Vec lost = 0;
    for (int i = limbs; i < x.limbs; ++i) lost = max(lost, abs(x.digit[i]));
    for (int i = x.limbs; i < limbs; ++i) x.digit[i] = 0;
    x.limbs = limbs;
    return select(lost == 0, 0, TAIL);
}

// Rewrites the midpoint with `limbs` digits from the place `scale` ≥ x.scale, leading zeros allowed.
// Returns a bound on what that drops, in units of the last place.
INLINE Vec align(Ball& x, Vec scale, int limbs) {
    Vec places = select(x.scale == NONE, 0, min(scale - x.scale, limbs)), lost = resize(x, limbs);
    for (int bit = highest_bit(places); bit > 0; bit /= 2) {
        const Mask moves = places >= bit;
        if (!any(moves)) continue;
        for (int i = limbs - bit; i < limbs; ++i) lost = select(moves & (x.digit[i] != 0), TAIL, lost);
        for (int i = limbs - 1; i >= bit; --i) x.digit[i] = select(moves, x.digit[i - bit], x.digit[i]);
        for (int i = 0; i < bit; ++i) x.digit[i] = select(moves, 0, x.digit[i]);
        places = select(moves, places - bit, places);
    }
    x.scale = scale;
    return lost;
}

// Makes a ball with at most `limbs` digits out of digits that are in range but may have leading zeros.
INLINE void normalise(Ball& x, int limbs) {
    Vec zeros = 0;
    Mask empty = x.digit[0] == 0;
    for (int i = 1; i < x.limbs && any(empty); ++i) {
        zeros = select(empty, i, zeros);
        empty = empty & (x.digit[i] == 0);
    }
    zeros = select(empty, 0, zeros);
    x.scale = x.scale - zeros;
    for (int bit = highest_bit(zeros); bit > 0; bit /= 2) {
        const Mask moves = zeros >= bit;
        if (!any(moves)) continue;
        for (int i = 0; i < x.limbs - bit; ++i) x.digit[i] = select(moves, x.digit[i + bit], x.digit[i]);
        for (int i = x.limbs - bit; i < x.limbs; ++i) x.digit[i] = select(moves, 0, x.digit[i]);
        zeros = select(moves, zeros - bit, zeros);
    }
    if (x.limbs > limbs) x.radius = x.radius + of_place(x, limbs - 1, resize(x, limbs));
    x.scale = select(empty, NONE, x.scale);
}

// Multiplies the midpoint by 2^bits, for any integer, with one more digit and possibly a leading zero.
// `x.digit[0]` must be a free place: the value starts at digit[1], whose place is `scale` − 1.
INLINE void shift_bits(Ball& x, Vec bits) {
    const Vec places = floor_divide(bits, LIMB_BITS), factor = power_of_two(bits - places * LIMB_BITS);
    x.digit[0] = 0;
    for (int i = 1; i < x.limbs; ++i) x.digit[i] = x.digit[i] * factor;
    carry(x.digit, 0, x.limbs);
    x.scale = x.scale + places;
}

template <class Load> INLINE void load_planes(const Strided& from, const float* data, int first, Ball& x, const Load& get) {
    const Index plane = from.plane;
    const int limbs = from.planes - HEAD_PLANES;
    x.radius = {get(data), get(data + plane)};
    x.scale = get(data + 2 * plane) + first;
    for (int i = 0; i < limbs; ++i) x.digit[first + i] = get(data + (HEAD_PLANES + i) * plane);
    x.limbs = first + limbs;
}

// With first = 1, leaves digit[0] free.
INLINE void load(const Strided& from, const Place& at, Ball& x, Index offset = 0, int first = 0) {
    const float* data = static_cast<const float*>(from.data) + offset;
    if (at.kind == Place::contiguous)
        load_planes(from, data + at.offsets[0], first, x, [](const float* plane) {
            for (int line = 0; line < LANES; line += 16) __builtin_prefetch(plane + 64 + line);
            return load(plane);
        });
    else if (at.kind == Place::uniform)
        load_planes(from, data + at.offsets[0], first, x, [](const float* plane) { return Vec(*plane); });
    else
        load_planes(from, data, first, x, [&](const float* plane) { return gather(plane, at.offsets); });
}

void bring_into_range(Ball& x) {
    const Mask outside = (abs(x.scale) * LIMB_BITS > RANGE) & (x.scale != NONE);
    x.radius = normalised(x.radius + only_where(outside, midpoint_size(x)));
    x.radius = select(x.radius.e > RANGE, {1, UNBOUNDED}, x.radius);
    x.radius = select((x.radius.m != 0) & (x.radius.e < -RANGE), {2, -RANGE}, x.radius);
    x.scale = select(outside, NONE, x.scale);
    for (int i = 0; i < x.limbs; ++i) x.digit[i] = select(outside, 0, x.digit[i]);
}

// `x` must have no more digits than `to`.
INLINE void store(const Strided& to, const Place& at, Ball& x) {
    x.radius = normalised(x.radius);
    if (any(((abs(x.scale) * LIMB_BITS > RANGE) & (x.scale != NONE)) | ((abs(x.radius.e) > RANGE) & (x.radius.m != 0))))
        bring_into_range(x);
    float* data = static_cast<float*>(to.data);
    const Index plane = to.plane;
    store(data, at, x.radius.m * (1 + 0x1p-23));  // so that rounding to float cannot lower it
    store(data + plane, at, x.radius.e);
    store(data + 2 * plane, at, x.scale);
    data += HEAD_PLANES * plane;
    for (int i = 0; i < x.limbs; ++i) store(data + i * plane, at, x.digit[i]);
    for (int i = x.limbs; i < to.planes - HEAD_PLANES; ++i) store(data + i * plane, at, 0);
}

// Balls worth one thread's while.
INLINE Index ball_grain(const Strided& x) { return LANES * (1 + 512 / x.planes); }
