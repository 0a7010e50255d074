import onnx
import pytest

import nnbounds
from benchmarks.minilm import batch_of, confirmation
from examples.certify_minilm import fetch


@pytest.mark.slow
def test_arb_confirms_every_bound_of_a_padded_minilm_batch():
    path, tokenizer = fetch()
    feeds = batch_of(tokenizer, (8, 11))
    assert feeds["attention_mask"].sum(1).tolist() == [8, 11]
    found = confirmation(nnbounds.load(path), onnx.load(path), feeds)
    assert found.holds and found.check.elements == 2 * 11 * 384
    assert 1e-7 < found.check.largest_error <= found.certificate.max_error <= 1.01 * found.check.largest_error
