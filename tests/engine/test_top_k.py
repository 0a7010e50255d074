from dataclasses import replace

import numpy as np
import pytest

import nnbounds
from tests.onnx_models import ModelBuilder


def identity():
    m = ModelBuilder()
    return m.finish(m.node("Mul", m.input("x", ["batch", 4]), 1.0))


@pytest.mark.parametrize(
    ("row", "stable"),
    [
        ([9, 1, 5, 2], True),
        ([5, 5.001, 1, 2], True),  # the order within the top two does not matter
        ([9, 5, 5.001, 2], False),
        ([9, 5.001, 5, 2], True),
        ([9, 5, 5, 2], None),
        ([9, np.nan, 5, 2], False),
    ],
)
def test_the_top_two_in_bfloat16(row, stable, tmp_path):
    certificate = nnbounds.certify(identity(), np.float32([row]), format="bfloat16", top_k=2)
    assert certificate.inputs[0].top_k_stable is stable
    certificate.save(tmp_path / "c.json")
    assert nnbounds.Certificate.load(tmp_path / "c.json") == certificate


def test_a_nan_in_place_of_the_real_leader_is_no_agreement():
    m = ModelBuilder()
    x = m.input("x", ["batch", 3])
    large = m.node("Mul", x, np.float32([3e38, 1, 1]))
    model = m.finish(m.node("Add", m.node("Sub", large, large), x))
    assert nnbounds.certify(model, np.float32([[5, 2, 1]]), top_k=2).inputs[0].top_k_stable is False


def test_a_checker_does_not_confirm_a_top_k_across_a_real_tie():
    honest = nnbounds.certify(identity(), np.float32([[9, 5, 5, 2]]), top_k=2)
    forged = replace(honest, inputs=(replace(honest.inputs[0], top_k_stable=True),))
    assert not nnbounds.check(forged, "arb", model=identity(), jobs=1)


@pytest.mark.parametrize("k", [0, 4])
def test_a_meaningless_k_is_refused(k):
    with pytest.raises(nnbounds.UsageError):
        nnbounds.certify(identity(), np.ones((1, 4), np.float32), top_k=k)
