import numpy as np
import pytest

from nnbounds.backends.pinned import PINNED
from nnbounds.ir.builder import Builder
from nnbounds.ir.evaluate import evaluate
from nnbounds.ir.operand_rounding import rounded_operand
from nnbounds.semantics.formats import BFLOAT16, TF32


@pytest.mark.parametrize("format", [TF32, BFLOAT16], ids=lambda format: format.name)
@pytest.mark.parametrize("rounding", ["nearest-even", "nearest-away", "toward-zero"])
def test_it_gives_the_bits_of_integer_arithmetic_for_every_kept_part(format, rounding):
    dropped = 24 - format.precision
    half = 1 << (dropped - 1)
    kept = np.arange(1 << (32 - dropped), dtype=np.uint32) << dropped
    bits = (kept[:, None] | np.uint32([0, 1, half - 1, half, half + 1, 2 * half - 1])).ravel()
    x = bits.view(np.float32)
    added = {"nearest-even": half - 1 + (bits >> dropped & 1), "nearest-away": half, "toward-zero": 0}[rounding]
    expected = np.where(np.isnan(x), x, ((bits + added) >> dropped << dropped).view(np.float32))
    b = Builder()
    program = b.finish({"y": rounded_operand(b, b.input("x", np.float32, x.shape), format, rounding)})
    np.testing.assert_array_equal(evaluate(program, PINNED, {"x": x})["y"], expected)
