"""Formulas over the real meanings of elementwise primitives. Whoever evaluates one chooses the arithmetic.

Building one folds its numbers, exactly, and drops terms that are 0. They state derivatives, and are never rounded as
a model's steps are, so that is no simplification of a model.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction
from typing import TypeVar

Value = TypeVar("Value")


@dataclass(frozen=True)
class Formula:
    op: str
    """A primitive, or "operand", "number", "square" or "ahead". `ahead(a, b)` is 1 if a > b and 0 if a < b. At a tie
    it is any number between, which gives every generalised derivative at a kink."""
    args: tuple[Formula, ...] = ()
    label: Fraction | int | str = ""
    """An operand's position, a number, or a literal's name."""

    def __neg__(self) -> Formula:
        return number(-1) * self

    def __add__(self, other: Formula) -> Formula:
        if self.op == other.op == "number":
            return number(Fraction(self.label) + Fraction(other.label))
        if ZERO in (self, other):
            return other if self == ZERO else self
        return apply("add", self, other)

    def __sub__(self, other: Formula) -> Formula:
        return self + -other

    def __mul__(self, other: Formula) -> Formula:
        (first, left), (second, right) = self._factored(), other._factored()
        factor = number(first * second)
        rest = right if left == ONE else left if right == ONE else apply("mul", left, right)
        if factor == ZERO or rest == ONE:
            return factor
        if abs(first * second) == 1:
            return rest if factor == ONE else apply("neg", rest)
        return apply("mul", factor, rest)

    def __truediv__(self, other: Formula) -> Formula:
        return apply("div", self, other)

    def __pow__(self, other: Formula) -> Formula:
        return ONE if other == ZERO else self if other == ONE else apply("pow", self, other)

    def _factored(self) -> tuple[Fraction, Formula]:
        """As a number times the rest."""
        if self.op == "number":
            return Fraction(self.label), ONE
        if self.op == "neg":
            return Fraction(-1), self.args[0]
        if self.op == "mul" and self.args[0].op == "number":
            return Fraction(self.args[0].label), self.args[1]
        return Fraction(1), self


def apply(op: str, *args: Formula) -> Formula:
    return Formula(op, args)


def number(value: Fraction | int) -> Formula:
    """It must be one that float64 holds."""
    if float(value) != value:
        raise ValueError(f"float64 does not hold {value}")
    return Formula("number", label=Fraction(value))


ZERO, HALF, ONE, TWO = (number(Fraction(halves, 2)) for halves in (0, 1, 2, 4))


def value_of(formula: Formula, known: dict[Formula, Value], rule: Callable[..., Value]) -> Value:
    """`rule(formula, *the values of its args)` gives a value. `known` has the operands, and keeps each part found."""
    if formula not in known:
        known[formula] = rule(formula, *(value_of(arg, known, rule) for arg in formula.args))
    return known[formula]
