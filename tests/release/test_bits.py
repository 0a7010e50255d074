"""The pinned run gives the release's bits."""

import pytest

from tests.release import bits
from tests.release.interface import recorded


@pytest.mark.parametrize("format", bits.FORMATS)
def test_each_primitive_of_a_custom_operator_gives_the_same_bits(format):
    assert bits.primitive_hashes(format) == recorded("primitives")[format]


@pytest.mark.parametrize("name", recorded("exports"))
def test_an_export_gives_the_same_bits_in_each_format(name):
    assert bits.export_hashes(name) == recorded("exports")[name]
