"""Reverse-mode differentiation, from a lowered program to another over the same primitives.

The adjoint of a variable is the derivative of Σ seed × seeded variable by a change to that variable alone.
Integers and booleans are held fixed, so `floor`, casts to integers and indices contribute nothing.
"""

import math
from collections.abc import Callable, Mapping
from functools import partial, reduce

import numpy as np

from nnbounds.ir.builder import Builder
from nnbounds.ir.derivatives import DERIVATIVES, derivatives
from nnbounds.ir.formulas import ONE, ZERO, Formula, value_of
from nnbounds.ir.patterns import uniform_value
from nnbounds.ir.primitives import PRIMITIVES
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
    sweep = _Sweep(program, program.descendants(wanted.values()), share)
    for name, var in seeds.items():
        sweep.b.source = Source(name, "Input")
        sweep.add(var, sweep.b.input(name, var.dtype, var.shape))
    for binding in reversed(program.bindings):
        if binding.var not in sweep.adjoints or binding.primitive.stepwise:
            continue
        sweep.b.source = binding.source
        for position, arg in enumerate(binding.args):
            if is_float(arg.dtype) and arg in sweep.moving:
                sweep.add(arg, ADJOINTS[binding.op](sweep, binding, position, sweep.adjoints[binding.var]))
    outputs = {name: sweep.adjoints.get(var) or sweep.filled(0, var) for name, var in wanted.items()}
    return Program((*program.bindings, *sweep.b.bindings), outputs, program.tensors).returning(outputs)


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
            elif known and binding.primitive.movement and binding.op != "gather":
                parts = [edges.get(x) or b.broadcast(b.constant(False), x.shape) for x in binding.args]
                edges[binding.var] = b.copy(binding, *parts)
            elif (
                known
                and not is_float(binding.var.dtype)
                and (binding.primitive.logical or binding.op in ("equal", "cast"))
            ):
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


def _matmul(s: _Sweep, binding: Binding, position: int, g: Var) -> Var:
    other = s.b.transpose(binding.args[1 - position], (*range(g.rank - 2), g.rank - 1, g.rank - 2))
    return s.b.bind("matmul", *((g, other) if position == 0 else (other, g)))


def _cumsum(s: _Sweep, binding: Binding, position: int, g: Var) -> Var:
    def reversed_rows(x: Var) -> Var:
        return _sliced(s.b, x, x.rank - 1, x.sizes[-1] - 1, x.sizes[-1], step=-1)

    return reversed_rows(s.b.bind("cumsum", reversed_rows(g)))


def _elementwise(s: _Sweep, binding: Binding, position: int, g: Var) -> Var:
    b = s.b
    exponent = _small_integer(s.program, binding.args[1]) if binding.op == "pow" and position == 0 else None
    rule = derivatives(binding.op, len(binding.args), exponent)
    known = {name: x for name, x in zip(rule.operands, binding.args, strict=True) if name.op == "operand"}
    known[rule.result] = binding.var
    if binding.op == "sigmoid":  # the subtraction would cancel as the result nears 1
        known[ONE - rule.result] = b.bind("sigmoid", b.bind("neg", binding.args[0]))

    def bound(formula: Formula, *args: Var) -> Var:
        if formula.op == "number":
            return b.number(float(formula.label), g.dtype)
        if formula.op == "literal":
            return b.bind("literal", name=formula.label, dtype=g.dtype)
        if formula.op == "ahead":
            return s.if_greater(args[0], args[1], b.number(1, g.dtype), b.number(2, g.dtype))
        return b.bind("mul", *args, *args) if formula.op == "square" else b.apply(formula.op, *args)

    value = partial(value_of, known=known, rule=bound)

    def times(slope: Formula) -> Var:
        """A slope of 0 gives 0 even if the adjoint is not finite, and no reciprocal is taken."""
        if slope in (ZERO, ONE):
            return g if slope == ONE else s.filled(0, g)
        if slope.op == "ahead":
            return s.if_greater(value(slope.args[0]), value(slope.args[1]), g, b.number(2, g.dtype))
        if slope.op == "div":
            return b.apply("div", times(slope.args[0]), value(slope.args[1]))
        return b.bind("neg", times(-slope)) if slope.op == "neg" or slope == -ONE else b.apply("mul", g, value(slope))

    return b.cast(times(rule.slopes[position]), binding.args[position].dtype)


def _small_integer(program: Program, var: Var) -> int | None:
    """The value of a variable that is one small, whole constant. Backends take those powers by multiplying."""
    value = uniform_value(program, var)
    return int(value) if value is not None and value.is_integer() and abs(value) < _EXACT_IN_EVERY_FORMAT else None


ADJOINTS: dict[str, Adjoint] = {
    **{op: _elementwise for op in DERIVATIVES if not PRIMITIVES[op].stepwise},
    "select": _select,
    "reshape": lambda s, binding, position, g: s.b.reshape(g, binding.args[0].shape),
    "transpose": _transpose,
    "broadcast": lambda s, binding, position, g: g,
    "slice": _slice,
    "concat": _concat,
    "gather": _gather,
    "matmul": _matmul,
    "sum": lambda s, binding, position, g: s.b.broadcast(g, binding.args[0].shape),
    "cumsum": _cumsum,
    "reduce_max": _reduce_max,
}
"""For each primitive that has operands and is not stepwise."""
