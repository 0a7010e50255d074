"""Seeded ONNX programs made of the patterns of real exports, with values chosen to hurt.

`python -m tests.random_programs FIRST COUNT` holds the backends against each other on many of them.
"""

import sys

import numpy as np

import nnbounds
from tests.onnx_models import ModelBuilder

FORMATS = ("float32", "float16", "bfloat16", "float64")
UNARY = ("Neg", "Abs", "Relu", "Erf", "Tanh", "Sigmoid", "Exp", "Sqrt", "Log", "Sin", "Cos", "Floor", "Softplus")
BINARY = ("Add", "Add", "Sub", "Mul", "Mul", "Div", "Max", "Min")
EDGES = (0.0, -0.0, 1.0, 1 + 2.0**-11, 1 + 2.0**-8, 2.0**-24, 2.0**-14, 255.9, 65504.0, 65520.0, 2.0**-149, 3e38)


def values(rng, shape):
    ordinary = rng.normal(size=shape)
    kinds = {
        "ordinary": ordinary,
        "ties": rng.integers(-8, 9, shape) / 4,
        "cancelling": 100 + ordinary * 1e-3,
        "spread": ordinary * 2.0 ** rng.integers(-40, 12, shape),
        "edges": np.where(rng.random(shape) < 0.4, rng.choice(EDGES, shape) * rng.choice([-1, 1], shape), ordinary),
    }
    return np.asarray(kinds[rng.choice([*kinds, "ordinary", "ordinary"])], np.float32)


def step(m, rng, x, y, rows, width):
    """One more [rows, width] tensor from two such."""

    def attention():
        scores = m.node("MatMul", x, m.node("Transpose", y))
        mask = np.triu(np.full((rows, rows), rng.choice([-np.inf, -3.4e38, -1e4]), np.float32), 1)
        return m.node("MatMul", m.node("Softmax", m.node("Add", scores, mask), axis=-1), y)

    def spelled_norm():
        centred = m.node("Sub", x, m.node("ReduceMean", x, [-1]))
        variance = m.node("ReduceMean", m.node("Pow", centred, 2.0), [-1])
        return m.node("Div", centred, m.node("Sqrt", m.node("Add", variance, float(rng.choice([1e-5, 1e-12])))))

    patterns = (
        attention,
        spelled_norm,
        lambda: m.node(str(rng.choice(UNARY)), x),
        lambda: m.node(str(rng.choice(BINARY)), x, y),
        lambda: m.node(str(rng.choice(BINARY)), x, values(rng, (width,))),
        lambda: m.node("Gemm", x, values(rng, (width, width)), values(rng, (width,))),
        lambda: m.node("LayerNormalization", x, values(rng, (width,)), values(rng, (width,))),
        lambda: m.node("Gelu", x, approximate=str(rng.choice(["none", "tanh"]))),
        lambda: m.node("Where", m.node("Less", x, y), x, values(rng, (width,))),
        lambda: m.node("Pow", x, float(rng.choice([2, 3, -1, 0.5]))),
        lambda: m.node("CumSum", x, 1),
    )
    return patterns[rng.integers(len(patterns))]()


def program(seed, most_steps=5):
    """A model, its feeds and a format. Fewer steps give a prefix of the same program, which shrinks a failure."""
    rng = np.random.default_rng(seed)
    rows, width, steps = int(rng.integers(1, 4)), int(rng.integers(1, 7)), int(rng.integers(1, 6))
    feeds, format = {"x": values(rng, (rows, width))}, FORMATS[seed % len(FORMATS)]
    m = ModelBuilder(opset=20)
    tensors = [m.input("x", [rows, width])]
    for _ in range(min(steps, most_steps)):
        tensors.append(step(m, rng, tensors[-1], tensors[rng.integers(len(tensors))], rows, width))
    return m.finish(tensors[-1]), feeds, format


def disagreement(proto, feeds, format):
    """What the backends, the profiles and the Arb checker contradict each other on, if anything."""
    model, effort = nnbounds.load(proto), {"jobs": 1, "max_bits": 512}
    (floats,), (twin,) = (model.run(feeds, format, backend=name).values() for name in ("native", "rational"))
    if floats.tobytes() != twin.tobytes():
        return "the pinned bits differ from the rational backend's"
    certificate = nnbounds.certify(model, [feeds], format=format, **effort)
    checked = nnbounds.check(certificate, "arb", model=model, jobs=1)
    if checked.status == "refuted":
        return f"Arb rejects the certificate: {checked.reason}"
    (real,) = model.enclose(feeds, **effort).values()
    with np.errstate(all="ignore"):
        error = np.nan_to_num(np.maximum(real.lower - floats, floats - real.upper), nan=0, posinf=np.inf) * (
            1 - 2.0**-50
        )
    faulty = certificate.inputs[0].verdict != "finite"
    (bound,) = model.roundoff(feeds, format, "portable", **effort).values()
    if not faulty and (error > bound).any():
        return "the pinned run escapes the portable bound"
    point = {name: (x, x) for name, x in feeds.items()}
    region = nnbounds.certify(model, ranges=point, format=format, profile="portable", budget=0, **effort)
    if region.status == "proved" and (
        faulty or error.max() > (np.inf if region.max_error is None else region.max_error)
    ):
        return "the region's claims are false at its one point"
    return None


def smallest_failure(seed):
    if disagreement(*program(seed)) is None:
        return None
    found = ((steps, disagreement(*program(seed, steps))) for steps in range(1, 6))
    return next(f"program({seed}, {steps}): {problem}" for steps, problem in found if problem)


if __name__ == "__main__":
    first, count = map(int, sys.argv[1:])
    failures = 0
    for seed in range(first, first + count):
        if failure := smallest_failure(seed):
            print(failure, flush=True)
            failures += 1
    print(f"{count - failures} agree, {failures} do not")
    sys.exit(bool(failures))
