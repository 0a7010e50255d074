"""Scalar arithmetic on exact rationals: slow, obvious, and independent of Arb and the native kernels."""

from nnbounds.arith.rational.functions import literal
from nnbounds.arith.rational.ieee import correctly_rounded, round_to_format
from nnbounds.arith.rational.interval import Interval, Real, Special

__all__ = ["Interval", "Real", "Special", "correctly_rounded", "literal", "round_to_format"]
