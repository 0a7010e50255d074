"""Operators that users define by a body in primitives. That gives them every backend, checker and derivative."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from numbers import Real
from typing import Any

from nnbounds.errors import UsageError
from nnbounds.ir.builder import Builder
from nnbounds.ir.primitives import PRIMITIVES, IllTyped
from nnbounds.ir.program import BOOL, Var

CustomBody = Callable[..., "Tensor"]

CUSTOM: dict[str, CustomBody] = {}
"""By `qualified` name. A model takes the bodies that are registered when it is loaded."""


def qualified(domain: str, op_type: str) -> str:
    """`domain.op_type`. A type with a dot of its own is quoted, so that it passes for no other domain's operator."""
    name = repr(op_type) if "." in op_type else op_type
    return f"{domain}.{name}" if domain else name


@dataclass(frozen=True, eq=False)
class Tensor:
    """A value inside a body. Python's arithmetic and comparisons bind the primitives that one would expect."""

    _ops: Primitives
    _var: Var

    @property
    def shape(self) -> tuple[Any, ...]:
        return self._var.shape

    def __bool__(self) -> bool:
        raise IllTyped("a body cannot branch on a tensor: use select")

    def __neg__(self) -> Tensor:
        return self._ops.neg(self)

    def __abs__(self) -> Tensor:
        return self._ops.abs(self)

    def __lt__(self, other: Tensor | float) -> Tensor:
        return self._ops.less(self, other)

    def __gt__(self, other: Tensor | float) -> Tensor:
        return self._ops.less(other, self)


def _give_operators() -> None:
    for method in ("add", "sub", "mul", "truediv", "pow", "matmul"):
        op = method.removeprefix("true")
        setattr(Tensor, f"__{method}__", lambda x, y, op=op: getattr(x._ops, op)(x, y))
        setattr(Tensor, f"__r{method}__", lambda x, y, op=op: getattr(x._ops, op)(y, x))


_give_operators()


class Primitives:
    """`ops.exp(x)` binds the primitive `exp`. A Python number is exact in the reals, and rounded in floats."""

    def __init__(self, builder: Builder) -> None:
        self._builder = builder

    def __getattr__(self, op: str) -> Callable[..., Tensor]:
        if op not in PRIMITIVES or PRIMITIVES[op].source:
            raise IllTyped(f"there is no primitive {op!r} for a body to use")
        return partial(self._bind, op)

    def _bind(self, op: str, *operands: Tensor | float, **params: Any) -> Tensor:
        b = self._builder
        typed = [x._var.dtype for x in operands if isinstance(x, Tensor) and x._var.dtype != BOOL]
        if not all(isinstance(x, Tensor) or (isinstance(x, Real) and typed) for x in operands):
            raise IllTyped(f"{op} takes tensors, and numbers beside a tensor of numbers")
        args = [x._var if isinstance(x, Tensor) else b.number(float(x), typed[0]) for x in operands]
        params = {key: tuple(value) if isinstance(value, list) else value for key, value in params.items()}
        return Tensor(self, b.bind(op, *args, **params) if PRIMITIVES[op].movement or params else b.apply(op, *args))


def register_operator(domain: str, op_type: str) -> Callable[[CustomBody], CustomBody]:
    """Decorates `body(ops, *inputs, **attributes)`, which gives the operator's one output.

    The node is a composite: its inside runs in the accumulator format, and its result is rounded once.
    """
    if not (isinstance(domain, str) and isinstance(op_type, str) and op_type) or domain in ("", "ai.onnx"):
        raise UsageError("a custom operator needs a name, and a domain other than ONNX's own")

    def register(body: CustomBody) -> CustomBody:
        CUSTOM[qualified(domain, op_type)] = body
        return body

    return register


def custom_operator(definition: CustomBody, given: Mapping[str, Any]) -> Callable[..., Var]:
    """The importer's function for a node with these attributes."""

    def custom(b: Builder, *inputs: Var) -> Var:
        ops = Primitives(b)
        try:
            result = definition(ops, *(Tensor(ops, x) for x in inputs), **given)
        except TypeError as error:
            raise IllTyped(f"its registered body does not fit it: {error}") from None
        if not isinstance(result, Tensor):
            raise IllTyped(f"its registered body must return one tensor, not {type(result).__name__}")
        return result._var

    return lambda b, *inputs: b.composite(custom, *inputs)
