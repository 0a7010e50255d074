"""Scalar arithmetic on exact rationals: slow, obvious, and independent of Arb and the native kernels."""

from nnbounds.arith.rational.functions import literal
from nnbounds.arith.rational.ieee import correctly_rounded, round_to_format
from nnbounds.arith.rational.interval import RationalInterval, Real, Special

__all__ = ["RationalInterval", "Real", "Special", "correctly_rounded", "literal", "round_to_format"]
