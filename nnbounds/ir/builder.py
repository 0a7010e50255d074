"""Building programs. Every binding is type-checked as it is made."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from nnbounds.ir.dims import Dim, Shape, Symbolic
from nnbounds.ir.primitives import PRIMITIVES
from nnbounds.ir.program import INT64, Binding, Program, Source, Var
from nnbounds.ir.recording import follow
from nnbounds.semantics.formats import FORMATS, Format

Body = Callable[..., Var]
"""The definition of a composite: `body(builder, *operands, **params)` binds primitives."""


class Builder:
    def __init__(self) -> None:
        self.bindings: list[Binding] = []
        self.source = Source("", "")
        """Given to each new binding."""
        self.node_format: Format | None = None
        """That of the composite whose body is being lowered."""

    def bind(self, op: str, *args: Var, **params: Any) -> Var:
        return self._append(PRIMITIVES[op].typing(*args, **params), op, args, params)

    def composite(self, body: Body, *args: Var, **params: Any) -> Var:
        """One binding that stands for `body`: its inside runs in the accumulator format."""
        inside = Builder()
        result = body(inside, *args, **params)
        self._require_allowed(inside.bindings)
        return self._append(Var(result.dtype, result.shape), body.__name__, args, {**params, "body": body})

    def _require_allowed(self, inside: list[Binding]) -> None:
        """A subclass may refuse the steps of a composite."""

    def copy(self, binding: Binding, *args: Var) -> Var:
        """The same primitive and parameters on other operands."""
        return self.bind(binding.op, *args, **binding.params)

    def finish(self, outputs: Mapping[str, Var], tensors: Mapping[str, Var] | None = None) -> Program:
        return Program(tuple(self.bindings), dict(outputs), dict(tensors or outputs))

    def input(self, name: str, dtype: Any, shape: Shape) -> Var:
        return self.bind("input", name=name, dtype=np.dtype(dtype), shape=tuple(shape))

    def constant(self, value: Any, dtype: Any = None) -> Var:
        return self.bind("constant", value=follow(np.asarray, value, dtype))

    def number(self, value: float, dtype: np.dtype) -> Var:
        """A scalar with exactly this value in the real meaning, rounded to `dtype` in the pinned one."""
        return self.cast(self.constant(value, np.float64), dtype)

    def size(self, size: Dim, dtype: np.dtype) -> Var:
        return self.cast(self.constant(size, object if isinstance(size, Symbolic) else INT64), dtype)

    def apply(self, op: str, *args: Var) -> Var:
        """An elementwise primitive or `matmul`, with operands of lower rank given leading axes."""
        rank = max(x.rank for x in args)
        return self.bind(op, *(self.reshape(x, (1,) * (rank - x.rank) + x.shape) for x in args))

    # These bind nothing where they would change nothing.

    def cast(self, x: Var, dtype: np.dtype) -> Var:
        return x if x.dtype == dtype else self.bind("cast", x, dtype=dtype)

    def stored(self, x: Var) -> Var:
        """For a body whose operator is defined to hold this value in the node's format, not in the accumulator."""
        if self.node_format is None or self.node_format.holds(FORMATS[x.dtype]):
            return x
        return self.cast(self.cast(x, self.node_format.dtype), x.dtype)

    def reshape(self, x: Var, shape: Shape) -> Var:
        return x if x.shape == tuple(shape) else self.bind("reshape", x, shape=tuple(shape))

    def transpose(self, x: Var, perm: tuple[int, ...]) -> Var:
        return x if tuple(perm) == tuple(range(x.rank)) else self.bind("transpose", x, perm=tuple(perm))

    def broadcast(self, x: Var, shape: Shape) -> Var:
        x = self.reshape(x, (1,) * (len(shape) - x.rank) + x.shape)
        return x if x.shape == tuple(shape) else self.bind("broadcast", x, shape=tuple(shape))

    def _append(self, var: Var, op: str, args: tuple[Var, ...], params: Mapping[str, Any]) -> Var:
        self.bindings.append(Binding(var, op, args, params, self.source))
        return var
