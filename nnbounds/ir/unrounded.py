"""Quantised integers, held in floats.

In the real meaning a quantised tensor is not rounded, so it is no integer. Here it becomes a tensor of floats, and so
does each integer tensor that is computed from it. The float run is unchanged: a step is taken in floats only if the
spans of its operands show that it cannot wrap, and in a format that holds all its partial results exactly.

Any other step, such as an index or an integer division, reads true integers. There the real meaning rounds to nearest.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from nnbounds.ir.builder import Body, Builder
from nnbounds.ir.dims import Symbolic
from nnbounds.ir.primitives import PRIMITIVES
from nnbounds.ir.program import BOOL, Binding, Program, Source, Var
from nnbounds.ir.quantised import AS_STORED, DOUBLE, Span, carrier
from nnbounds.semantics.formats import integer_limits, is_float
from nnbounds.semantics.order import CHAIN


@dataclass(frozen=True, eq=False)
class Unrounded:
    program: Program
    as_stored: frozenset[Var] = frozenset()
    """The steps that keep their formats, whatever formats are asked for."""
    rounding_readers: tuple[Source, ...] = ()
    """The nodes that read quantised tensors as true integers."""


def unrounded(program: Program) -> Unrounded:
    """For a program that is not yet lowered."""
    if not any(binding.params.get("body") in AS_STORED for binding in program.bindings):
        return Unrounded(program)
    rewrite = _Rewrite(program)
    for binding in program.bindings:
        rewrite.add(binding)
    outputs, tensors = (rewrite.named(names) for names in (program.outputs, program.tensors))
    return Unrounded(rewrite.b.finish(outputs, tensors), frozenset(rewrite.b.made), tuple(rewrite.rounding_readers))


def given_type(program: Program, var: Var) -> np.dtype:
    """The type in which a tensor of a lowered program is handed over: a quantised one's is its integer type."""
    return program.definition[var].params.get("integers", var.dtype)


class _AsStoredBuilder(Builder):
    """Composites are spelled out, and sums keep the plain chain under any kernels."""

    def __init__(self) -> None:
        super().__init__()
        self.made: set[Var] = set()

    def bind(self, op: str, *args: Var, **params: Any) -> Var:
        var = super().bind(op, *args, **(params | {"order": CHAIN} if PRIMITIVES[op].ordered else params))
        self.made.add(var)
        return var

    def composite(self, body: Body, *args: Var, **params: Any) -> Var:
        return body(self, *args, **params)


class _Rewrite:
    def __init__(self, program: Program) -> None:
        self.program = program
        self.b = _AsStoredBuilder()
        self.new: dict[Var, Var] = {}
        self.held: dict[Var, Span] = {}
        """The integer variables whose new ones are floats."""
        self.rounding_readers: dict[Source, None] = {}
        self._tensors = {*program.tensors.values(), *program.outputs.values()}

    def named(self, variables: Mapping[str, Var]) -> dict[str, Var]:
        return {name: self._now(var) for name, var in variables.items()}

    def add(self, binding: Binding) -> None:
        self.b.source = binding.source
        if binding.params.get("body") in AS_STORED:
            self._expand(binding)
        elif self.held.keys().isdisjoint(binding.args):
            self._keep(binding, [self._now(arg) for arg in binding.args])
        elif span := self._result_span(binding):
            self._hold(binding.var, self._in_floats(binding, span), span)
        elif binding.op == "cast" and (is_float(binding.var.dtype) or binding.var.dtype == BOOL):
            floats = self._now(binding.args[0])  # the reshape keeps a float result from being taken for the marked one
            self._keep(binding, [self.b.bind("reshape", floats, shape=floats.shape)])
        elif binding.primitive.comparing and (dtype := self._carrier(binding.args)):
            self.new[binding.var] = self.b.copy(binding, *(self.b.cast(self._now(x), dtype) for x in binding.args))
        else:
            self._keep(binding, [self._integers(arg) for arg in binding.args])

    def _now(self, var: Var) -> Var:
        return self.new.get(var, var)

    def _keep(self, binding: Binding, args: list[Var]) -> None:
        self.b.bindings.append(binding if tuple(args) == binding.args else replace(binding, args=tuple(args)))

    def _expand(self, binding: Binding) -> None:
        params = dict(binding.params)
        result = params.pop("body")(self.b, *map(self._now, binding.args), **params)
        if "span" in params:
            self._hold(binding.var, self.b.bindings.pop().args[0], params["span"])
        else:
            self.new[binding.var] = result

    def _hold(self, var: Var, floats: Var, span: Span) -> None:
        if var in self._tensors:
            floats = self.b.bind("reshape", floats, shape=floats.shape, integers=var.dtype)
        self.new[var], self.held[var] = floats, span

    def _in_floats(self, binding: Binding, span: Span) -> Var:
        b, values = self.b, _values(binding)
        dtype = carrier(span, *map(self._span, values))
        args = [b.cast(self._now(arg), dtype) if arg in values else self._now(arg) for arg in binding.args]
        if binding.op == "cast":
            return args[0]
        if binding.op == "gather":
            args[1] = self._integers(binding.args[1])
        result = b.copy(binding, *args)
        return b.apply("add", result, b.constant(0, dtype)) if binding.op in ("neg", "mul") else result  # never −0

    def _integers(self, var: Var) -> Var:
        """⌊x + 1/2⌋, which leaves the float run's whole numbers as they are."""
        if var not in self.held:
            return self._now(var)
        b = self.b
        self.rounding_readers[b.source] = None
        nearest = b.bind("floor", b.apply("add", b.cast(self.new[var], DOUBLE), b.constant(0.5, DOUBLE)))
        return b.cast(nearest, var.dtype)

    def _carrier(self, variables: tuple[Var, ...]) -> np.dtype | None:
        spans = list(map(self._span, variables))
        return carrier(*spans) if all(abs(end) <= _LARGEST_HELD for span in spans for end in span) else None

    def _span(self, var: Var) -> Span:
        """Of any integer variable."""
        if var in self.held:
            return self.held[var]
        binding, limits = self.program.definition[var], integer_limits(var.dtype)
        if binding.op == "constant" and (value := binding.params["value"]).size and value.dtype != object:
            return int(value.min()), int(value.max())
        if binding.primitive.movement or (binding.op == "cast" and not is_float(binding.args[0].dtype)):
            span = _hull(*map(self._span, _values(binding)))
            return span if _hull(span, limits) == limits else limits
        return limits

    def _result_span(self, binding: Binding) -> Span | None:
        """None unless the step gives integers from held ones, and is sure to be exact in floats."""
        dtype, values = binding.var.dtype, _values(binding)
        if is_float(dtype) or dtype == BOOL or self.held.keys().isdisjoint(values) or "body" in binding.params:
            return None
        span, limits = _spread(binding, list(map(self._span, values))), integer_limits(dtype)
        fits = span and _hull(span, limits) == limits and max(map(abs, span)) <= _LARGEST_HELD
        return span if fits and self._carrier(values) else None


_LARGEST_HELD = 2**51
"""Up to here, float64 holds an integer plus a half."""


def _values(binding: Binding) -> tuple[Var, ...]:
    """The operands, but for indices and conditions."""
    return binding.args[:1] if binding.op == "gather" else binding.args[1:] if binding.op == "select" else binding.args


def _hull(*spans: Span) -> Span:
    return min(least for least, _ in spans), max(most for _, most in spans)


def _spread(binding: Binding, spans: list[Span]) -> Span | None:
    """Holds the true result of an integer step and all its partial sums. None if floats have no such step."""
    primitive, (least, most) = binding.primitive, spans[0]
    if primitive.movement or primitive.selecting or binding.op == "cast":
        return _hull(*spans)
    if primitive.multiplying:
        corners = [x * y for x in spans[0] for y in spans[1]]
        least, most = min(corners), max(corners)
    if primitive.accumulating:
        length = binding.args[0].shape[-1]
        terms = 1 if isinstance(length, Symbolic) else length  # a program with symbolic sizes is only listed
        return terms * min(least, 0), terms * max(most, 0)
    match binding.op:
        case "mul":
            return least, most
        case "neg":
            return -most, -least
        case "abs":
            return 0, max(most, -least)
        case "add":
            return least + spans[1][0], most + spans[1][1]
        case "sub":
            return least - spans[1][1], most - spans[1][0]
    return None
