"""The Arb reference against onnxruntime in float64, and its judgement of bounds."""

import math

import numpy as np
import onnx.parser
import pytest
from flint import arb, ctx

from benchmarks.flint_reference import BoundCheck, check_bounds, evaluate
from tests.onnxruntime_runs import by_onnxruntime

SPELLED_OUT = """
<ir_version: 8, opset_import: ["": 11]>
block (double[9, 4] table, int64[2, 3] ids, int64[2, 3] mask, double[4, 4] w) => (double[2, 2, 4] y) {
    zero = Constant<value = int64 {0}>()
    one = Constant<value = int64[1] {1}>()
    rest = Constant<value = int64[2] {0, -1}>()
    end = Constant<value = int64[1] {99}>()
    two = Constant<value = double {2}>()
    x = Gather(table, ids)
    mean = ReduceMean<axes = [-1]>(x)
    centred = Sub(x, mean)
    squares = Pow(centred, two)
    variance = ReduceMean<axes = [-1]>(squares)
    deviation = Sqrt(variance)
    normal = Div(centred, deviation)
    queries = MatMul(normal, w)
    keys = Transpose<perm = [0, 2, 1]>(normal)
    scores = MatMul(queries, keys)
    spread = Unsqueeze<axes = [1]>(mask)
    kept = Cast<to = 11>(spread)
    masked = Mul(scores, kept)
    weights = Softmax(masked)
    mixed = MatMul(weights, x)
    sizes = Shape(ids)
    count = Gather(sizes, zero)
    counts = Unsqueeze<axes = [0]>(count)
    shape = Concat<axis = 0>(counts, rest)
    same = Reshape(mixed, shape)
    summed = Add(same, x)
    y = Slice(summed, one, end, one)
}"""

FUSED = """
<ir_version: 8, opset_import: ["": 17]>
g (double[2, 3, 4] x, double[4] scale, double[4] bias, bool[3, 4] kept, double low) => (double[2, 3, 4] y) {
    normal = LayerNormalization<epsilon = 0.25>(x, scale, bias)
    masked = Where(kept, normal, low)
    y = Softmax(masked)
}"""


def assert_agrees_with_onnxruntime(text, feeds):
    model = onnx.parser.parse_model(text)
    precision = ctx.prec
    real = evaluate(model, feeds, 192)["y"]
    assert ctx.prec == precision
    assert all(ball.rad() < 2.0**-160 for ball in real.flat)
    np.testing.assert_allclose(real.astype(float), by_onnxruntime(model, feeds, optimised=False)[0], rtol=0, atol=1e-13)


def unary(op):
    return onnx.parser.parse_model(
        f'<ir_version: 8, opset_import: ["": 17]> g (float[1] x) => (float[1] y) {{ y = {op}(x) }}'
    )


def test_a_spelled_out_attention_block():
    rng = np.random.default_rng(0)
    feeds = {"table": rng.normal(size=(9, 4)), "w": rng.normal(size=(4, 4))}
    feeds |= {"ids": rng.integers(9, size=(2, 3)), "mask": np.array([[1, 1, 1], [1, 1, 0]])}
    assert_agrees_with_onnxruntime(SPELLED_OUT, feeds)


@pytest.mark.parametrize("low", [-math.inf, -3.4e38])
def test_a_fused_norm_and_a_masked_softmax(low):
    rng = np.random.default_rng(1)
    feeds = {"x": rng.normal(size=(2, 3, 4)), "scale": rng.normal(size=4), "bias": rng.normal(size=4)}
    assert_agrees_with_onnxruntime(FUSED, feeds | {"kept": np.tri(3, 4, dtype=bool), "low": np.array(low)})


def test_an_input_has_its_stored_value():
    x = np.array([0.1], np.float32)
    (ball,) = evaluate(unary("Erf"), {"x": x}, 128)["y"]
    assert float(ball) == pytest.approx(math.erf(x.item()), abs=1e-16)


def test_an_unknown_operator_is_refused():
    with pytest.raises(NotImplementedError, match="Tan"):
        evaluate(unary("Tan"), {"x": np.ones(1, np.float32)}, 64)


def check(real, floats, bounds):
    return check_bounds(np.array(real, object), np.array(floats), np.array(bounds), 2.0**-24, 2.0**-126)


def test_bounds_are_judged_to_the_last_bit():
    error = 25 * 2.0**-24
    limit = 25.25 * 2.0**-24 + 2.0**-36 * 4
    for bound, unsound, loose in [
        (math.nextafter(error, 0), 1, 0),
        (error, 0, 0),
        (limit, 0, 0),
        (math.nextafter(limit, 1), 0, 1),
        (math.inf, 0, 1),
        (math.nan, 1, 1),
    ]:
        result = check([arb(1), arb(-4)], [1 + error, -4.0], [bound, 0.0])
        assert result == BoundCheck(2, unsound, loose, error)
        assert result.confirmed == (unsound + loose == 0)


def test_a_wide_ball_confirms_nothing():
    result = check([arb(1, 2.0**-10)], [1.0], [2.0**-11])
    assert (result.unsound, result.loose) == (1, 1) and result.largest_error >= 2.0**-10
    for ball in (arb(math.nan), arb(0, math.inf)):
        assert check([ball], [0.0], [math.inf]) == BoundCheck(1, 1, 1, math.inf)


def test_infinities_and_nan():
    assert check([arb(-math.inf)], [-math.inf], [0.0]) == BoundCheck(1, 0, 0, 0.0)
    assert check([arb(-math.inf), arb(1)], [math.inf] * 2, [1e300] * 2).unsound == 2
    assert check([arb(1)], [math.inf], [math.inf]) == BoundCheck(1, 0, 0, math.inf)
    assert check([arb(1)], [math.nan], [math.inf]) == BoundCheck(1, 1, 1, math.inf)


def test_the_largest_magnitude_is_at_least_the_smallest_normal():
    assert check([arb(0)] * 2, [0.0] * 2, [2.0**-162, 2.0**-161]) == BoundCheck(2, 0, 1, 0.0)
