"""Shape arithmetic: small integer and boolean tensors are computed while the program is built.

ONNX passes shapes, axes and slice ends as tensors, and the typing rules need their values. Floats are never
folded, since they have a different value in each meaning; static_values.py follows a size that passes through them.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from nnbounds.frontend.limits import size_problem
from nnbounds.frontend.static_values import ON_INTEGERS, NotStatic, both_meanings, wraps
from nnbounds.ir.builder import Builder
from nnbounds.ir.dims import NeedsSizes, Shape, Symbolic, may_equal
from nnbounds.ir.primitives import MOVEMENT, PRIMITIVES, IllTyped, require
from nnbounds.ir.program import BOOL, INT64, Binding, NodeWarning, Program, Var
from nnbounds.ir.quantised import AS_STORED
from nnbounds.ir.recording import decide, entries, follow
from nnbounds.semantics.formats import FORMATS, SUB_BYTE_INTEGERS, is_float, is_narrow

LARGEST_FOLDED = 1024
"""Elements. Larger results, such as masks, stay as bindings."""

Integers = Var | tuple[int, ...]
"""A list that is an attribute in older opsets and an input in newer ones."""


class FoldingBuilder(Builder):
    def __init__(self, first_reading: bool = False) -> None:
        super().__init__()
        self.first_reading = first_reading
        """Whether operators are to be read as they were for the first certificates: see `Graph.reading`."""
        self.known: dict[Var, np.ndarray] = {}
        """Constants and folded values. An array has type object only if it holds a symbolic size."""
        self._undecided: set[Var] = set()
        """Variables that might have been folded if the sizes were concrete."""
        self.definition: dict[Var, Binding] = {}
        self.flags: Mapping[str, int] | None = None
        """The values of the inputs that may be flags, or None if only shapes are given: see flags.py."""
        self.varying: set[Var] = set()
        """The variables that depend on the values of the inputs."""
        self._warnings: list[tuple[NodeWarning, Var | None]] = []

    def warn(self, text: str, where: Var | None = None, about: Var | None = None) -> None:
        """Tell the user of this node, as where ONNX's spec, its reference and onnxruntime differ on it.

        With `where`, only if one of those booleans is true. They are computed in a run of their own, so should
        be cheap. A region has the warning if they depend on its inputs, so the text must state the condition.
        With `about`, only if the model's outputs need that result.
        """
        self._warnings.append((NodeWarning(self.source, text, where), about))

    def warn_once(self, text: str) -> None:
        """For what holds of every layer if it holds of one."""
        text += " (later nodes like it are not listed)"
        if all(warning.text != text for warning, _ in self._warnings):
            self.warn(text)

    def warnings_for(self, program: Program) -> list[NodeWarning]:
        needed = program.ancestors(program.outputs.values()) if self._warnings else set()
        return [warning for warning, about in self._warnings if about is None or about in needed]

    def bind(self, op: str, *args: Var, **params: Any) -> Var:
        var = PRIMITIVES[op].typing(*args, **params)
        _require_within_limits(var)
        value = params["value"] if op == "constant" else self._fold(var, op, args, params)
        if value is not None:
            self.known[var] = value
            if value.dtype != object or var.dtype == INT64:  # a symbolic constant is always int64
                op, args, params = "constant", (), {"value": value}
        return self._append(var, op, args, params)

    def _require_allowed(self, inside: list[Binding]) -> None:
        for binding in inside:
            _require_within_limits(binding.var)

    def _append(self, var: Var, op: str, args: tuple[Var, ...], params: Mapping[str, Any]) -> Var:
        _require_computable(op, args, params)
        super()._append(var, op, args, params)
        self.definition[var] = self.bindings[-1]
        if op == "input" or not self.varying.isdisjoint(args):
            self.varying.add(var)
        return var

    def largest(self, dtype: np.dtype, sign: int = 1) -> Var:
        """The largest finite float of a type, or its negative. A narrower format has its own in its place."""
        return self.bind("cast", self.constant(sign * FORMATS[dtype].largest, dtype), dtype=dtype, clamp=True)

    def vector(self, sizes: Shape) -> Var:
        """A constant int64 list of sizes."""
        return self.constant(follow(_vector, sizes))

    def sizes(self, x: Integers, role: str) -> Shape:
        """The entries of a tensor that must be known now. `role` names it in errors."""
        if not isinstance(x, Var):
            return x
        if x.dtype.kind not in "iu" or x.rank > 1:
            raise IllTyped(f"{role} must be a list of integers, not {x}")
        return entries(self._required(x, role))

    def truth(self, x: Var, role: str) -> bool:
        """A boolean that must be known now."""
        require(x.dtype == BOOL and math.prod(x.shape) == 1, f"{role} must be one boolean, not {x}")
        return bool(*entries(self._required(x, role)))

    def settled(self, x: Var, role: str, advice: str) -> Var:
        """`x`, or if it is computed from flags, the constant that it is for their values."""
        if x in self.known or x in self._undecided:
            return x
        steps = self.finish({"": x}).returning({"": x}).bindings
        inputs = [binding for binding in steps if binding.op == "input"]
        if not inputs:
            return x
        definition = {binding.var: binding for binding in steps}
        for binding in sorted(inputs, key=lambda binding: not is_float(binding.var.dtype)):
            var, name = binding.var, binding.params["name"]
            if is_float(var.dtype) or not all(may_equal(size, 1) for size in var.shape):
                raise IllTyped(
                    f"{role} must be computed from shapes, constants and inputs of one integer or boolean, "
                    f"but it reads the input {name!r}: {advice}"
                )
            if self.flags is None:
                raise NeedsSizes(f"the value of {name!r}")
            require(name in self.flags, f"{role} reads the input {name!r}: give that one value at a time, not a range")
            value = np.full(var.sizes, self.flags[name], var.dtype)
            definition[var] = replace(binding, op="constant", params={"value": value})
        try:
            stored, exact = both_meanings(x, definition)
            require(not any(wraps(step, definition) for step in steps), f"an integer overflows in {role}")
        except NotStatic:
            raise IllTyped(f"{role} must be computed from shapes and flags by plain arithmetic: {advice}") from None
        require(np.array_equal(stored, exact), f"{role} would depend on how floats round")
        return self.constant(stored)

    def static(self, x: Var) -> np.ndarray | None:
        """Integers of any size, if no float or input value goes into them."""
        try:
            return both_meanings(x, self.definition, floats=False)[0]
        except NotStatic:
            return None

    def in_both_meanings(self, x: Var, role: str) -> tuple[np.ndarray, np.ndarray]:
        """The value as stored and the exact one, where both must be known now."""
        try:
            return both_meanings(x, self.definition)
        except NotStatic:
            raise IllTyped(
                f"{role} must be computed from shapes and finite constants alone, by plain arithmetic"
            ) from None

    def _required(self, x: Var, role: str) -> np.ndarray:
        if x in self._undecided:
            raise NeedsSizes(role)
        if x in self.known:
            return self.known[x]
        stored, exact = self.in_both_meanings(x, role)
        require(np.array_equal(stored, exact), f"{role} would depend on how floats round")
        return stored

    def integers(self, x: Integers, role: str) -> tuple[int, ...]:
        """Like `sizes`, where a symbolic entry will not do."""
        return tuple(map(int, self.sizes(x, role)))

    def _fold(self, var: Var, op: str, args: tuple[Var, ...], params: dict[str, Any]) -> np.ndarray | None:
        if any(is_float(x.dtype) for x in (var, *args)) or ON_INTEGERS[op] is None:
            return None
        if params.get("batch") or not all(x in self.known or x in self._undecided for x in args):
            return None
        try:
            if not self._undecided.isdisjoint(args):
                raise NeedsSizes
            if not decide(_is_small, var.shape):
                return None
            return follow(_folded, ON_INTEGERS[op], var.dtype, params, *(self.known[x] for x in args))
        except NeedsSizes:
            self._undecided.add(var)
            return None


def _require_computable(op: str, args: tuple[Var, ...], params: Mapping[str, Any]) -> None:
    for x in args:
        if is_narrow(x.dtype) or x.dtype in SUB_BYTE_INTEGERS:
            passes = op in MOVEMENT or op in ("cast", "select") or params.get("body") in AS_STORED
            require(passes, f"{x} can be moved, cast and dequantised, and nothing else: cast it first")


def _require_within_limits(var: Var) -> None:
    if problem := decide(size_problem, var.shape):
        raise IllTyped(problem)


def _is_small(shape: Shape) -> bool:
    return math.prod(int(size) or 1 for size in shape) <= LARGEST_FOLDED


def _folded(fold: Callable[..., Any], dtype: np.dtype, params: Mapping[str, Any], *operands: np.ndarray) -> np.ndarray:
    return _settled(fold(*operands, **params), dtype)


def _vector(sizes: Shape) -> np.ndarray:
    return _settled(np.array(sizes, object), INT64)


def _settled(result: Any, dtype: np.dtype) -> np.ndarray:
    """A read-only array of the variable's own type, unless a symbolic size is left in it."""
    value = np.asarray(result, object if isinstance(result, Symbolic) else None)
    if value.dtype != object:
        value = value.astype(dtype)
    elif not any(isinstance(entry, Symbolic) for entry in value.flat):
        wrapped = [int(entry) % 2**64 for entry in value.flat]
        value = np.array(wrapped, np.uint64).reshape(value.shape).astype(dtype)
    elif dtype.kind == "b":
        raise NeedsSizes
    value.flags.writeable = False
    return value
