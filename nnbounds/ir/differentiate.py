"""Reverse-mode differentiation, from a lowered program to another over the same primitives.

The adjoint of a variable is the derivative of Σ seed × seeded variable by a change to that variable alone.
Integers and booleans are held fixed, so `floor`, casts to integers and indices contribute nothing.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from functools import partial, reduce

import numpy as np

from nnbounds.ir.builder import Builder
from nnbounds.ir.primitives import MOVEMENT
from nnbounds.ir.program import INT64, Binding, Program, Source, Var
from nnbounds.semantics.formats import is_float

_EXACT_IN_EVERY_FORMAT = 256


def differentiate(
    program: Program, seeds: Mapping[str, Var], wanted: Mapping[str, Var], share: str | None = None
) -> Program:
    """A program whose outputs are the adjoints of `wanted`, which may be any float variables, constants too.

    It keeps the variables and the inputs of `program`, and takes an input for each of `seeds`, with that name and
    that variable's type. Sizes must not be symbolic.

    At a kink, tied operands share the adjoint equally, which is one subgradient. With `share`, each instead gets the
    fraction that a float64 scalar input of that name gives. Fed the interval [0, 1], a backend that encloses then
    holds every subgradient: by Clarke's chain rule each is a mean of results with such fractions.
    """
    sweep = _Sweep(program, _depending_on(program, set(wanted.values())), share)
    for name, var in seeds.items():
        sweep.b.source = Source(name, "Input")
        sweep.add(var, sweep.b.input(name, var.dtype, var.shape))
    for binding in reversed(program.bindings):
        if binding.var not in sweep.adjoints or binding.op == "floor":
            continue
        sweep.b.source = binding.source
        for position, arg in enumerate(binding.args):
            if is_float(arg.dtype) and arg in sweep.moving:
                sweep.add(arg, ADJOINTS[binding.op](sweep, binding, position, sweep.adjoints[binding.var]))
    outputs = {name: sweep.adjoints.get(var) or sweep.filled(0, var) for name, var in wanted.items()}
    return Program((*program.bindings, *sweep.b.bindings), outputs, program.tensors).returning(outputs)


def _depending_on(program: Program, roots: set[Var]) -> set[Var]:
    found = set(roots)
    for binding in program.bindings:
        if not found.isdisjoint(binding.args):
            found.add(binding.var)
    return found


class _Sweep:
    def __init__(self, program: Program, moving: set[Var], share: str | None) -> None:
        self.program = program
        self.moving = moving
        self.b = Builder()
        self.adjoints: dict[Var, Var] = {}
        self.share = None if share is None else self.b.input(share, np.float64, ())
        self.on_edge = {} if share is None else self._edges()

    def add(self, var: Var, term: Var) -> None:
        """Add a term to an adjoint, summed over the axes along which `var` was broadcast."""
        b = self.b
        stretched = [axis for axis in range(var.rank) if var.shape[axis] != term.shape[axis]]
        if stretched:
            kept = [axis for axis in range(var.rank) if axis not in stretched]
            count = math.prod(term.sizes[axis] for axis in stretched)
            rows = b.reshape(b.transpose(term, (*kept, *stretched)), (*(var.shape[axis] for axis in kept), count))
            term = b.reshape(b.bind("sum", rows), var.shape)
        self.adjoints[var] = b.bind("add", self.adjoints[var], term) if var in self.adjoints else term

    def filled(self, value: float, like: Var) -> Var:
        return self.b.broadcast(self.b.number(value, like.dtype), like.shape)

    def shared(self, adjoint: Var, ways: Var) -> Var:
        """What one of so many tied operands gets."""
        if self.share is None:
            return self.b.apply("div", adjoint, ways)
        return self.b.apply("mul", adjoint, self.b.cast(self.share, adjoint.dtype))

    def if_greater(self, x: Var, rival: Var, adjoint: Var, ways: Var) -> Var:
        """The part of the adjoint of max(x, rival) that goes to x."""
        b = self.b
        unless_behind = b.apply("select", b.apply("less", rival, x), adjoint, self.shared(adjoint, ways))
        return b.apply("select", b.apply("less", x, rival), b.number(0, adjoint.dtype), unless_behind)

    def _edges(self) -> dict[Var, Var]:
        """For conditions, where the least change could flip them: there a select may have a kink."""
        b = self.b
        edges: dict[Var, Var] = {}
        for binding in self.program.bindings:
            b.source = binding.source
            known = [edges[arg] for arg in binding.args if arg in edges]
            if binding.op in ("less", "equal") and is_float(binding.args[0].dtype) and binding.var in self.moving:
                edges[binding.var] = b.bind("equal", *binding.args)
            elif known and binding.op in MOVEMENT - {"gather"}:
                parts = [edges.get(x) or b.broadcast(b.constant(False), x.shape) for x in binding.args]
                edges[binding.var] = b.copy(binding, *parts)
            elif known and not is_float(binding.var.dtype) and binding.op in ("not", "and", "or", "equal", "cast"):
                edges[binding.var] = b.broadcast(reduce(partial(b.apply, "or"), known), binding.var.shape)
        return edges


Adjoint = Callable[[_Sweep, Binding, int, Var], Var]
"""`rule(sweep, binding, position, adjoint of the result)` gives a term of the adjoint of one operand."""


def _sliced(b: Builder, x: Var, axis: int, start: int, size: int, step: int = 1) -> Var:
    return b.bind("slice", x, axis=axis, start=start, step=step, size=size)


def _transpose(s: _Sweep, binding: Binding, position: int, g: Var) -> Var:
    return s.b.transpose(g, tuple(np.argsort(binding.params["perm"]).tolist()))


def _slice(s: _Sweep, binding: Binding, position: int, g: Var) -> Var:
    """Each place takes its entry of the adjoint, or a zero that is appended to it."""
    b = s.b
    axis, start, step, size = (int(binding.params[key]) for key in ("axis", "start", "step", "size"))
    places = np.full(binding.args[0].sizes[axis], size, INT64)
    places[start + step * np.arange(size)] = np.arange(size)
    zero = s.filled(0, Var(g.dtype, (*g.shape[:axis], 1, *g.shape[axis + 1 :])))
    return b.bind("gather", b.bind("concat", g, zero, axis=axis), b.constant(places), axis=axis, batch=0)


def _concat(s: _Sweep, binding: Binding, position: int, g: Var) -> Var:
    axis = binding.params["axis"]
    sizes = [part.sizes[axis] for part in binding.args]
    return _sliced(s.b, g, axis, sum(sizes[:position]), sizes[position])


def _gather(s: _Sweep, binding: Binding, position: int, g: Var) -> Var:
    """A scatter that adds, as a product with the matrix that has a 1 where a place is an index."""
    b, (x, indices) = s.b, binding.args
    axis, batch = binding.params["axis"], binding.params["batch"]
    length, taken = x.sizes[axis], math.prod(indices.sizes[batch:])
    row = b.reshape(b.cast(indices, INT64), (*indices.shape[:batch], 1, 1, taken))
    places = b.reshape(b.bind("iota", size=length), (length, 1))
    from_end = b.apply("sub", places, b.constant(length, INT64))
    hits = b.apply("or", b.apply("equal", places, row), b.apply("equal", from_end, row))
    matrix = b.apply("select", hits, b.number(1, g.dtype), b.number(0, g.dtype))
    between, after = math.prod(x.sizes[batch:axis]), math.prod(x.sizes[axis + 1 :])
    product = b.bind("matmul", matrix, b.reshape(g, (*g.shape[:batch], between, taken, after)))
    return b.reshape(product, (*g.shape[:batch], *x.shape[batch:]))


def _select(s: _Sweep, binding: Binding, position: int, g: Var) -> Var:
    b, condition = s.b, binding.args[0]
    zero = b.number(0, g.dtype)
    taken = b.apply("select", condition, *((g, zero) if position == 1 else (zero, g)))
    if condition not in s.on_edge:
        return taken
    return b.apply("select", s.on_edge[condition], s.shared(g, b.number(2, g.dtype)), taken)


def _abs(s: _Sweep, binding: Binding, position: int, g: Var) -> Var:
    """|x| is max(x, −x)."""
    b, x = s.b, binding.args[0]
    zero, two = b.number(0, g.dtype), b.number(2, g.dtype)
    return b.bind("sub", s.if_greater(x, zero, g, two), s.if_greater(zero, x, g, two))


def _extreme(s: _Sweep, binding: Binding, position: int, g: Var) -> Var:
    own, other = binding.args[position], binding.args[1 - position]
    return s.if_greater(*((own, other) if binding.op == "max" else (other, own)), g, s.b.number(2, g.dtype))


def _reduce_max(s: _Sweep, binding: Binding, position: int, g: Var) -> Var:
    """Each entry is compared with the greatest of the others, as no enclosure can tell it from the maximum."""
    b, x = s.b, binding.args[0]
    axis, length = x.rank - 1, x.sizes[-1]
    if length == 1:
        return g

    def rotated(y: Var, by: int) -> Var:
        return b.bind("concat", _sliced(b, y, axis, by, length - by), _sliced(b, y, axis, 0, by), axis=axis)

    rivals, covered = rotated(x, 1), 1  # the greatest of the next `covered` entries, going round
    while covered < length - 1:
        further = min(covered, length - 1 - covered)
        rivals, covered = b.bind("max", rivals, rotated(rivals, further)), covered + further
    one = b.number(1, g.dtype)
    leaders = b.bind("sum", b.apply("select", b.bind("less", x, rivals), b.number(0, g.dtype), one))
    return s.if_greater(x, rivals, g, b.apply("max", leaders, one))


def _divide(s: _Sweep, binding: Binding, position: int, g: Var) -> Var:
    quotient = s.b.bind("div", g, binding.args[1])
    return quotient if position == 0 else s.b.bind("neg", s.b.bind("mul", quotient, binding.var))


def _power(s: _Sweep, binding: Binding, position: int, g: Var) -> Var:
    b, (x, y) = s.b, binding.args
    if position == 1:
        return b.bind("mul", g, b.bind("mul", binding.var, b.bind("log", x)))
    whole = _small_integer(s.program, y)
    if whole == 0:
        return s.filled(0, g)
    one_less = b.apply("sub", y, b.number(1, y.dtype)) if whole is None else b.number(whole - 1, y.dtype)
    return b.bind("mul", g, b.bind("mul", y, b.apply("pow", x, one_less)))


def _small_integer(program: Program, var: Var) -> int | None:
    """The value of a variable that is one small, whole constant. Backends take those powers by multiplying."""
    binding = program.definition[var]
    while binding.op in ("reshape", "broadcast", "cast") and is_float(binding.var.dtype):
        binding = program.definition[binding.args[0]]
    if binding.op != "constant" or binding.params["value"].size != 1:
        return None
    value = float(binding.params["value"].item())
    return int(value) if value.is_integer() and abs(value) < _EXACT_IN_EVERY_FORMAT else None


def _matmul(s: _Sweep, binding: Binding, position: int, g: Var) -> Var:
    other = s.b.transpose(binding.args[1 - position], (*range(g.rank - 2), g.rank - 1, g.rank - 2))
    return s.b.bind("matmul", *((g, other) if position == 0 else (other, g)))


def _cumsum(s: _Sweep, binding: Binding, position: int, g: Var) -> Var:
    def reversed_rows(x: Var) -> Var:
        return _sliced(s.b, x, x.rank - 1, x.sizes[-1] - 1, x.sizes[-1], step=-1)

    return reversed_rows(s.b.bind("cumsum", reversed_rows(g)))


def _erf_slope(b: Builder, x: Var, y: Var) -> Var:
    """2/√π is √2 × √(2/π)."""
    factor = b.bind("mul", *(b.bind("literal", name=name, dtype=x.dtype) for name in ("sqrt(2)", "sqrt(2/pi)")))
    return b.apply("mul", factor, b.bind("exp", b.bind("neg", b.bind("mul", x, x))))


_SLOPES: dict[str, Callable[[Builder, Var, Var], Var]] = {
    "sqrt": lambda b, x, y: b.apply("div", b.number(0.5, x.dtype), y),
    "exp": lambda b, x, y: y,
    "log": lambda b, x, y: b.apply("div", b.number(1, x.dtype), x),
    "erf": _erf_slope,
    "tanh": lambda b, x, y: b.apply("sub", b.number(1, x.dtype), b.bind("mul", y, y)),
    "sigmoid": lambda b, x, y: b.bind("mul", y, b.bind("sigmoid", b.bind("neg", x))),
    "sin": lambda b, x, y: b.bind("cos", x),
    "cos": lambda b, x, y: b.bind("neg", b.bind("sin", x)),
}
"""The derivative of each function at x, where its value is y."""


def _function(s: _Sweep, binding: Binding, position: int, g: Var) -> Var:
    return s.b.bind("mul", g, _SLOPES[binding.op](s.b, binding.args[0], binding.var))


ADJOINTS: dict[str, Adjoint] = {
    "reshape": lambda s, binding, position, g: s.b.reshape(g, binding.args[0].shape),
    "transpose": _transpose,
    "broadcast": lambda s, binding, position, g: g,
    "slice": _slice,
    "concat": _concat,
    "gather": _gather,
    "select": _select,
    "cast": lambda s, binding, position, g: s.b.cast(g, binding.args[0].dtype),
    "neg": lambda s, binding, position, g: s.b.bind("neg", g),
    "abs": _abs,
    **dict.fromkeys(_SLOPES, _function),
    "add": lambda s, binding, position, g: g,
    "sub": lambda s, binding, position, g: s.b.bind("neg", g) if position else g,
    "mul": lambda s, binding, position, g: s.b.bind("mul", g, binding.args[1 - position]),
    "div": _divide,
    "pow": _power,
    "max": _extreme,
    "min": _extreme,
    "matmul": _matmul,
    "sum": lambda s, binding, position, g: s.b.broadcast(g, binding.args[0].shape),
    "cumsum": _cumsum,
    "reduce_max": _reduce_max,
}
"""For each primitive from floats to floats, but `floor`."""
