"""Quantised integers on their way through other operators, and whole quantised programs in every analysis."""

from dataclasses import replace

import ml_dtypes
import numpy as np
import onnxruntime
import pytest
from onnx import TensorProto

import nnbounds
from tests.frontend.numpy_meaning import floats
from tests.frontend.operators.test_quantisation import by_onnxruntime
from tests.onnx_models import Fed, ModelBuilder, single_node
from tests.quantised_nodes import BLOCKS, I8, MS, U8, WIDE, F, quantised_node, scales, weights, whole

SCALE, ZERO = F(0.02), U8(100)
X = floats(1, 2, 4, 4).value


def after_quantising(steps):
    m = ModelBuilder(21)
    return m.finish(steps(m, m.node("QuantizeLinear", m.input("x", X.shape), SCALE, ZERO)))


def wide(m, q):
    return m.node("Cast", q, to=TensorProto.INT32)


STEPS = {
    "transpose": (lambda m, q: m.node("Transpose", q), np.transpose),
    "gather": (lambda m, q: m.node("Gather", q, [3, 0], axis=2), lambda q: q[:, :, [3, 0]]),
    "concat": (lambda m, q: m.node("Concat", q, np.full(X.shape, 7, U8), axis=0), lambda q: [*q, *(0 * q + 7)]),
    "pool": (lambda m, q: m.node("MaxPool", q, kernel_shape=[4, 4]), lambda q: q.max((2, 3), keepdims=True)),
    "least": (lambda m, q: m.node("ReduceMin", q), lambda q: q.min(keepdims=True)),
    "clip": (lambda m, q: m.node("Clip", q, U8(90), U8(130)), lambda q: q.clip(90, 130)),
    "where": (lambda m, q: m.node("Where", X > 0, q, U8(3)), lambda q: np.where(X > 0, q, 3)),
    "to floats": (lambda m, q: m.node("Cast", q, to=TensorProto.FLOAT), lambda q: q),
    "subtract": (lambda m, q: m.node("Sub", wide(m, q), np.int32(100)), lambda q: q - 100),
    "large product": (lambda m, q: m.node("Mul", wide(m, q), np.int32(-8_000_001)), lambda q: q * -8_000_001),
    "sum": (lambda m, q: m.node("ReduceSum", wide(m, q)), lambda q: q.sum(keepdims=True)),
    "argmax": (lambda m, q: m.node("ArgMax", q, axis=3, keepdims=0), lambda q: q.argmax(3)),
}
UNROUNDED = (X.astype(float) / float(SCALE) + ZERO).clip(0, 255)


@pytest.mark.parametrize("name", STEPS)
def test_a_step_takes_integers_in_the_run_and_unrounded_values_in_the_reals(name):
    steps, meaning = STEPS[name]
    model = after_quantising(steps)
    (ours,), (real,) = (call({"x": X}).values() for call in (nnbounds.load(model).run, nnbounds.load(model).enclose))
    np.testing.assert_array_equal(ours, by_onnxruntime(model, {"x": X})[0], strict=True)
    np.testing.assert_allclose(real.lower, meaning(UNROUNDED), rtol=1e-9, atol=1e-9)
    assert not nnbounds.certify(model, [{"x": X}]).warnings


@pytest.mark.parametrize(
    ("steps", "meaning", "verdict"),
    [
        (lambda m, q: m.node("Gather", F(range(256)), wide(m, q), name="it"), lambda q: q, "finite"),
        (lambda m, q: m.node("Div", wide(m, q), np.int32(7), name="it"), lambda q: q // 7, "finite"),
        (lambda m, q: m.node("Add", q, U8(200), name="it"), lambda q: q + 200, "overflow"),
    ],
)
def test_a_step_that_needs_true_integers_rounds_in_the_reals_and_says_so(steps, meaning, verdict):
    model = after_quantising(steps)
    np.testing.assert_array_equal(nnbounds.load(model).run({"x": X})["it"], by_onnxruntime(model, {"x": X})[0])
    np.testing.assert_array_equal(nnbounds.load(model).enclose({"x": X})["it"].lower, meaning(np.rint(UNROUNDED)))
    certificate = nnbounds.certify(model, [{"x": X}])
    assert certificate.inputs[0].verdict == verdict
    assert any("'it'" in text and "as integers" in text for text in certificate.warnings)


def test_an_integer_product_that_wraps_is_a_fault():
    model, feeds = single_node("MatMulInteger", Fed(np.full((1, 33026), 255, U8)), np.full((33026, 1), 255, U8))
    assert nnbounds.certify(model, [feeds]).inputs[0].verdict == "overflow"
    assert nnbounds.load(model).run(feeds)["it"].item() == 33026 * 255**2 - 2**32


def static(m, x):
    x = m.node("DequantizeLinear", m.node("QuantizeLinear", x, SCALE, ZERO), SCALE, ZERO)
    return m.node("MatMul", x, m.node("DequantizeLinear", weights(4, 2), scales(2)))


def dynamic(m, x):
    return m.node("DynamicQuantizeMatMul", x, weights(4, 2), scales(2), **MS)


def in_integers(m, x):
    q = m.node("QuantizeLinear", x, SCALE, ZERO)
    return m.node("QLinearMatMul", q, SCALE, ZERO, weights(4, 2), F(0.01), I8(0), F(0.02), U8(128))


def in_float8(m, x):
    return m.node("Cast", m.node("Cast", x, to=TensorProto.FLOAT8E4M3FN), to=TensorProto.FLOAT)


def in_four_bits(m, x):
    q = m.node("QuantizeLinear", x, F(0.3), output_dtype=TensorProto.INT4)
    return m.node("MatMulNBits", m.node("DequantizeLinear", q, F(0.3)), whole(U8, 2, 1, 8), scales(2), **SMALL_BLOCKS)


SMALL_BLOCKS = BLOCKS | {"K": 4, "N": 2}
ROW = F([[0.731, -1.209, 3.5, 0.0571]])
each_layer = pytest.mark.parametrize("layer", [static, dynamic, in_integers, in_float8, in_four_bits])


def one_layer(layer):
    m = ModelBuilder(21)
    return m.finish(m.node("Identity", layer(m, m.input("x", [1, 4])), name="y"))


@pytest.mark.slow
@pytest.mark.parametrize("checker", ["z3", "coq"])
def test_a_checker_confirms_the_tight_bound_of_every_kind_of_layer(checker):
    m = ModelBuilder(21)
    x = m.input("x", [1, 4])
    unsaturated = m.node("Cast", m.node("Mul", x, F(132)), to=TensorProto.FLOAT8E4M3FN, saturate=0)  # up to 462
    back = m.node("Cast", unsaturated, to=TensorProto.FLOAT)
    model = m.finish(*(layer(m, x) for layer in (static, dynamic, in_integers, in_float8, in_four_bits)), back)
    certificate = nnbounds.certify(model, [{"x": ROW}])
    result = nnbounds.check(certificate, checker, model=model, jobs=1)
    assert certificate.tight and result.status == "proved", result.reason


@each_layer
def test_a_profile_holds_onnxruntime(layer):
    model = one_layer(layer)
    for x in floats(5, 1, 4).value:
        bound, real = (
            nnbounds.load(model).roundoff({"x": x}, profile="portable"),
            nnbounds.load(model).enclose({"x": x}),
        )
        assert np.isfinite(bound["y"]).all()
        assert (np.abs(by_onnxruntime(model, {"x": x})[0] - real["y"].lower) <= bound["y"]).all()


@pytest.mark.slow
def test_claims_for_a_profile_and_for_a_region_are_confirmed():
    m = ModelBuilder(21)
    x = m.input("x", [1, 4])
    fixed = [layer(m, x) for layer in (static, in_integers, in_float8, in_four_bits)]
    model = m.finish(*fixed, dynamic(m, x))
    certificate = nnbounds.certify(model, [{"x": ROW}], profile="portable")
    result = nnbounds.check(certificate, model=model, jobs=1)
    assert (certificate.status, result.status) == ("proved", "proved"), result.reason
    model = m.finish(*fixed)
    region = nnbounds.certify(model, ranges={"x": (-4, 4)}, budget=0)
    result = nnbounds.check(replace(region, max_error=None, output_errors=dict.fromkeys(fixed)), model=model, jobs=1)
    assert result.status == "proved", result.reason


@pytest.mark.parametrize("layer", [static, in_integers, in_float8, in_four_bits])
def test_a_region_bounds_every_point(layer):
    model = one_layer(layer)
    region = nnbounds.certify(model, ranges={"x": (-4, 4)}, budget=0)
    points = nnbounds.certify(model, [{"x": x.clip(-4, 4)} for x in 2 * floats(200, 1, 4).value])
    assert region.status == "proved" and 0.99 * points.max_error <= region.max_error < 40 * points.max_error
    assert all(entry.largest < 1e6 for entry in (*region.diagnosis.headroom, *points.diagnosis.headroom))


def test_a_gradient_passes_through_the_rounding_and_stops_at_the_clip():
    model = nnbounds.load(one_layer(static))
    expected = (weights(4, 2) * scales(2).astype(float)).sum(1) * [1, 1, 0, 1]
    np.testing.assert_allclose(model.gradient({"x": ROW})["x"].lower[0], expected, atol=1e-9)


BEYOND_PROFILES = [
    ("MatMulNBits", [WIDE, whole(U8, 5, 3, 8), scales(5, 3)], BLOCKS | {"accuracy_level": 4}, "accuracy_level 4"),
    ("DynamicQuantizeMatMul", [floats(1, 2), I8([[64], [65]]), F(1)], MS, "saturate"),
    ("DynamicQuantizeMatMul", [floats(1, 2), I8([[-1], [-128]]), F(1)], MS, "saturate"),
    ("QLinearSoftmax", [Fed(U8([[9, 0]])), F(1), U8(0), F(0.0099), U8(0)], MS | {"replaced_opset": 13}, "y_scale"),
    ("QLinearMul", [Fed(U8([7])), F(2e19), U8(7), U8([1]), F(2e19), U8(0), F(1e36), U8(99)], MS, "scales"),
    ("QLinearMul", [Fed(U8([255])), F(1e-23), U8(0), U8([255]), F(1e-23), U8(0), F(1e-43), U8(0)], MS, "scales"),
    ("ConvInteger", [Fed(whole(U8, 1, 1, 3)), I8([[[100, 0, 100]]])], {}, "saturate"),
    ("ConvInteger", [Fed(whole(U8, 1, 1, 3)), I8([[[-100, 0, -100]]])], {}, "saturate"),
]


@pytest.mark.parametrize(("op", "operands", "attributes", "cause"), BEYOND_PROFILES)
def test_what_a_runtime_may_do_beyond_a_profile_is_a_warning_and_leaves_it_unknown(op, operands, attributes, cause):
    model, feeds = quantised_node(op, operands, attributes)
    pinned, portable = (nnbounds.certify(model, [feeds], profile=name) for name in ("pinned", "portable"))
    assert pinned.status == "proved" and any(cause in text for text in pinned.warnings)
    assert (portable.status, portable.max_error) == ("unknown", None) and cause in portable.reason
    box = {name: (x.min(), x.max()) for name, x in feeds.items()}
    assert nnbounds.certify(model, ranges=box, profile="portable", budget=0).status != "proved"


@pytest.mark.slow
def test_a_checker_does_not_confirm_a_profile_where_a_runtime_may_go_beyond_it():
    op, operands, attributes, _ = BEYOND_PROFILES[0]
    model, feeds = quantised_node(op, operands, attributes)
    honest = nnbounds.certify(model, [feeds], profile="portable")
    forged = replace(honest.inputs[0], verdict="finite", reason=None)
    assert (
        nnbounds.check(replace(honest, status="proved", reason=None, inputs=(forged,)), model=model).status != "proved"
    )


def test_a_sum_of_quantised_integers_is_exact_beyond_what_float32_holds():
    m = ModelBuilder(21)
    steps = m.node("Cast", m.node("QuantizeLinear", m.input("x", [259]), F(1), np.uint16(0)), to=6)
    (total,) = nnbounds.load(m.finish(m.node("ReduceSum", steps))).run({"x": np.full(259, 65535, F)}).values()
    assert total == 259 * 65535


def test_a_difference_of_quantised_bytes_wraps():
    m = ModelBuilder(21)
    first, second = (m.node("QuantizeLinear", m.input(name, [1]), F(1), U8(0)) for name in "xy")
    model = nnbounds.load(m.finish(m.node("Cast", m.node("Sub", first, second), to=1)))
    assert list(model.run({"x": F([1]), "y": F([2])}).values()) == [255]


def test_pairs_that_cannot_saturate_give_no_warning():
    model, feeds = single_node("MatMulInteger", Fed(np.full((3, 4), 255, U8)), I8([[64], [64], [127], [-128]]))
    assert not nnbounds.certify(model, [feeds]).warnings
    np.testing.assert_array_equal(nnbounds.load(model).run(feeds)["it"], by_onnxruntime(model, feeds)[0])


def test_a_product_that_onnxruntime_would_fuse_is_warned_of_once():
    m = ModelBuilder()
    x = m.input("x", [1, 2])
    for _ in range(2):
        x = m.node("DequantizeLinear", m.node("QuantizeLinear", x, SCALE, I8(0)), SCALE, I8(0))
        x = m.node("MatMul", x, m.node("DequantizeLinear", np.full((2, 2), 100, I8), SCALE))
    (warning,) = nnbounds.certify(m.finish(x), [{"x": F([[1, 2]])}]).warnings
    assert "MatMul" in warning and "reduce_range" in warning


@pytest.mark.parametrize(
    ("op", "operands", "attributes", "too_large"),
    [
        ("QLinearAdd", [F(0.013), U8(99)], {}, 1e4),
        ("QLinearMul", [F(0.013), U8(99)], {}, 1e7),
        ("QLinearAveragePool", [], {"kernel_shape": [1]}, 1e7),
    ],
)
def test_a_profile_holds_onnxruntime_or_is_unknown_however_far_apart_the_scales(op, operands, attributes, too_large):
    every = np.arange(0, 256, 4, dtype=U8).reshape(1, 1, -1)
    for scale in (17.3, too_large):
        second = [Fed(every[..., ::-1].copy() // 4 + U8(90)), *operands] if operands else []
        model, feeds = single_node(op, Fed(every), F(scale), U8(200), *second, F(0.0173), U8(131), **MS, **attributes)
        ours, (theirs,) = nnbounds.load(model), by_onnxruntime(model, feeds)
        error, bound = np.abs(theirs - ours.enclose(feeds)["it"].lower), ours.roundoff(feeds, profile="portable")["it"]
        assert (error <= bound + 1e-9).all()
        assert np.isinf(bound).any() == bool(nnbounds.certify(ours, [feeds]).warnings) == (scale == too_large)


@pytest.mark.parametrize(
    ("dtype", "shape", "attributes"), [(ml_dtypes.int4, (2, 8), {"axis": 0, "block_size": 32}), (I8, (8,), {})]
)
def test_weights_that_onnxruntime_would_multiply_in_int8_are_warned_of_with_advice_that_works(dtype, shape, attributes):
    m, feeds = ModelBuilder(21), {"x": floats(2, 64).value}
    stored = m.node("DequantizeLinear", whole(dtype, 64, 8), scales(*shape), **attributes)
    model = m.finish(m.node("MatMul", m.input("x", [2, 64]), stored))
    certificate = nnbounds.certify(model, [feeds], profile="portable")
    (warning,) = certificate.warnings
    options, setting = onnxruntime.SessionOptions(), "session.qdq_matmulnbits_accuracy_level"
    options.add_session_config_entry(setting, "0")
    (advised,) = onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, feeds)
    (real,) = nnbounds.load(model).enclose(feeds).values()
    assert setting in warning and np.abs(advised - real.lower).max() <= certificate.max_error


@pytest.mark.parametrize("gain", [700.3, 811.7])
def test_a_profile_holds_a_sum_that_onnxruntime_rounds_the_other_way_at_half_a_step(gain):
    first, second = Fed(np.full(16, 201, U8)), Fed(U8([200, 202] * 8))
    model, feeds = single_node("QLinearAdd", first, F(gain), U8(201), second, F(0.499), U8(201), F(1), U8(99), **MS)
    ours, (theirs,) = nnbounds.load(model), by_onnxruntime(model, feeds)
    held = ours.ranges({name: (x, x) for name, x in feeds.items()}, profile="portable")["it"]
    assert ((held.lower <= theirs) & (theirs <= held.upper) & (held.upper <= held.lower + 1.5)).all()
    certificate = nnbounds.certify(ours, [feeds], profile="portable")
    assert np.abs(theirs - ours.enclose(feeds)["it"].lower).max() <= certificate.max_error < 1
    assert nnbounds.check(certificate, model=model, jobs=1).status == "proved"


def test_a_division_in_float16_that_onnxruntime_does_in_float32_is_warned_of():
    x, scale = np.linspace(-2, 2, 101).astype(np.float16), np.float16(0.000123)
    model, feeds = single_node("QuantizeLinear", Fed(x), scale, np.int16(0), opset=21)
    np.testing.assert_array_equal(nnbounds.load(model).run(feeds)["it"], np.rint(x / scale))
    assert (by_onnxruntime(model, feeds)[0] != np.rint(x / scale)).any()
    assert "onnxruntime in float32" in nnbounds.certify(model, [feeds]).warnings[0]


@pytest.mark.parametrize(("x", "status"), [(2**24 + 1, "proved"), (-(2**31), "refuted")])
def test_an_int32_zero_point_is_subtracted_in_integers(x, status):
    model, feeds = single_node("DequantizeLinear", Fed(np.int32([x])), F(1), np.int32(2**24))
    assert nnbounds.load(model).run(feeds)["it"] == by_onnxruntime(model, feeds)[0]
    assert nnbounds.certify(model, [feeds]).status == status


def test_headroom_leaves_out_a_mask_that_is_quantised_on_its_way_to_a_softmax():
    m, lowest = ModelBuilder(), np.finfo(F).min
    grid = F(-lowest / 255), I8(127)

    def on_grid(x):
        return m.node("DequantizeLinear", m.node("QuantizeLinear", x, *grid), *grid)

    mask = on_grid(m.node("Mul", m.node("Cast", m.input("hidden", [3], np.int64), to=TensorProto.FLOAT), lowest))
    model = m.finish(m.node("Softmax", on_grid(m.node("Add", m.input("scores", [3]), mask))))
    certificate = nnbounds.certify(model, [{"scores": F([1, 2, 300]), "hidden": [0, 1, 0]}])
    assert certificate.diagnosis.headroom[0].largest == 300


@pytest.mark.parametrize(("profile", "format"), [("portable", None), ("gpu", "float16")])
def test_the_search_for_a_witness_runs_through_a_profiles_allowances(profile, format):
    m = ModelBuilder(20)
    hidden = m.node("Gelu", m.node("MatMul", m.input("x", [1, 512]), np.full((512, 1), 2**-9, F)))
    harmless = m.finish(m.node("Sqrt", m.node("Sub", hidden, m.node("Identity", hidden))))
    assert (
        nnbounds.certify(harmless, ranges={"x": (0, 1)}, profile=profile, format=format, budget=0.1).status == "unknown"
    )


def test_recorded_outputs_may_be_quantised_integers():
    model = one_layer(in_integers)
    (given,) = by_onnxruntime(model, {"x": ROW})
    error = np.abs(given - nnbounds.load(model).enclose({"x": ROW})["y"].lower).max()
    assert error <= nnbounds.compare(model, [{"x": ROW}], [{"y": given}], atol=2).max_error < 1.01 * error


@pytest.mark.parametrize("layer", [static, dynamic])
def test_fix_refuses_a_quantised_model(layer, tmp_path):
    with pytest.raises(nnbounds.UsageError, match="a quantised model"):
        nnbounds.fix(one_layer(layer), [{"x": ROW}], output=tmp_path / "fixed.onnx")


def test_a_region_with_a_dynamic_scale_is_not_proved():
    assert nnbounds.certify(one_layer(dynamic), ranges={"x": (-1, 1)}, budget=0).status != "proved"
