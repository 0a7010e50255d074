import re

import numpy as np
import pytest

import nnbounds
from nnbounds.frontend.graph import read_model
from nnbounds.frontend.importer import import_program
from nnbounds.ir import kept
from tests.onnx_models import ModelBuilder

NAMES = ["encoder_layer_0_attention_output_dense_weight", "/block.11/LayerNorm/Add", "größe{e}", "a:]"]


def named_nodes():
    m = ModelBuilder()
    x = m.input("x", [1])
    for name in NAMES:
        x = m.node("Neg", x, name=name)
    return m.finish(x)


@pytest.mark.parametrize(
    "pattern", ["Norm", "^Neg$", r"block\.\d+/", r"(?i)LAYER_?(\d|n)+", r"\w+ß\w{e}", r"(?<!layer)_(\w+)+t$", "zz*"]
)
def test_a_pattern_means_what_it_does_to_python(pattern):
    program = import_program(read_model(named_nodes()))
    sources = {binding.source for binding in program.bindings}
    expected = {x for x in sources if any(re.search(pattern, name) for name in (x.node, x.module, x.op_type) if name)}
    assert kept.kept_sources(program, pattern) == expected
    assert bool(expected) == (pattern != "zz*")


@pytest.mark.parametrize("pattern", [r"(\w+)+LayerNorm", r"(\w|\w)" * 40 + "!", r"\w?" * 44 + "!"])
def test_a_pattern_that_would_take_for_ever_is_refused(pattern, monkeypatch):
    monkeypatch.setattr(kept, "_SECONDS", 0.05)
    with pytest.raises(nnbounds.UsageError, match="takes over"):
        nnbounds.certify(named_nodes(), [{"x": np.float32([1])}], format="float16", keep_float32=pattern)
