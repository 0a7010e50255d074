// A chain of elementwise steps in fixed point, in one pass: each vector of elements goes through all of them in the cache.

// Nothing is read from a result that does not fit its places, so no table is ever read out of bounds.
void fixed_chain(const Chain& chain, const Fixed& out, Extent& extent) {
    Index vectors = 0, work = 0;
    for (int n = 0; n < chain.length; ++n) {
        const Step& step = chain.steps[n];
        vectors += PADDING + step.count, work += step.count * (step.link < Link::exp ? 1 : 16);
    }
    parallel(out.planes.count, LANES * (1 + 2048 / work), [&](Index begin, Index end) {
        Scratch scratch(vectors * Index(sizeof(Vec)) + chain.length * Index(sizeof(Digits) + sizeof(Cursor)));
        if (!scratch.block) return FixedWriter::fail(extent);
        Digits* const value = scratch.take<Digits>(chain.length);
        Cursor* const sources = scratch.take<Cursor>(chain.length);
        Vec* room = scratch.take<Vec>(vectors);
        Index loaded[MAX_STEPS];  // the offset of the element that fills every lane of an operand, or else UNLOADED
        constexpr Index UNLOADED = Index(1) << 62;
        for (int n = 0; n < chain.length; room += PADDING + chain.steps[n++].count) {
            const Step& step = chain.steps[n];
            value[n].lay_out(room), value[n].last = step.last, value[n].count = step.count, loaded[n] = UNLOADED;
            if (step.link == Link::load) new (sources + n) Cursor(chain.operands[step.a].planes, begin);
        }
        Cursor target(out.planes, begin);
        FixedWriter writer(out, extent);
        OwnDigits spare[SPARE_DIGITS];
        Place at;
        for (Index i = begin; i < end; i += LANES) {
            for (int n = 0; n < chain.length; ++n) {
                const Step& step = chain.steps[n];
                Digits& z = value[n];
                if (step.link == Link::load) {
                    sources[n].next(end - i, at);
                    const Index offset = at.kind == Place::uniform ? at.offsets[0] : UNLOADED;
                    if (offset == UNLOADED || offset != loaded[n]) load(chain.operands[step.a], at, z), loaded[n] = offset;
                    continue;
                }
                const Digits& x = value[step.a];
                switch (step.link) {
                    case Link::add: case Link::sub: add(x, value[step.b], step.link == Link::add ? 1 : -1, z); break;
                    case Link::mul: multiply(x, value[step.b], z); break;
                    case Link::max: case Link::min:
                        align(x, z.last, z.count, z), align(value[step.b], z.last, z.count, spare[0]);
                        take_maximum(z, spare[0], step.link == Link::max ? 1 : -1, z.count);
                        break;
                    case Link::sign: z.digit[0] = select(estimate(x) < 0, -1, 1), z.radius = 0; break;
                    case Link::exp: exponential(chain.exponentials[step.b], x, z, spare); break;
                    case Link::tabulated: tabulated(chain.tables[step.b], x, z); break;
                    default: inverse_root(step.link == Link::inverse_root, step.b, x, z, spare);
                }
                if (any(~fits(z))) return FixedWriter::fail(extent);
            }
            target.next(end - i, at), writer.write(at, value[chain.length - 1].radius, value[chain.length - 1].digit);
        }
    });
}
