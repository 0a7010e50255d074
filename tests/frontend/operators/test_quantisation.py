"""Every quantised operator, against onnxruntime and against exact arithmetic."""

from fractions import Fraction

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

import nnbounds
from nnbounds.api.model import workspace_of
from nnbounds.semantics.formats import Arithmetic
from tests import onnxruntime_runs
from tests.frontend.numpy_meaning import assert_refused, floats
from tests.onnx_models import Fed, ModelBuilder, single_node
from tests.quantised_nodes import (
    BLOCKS,
    CLOSE,
    EXACT,
    I8,
    INTEGER_GRIDS,
    NEW,
    U8,
    WIDE,
    A,
    F,
    X,
    quantised_node,
    scales,
    whole,
)


def by_onnxruntime(model, feeds):
    return onnxruntime_runs.by_onnxruntime(model, feeds, optimised=False)


def each(nodes):
    ids = [f"{op}-{at}" for at, (op, _, _) in enumerate(nodes)]
    return pytest.mark.parametrize(("op", "operands", "attributes"), nodes, ids=ids)


@each(EXACT)
def test_the_run_has_the_values_of_onnxruntime(op, operands, attributes):
    model, feeds = quantised_node(op, operands, attributes)
    for ours, theirs in zip(nnbounds.load(model).run(feeds).values(), by_onnxruntime(model, feeds), strict=True):
        np.testing.assert_array_equal(ours, theirs, strict=True)


@each(CLOSE)
def test_the_run_is_within_a_rounding_of_onnxruntime(op, operands, attributes):
    model, feeds = quantised_node(op, operands, attributes)
    for ours, theirs in zip(nnbounds.load(model).run(feeds).values(), by_onnxruntime(model, feeds), strict=True):
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
        gap = np.abs(ours.astype(float) - theirs)
        assert gap.max() <= 1e-5 if ours.dtype == F else (gap.max() <= 1 and gap.mean() < 0.05)


@each(EXACT + CLOSE)
def test_each_is_certified_tightly_and_confirmed(op, operands, attributes):
    model, feeds = quantised_node(op, operands, attributes)
    certificate = nnbounds.certify(model, [feeds], jobs=1)
    assert (certificate.status, certificate.tight) == ("proved", True)
    assert certificate.max_error < (1.01 if op == "DynamicQuantizeLinear" else 0.51) or op == "DequantizeLinear"
    assert nnbounds.check(certificate, "arb", model=model, jobs=1).status == "proved"


def round_trip(dtype, scale, zero, x, opset=21, **attributes):
    m = ModelBuilder(opset)
    parameters = m.weight(scale), m.weight(np.array(zero, dtype))
    q = m.node("QuantizeLinear", m.input("x", x.shape, x.dtype), *parameters, name="q", **attributes)
    return m.finish(m.node("DequantizeLinear", q, *parameters, name="y"))


@pytest.mark.parametrize("dtype", INTEGER_GRIDS)
def test_the_real_meaning_clips_and_does_not_round(dtype):
    limits = ml_dtypes.iinfo(dtype)
    scale, zero, x = F(2 / (limits.max - limits.min)), (limits.min + limits.max) // 2 - 2, floats(40).value
    model = round_trip(dtype, scale, zero, x)
    np.testing.assert_array_equal(nnbounds.load(model).run({"x": x})["y"], by_onnxruntime(model, {"x": x})[0])
    step, found = Fraction(float(scale)), nnbounds.load(model).enclose({"x": x}, tensors=["q", "y"])
    steps = np.clip([Fraction(float(value)) / step + zero for value in x], limits.min, limits.max)
    assert {limits.min, limits.max} < set(steps)
    for name, expected in (("q", steps), ("y", (steps - zero) * step)):
        lower, upper = found[name].exact()
        assert found[name].tight and (lower <= expected).all() and (expected <= upper).all()


def test_a_dynamic_zero_point_is_not_rounded_in_the_real_meaning():
    model, feeds = single_node("DynamicQuantizeLinear", Fed(F([-1, 6])), outputs=["q", "scale", "zero"])
    assert nnbounds.load(model).run(feeds)["zero"] == 36
    lower, upper = nnbounds.load(model).enclose(feeds)["zero"].exact()
    assert lower <= Fraction(255, 7) <= upper < lower + 1e-9


def test_quantising_a_weight_is_a_rounding_too():
    m = ModelBuilder()
    w = m.node("DequantizeLinear", m.node("QuantizeLinear", F([0.4, 300]), F(1)), F(1))
    model = nnbounds.load(m.finish(m.node("Mul", m.input("x", [2]), w, name="y")))
    assert model.run({"x": F([1, 1])})["y"].tolist() == [0, 255]
    np.testing.assert_allclose(model.enclose({"x": F([1, 1])})["y"].lower, [F(0.4), 255], rtol=1e-9)


@pytest.mark.parametrize(("dtype", "scale"), [(U8, 0.0131), (np.int16, 0.000131)])
def test_the_division_rounds_to_the_type_of_the_scale(dtype, scale):
    x, scale, limits = floats(4000, dtype=np.float16).value, np.float16(scale), np.iinfo(dtype)
    x, results = np.append(x, np.float16([-5, 5])), {}  # these saturate
    for precision, quotient in ((0, x / scale), (TensorProto.FLOAT, F(x) / F(scale))):
        model = round_trip(dtype, scale, 100, x, opset=23, precision=precision)
        results[precision] = nnbounds.load(model).run({"x": x}, tensors="q")["q"]
        np.testing.assert_array_equal(results[precision], np.clip(np.rint(F(quotient)) + 100, limits.min, limits.max))
    assert not np.array_equal(*results.values())


@pytest.mark.parametrize("options", [{"format": "bfloat16"}, {"format": "float64"}, {"accumulate": "float16"}])
def test_quantisation_keeps_its_formats_whatever_is_asked_for(options):
    m = ModelBuilder()
    q, _, zero = m.node("DynamicQuantizeLinear", m.input("x", [3, 600]), outputs=3)
    model, feeds = m.finish(m.node("MatMulInteger", q, whole(U8, 600, 4), zero, name="y")), {"x": floats(3, 600).value}
    np.testing.assert_array_equal(nnbounds.load(model).run(feeds, **options)["y"], by_onnxruntime(model, feeds)[0])


@pytest.mark.parametrize("terms", [258, 259, 3001])
@pytest.mark.parametrize("stored", [True, False])
def test_an_integer_product_is_exact_beyond_what_float32_holds(terms, stored):
    w = np.full((terms, 1), 255, U8)
    model, feeds = single_node("MatMulInteger", Fed(w.T), w if stored else Fed(w))
    assert nnbounds.load(model).run(feeds)["it"].item() == terms * 255**2


def test_zero_points_may_be_given_for_each_row():
    x, w, rows = whole(U8, 3, 8), whole(I8, 8, 4), whole(U8, 3)
    model, feeds = single_node("MatMulInteger", Fed(x), w, rows)
    np.testing.assert_array_equal(nnbounds.load(model).run(feeds)["it"], (x.astype(int) - rows[:, None]) @ w)


@pytest.mark.parametrize("op", ["DequantizeLinear", "MatMulNBits", "MatMulInteger"])
def test_a_stored_weight_is_one_constant_for_every_shape(op):
    m = ModelBuilder()
    x = m.input("x", ["rows", 64], U8 if op == "MatMulInteger" else F)
    if op == "MatMulNBits":
        y = m.node(op, x, whole(U8, 64, 4, 8), scales(64, 4), **BLOCKS | {"K": 64, "N": 64})
    elif op == "MatMulInteger":
        y = m.node(op, x, whole(I8, 64, 64), U8(1), I8(2))
    else:
        y = m.node("MatMul", x, m.node(op, whole(I8, 64, 64), scales(64)))
    workspace = workspace_of(m.finish(y))
    programs = (workspace.prepare({"x": (rows, 64)}, Arithmetic()).program for rows in (1, 2))
    first, second = (
        [b for b in program.bindings if b.var not in program.varying and b.var.shape == (64, 64)]
        for program in programs
    )
    assert {binding.op for binding in first} <= {"constant", "cast"}
    assert first[0].params["value"] is second[0].params["value"]


def test_one_weight_under_two_scales_gives_two_results():
    m = ModelBuilder()
    w = m.weight(whole(I8, 32, 32))
    model = m.finish(*(m.node("DequantizeLinear", w, scales(32), axis=axis) for axis in (0, 1)),
                     m.node("DequantizeLinear", w, scales(32, seed=1)))  # fmt: skip
    np.testing.assert_array_equal(list(nnbounds.load(model).run({}).values()), by_onnxruntime(model, {}))


@pytest.mark.parametrize("dtype", [ml_dtypes.int4, ml_dtypes.uint2, ml_dtypes.float4_e2m1fn])
def test_packed_weights_are_read_from_external_data(dtype, tmp_path):
    values = np.array([1, 0, 3, 2, 1], np.int8).astype(dtype)
    model, _ = single_node("DequantizeLinear", values, F(2), opset=25)
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, size_threshold=0)
    assert nnbounds.load(tmp_path / "m.onnx").run({})["it"].tolist() == [2, 0, 6, 4, 2]


def test_packed_bytes_of_the_wrong_length_are_refused():
    model, _ = single_node("DequantizeLinear", whole(ml_dtypes.int4, 5), F(2), opset=21)
    model.graph.initializer[0].raw_data += b"\0"
    with pytest.raises(nnbounds.ModelError, match="4 bytes are stored, and 3 are needed"):
        nnbounds.load(model)


@pytest.mark.parametrize(
    ("cause", "op", "operands", "attributes"),
    [
        ("neither one number", "QuantizeLinear", [X, scales(4)], {}),
        ("each block of 2", "QuantizeLinear", [X, scales(2, 2, 6)], NEW | {"block_size": 2}),
        ("but the zero point", "QuantizeLinear", [X, F(1), U8(0)], NEW | {"output_dtype": TensorProto.INT8}),
        ("no quantisation to int32", "QuantizeLinear", [X, F(1), np.int32(0)], {}),
        ("zero point of", "DequantizeLinear", [A, F(1), I8(0)], {}),
        ("cannot dequantise", "DequantizeLinear", [X, F(1)], {}),
        ("8 bits", "MatMulInteger", [A, whole(np.int16, 8, 4)], {}),
        ("cannot multiply", "MatMulInteger", [A, whole(I8, 7, 4)], {}),
        ("5 × 3 scales", "MatMulNBits", [WIDE, whole(U8, 5, 3, 8), scales(5, 2)], BLOCKS),
        ("one GPU", "MatMulNBits", [WIDE, whole(U8, 5, 3, 8), scales(5, 3)], BLOCKS | {"weight_prepacked": 1}),
        ("cast it first", "Neg", [Fed(X.value.astype(ml_dtypes.float8_e5m2))], {}),
        ("cast it first", "Neg", [Fed(whole(ml_dtypes.int4, 3))], {}),
        (
            "float8e8m0",
            "Cast",
            [X],
            {"opset": 24, "to": helper.np_dtype_to_tensor_dtype(np.dtype(ml_dtypes.float8_e8m0fnu))},
        ),
    ],
)
def test_what_does_not_fit_is_named(cause, op, operands, attributes):
    assert_refused(cause, op, *operands, **attributes)
