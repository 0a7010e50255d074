"""Each cause is named for an emulation of it in NumPy, whose sums have another order, and for no unrelated error."""

import math

import ml_dtypes
import numpy as np
import pytest

import nnbounds
from tests.onnx_models import ModelBuilder

F, H = np.float32, np.float16
erf = np.vectorize(math.erf, otypes=[F])


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(F)


X = normal(8, 64)
WEIGHTS = [normal(64, 64, seed=seed) / F(6) for seed in range(1, 25)]


def causes(model, x, y, **options):
    """A tolerance skips the profile, which is beside the point here."""
    result = nnbounds.compare(model, [{"x": x}], [{"y": y}], atol=0, budget=600, jobs=1, **options)
    return [(one.cause, one.match) if one.match == "partial" else one.cause for one in result.explanations]


def backwards(a, b):
    return np.ascontiguousarray(a[:, ::-1]) @ np.ascontiguousarray(b[::-1])


def tf32(x, added=0x1000):
    return ((x.view(np.uint32) + np.uint32(added)) & 0xFFFFE000).view(F)


def through(dtype):
    return lambda x: x.astype(dtype).astype(F)


def network(depth=2, activation="Relu", dtype=F, size=8):
    m = ModelBuilder(opset=20)
    x = m.input("x", [size, 64], dtype)
    for weights in WEIGHTS[: depth - 1]:
        x = m.node(activation, m.node("MatMul", x, weights.astype(dtype)))
    return m.finish(m.node("MatMul", x, WEIGHTS[depth - 1].astype(dtype), name="y"))


def emulated(depth=2, activation=lambda x: np.maximum(x, 0), read=lambda x: x, x=X, product=backwards):
    for weights in WEIGHTS[: depth - 1]:
        x = activation(product(read(x), read(weights)))
    return product(read(x), read(WEIGHTS[depth - 1]))


def gelu(x):
    return x / 2 * (1 + erf(x / F(2**0.5)))


def tanh_gelu(x):
    return x / 2 * (1 + np.tanh(F((2 / np.pi) ** 0.5) * (x + F(0.044715) * x**3)))


@pytest.mark.parametrize(
    ("read", "cause"),
    [(tf32, "tf32"), (lambda x: tf32(x, 0), "tf32"), (through(ml_dtypes.bfloat16), "bfloat16-products")],
)
def test_short_operands(read, cause):
    assert causes(network(), X, emulated(read=read)) == [cause]


def test_in_a_deep_model_tf32_fits_and_noise_of_its_size_does_not():
    x = normal(16, 64)
    model, y, right = network(24, size=16), emulated(24, read=tf32, x=x), emulated(24, x=x)
    assert causes(model, x, y)[0] in ("tf32", ("tf32", "partial"))  # the first where NumPy's BLAS sums as a chain
    assert causes(model, x, right + np.random.default_rng(0).permuted(y - right, axis=1)) == []


def test_a_model_that_ran_in_float16():
    y = emulated(read=through(H), product=lambda a, b: through(H)(backwards(a, b)))
    assert causes(network(), X, y) == ["float16"]


@pytest.mark.parametrize(
    ("activation", "cause"), [(tanh_gelu, "tanh-gelu"), (lambda x: x / (1 + np.exp(F(-1.702) * x)), "sigmoid-gelu")]
)
def test_another_gelu(activation, cause):
    assert causes(network(3, "Gelu"), X, emulated(3, activation)) == [cause]


def test_a_cause_in_one_layer_is_found_in_its_span():
    m = ModelBuilder(opset=20)
    first = m.node("Gelu", m.node("MatMul", m.input("x", [8, 64]), WEIGHTS[0]), name="first")
    model = m.finish(m.node("Gelu", m.node("MatMul", first, WEIGHTS[1]), name="y"))
    inner = gelu(backwards(X, WEIGHTS[0]))
    saved = {"first": inner, "y": tanh_gelu(backwards(inner, WEIGHTS[1]))}
    result = nnbounds.compare(model, [{"x": X}], [saved])
    assert (result.finding, [one.cause for one in result.explanations]) == ("not-round-off", ["tanh-gelu"])
    assert "perhaps tanh-gelu (evidence, not proof)" in str(result)


def test_flushing():
    m = ModelBuilder()
    small = m.node("MatMul", m.node("Mul", m.input("x", [8, 64]), 1e-37), 4 * WEIGHTS[0])
    model = m.finish(m.node("Mul", small, 1e37, name="y"))

    def flushed(x):
        return np.where(np.abs(x) < 2.0**-126, F(0), x)

    assert causes(model, X, flushed(backwards(flushed(X * F(1e-37)), 4 * WEIGHTS[0])) * F(1e37)) == ["flush"]


def in_half(a, b, block=1, lanes=1):
    totals = np.zeros((lanes, len(a), b.shape[1]), H)
    for step, k in enumerate(range(0, len(b), block)):
        part = backwards(a[:, k : k + block].astype(F), b[k : k + block].astype(F))
        totals[step % lanes] += part if block > 1 else part.astype(H)
    return totals.sum(0, dtype=F).astype(H)


@pytest.mark.parametrize("order", [{}, {"block": 16}, {"lanes": 2}])
def test_half_accumulation(order):
    y = emulated(read=lambda x: x.astype(H), product=lambda a, b: in_half(a, b, **order))
    assert causes(network(dtype=H), X.astype(H), y) == ["half-accumulation"]


def test_half_accumulation_that_stalls_is_named_in_any_order_of_the_terms():
    m, x = ModelBuilder(), np.random.default_rng(0).uniform(0.4, 0.6, (4, 8192)).astype(H)
    model = m.finish(m.node("ReduceSum", m.input("x", x.shape, H), [1], name="y"))
    assert causes(model, x, np.cumsum(x[:, ::-1], 1, dtype=H)[:, -1:]) == ["half-accumulation"]


@pytest.mark.parametrize("to", [10, 6])
def test_a_skipped_pair_of_casts(to):
    m = ModelBuilder()
    product = m.node("MatMul", m.input("x", [8, 64]), WEIGHTS[0])
    model = m.finish(m.node("MatMul", m.node("Cast", m.node("Cast", product, to=to), to=1), WEIGHTS[1], name="y"))
    assert causes(model, X, emulated(activation=lambda x: x)) == ["skipped-cast"]


def test_half_floats_that_ran_in_float32():
    y = through(H)(X)
    for weights in WEIGHTS[:2]:
        y = np.tanh(backwards(y, through(H)(weights)))
    y = backwards(y, through(H)(WEIGHTS[2])).astype(H)
    assert causes(network(3, "Tanh", H), X.astype(H), y) == ["skipped-cast"]


def norm(width):
    m = ModelBuilder()
    return m.finish(m.node("LayerNormalization", m.input("x", [8, width]), np.ones(width, F), name="y"))


SUMS = {
    "numpy": lambda x: x.sum(1, keepdims=True),
    "backwards": lambda x: np.cumsum(x[:, ::-1], 1, dtype=F)[:, -1:],
    "blas": lambda x: x @ np.ones((x.shape[1], 1), F),
}


@pytest.mark.parametrize("order", SUMS)
@pytest.mark.parametrize("width", [64, 96])
def test_a_one_pass_variance(order, width):
    x, total = 300 + normal(8, width), SUMS[order]
    mean = total(x) / F(width)
    y = (x - mean) / np.sqrt(total(x * x) / F(width) - mean * mean + F(1e-5))
    assert causes(norm(width), x, y) == ["one-pass-variance"]


@pytest.mark.parametrize("epsilon", [1e-5, 1e-3, 1e-2, 3e-2])
def test_a_wrong_epsilon_is_no_one_pass_variance(epsilon):
    x = 300 + normal(8, 64)
    centred = x - x.mean(1, keepdims=True)
    assert causes(norm(64), x, centred / np.sqrt((centred**2).mean(1, keepdims=True) + F(epsilon))) == []


def test_a_dropped_nan():
    m = ModelBuilder()
    model = m.finish(m.node("MatMul", m.node("Relu", m.node("Sqrt", m.input("x", [8, 64]))), WEIGHTS[0], name="y"))
    with np.errstate(invalid="ignore"):
        y = backwards(np.fmax(np.sqrt(X), 0), WEIGHTS[0])
    assert causes(model, X, y) == ["dropped-nan"] and causes(model, X, y * F(1.5)) == []


def threshold(limit):
    m = ModelBuilder()
    total = m.node("ReduceSum", m.input("x", [2, 4]), [1])
    return m.finish(m.node("Where", m.node("Greater", total, F(limit), name="test"), "x", -5.0, name="y"))


@pytest.mark.parametrize(("limit", "taken"), [(1, False), (1 + 2.0**-23, True)])
def test_a_comparison_near_a_tie(limit, taken):
    """The real sum is 1 + 0.9 × 2^-23. In order it comes out as 1, and backwards as 1 + 2^-23."""
    x = F([[1, *[0.3 * 2.0**-23] * 3], [1, 2, 3, 4]])
    y = np.where([[taken], [True]], x, F(-5))
    assert causes(threshold(limit), x, y) == ["flipped-comparison"]
    assert causes(threshold(limit), x, np.where([[not taken], [True]], x, F(-5))) == []


def test_a_comparison_that_is_far_from_a_tie_is_flipped_only_as_a_whole():
    x = F([[0, 0, 0, 0], [1, 2, 3, 4]])
    assert causes(threshold(1), x, np.where([[True], [False]], x, F(-5))) == ["flipped-comparison"]
    assert causes(threshold(1), x, x) == []


def test_an_argmax_near_a_tie():
    m, x = ModelBuilder(), F([[1, 2, 2 - 2.0**-23], [3, 1, 2]])
    model = m.finish(m.node("ArgMax", m.node("Mul", m.input("x", [2, 3]), 3.0), axis=1, name="y"))
    assert causes(model, x, np.int64([[2], [0]])) == ["flipped-comparison"]
    assert causes(model, x, np.int64([[0], [0]])) == []


UNRELATED = {
    "none": lambda y: y,
    "a scale": lambda y: y * F(1.0005),
    "an offset": lambda y: y + F(3e-4),
    "noise": lambda y: y + normal(*y.shape, seed=99) * F(3e-4),
    "one element": lambda y: y + (np.arange(y.size).reshape(y.shape) == 70).astype(F),
    "zeros": lambda y: 0 * y,
    "NaN": lambda y: np.nan * y,
    "rows exchanged": lambda y: y[::-1],
    "rounded outputs": through(H),
}


@pytest.mark.parametrize("spoil", UNRELATED)
def test_an_unrelated_error_has_no_cause(spoil):
    assert causes(network(2, "Gelu"), X, UNRELATED[spoil](emulated(2, gelu))) == []


def test_a_cause_that_fits_a_large_output_does_not_cover_another():
    m = ModelBuilder()
    x = m.input("x", [8, 64])
    model = m.finish(m.node("Neg", x, name="y"), m.node("MatMul", x, WEIGHTS[0] * F(2**30), name="z"))
    z = backwards(tf32(X), tf32(WEIGHTS[0])) * F(2**30)
    found = [nnbounds.compare(model, [{"x": X}], [{"y": y, "z": z}], atol=0).explanations for y in (-X, X)]
    assert [len(one) for one in found] == [1, 0]
