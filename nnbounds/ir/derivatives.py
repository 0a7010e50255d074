"""The derivative of each elementwise primitive, stated once.

Reverse mode, slopes over intervals and Taylor's remainders are all derived from this table.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import combinations_with_replacement

from nnbounds.ir.formulas import HALF, ONE, TWO, ZERO, Formula, apply, number
from nnbounds.ir.primitives import primitives_with

_TWO_OVER_ROOT_PI = Formula("literal", label="sqrt(2)") * Formula("literal", label="sqrt(2/pi)")

DERIVATIVES: dict[str, Callable[..., tuple[Formula, ...]]] = {
    **dict.fromkeys(primitives_with("elementwise", "stepwise"), lambda y, *operands: (ZERO,) * len(operands)),
    "select": lambda y, condition, a, b: (ZERO, condition, ONE - condition),
    "cast": lambda y, x: (ONE,),
    "neg": lambda y, x: (-ONE,),
    "abs": lambda y, x: (apply("ahead", x, ZERO) - apply("ahead", ZERO, x),),
    "max": lambda y, a, b: (apply("ahead", a, b), apply("ahead", b, a)),
    "min": lambda y, a, b: (apply("ahead", b, a), apply("ahead", a, b)),
    "add": lambda y, a, b: (ONE, ONE),
    "sub": lambda y, a, b: (ONE, -ONE),
    "mul": lambda y, a, b: (b, a),
    "fma": lambda y, a, b, c: (b, a, ONE),
    "div": lambda y, a, b: (ONE / b, -(y / b)),
    "pow": lambda y, a, b: (b * a ** (b - ONE), y * apply("log", a)),
    "sqrt": lambda y, x: (HALF / y,),
    "exp": lambda y, x: (y,),
    "log": lambda y, x: (ONE / x,),
    "erf": lambda y, x: (_TWO_OVER_ROOT_PI * apply("exp", -apply("square", x)),),
    "tanh": lambda y, x: (ONE - apply("square", y),),
    "sigmoid": lambda y, x: (y * (ONE - y),),
    "sin": lambda y, x: (apply("cos", x),),
    "cos": lambda y, x: (-apply("sin", x),),
}
"""From the result y and the operands, the partial derivative by each operand."""


@dataclass(frozen=True)
class Derivatives:
    """Of one primitive, as formulas in its operands and its result."""

    result: Formula

    @property
    def operands(self) -> tuple[Formula, ...]:
        return self.result.args

    @cached_property
    def slopes(self) -> tuple[Formula, ...]:
        partials = DERIVATIVES[self.result.op](self.result, *self.operands)
        return tuple(slope if x.op == "operand" else ZERO for x, slope in zip(self.operands, partials, strict=True))

    @cached_property
    def curvatures(self) -> Mapping[tuple[int, int], Formula]:
        """For a smooth primitive, the coefficient of d_i × d_j in Taylor's formula, for i ≤ j, unless it is 0."""
        found = {}
        for i, j in combinations_with_replacement(range(len(self.operands)), 2):
            slope = self.slopes[i]
            second = self._partial(slope, self.operands[j]) + self._partial(slope, self.result) * self.slopes[j]
            if second != ZERO:
                found[i, j] = HALF * second if i == j else second
        return found

    def _partial(self, formula: Formula, by: Formula) -> Formula:
        """By the chain rule, with the other operands and the result held fixed."""
        if formula == self.result or not formula.args:
            return ONE if formula == by and formula.op != "number" else ZERO
        if formula.op == "square":
            outer: tuple[Formula, ...] = (TWO * formula.args[0],)
        else:
            outer = DERIVATIVES[formula.op](formula, *formula.args)
        return sum((slope * self._partial(x, by) for slope, x in zip(outer, formula.args, strict=True)), ZERO)


@cache
def derivatives(op: str, arity: int, exponent: int | None = None) -> Derivatives:
    """`exponent` fixes that of a power. Its formulas then hold for a base of any sign, and at 0 if it is no pole."""
    operands = [Formula("operand", label=position) for position in range(arity)]
    if exponent is not None:
        operands[1] = number(exponent)
    return Derivatives(apply(op, *operands))
