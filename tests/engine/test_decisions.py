import numpy as np
import pytest

import nnbounds
from nnbounds.certificate.claims import Accuracy
from tests.onnx_models import ModelBuilder


def nudged():
    """The second class gains 2^-30, which float32 loses beside 1."""
    m = ModelBuilder()
    return m.finish(m.node("Add", m.input("x", ["n", 2]), [0.0, 2.0**-30]))


@pytest.mark.parametrize("backend", ["native", "rational"])
def test_accuracy_is_counted_separately_in_floats_and_reals(backend):
    x = np.float32([[2, 1], [1, 1], [1, 2], [1, 2]])
    certificate = nnbounds.certify(nudged(), {"x": x}, labels=[0, 1, 1, 0], backend=backend)
    assert [result.argmax_stable for result in certificate.inputs] == [True, False, True, True]
    assert certificate.accuracy == Accuracy(2, (3, 3), 4)
    assert certificate.status == "proved"


def test_an_exact_tie_goes_to_the_first_class():
    certificate = nnbounds.certify(nudged(), {"x": np.float32([[2**-30, 0]] * 2)}, labels=[0, 1])
    assert certificate.inputs[0].argmax_stable is True and certificate.accuracy == Accuracy(1, (1, 1), 2)


def test_a_tie_of_irrationals_is_undecided():
    m = ModelBuilder()
    model = m.finish(m.node("Exp", m.input("x", ["n", 2])))
    certificate = nnbounds.certify(model, {"x": np.float32([[1, 1]])}, labels=[0])
    assert certificate.inputs[0].argmax_stable is None and certificate.accuracy == Accuracy(1, (0, 1), 1)


def test_a_row_with_a_nan_is_never_right():
    certificate = nnbounds.certify(nudged(), {"x": np.float32([[np.nan, 1]] * 2)}, labels=[0, 1])
    assert certificate.inputs[0].argmax_stable is False and certificate.accuracy == Accuracy(0, (0, 0), 2)


def test_every_row_of_the_first_output_has_a_label_and_must_be_stable():
    x = np.float32([[2, 1], [1, 1], [1, 2]])
    certificate = nnbounds.certify(nudged(), [{"x": x[:2]}, {"x": x[2:]}], labels=[0, 0, 1])
    assert [result.argmax_stable for result in certificate.inputs] == [False, True]
    assert certificate.accuracy == Accuracy(3, (2, 2), 3)
