from dataclasses import fields, replace

import numpy as np
import pytest

import nnbounds
from nnbounds.certificate.claims import Claims, Padding, Tolerance
from nnbounds.semantics.formats import FLOAT16, Arithmetic
from nnbounds.semantics.kernels import PINNED
from nnbounds.semantics.profiles import GPU
from tests.onnx_models import Fed, single_node

MODEL, FEEDS = single_node("Exp", Fed(np.float32([[1, 2, 3]])))


@pytest.mark.parametrize("side", [PINNED, GPU])
def test_a_certificate_keeps_every_claim_through_its_file(side, tmp_path):
    claims = Claims(side, Arithmetic(FLOAT16), Tolerance(0.5, 0.25), Padding("mask", {"it": 1}), 2)
    claims = replace(claims, require=("argmax",), min_cosine=0.5, allow_absorbed=side == PINNED or None)
    assert all(
        getattr(claims, field.name) is not None
        for field in fields(Claims)
        if field.name not in ("faults_only", "allow_absorbed")
    )
    replace(nnbounds.certify(MODEL, [FEEDS]), **claims.stored()).save(tmp_path / "c.json")
    assert nnbounds.Certificate.load(tmp_path / "c.json").claims == claims


@pytest.mark.parametrize("k", [0, 1.5, "2"])
def test_a_top_k_is_a_count(k):
    with pytest.raises(nnbounds.UsageError, match="whole number from 1"):
        nnbounds.certify(MODEL, [FEEDS], top_k=k)
