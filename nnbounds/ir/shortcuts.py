"""A cheaper program with the same real meaning, for the engine to enclose. Checkers take the program as it is.

In the reals, quantising and dequantising cancel, but for a clip. Enclosing those steps would cost time, and precision
too, since a ball does not know that the scale that it is divided by is the one that it is then multiplied by.
"""

import hashlib
import math
from dataclasses import dataclass

import numpy as np

from nnbounds.constant_cache import cached
from nnbounds.ir.patterns import quantisations
from nnbounds.ir.program import Binding, Program, Var
from nnbounds.ir.rewrite import Rewriter, rewritten
from nnbounds.semantics.formats import is_float

_DYNAMIC = ("DynamicQuantizeLinear", "DynamicQuantizeMatMul")


def with_shortcuts(program: Program) -> Program:
    """For a lowered program. Its float meaning is lost. One that quantises nothing is returned as it is."""
    shortcuts = _Shortcuts(program)
    return rewritten(program, shortcuts.change) if shortcuts.quantisations else program


@dataclass(frozen=True)
class _Quotient:
    """dividend ÷ scale. A stored scale is finite and not 0. A dynamic one is above 0, or else nothing is defined."""

    dividend: Var
    scale: Var
    dynamic: bool


class _Shortcuts:
    """Apart from `quantisations` and the bindings that are given to `change`, all variables are the new program's."""

    def __init__(self, program: Program) -> None:
        self.quantisations = {found.limits[1]: found for found in quantisations(program) if found.limits}
        self.definition: dict[Var, Binding] = {}
        self.quotients: dict[Var, _Quotient] = {}
        self.unclipped: set[Var] = set()
        """The results of dynamic quantisations' clips."""

    def change(self, b: Rewriter, binding: Binding, *operands: Var) -> Var | None:
        self.definition |= {step.var: step for step in b.bindings[len(self.definition) :]}
        if not is_float(binding.var.dtype):
            return None
        match binding.op:
            case "min":
                result = self._clip(b, binding)
            case "sub":
                result = self._difference(binding, *operands)
            case "div":
                result = self._quotient(b, binding, *operands)
            case "matmul":
                result = self._matmul(b, binding, *operands)
            case "mul":
                result = self._product(b, *operands) or self._product(b, *reversed(operands))
            case _:
                result = None
        return result and b.broadcast(result, binding.var.shape)

    def _core(self, var: Var) -> Var:
        """Before any casts between floats, and reshapes that only add leading axes."""
        while (step := self.definition.get(var)) and step.op in ("cast", "reshape") and is_float(step.args[0].dtype):
            if var.shape != (1,) * (var.rank - step.args[0].rank) + step.args[0].shape:
                break
            var = step.args[0]
        return var

    def _step(self, var: Var, op: str) -> tuple[Var, ...]:
        """The operands, if `op` computes the variable, or else none."""
        step = self.definition[self._core(var)]
        return step.args if step.op == op else ()

    def _stored(self, var: Var) -> np.ndarray | None:
        step = self.definition[self._core(var)]
        return step.params["value"] if step.op == "constant" else None

    def _same(self, x: Var, y: Var) -> bool:
        if self._core(x) is self._core(y):
            return True
        first, second = self._stored(x), self._stored(y)
        if first is None or second is None or not (first.shape == second.shape or first.size == second.size == 1):
            return False
        return first is second or bool((first.astype(np.float64) == second.astype(np.float64)).all())

    def _clip(self, b: Rewriter, binding: Binding) -> Var | None:
        """A dynamic grid holds every real element. Clipped weights are a constant, and so stay on the fast path."""
        found = self.quantisations.get(binding.args[1])
        if not (found and found.limits and found.source == binding.source):
            return None
        value = b.new[found.value]
        if found.source.op_type in _DYNAMIC:
            self.unclipped.add(value := b.bind("reshape", value, shape=value.shape))
            return value
        weights, low, high = (self._stored(b.new[var]) for var in (found.value, *found.limits))
        if weights is None or low is None or high is None:
            return None
        purpose = "clipped", *((x.shape, x.dtype, hashlib.sha256(x.tobytes()).digest()) for x in (low, high))
        clipped = cached(weights, purpose, lambda: np.clip(weights, low, high, dtype=np.float64), "essential")
        return b.constant(clipped)

    def _difference(self, binding: Binding, x: Var, y: Var) -> Var | None:
        """(t + c) − c = t if c is finite. A dynamic zero point is, unless every quotient by its scale is undefined."""
        if not (terms := self._step(x, "add")) or not self._same(terms[1], y):
            return None
        stored, quotient = self._stored(y), self.quotients.get(self._core(terms[0]))
        if stored is not None:
            return terms[0] if np.isfinite(stored).all() else None
        is_zero_point = self.definition[self._core(x)].source.op_type in _DYNAMIC
        return terms[0] if quotient and quotient.dynamic and is_zero_point else None

    def _quotient(self, b: Rewriter, binding: Binding, x: Var, y: Var) -> Var | None:
        stored, dynamic = self._stored(y), x in self.unclipped
        if dynamic or (stored is not None and np.isfinite(stored).all() and stored.all()):
            return self._divided(b, _Quotient(x, y, dynamic))
        return None

    def _divided(self, b: Rewriter, quotient: _Quotient) -> Var:
        result = _applied(b, "div", quotient.dividend, _if_defined(b, quotient, quotient.scale))
        self.quotients[result] = quotient
        return result

    def _matmul(self, b: Rewriter, binding: Binding, x: Var, y: Var) -> Var | None:
        """(t ÷ s) @ y = (t @ y) ÷ s, for a dynamic s, which is one positive number."""
        quotient = self.quotients.get(self._core(x))
        if not (quotient and quotient.dynamic):
            return None
        product = _applied(b, "matmul", b.broadcast(quotient.dividend, x.shape), y)
        return self._divided(b, _Quotient(product, quotient.scale, True))

    def _product(self, b: Rewriter, x: Var, y: Var) -> Var | None:
        """(t ÷ s) × s = t, and (t ÷ s) × (s × k) = t × k for a dynamic s."""
        if not (quotient := self.quotients.get(self._core(x))):
            return None
        if self._same(quotient.scale, y):
            rest = b.constant(1.0) if quotient.dynamic else None
        elif quotient.dynamic and (others := self._besides(quotient.scale, self._step(y, "mul"))):
            rest = others[0]
        else:
            return None
        return _applied(b, "mul", quotient.dividend, _if_defined(b, quotient, rest)) if rest else quotient.dividend

    def _besides(self, scale: Var, factors: tuple[Var, ...]) -> list[Var]:
        """The other factor, if one of two is the scale."""
        return [other for one, other in zip(factors, factors[::-1], strict=True) if self._same(one, scale)]


def _applied(b: Rewriter, op: str, x: Var, y: Var) -> Var:
    """A cast between floats is the identity here."""
    return b.apply(op, x, b.cast(y, x.dtype))


def _if_defined(b: Rewriter, quotient: _Quotient, x: Var) -> Var:
    """x + 0 × scale for a dynamic scale. That is x, unless an infinite element has made the quantisation undefined."""
    if not quotient.dynamic:
        return x
    assert math.prod(quotient.scale.shape) == 1
    scale = b.reshape(quotient.scale, ())
    return _applied(b, "add", x, b.bind("mul", scale, b.constant(0, scale.dtype)))
