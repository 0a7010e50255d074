"""Values at the very edge of what a runtime of the profile may save."""

from fractions import Fraction

import numpy as np
import pytest

import nnbounds
from nnbounds.analysis.compare.judge import Judge
from nnbounds.analysis.compare.saved import _misprint
from nnbounds.certificate.claims import Claims
from nnbounds.engine.shard import Shard
from nnbounds.inputs.decimals import Decimals
from nnbounds.ir.program import Var
from nnbounds.semantics.float_side import RecordedOutputs
from nnbounds.semantics.profiles import PORTABLE
from tests.onnx_models import Fed, ModelBuilder, single_node


def test_an_inner_tensor_may_be_saved_as_its_further_neighbour():
    m, x = ModelBuilder(), np.float32([[1 + 2.0**-20]])
    model = m.finish(m.node("Neg", m.node("Mul", m.input("x", [1, 1]), "x", name="square"), name="y"))
    saved = {"square": np.nextafter(x * x, np.float32(2)), "y": -x * x}
    assert nnbounds.compare(model, {"x": x}, saved).finding == "round-off"


def test_a_value_that_the_enclosure_cannot_place_is_undecided():
    """The first real value is 0, which no ball can tell."""
    m, feeds = ModelBuilder(), {"x": np.float64([[2, 4]])}
    root = m.node("Sqrt", m.input("x", [1, 2], np.float64))
    model = m.finish(m.node("Sub", m.node("Mul", root, root), np.float64([2, 3]), name="y"))
    bound = nnbounds.load(model).roundoff(feeds, profile="portable")["y"][0, 0]
    values = bound * np.array([0.5, 1 - 2.0**-48, 1 + 2.0**-48, 2])
    findings = [nnbounds.compare(model, feeds, {"y": np.float64([[value, 1]])}).finding for value in values]
    assert findings == ["round-off", "undecided", "undecided", "not-round-off"]


@pytest.mark.parametrize("rounded", [True, False])
def test_a_printed_value_is_widened_to_all_that_the_runtime_may_have_read(rounded):
    """It may have saved 1, and then have read anything up to the next float16."""
    printed, misprint = np.float16([[1 - 2.0**-11]]), np.full((1, 1), 2.0**-11)
    judge = Judge(
        None, Shard(0, None, Claims(PORTABLE)), RecordedOutputs("saved", {"t": printed}, {"t": misprint}), None
    )
    furthest = 1 if rounded else 1 + 2.0**-10
    assert judge._widening("t", Var(printed.dtype, (1, 1)), rounded) >= furthest - float(printed.item())


def test_a_misprint_covers_the_last_digit_and_the_rounding_of_reading_it():
    text = Decimals(["0.10001", "0.25001"], (2,))
    values = text.to(np.dtype(np.float16), "")[0].astype(np.float64)
    for written, value, misprint in zip(text.texts, values, _misprint(text, values), strict=True):
        assert Fraction(misprint) >= abs(Fraction(written) - Fraction(value)) + Fraction("0.00001")


def test_the_least_error_is_no_more_than_the_true_one():
    model, feeds = single_node("Div", Fed(np.float32([1])), 3.0)
    (runtime,) = nnbounds.compare(model, feeds, {"it": np.float32([0.25])}).runtimes
    assert 0.08 < runtime.least_max_error <= Fraction(1, 12) <= runtime.max_error
