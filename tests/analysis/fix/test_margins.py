"""A repair must hold on other inputs than its own, and leave outputs that are worth having."""

import numpy as np
import onnx
import pytest

import nnbounds
from nnbounds.errors import UsageError
from tests.analysis.fix.test_repair import fixed, kept, out  # noqa: F401
from tests.onnx_models import ModelBuilder
from tests.region_models import spelled_softmax

# ruff: noqa: F811


def model_of(steps, shape=("batch", 3), dtype=np.float32):
    m = ModelBuilder()
    return m.finish(steps(m, m.input("x", list(shape), dtype)))


def rows(*values):
    return {"x": np.float32(values)}


def enlarging(m, x):
    return m.node("Tanh", m.node("Transpose", m.node("Transpose", m.node("Mul", x, 1000.0, name="scale"))))


def rms_norm(m, x):
    mean = m.node("ReduceMean", m.node("Pow", m.node("Cast", x, to=onnx.TensorProto.FLOAT), 2.0), [-1])
    return m.node("Mul", x, m.node("Reciprocal", m.node("Sqrt", m.node("Add", mean, 1e-6))))


def layer_norm(m, x):
    centred = m.node("Sub", x, m.node("ReduceMean", x, [1]))
    return m.node("Div", centred, m.node("Sqrt", m.node("ReduceMean", m.node("Mul", centred, centred), [1])))


def one_pass_norm(m, x):
    mean = m.node("ReduceMean", x, [1])
    variance = m.node("Sub", m.node("ReduceMean", m.node("Mul", x, x), [1]), m.node("Mul", mean, mean))
    return m.node("Div", m.node("Sub", x, mean), m.node("Sqrt", variance))


def unit_length(m, x):
    return m.node("Div", x, m.node("Max", m.node("Sqrt", m.node("ReduceSum", m.node("Mul", x, x), [-1])), 1e-12))


@pytest.mark.parametrize(("steps", "x"), [(enlarging, 30), (rms_norm, 100)])
@pytest.mark.parametrize("headroom", [None, 20])
def test_inputs_that_are_larger_by_the_headroom_meet_no_fault(out, steps, x, headroom):
    inputs, larger = rows([1, 2, x]), rows([1, 2, 0.99 * x * (headroom or 4)])
    assert not kept(fixed(model_of(steps), inputs, out, headroom=1))
    assert nnbounds.certify(out, larger).status == "refuted"
    result = fixed(model_of(steps), inputs, out, headroom=headroom)
    assert "headroom" in kept(result).values()
    assert result.conversion.headroom.least >= result.conversion.headroom.asked == (headroom or 4)
    assert nnbounds.certify(out, larger).status == "proved"


def test_headroom_that_cannot_be_had_is_warned_of(out):
    model = model_of(lambda m, x: m.node("Mul", x, np.float16(1000)), dtype=np.float16)
    result = fixed(model, {"x": np.float16([[1, 2, 30]])}, out)
    assert result.conversion.headroom.least == pytest.approx(65504 / 30000)
    (warning,) = result.to_json()["warnings"]
    assert "only 2.18 times larger, not 4" in warning and warning in str(result)


@pytest.mark.parametrize(
    ("steps", "x"), [(rms_norm, 300), (layer_norm, 500), (one_pass_norm, 300), (spelled_softmax, 4e4)]
)
def test_a_norm_or_a_softmax_is_kept_whole_and_its_neighbours_are_not(out, steps, x):
    def between(m, x):
        return m.node("MatMul", steps(m, x), np.eye(3, dtype=np.float32), name="after")

    model = model_of(between)
    assert kept(fixed(model, rows([1, 2, x]), out)).keys() == {node.name for node in model.graph.node} - {"after"}
    assert not kept(fixed(model, rows([1, 2, 3]), out))


@pytest.mark.parametrize("size", [5e-5, 1e-2])
def test_a_norm_of_small_values_is_kept(out, size):
    """The larger size is right in float16, and would not be if it were four times smaller."""
    result = fixed(model_of(unit_length), rows([0, 0, 0], [size, -size / 3, size / 2], [1, 2, 3]), out)
    assert "underflow" in kept(result).values()
    assert result.max_error < 1e-3 and str(result).startswith("FIXED")


def test_underflow_outside_a_norm_is_found(out):
    def steps(m, x):
        return m.node("Neg", m.node("Sqrt", m.node("Mul", x, x, name="square"), name="root"))

    result = fixed(model_of(steps), rows([1e-4, 5e-5, 2e-5], [2e-4, 1e-4, 1e-4], [1, 2, 3]), out)
    assert kept(result) == {"square": "underflow", "root": "underflow"}


def test_with_no_tolerance_the_error_is_still_made_small(out):
    def steps(m, x):
        return m.node("Tanh", m.node("Sub", m.node("Add", x, 1000.0, name="up"), 1000.0, name="down"))

    result = fixed(model_of(steps), rows([0.1, 0.2, 0.3]), out)
    assert kept(result) == {"up": "error", "down": "error"}
    assert result.conversion.relative_error < 1 / 32


def test_one_output_near_zero_does_not_cost_the_format(out):
    model = model_of(lambda m, x: m.node("Sub", x, 1.0), ("batch", 1))
    assert not kept(fixed(model, rows([2], [3], [1.003]), out))


@pytest.mark.parametrize(("offset", "options"), [(1e9, {}), (1e3, {"atol": 10})])
def test_ruined_outputs_are_never_called_fixed(out, offset, options):
    """Float32 loses the first as well."""
    model = model_of(lambda m, x: m.node("Sub", m.node("Add", x, offset), offset))
    result = nnbounds.fix(model, rows([0.1, 0.2, 0.3]), out, jobs=1, **options)
    text = str(result)
    assert text.startswith("LARGE ERROR") and "FIXED" not in text and "PROVED" not in text
    assert result.warnings and result.conversion.relative_error > 0.5


def test_sums_that_a_half_accumulator_would_ruin_are_kept(out):
    def steps(m, x):
        return m.node("Neg", m.node("ReduceSum", x, [-1], name="sum"))

    model, inputs = model_of(steps, ("batch", 3000)), {"x": np.ones((1, 3000), np.float32)}
    assert not kept(fixed(model, inputs, out))
    assert nnbounds.certify(out, inputs, accumulate="float16+").max_error > 900  # it sticks at 2048
    result = fixed(model, inputs, out, accumulate="float16")
    assert "sum" in kept(result)
    again = nnbounds.certify(out, inputs, accumulate="float16+", reference=model)
    assert again.max_error == result.max_error < 1
    assert nnbounds.check(result.certificate, "arb", reference=model, jobs=1)


@pytest.mark.parametrize("largest", [20, 100])
def test_an_overflow_that_is_discarded_need_not_be_mended(out, largest):
    """The second overflows float32 too."""
    model = model_of(lambda m, x: m.node("Where", m.node("Less", x, 0.0), m.node("Exp", x), x))
    result = nnbounds.fix(model, rows([-3, 10.5, largest]), out, allow_absorbed=True, jobs=1)
    assert result and not kept(result)
    assert result.certificate.inputs[0].absorbed
    assert nnbounds.check(result.certificate, "arb", reference=model, jobs=1)


def test_an_overflow_that_does_harm_is_mended_all_the_same(out):
    result = fixed(model_of(rms_norm), rows([1, 2, 300]), out, allow_absorbed=True, atol=10)
    assert result.certificate.inputs[0].verdict == "finite"


@pytest.mark.parametrize("headroom", [0, 0.5, float("inf"), float("nan"), "4"])
def test_a_headroom_is_a_factor(out, headroom):
    with pytest.raises(UsageError, match="finite number from 1"):
        nnbounds.fix(model_of(rms_norm), rows([1, 2, 3]), out, headroom=headroom)


def test_a_regions_large_error_is_found_by_its_samples(out):
    model = model_of(lambda m, x: m.node("Sub", m.node("Add", x, 1e9), 1e9), (1, 3))
    result = nnbounds.fix(model, None, out, ranges={"x": (1, 2)}, budget=0, jobs=1)
    assert str(result).startswith("LARGE ERROR") and "on a sample of the region" in result.warnings[0]


def test_an_error_that_misses_the_aim_but_is_not_large_is_named_in_the_headline(out):
    """Float32 has steps of 1/16 at this offset."""
    model = model_of(lambda m, x: m.node("Sub", m.node("Add", m.node("Abs", x), 1e6), 1e6))
    result = nnbounds.fix(model, rows([0.22, 0.25, 0.25]), out, jobs=1)
    assert str(result).startswith("FIXED") and "but its error is 0.12 times" in str(result).splitlines()[0]
    assert result.warnings and str(result.certificate).startswith("PROVED")


def test_the_headline_says_if_nothing_was_converted(out):
    result = nnbounds.fix(model_of(lambda m, x: m.node("Exp", x)), rows([30, 31, 32]), out, jobs=1)
    assert str(result).splitlines()[0].endswith("but no node could take float16")
