"""What the bodies are written with."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from nnbounds.errors import ModelError
from nnbounds.ir.builder import Builder
from nnbounds.ir.program import Source, Var
from nnbounds.semantics.runtime import Runtime

Operand = Var | float


class NotReproduced(ModelError):
    """onnxruntime's arithmetic is not known at some node, so nothing is claimed about it."""

    def __init__(self, cause: str) -> None:
        super().__init__(
            f"{cause}. To bound the outputs that it really gives, record them: "
            "`nnbounds compare MODEL INPUTS --with onnxruntime -o CERT`"
        )


def no_rule(source: Source, what: str) -> NotReproduced:
    return NotReproduced(f"there is no rule for onnxruntime's {what} at {source}")


class Steps(Builder):
    """Builds the steps of one variant. A Python number stands for the nearest value of the other operands' type."""

    def __init__(self, runtime: Runtime) -> None:
        super().__init__()
        self.runtime, self.variant = runtime, runtime.variant
        self.on_arm = self.variant.instructions == "neon"

    def step(self, op: str, *operands: Operand) -> Var:
        like = [x for x in operands if isinstance(x, Var)][-1]
        shape = (1,) * like.rank
        return self.apply(
            op, *(x if isinstance(x, Var) else self.constant(np.full(shape, x), like.dtype) for x in operands)
        )

    def choose(self, condition: Var, chosen: Operand, otherwise: Operand) -> Var:
        values = (x if isinstance(x, Var) else self.constant(x, np.float32) for x in (chosen, otherwise))
        return self.apply("select", condition, *values)

    def clamped(self, x: Var, low: float, high: float) -> Var:
        return self.step("min", self.step("max", x, low), high)

    def compiled_fma(self, x: Operand, y: Operand, z: Operand) -> Var:
        """x × y + z in portable C++ or Eigen, which is compiled to one instruction only for Arm."""
        return self.step("fma", x, y, z) if self.on_arm else self.step("add", self.step("mul", x, y), z)

    def vector_fma(self, x: Operand, y: Operand, z: Operand) -> Var:
        """x × y + z in one of MLAS's functions."""
        if self.variant.fused_polynomials:
            return self.step("fma", x, y, z)
        return self.step("add", self.step("mul", x, y), z)

    def polynomial(self, x: Var, coefficients: Sequence[float], compiled: bool = False) -> Var:
        """By Horner's rule, from the highest power. The steps are MLAS's, or else those of `compiled_fma`."""
        total: Operand = coefficients[0]
        for coefficient in coefficients[1:]:
            total = (self.compiled_fma if compiled else self.vector_fma)(total, x, coefficient)
        assert isinstance(total, Var)
        return total

    def c_library(self, op: str, *operands: Var) -> Var:
        """A call to the C library, which is nearly always correctly rounded. Only a comparison shows that it was."""
        if not self.runtime.compared:
            raise no_rule(self.source, f"call to the C library's {op}, on a machine that is not at hand,")
        return self.apply(op, *operands)

    def part(self, x: Var, axis: int, start: int, stop: int | None = None) -> Var:
        axis, length = axis % x.rank, x.sizes[axis]
        size = min(length, length if stop is None else stop) - start
        return x if size == length else self.bind("slice", x, axis=axis, start=start, step=1, size=size)

    def joined(self, parts: Sequence[Var], axis: int) -> Var:
        return parts[0] if len(parts) == 1 else self.bind("concat", *parts, axis=axis % parts[0].rank)

    def zeros(self, shape: tuple[int, ...]) -> Var:
        return self.broadcast(self.constant(0, np.float32), shape)

    def swapped(self, x: Var) -> Var:
        return self.transpose(x, (*range(x.rank - 2), x.rank - 1, x.rank - 2))

    def lane_totals(self, x: Var, lanes: int) -> Var:
        """The running totals of a vector register that a row is added to, with zeros after the row's end."""
        *rows, length = x.sizes
        if length % lanes:
            x = self.joined([x, self.zeros((*rows, -length % lanes))], -1)
        dealt = self.swapped(self.reshape(x, (*rows, x.sizes[-1] // lanes, lanes)))
        return self.reshape(self.bind("sum", dealt), (*rows, lanes))

    @contextmanager
    def inside(self, function: str) -> Iterator[None]:
        """Marks the steps that a function takes on the way to its result."""
        outside = self.source
        self.source = replace(outside, inside=function)
        yield
        self.source = outside
