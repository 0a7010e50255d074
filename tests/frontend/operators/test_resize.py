import itertools
from fractions import Fraction

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

import nnbounds
from tests.frontend.numpy_meaning import assert_agrees, assert_refused, floats, imported, integers, run
from tests.onnx_models import Fed, ModelBuilder, single_node
from tests.onnxruntime_runs import by_onnxruntime

IMAGE = floats(1, 2, 5, 6)
TRANSFORMATIONS = ["half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric"]
MODES = [
    *({"nearest_mode": rule} for rule in ("round_prefer_floor", "round_prefer_ceil", "floor", "ceil")),
    {"mode": "linear"},
    {"mode": "linear", "antialias": 1},
    {"mode": "cubic"},
    {"mode": "cubic", "cubic_coeff_a": -0.5, "exclude_outside": 1},
    {"mode": "cubic", "antialias": 1},
]
TARGETS = [([1, 1, 2.0, 0.5], None), ([1, 1, 0.75, 1.75], None), (None, [1, 2, 7, 4]), (None, [1, 2, 1, 9])]


@pytest.mark.parametrize(("transformation", "mode"), list(itertools.product(TRANSFORMATIONS, MODES)))
def test_every_mode_agrees_with_the_reference_and_with_onnxruntime_unless_it_warns(transformation, mode):
    for scales, sizes in TARGETS:
        options = {"coordinate_transformation_mode": transformation, "opset": 19, **mode}
        model, feeds = single_node("Resize", IMAGE, None, scales, sizes, **options)
        if imported(model, feeds).warnings:
            continue
        (ours,) = run(model, feeds)
        np.testing.assert_allclose(ours, by_onnxruntime(model, feeds)[0], atol=1e-5)
        np.testing.assert_allclose(ours, ReferenceEvaluator(model).run(None, feeds)[0], atol=1e-5)


@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_the_old_forms_agree_with_onnxruntime(mode):
    assert_agrees("Upsample", IMAGE, scales=[1.0, 1.0, 2.0, 1.5], mode=mode, opset=7)
    assert_agrees("Upsample", IMAGE, [1, 1, 2.5, 3.0], mode=mode, opset=9)
    assert_agrees("Resize", IMAGE, [1, 1, 0.625, 1.5], mode=mode, opset=10)
    empty = np.float32([])
    shifted = {"coordinate_transformation_mode": "tf_half_pixel_for_nn" if mode == "nearest" else "asymmetric"}
    assert_agrees("Resize", IMAGE, empty, empty, [1, 2, 8, 4], mode=mode, opset=11, **shifted)


def test_a_crop_fills_what_lies_outside():
    region = [0, 0, -0.25, 0.25, 1, 1, 0.75, 1.5]
    options = {"coordinate_transformation_mode": "tf_crop_and_resize", "extrapolation_value": 9.0}
    for mode in ("nearest", "linear", "cubic"):
        assert_agrees("Resize", IMAGE, region, None, [1, 2, 4, 4], mode=mode, **options)


def test_the_real_meaning_has_the_exact_weights():
    model, feeds = single_node("Resize", Fed(np.float32([0, 1])), None, None, [7], mode="linear")
    real = nnbounds.load(model).enclose(feeds)["it"]
    for at, (lower, upper) in enumerate(zip(real.lower, real.upper, strict=True)):
        assert Fraction(lower) <= min(max(Fraction(2 * at + 1, 7) - Fraction(1, 2), 0), 1) <= Fraction(upper)
        assert upper - lower < 1e-11


def test_a_scale_that_the_graph_computes_has_its_real_meaning():
    """Old exports divide the size that they want by the one that they have. In float32, 7 / 3 × 3 is under 7."""
    m = ModelBuilder(10)
    x = m.input("x", [1, 3])
    model = m.finish(m.node("Resize", x, m.node("Div", [1.0, 7.0], m.node("Cast", m.node("Shape", x), to=1))))
    assert run(model, {"x": np.float32([[1, 2, 3]])})[0].tolist() == [[1, 1, 1, 2, 2, 3, 3]]


@pytest.mark.parametrize(
    ("length", "scales", "sizes", "options", "warning"),
    [
        (10, [1, 0.7], None, {}, "6 entries by ONNX's formula, and onnxruntime gives it 7"),
        (4, [1, 1.2], None, {"mode": "linear"}, "keeps its length"),
        (45, None, [1, 3], {"nearest_mode": "floor", "coordinate_transformation_mode": "asymmetric"}, "at a tie"),
    ],
)
def test_where_onnxruntime_differs_the_node_is_warned_of(length, scales, sizes, options, warning):
    model, feeds = single_node("Resize", floats(1, length), None, scales, sizes, **options)
    (theirs,) = by_onnxruntime(model, feeds)
    assert run(model, feeds)[0].tolist() != theirs.tolist()
    assert any(warning in text for text in nnbounds.certify(model, [feeds]).warnings)


def test_what_is_refused_is_named():
    assert_refused("cast int64.* to floats", "Resize", integers(4), None, [2.0], mode="linear")
    assert_refused("exactly one of scales and sizes", "Resize", floats(4), None, [2.0], [8])
    assert_refused("the scales must be computed from shapes", "Resize", floats(4), None, Fed(np.float32([2])))
    assert_refused("the limit is", "Resize", floats(4), None, [1e9])
    assert_refused("not positive", "Resize", floats(4), None, [-1.0])


@pytest.mark.parametrize("mode", ["linear", "cubic"])
def test_the_portable_profile_holds_onnxruntime(mode):
    model, feeds = single_node("Resize", floats(1, 1, 37, 37), None, None, [1, 1, 16, 111], mode=mode)
    (theirs,) = by_onnxruntime(model, feeds)
    ours = nnbounds.load(model)
    bound = ours.roundoff(feeds, profile="portable")["it"]
    assert np.all(np.abs(theirs - ours.enclose(feeds)["it"].lower) <= bound)
    assert bound.max() < 1e-3
