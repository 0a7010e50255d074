"""The benchmark's quantisers, on a small BERT in MiniLM's place."""

import numpy as np
import onnx
import pytest

import nnbounds
from tests.frontend.test_exports import FOLDER, LEVELS, feeds_for, session

pytest.importorskip("onnx_ir")
from benchmarks.quantised import dynamic, four_bits, static_qdq

ORIGINAL = FOLDER / "bert.torchscript.onnx"


@pytest.mark.slow
@pytest.mark.parametrize("quantiser", [static_qdq, dynamic, four_bits])
def test_a_quantised_model_is_certified_with_and_without_its_original(quantiser, tmp_path):
    feeds, path = feeds_for(onnx.load(ORIGINAL), length=3), tmp_path / "quantised.onnx"
    quantiser(ORIGINAL, path, [feeds])
    assert {node.op_type for node in onnx.load(path).graph.node} & {"QuantizeLinear", "MatMulInteger", "MatMulNBits"}
    model = nnbounds.load(path)
    for reference in (None, ORIGINAL):
        certificate = nnbounds.certify(model, [feeds], reference=reference, jobs=1)
        assert (certificate.status, certificate.tight) == ("proved", True)
        assert nnbounds.check(certificate, "arb", jobs=1).status == "proved"
    gap = next(iter(model.run(feeds).values())) - next(iter(nnbounds.load(ORIGINAL).run(feeds).values()))
    assert 0.99 * np.abs(gap).max() < certificate.max_error
    session(onnx.load(path), LEVELS.ORT_ENABLE_EXTENDED, tmp_path / "fused.onnx")
    assert nnbounds.certify(tmp_path / "fused.onnx", [feeds], reference=ORIGINAL, jobs=1).status == "proved"
