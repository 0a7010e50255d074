"""Casts to floats of 8 bits or fewer, against ml_dtypes and onnxruntime, and in each checker."""

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import helper

import nnbounds
from nnbounds.inputs.numpy_files import write_npz
from nnbounds.semantics.formats import NARROW_FORMATS
from tests.onnx_models import ModelBuilder
from tests.onnxruntime_runs import by_onnxruntime

each_format = pytest.mark.parametrize("format", NARROW_FORMATS, ids=lambda format: format.name)
FLOAT8 = [format for format in NARROW_FORMATS if format.name.startswith("float8")]


def there_and_back(format, x, saturate, opset=28):
    m = ModelBuilder(opset)
    code = helper.np_dtype_to_tensor_dtype(format.dtype)
    narrow = m.node("Cast", m.input("x", x.shape, x.dtype), to=code, saturate=saturate, name="narrow")
    return m.finish(m.node("Cast", narrow, to=1, name="y"))


def boundaries(format):
    """Every value and every midpoint, the first past the largest included, each with its neighbours in float32."""
    values = np.arange(256, dtype=np.uint8).view(format.dtype).astype(np.float32)
    values = np.append(np.unique(np.abs(values[np.isfinite(values)])), format.largest + format.largest_spacing)
    points = np.float32([*values, *(values[1:] + values[:-1]) / 2])
    sizes = np.concatenate([points, np.nextafter(points, np.float32(0)), np.nextafter(points, np.float32(np.inf))])
    return np.concatenate([sizes, -sizes])


def assert_same_floats(ours, theirs):
    np.testing.assert_array_equal(ours, theirs)
    np.testing.assert_array_equal(np.signbit(ours[ours == 0]), np.signbit(theirs[ours == 0]))


@each_format
@pytest.mark.parametrize("saturate", [0, 1])
def test_a_cast_rounds_as_ml_dtypes_does(format, saturate):
    x = boundaries(format)
    expected = (np.clip(x, -format.largest, format.largest) if saturate else x).astype(format.dtype)
    for backend in ("native", "rational"):
        found = nnbounds.load(there_and_back(format, x, saturate)).run(
            {"x": x}, tensors=["narrow", "y"], backend=backend
        )
        assert found["narrow"].dtype == format.dtype
        assert_same_floats(found["y"], expected.astype(np.float32))


@pytest.mark.parametrize("format", FLOAT8, ids=lambda format: format.name)
def test_saturating_casts_and_quantisation_agree_with_onnxruntime(format):
    x, m = boundaries(format), ModelBuilder(21)
    parameters = m.weight(np.float32(0.7)), m.weight(np.zeros((), format.dtype))
    y = m.node("DequantizeLinear", m.node("QuantizeLinear", m.input("x", x.shape), *parameters), *parameters, name="y")
    for model in (there_and_back(format, x, 1, opset=21), m.finish(y)):
        (theirs,) = by_onnxruntime(model, {"x": x}, optimised=False)
        assert_same_floats(nnbounds.load(model).run({"x": x})["y"], theirs)


@each_format
def test_the_real_meaning_keeps_saturation_and_skips_the_rounding(format):
    x = np.float32([0.3, -1e6])
    for saturate, expected in ((1, -format.largest), (0, -format.largest if format.overflow == "saturate" else -1e6)):
        model = there_and_back(format, x, saturate)
        np.testing.assert_allclose(nnbounds.load(model).enclose({"x": x})["y"].lower, [x[0], expected], rtol=1e-12)
        (result,) = nnbounds.certify(model, [{"x": x}]).inputs
        verdict = (
            "finite" if saturate else {"nan": "nan", "infinity": "overflow", "saturate": "finite"}[format.overflow]
        )
        assert (result.verdict, result.first_fault) == (verdict, None if verdict == "finite" else "narrow")


def test_a_format_that_is_asked_for_leaves_float8_alone():
    x = np.float32([0.3])
    assert nnbounds.load(there_and_back(FLOAT8[0], x, 1)).run({"x": x}, "float64")["y"] == 0.3125


@pytest.mark.parametrize("profile", ["pinned", "portable"])
def test_a_mask_that_a_cast_makes_a_nan_of_is_a_fault(profile):
    m = ModelBuilder(21)
    mask = m.node("Cast", m.node("Cast", np.float32([0, -1e9]), to=17, saturate=0), to=1)
    model = m.finish(m.node("Softmax", m.node("Add", m.input("x", [2]), mask)))
    assert nnbounds.certify(model, [{"x": np.float32([1, 2])}], profile=profile).status == "refuted"
    assert nnbounds.certify(model, ranges={"x": (0, 1)}, profile=profile).status == "refuted"


@each_format
@pytest.mark.parametrize("checker", ["arb", pytest.param("z3", marks=pytest.mark.slow)])
def test_a_checker_rounds_every_boundary_alike(format, checker):
    x = boundaries(format)[:: 1 if checker == "arb" else 13]
    model = there_and_back(format, x, 0)
    inputs = [{"x": x}, {"x": np.where(np.isfinite(x.astype(format.dtype).astype(np.float32)), x, 0)}]
    assert nnbounds.check(nnbounds.certify(model, inputs), checker, model=model, jobs=1).status == "proved"


@pytest.mark.parametrize("dtype", [ml_dtypes.float8_e5m2, ml_dtypes.int4])
def test_inputs_of_quantised_types_are_saved_and_read_again(dtype, tmp_path):
    m, x = ModelBuilder(21), np.array([[1, -3]], dtype)
    onnx.save(m.finish(m.node("Cast", m.input("x", x.shape, dtype), to=1)), tmp_path / "m.onnx")
    write_npz(tmp_path / "x.npz", {"x": x})
    for inputs in ([{"x": x}], tmp_path / "x.npz"):
        nnbounds.certify(tmp_path / "m.onnx", inputs, jobs=1).save(tmp_path / "c.json")
        assert nnbounds.check(tmp_path / "c.json", "arb", jobs=1).status == "proved"
