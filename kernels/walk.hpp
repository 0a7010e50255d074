// Walking strided tensors in row-major order, on several threads.

template <class Work> void parallel(Index count, Index grain, const Work& work) {
    run_parallel(count, grain, [](const void* w, Index begin, Index end) { (*static_cast<const Work*>(w))(begin, end); }, &work);
}

// Where the next few elements lie. Lanes past `count` repeat the last element.
struct Place {
    enum { contiguous, uniform, scattered } kind;
    int count;
    Index offsets[LANES];  // only the first, unless scattered
};

template <class T> INLINE Vec load(const T* base, const Place& at) {
    if (at.kind == Place::contiguous) return load(base + at.offsets[0]);
    if (at.kind == Place::uniform) return double(base[at.offsets[0]]);
    return gather(base, at.offsets);
}

template <class T> INLINE void store(T* base, const Place& at, Vec x) {
    if (at.kind == Place::contiguous) return store(base + at.offsets[0], x);
    T lanes[LANES];
    store(lanes, x);
    for (int i = 0; i < at.count; ++i) base[at.offsets[at.kind == Place::scattered ? i : 0]] = lanes[i];
}

class Cursor {
  public:
    Index offset = 0;

    Cursor(const Strided& tensor, Index start) : x(tensor), last(tensor.rank - 1) {
        for (int axis = last; axis >= 0; --axis) {
            index[axis] = start % x.size[axis];
            offset += index[axis] * x.stride[axis];
            start /= x.size[axis];
        }
    }

    // How many elements are left along the last axis, and how far apart they are.
    INLINE Index run() const { return x.size[last] - index[last]; }
    INLINE Index step() const { return x.stride[last]; }

    // For count ≤ run().
    INLINE void advance(Index count) {
        index[last] += count;
        offset += count * step();
        for (int axis = last; axis > 0 && index[axis] == x.size[axis]; --axis) {
            offset += x.stride[axis - 1] - x.size[axis] * x.stride[axis];
            index[axis] = 0;
            ++index[axis - 1];
        }
    }

    INLINE void next(Index wanted, Place& at) {
        at.count = int(lesser<Index>(wanted, LANES));
        at.offsets[0] = offset;
        if (run() >= at.count && (step() == 0 || (step() == 1 && at.count == LANES))) {
            at.kind = step() == 0 ? Place::uniform : Place::contiguous;
            return advance(at.count);
        }
        scatter(at);
    }

    // The next `count` elements in a row: in place if they lie so, else copied to `buffer`.
    template <class T> const T* span(Index count, T* __restrict buffer) {
        const T* data = static_cast<const T*>(x.data);
        if (step() == 1 && run() >= count) {
            const T* found = data + offset;
            advance(count);
            return found;
        }
        for (Index done = 0, n; done < count; done += n, advance(n)) {
            n = lesser(run(), count - done);
            const T* from = data + offset;
            const Index apart = step();
            if (apart == 0)
                for (Index i = 0; i < n; ++i) buffer[done + i] = *from;
            else if (apart == 1)
                for (Index i = 0; i < n; ++i) buffer[done + i] = from[i];
            else
                for (Index i = 0; i < n; ++i) buffer[done + i] = from[i * apart];
        }
        return buffer;
    }

  private:
    void scatter(Place& at) {
        at.kind = Place::scattered;
        for (int i = 0; i < at.count; ++i, advance(1)) at.offsets[i] = offset;
        for (int i = at.count; i < LANES; ++i) at.offsets[i] = at.offsets[at.count - 1];
    }

    const Strided& x;
    const int last;
    Index index[MAX_RANK];
};
