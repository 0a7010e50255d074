import hashlib

import numpy as np
import pytest

import nnbounds
from tests.onnx_models import ModelBuilder

FEEDS = {"x": np.float32([[10, 20, 30]])}


def bucket_model(value):
    """Picks the entry of x at int(value − 2^-30). In the reals that is one less than in float32."""
    m = ModelBuilder()
    bucket = m.node("Cast", m.node("Sub", [value], [2.0**-30]), to=7, name="bucket")
    return nnbounds.load(m.finish(m.node("Gather", m.input("x", [1, 3]), bucket, axis=1, name="y")))


def test_structure_is_the_stored_value_in_every_meaning_and_is_listed():
    model = bucket_model(2.0)
    assert model.run(FEEDS)["y"] == model.enclose(FEEDS)["y"].lower == 30
    (entry,) = nnbounds.certify(model, FEEDS).structure
    digest = hashlib.sha256(np.int64([2]).tobytes()).hexdigest()
    assert (entry.node, entry.shape, entry.sha256) == ("bucket", (1,), digest)


@pytest.mark.parametrize("format", ["float16", "bfloat16", "float64"])
def test_a_format_does_not_reach_structure(format):
    assert bucket_model(1.9999).run(FEEDS, format)["y"] == 20
    assert bucket_model(2.0).run(FEEDS, format)["y"] == 30


def test_structure_never_faults():
    m = ModelBuilder()
    small = m.node("Less", m.node("Log", [0.0, 1.0, 2.0]), [0.5])
    model = m.finish(m.node("Where", small, m.input("x", [1, 3]), [0.0]))
    assert nnbounds.certify(model, FEEDS, atol=0).status == "proved"
