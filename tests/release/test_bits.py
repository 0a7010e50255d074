"""The pinned run gives the release's bits."""

from dataclasses import replace

import pytest

from nnbounds.frontend.graph import FIRST_READING, read_model
from tests.release import bits
from tests.release.interface import recorded

CORRECTED = {
    *("bert.dynamo", "distilbert.dynamo", "distilbert.torchscript", "gpt2.dynamo", "gpt2.optimised", "llama.dynamo"),
    *("vit.dynamo", "vit.torchscript", "whisper.dynamo"),
}
"""They have ONNX's norms or Attention. In half precision the release left out roundings that ONNX puts inside those."""


@pytest.mark.parametrize("format", bits.FORMATS)
def test_each_primitive_of_a_custom_operator_gives_the_same_bits(format):
    assert bits.primitive_hashes(format) == recorded("primitives")[format]


@pytest.mark.parametrize("name", recorded("exports"))
def test_an_export_gives_the_same_bits_in_each_format(name):
    found, released = bits.export_hashes(name), recorded("exports")[name]
    changed = {format for format in bits.FORMATS if found[format] != released[format]}
    assert changed == ({"float16", "bfloat16"} if name in CORRECTED else set())


@pytest.mark.parametrize("name", sorted(CORRECTED))
def test_the_reading_of_the_releases_certificates_still_gives_its_bits(name, monkeypatch):
    monkeypatch.setattr("nnbounds.api.model.read_model", lambda x: replace(read_model(x), reading=FIRST_READING))
    assert bits.export_hashes(name) == recorded("exports")[name]
