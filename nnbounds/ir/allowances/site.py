"""One step of a lowered program, as the rules of this package see it and add to it."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from nnbounds.ir.builder import Builder
from nnbounds.ir.patterns.tracing import behind, only_carries
from nnbounds.ir.program import Binding, Program, Var
from nnbounds.semantics.formats import FORMATS, Format
from nnbounds.semantics.profiles import Profile

Share = tuple[Fraction | None, Var | None]
"""A factor and a size. A size of None is 1, and a factor of None is unbounded."""


@dataclass(frozen=True, eq=False)
class Node:
    """The steps that come from one node of the model."""

    steps: Sequence[Binding]
    half: Format | None
    """The node's format, if it is a half format and the steps run in a wider one."""


@dataclass(frozen=True, eq=False)
class Site:
    program: Program
    profile: Profile
    node: Node
    binding: Binding
    b: Builder
    result: Var
    """Stands for the binding's variable. The last new step takes that over, so that every reader sees what is added."""

    @property
    def op_type(self) -> str:
        return self.binding.source.op_type

    @property
    def format(self) -> Format:
        return FORMATS[self.result.dtype]

    @property
    def unit(self) -> Fraction:
        return Fraction(self.format.unit_roundoff)

    @property
    def normal(self) -> Fraction:
        """The most that a result loses to underflow, flushed or not."""
        return Fraction(self.format.smallest_normal)

    def origin(self, var: Var) -> Binding:
        """The step that gave these values, before this node moved or cast them."""
        return behind(self.program, var, lambda step: only_carries(step) and self.is_own(step))[0]

    def inner(self, var: Var, op: str) -> Binding | None:
        """That step, if it is this node's and this primitive."""
        step = self.origin(var)
        return step if step.op == op and self.is_own(step) else None

    def is_own(self, step: Binding) -> bool:
        return step.source == self.binding.source

    def size(self, x: Var) -> Var:
        """|x|, in this step's format."""
        return self.b.cast(self.b.bind("abs", x), self.result.dtype)

    def fitting(self, x: Var, format: Format | None) -> Var:
        """x by way of that format, so that it is a possible fault for x to overflow there."""
        return x if format is None else self.b.cast(self.b.cast(x, format.dtype), x.dtype)

    def off_by(self, *shares: Share) -> Var:
        """The result, plus anything up to Σ factor × size. A size that may overflow is a possible fault."""
        b, total = self.b, None
        for factor, size in shares:
            term = self._leeway(factor) if size is None else b.apply("mul", self._leeway(factor), size)
            total = term if total is None else b.bind("add", total, term)
        assert total is not None
        return b.bind("add", self.result, total)

    def _leeway(self, factor: Fraction | None) -> Var:
        """A constant that is 0 in the reals. A member may give each element any value up to its `spread` in size."""
        spread = math.inf if factor is None else math.nextafter(float(factor), math.inf)
        var = Var(self.result.dtype, self.result.shape)
        zeros = np.broadcast_to(np.zeros((), var.dtype), var.sizes)
        self.b.bindings.append(Binding(var, "constant", (), {"value": zeros, "spread": spread}, self.b.source))
        return var


Rule = Callable[[Site], Var | None]
"""Binds more steps after the site's result, and gives the last. It gives None, and binds none, if it does not apply."""


def compounded(first_order: Fraction) -> Fraction | None:
    """t ÷ (1 − t). It is at least Π(1 + r)^±1 − 1, for any relative errors r whose sizes add up to t."""
    return first_order / (1 - first_order) if first_order < 1 else None


def addition_unit(profile: Profile, format: Format) -> Fraction:
    """What one addition of a sum may lose, as a share of its terms' sizes."""
    return Fraction(format.unit_roundoff) * (4 if profile.truncate else 1)
