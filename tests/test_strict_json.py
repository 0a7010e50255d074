import json
import math
import random

import numpy as np
import pytest

from nnbounds.strict_json import dumps, loads

AWKWARD = ['"', "\\", "\\\\", '\\"', ":", "a", "é", "\n"]


def test_a_repeated_key_is_seen_however_the_strings_are_escaped():
    rng = random.Random(0)
    for _ in range(500):
        key, other, value = ("".join(rng.choices(AWKWARD, k=rng.randrange(4))) for _ in range(3))
        other = rng.choice([key, other])
        spelled_out = '"' + "".join(f"\\u{ord(letter):04x}" for letter in other) + '"'
        content = f'[{{{json.dumps(key)}: 1, "x": {json.dumps(value)}, {spelled_out}: 2}}]'.encode()
        if other == key:
            with pytest.raises(ValueError, match="the same key twice"):
                loads(content)
        else:
            assert loads(content) == [{key: 1, "x": value, other: 2}]


def test_floats_come_back_to_the_last_bit():
    drawn = np.random.default_rng(0).integers(0, 2**64, 20_000, np.uint64).view(np.float64).tolist()
    numbers = [x for x in (*drawn, -0.0, 5e-324, 2.225073858507201e-308, 1.7976931348623157e308) if math.isfinite(x)]
    assert [x.hex() for x in loads(dumps({"x": numbers}).encode())["x"]] == [x.hex() for x in numbers]


def test_an_integer_beyond_64_bits_is_a_float():
    for number, kind in ((2**64 - 1, int), (-(2**63), int), (2**64, float), (-(2**63) - 1, float)):
        assert type(loads(b"[%d]" % number)[0]) is kind


@pytest.mark.parametrize("text", ["NaN", "-Infinity", "1e999", "9" * 400], ids=range(4))
def test_a_number_must_be_finite(text):
    with pytest.raises(ValueError, match="not a finite number"):
        loads(f"[{text}]".encode())


def test_a_file_name_that_is_not_unicode_comes_back():
    assert loads(dumps({"path": "caf\udce9"}).encode()) == {"path": "caf\udce9"}
