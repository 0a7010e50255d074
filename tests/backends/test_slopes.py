from fractions import Fraction

from nnbounds.arith.intervals import ZERO
from nnbounds.backends.slopes import enclosures
from nnbounds.ir.derivatives import derivatives
from nnbounds.ir.formulas import Formula


def test_a_literal_in_a_formula_is_enclosed():
    (root,) = enclosures([Formula("literal", label="sqrt(2)")], derivatives("erf", 1), [ZERO])
    assert Fraction(root.lower.item()) ** 2 < 2 < Fraction(root.upper.item()) ** 2
