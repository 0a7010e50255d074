"""What the node tests do not see: the exact constants of composites, their one rounding, and their faults."""

import mpmath
import numpy as np
import pytest

import nnbounds
from tests.frontend.numpy_meaning import arithmetic_steps, floats
from tests.onnx_models import Fed, single_node


def gelu_tanh(x):
    return x / 2 * (1 + mpmath.tanh(mpmath.sqrt(2 / mpmath.pi) * (x + mpmath.mpf("0.044715") * x**3)))


@pytest.mark.parametrize(
    ("op", "attributes", "exact"),
    [
        ("Gelu", {}, lambda x, row: x * mpmath.ncdf(x)),
        ("Gelu", {"approximate": "tanh"}, lambda x, row: gelu_tanh(x)),
        ("Softplus", {}, lambda x, row: mpmath.log(1 + mpmath.exp(x))),
        ("LogSoftmax", {}, lambda x, row: x - mpmath.log(sum(map(mpmath.exp, row)))),
        ("HardSwish", {}, lambda x, row: x * max(0, min(1, x / 6 + 0.5))),
    ],
)
def test_the_enclosure_holds_the_exact_definition(op, attributes, exact):
    values = [-4.25, -0.375, 0.0, 0.75, 2.5]
    model, feeds = single_node(op, Fed(np.float32(values)), opset=20, **attributes)
    ends = nnbounds.load(model).enclose(feeds, width=1e-40)["it"].exact()
    with mpmath.workdps(150):
        row = [mpmath.mpf(x) for x in values]
        for x, lower, upper in zip(row, *ends, strict=True):
            least, most = (mpmath.mpf(end.numerator) / end.denominator for end in (lower, upper))
            assert least <= exact(x, row) <= most
            assert upper - lower <= 1e-40


@pytest.mark.parametrize("op", ["Softplus", "Mish", "Elu", "Selu", "Gelu", "Swish", "LogSoftmax"])
def test_large_operands_raise_no_alarm(op):
    model, feeds = single_node(op, Fed(np.float32([-3e4, -100, 0, 100, 3e4])), opset=24)
    assert nnbounds.certify(model, [feeds], format="float16").status == "proved"


def test_attention_is_one_composite():
    operands = floats(1, 4, 3, 2), floats(1, 2, 3, 2), floats(1, 2, 3, 2), floats(3, 3)
    assert arithmetic_steps("Attention", *operands, opset=23) == ["attention"]


@pytest.mark.parametrize("format", ["float32", "float16"])
def test_a_query_that_sees_no_key_gives_zeros_and_no_fault(format):
    x, mask = floats(1, 1, 3, 2), Fed([[False, True, True]])
    model, feeds = single_node("Attention", x, x, x, mask, is_causal=1, opset=23)
    assert not nnbounds.load(model).run(feeds, format)["it"][0, 0, 0].any()
    assert nnbounds.certify(model, [feeds], format=format, atol=0.01).status == "proved"
