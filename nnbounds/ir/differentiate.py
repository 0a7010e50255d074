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
from nnbounds.ir.kinks import is_kink
from nnbounds.ir.patterns import uniform_value
from nnbounds.ir.primitives import PRIMITIVES
from nnbounds.ir.program import BOOL, INT64, Binding, Program, Source, Var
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
    holds every subgradient: by Clarke's chain rule each is a mean of results with such fractions. That rule needs
    every step to be continuous, so where a tied decision makes a value jump, all that can flip it gets a NaN.
    """
    moving = program.descendants(wanted.values())
    sweep = _Sweep(program, moving) if share is None else _EnclosingSweep(program, moving, share)
    for name, var in seeds.items():
        sweep.b.source = Source(name, "Input")
        sweep.add(var, sweep.b.input(name, var.dtype, var.shape))
    for binding in reversed(program.bindings):
        sweep.b.source = binding.source
        sweep.step(binding)
    outputs = {name: sweep.adjoints.get(var) or sweep.filled(0, var) for name, var in wanted.items()}
    return Program((*program.bindings, *sweep.b.bindings), outputs, program.tensors).returning(outputs)


class _Sweep:
    def __init__(self, program: Program, moving: set[Var]) -> None:
        self.program = program
        self.moving = moving
        self.b = Builder()
        self.adjoints: dict[Var, Var] = {}
        self.on_edge: dict[Var, Var] = {}
        """For conditions, where the least change could flip them: there a select may have a kink."""

    def step(self, binding: Binding) -> None:
        """Pass the adjoint of a result on to the operands."""
        if binding.var in self.adjoints and not binding.primitive.stepwise:
            for position, arg in enumerate(binding.args):
                if is_float(arg.dtype) and arg in self.moving:
                    self.add(arg, ADJOINTS[binding.op](self, binding, position, self.adjoints[binding.var]))

    def add(self, var: Var, term: Var, totals: dict[Var, Var] | None = None) -> None:
        """Add a term to an adjoint, summed over the axes along which `var` was broadcast."""
        b, totals = self.b, self.adjoints if totals is None else totals
        stretched = [axis for axis in range(var.rank) if var.shape[axis] != term.shape[axis]]
        if stretched:
            kept = [axis for axis in range(var.rank) if axis not in stretched]
            count = math.prod(term.sizes[axis] for axis in stretched)
            rows = b.reshape(b.transpose(term, (*kept, *stretched)), (*(var.shape[axis] for axis in kept), count))
            term = b.reshape(b.bind("sum", rows), var.shape)
        totals[var] = b.bind("add", totals[var], term) if var in totals else term

    def filled(self, value: float, like: Var) -> Var:
        return self.b.broadcast(self.b.number(value, like.dtype), like.shape)

    def shared(self, adjoint: Var, ways: Var) -> Var:
        """What one of so many tied operands gets."""
        return self.b.apply("div", adjoint, ways)

    def if_greater(self, x: Var, rival: Var, adjoint: Var, ways: Var) -> Var:
        """The part of the adjoint of max(x, rival) that goes to x."""
        b = self.b
        unless_behind = b.apply("select", b.apply("less", rival, x), adjoint, self.if_tied(x, adjoint, ways))
        return b.apply("select", b.apply("less", x, rival), b.number(0, adjoint.dtype), unless_behind)

    def if_tied(self, x: Var, adjoint: Var, ways: Var) -> Var:
        return self.shared(adjoint, ways)


class _EnclosingSweep(_Sweep):
    """Integers and booleans have adjoints too: a float64 NaN where a change would make a value jump, and else 0."""

    def __init__(self, program: Program, moving: set[Var], share: str) -> None:
        super().__init__(program, moving)
        self.share = self.b.input(share, np.float64, ())
        self.one_sided: dict[bool, dict[Var, Var]] = {False: {}, True: {}}
        """The terms from kinks that one variable alone can cross, if it falls and if it rises."""
        self.crossing: tuple[Var, bool] | None = None
        for binding in program.bindings:
            self.b.source = binding.source
            if binding.var in moving and (edge := self._edge(binding)):
                self.on_edge[binding.var] = edge

    def step(self, binding: Binding) -> None:
        self._join_sides(binding.var)
        if binding.var not in self.adjoints:
            return
        g, moving = self.adjoints[binding.var], [(at, x) for at, x in enumerate(binding.args) if x in self.moving]
        if binding.primitive.stepwise or not is_float(binding.var.dtype):
            for position, x in moving:
                self.add(
                    x,
                    self._from_decision(binding, x, g)
                    if is_float(x.dtype)
                    else self._on_integers(binding, position, g),
                )
        elif self._is_fixed_kink(binding) and sum(map(self._is_fixed_kink, self.program.uses[moving[0][1]])) > 1:
            self._one_sided(binding, *moving[0], g)
        else:
            super().step(binding)
            for x in (x for _, x in moving if not is_float(x.dtype)):
                self.add(x, self._jump_of_branches(binding) if binding.op == "select" else self._jump(x))

    def shared(self, adjoint: Var, ways: Var) -> Var:
        return self.b.apply("mul", adjoint, self.b.cast(self.share, adjoint.dtype))

    def if_tied(self, x: Var, adjoint: Var, ways: Var) -> Var:
        if self.crossing is None:
            return self.shared(adjoint, ways)
        var, rising = self.crossing
        return adjoint if (x is var) == rising else self.b.number(0, adjoint.dtype)

    def _is_fixed_kink(self, binding: Binding) -> bool:
        """Whether it has a kink where its one moving operand crosses a fixed value."""
        return is_kink(binding) and sum(x in self.moving for x in binding.args) == 1

    def _one_sided(self, binding: Binding, position: int, x: Var, g: Var) -> None:
        """All such kinks of x are crossed the same way at once. So those inside Softplus cancel, as they do in it."""
        for rising, totals in self.one_sided.items():
            self.crossing = x, rising
            self.add(x, ADJOINTS[binding.op](self, binding, position, g), totals)
        self.crossing = None

    def _join_sides(self, var: Var) -> None:
        """The condition is undecided for a share of [0, 1], so the result is the hull of the two."""
        if var in self.one_sided[True]:
            falls = self.b.apply("less", self.share, self.b.constant(0.5, np.float64))
            self.add(var, self.b.apply("select", falls, self.one_sided[False][var], self.one_sided[True][var]))

    def _edge(self, binding: Binding) -> Var | None:
        """For comparisons of floats, and what is made of them by logic and movement. No change moves an infinity."""
        b, args = self.b, binding.args
        if is_float(binding.var.dtype) or not args:
            return None
        if is_float(args[0].dtype):
            if binding.op == "cast" and binding.var.dtype == BOOL:
                return b.apply("equal", args[0], b.number(0, args[0].dtype))
            if binding.op not in ("less", "equal") or args[0] is args[1]:
                return None
            finite = b.apply("less", b.bind("abs", args[0]), b.number(math.inf, args[0].dtype))
            return b.bind("and", b.bind("equal", *args), finite)
        known = [self.on_edge[x] for x in args if x in self.on_edge]
        if known and binding.primitive.movement and binding.op != "gather":
            return b.copy(binding, *(self.on_edge.get(x) or b.broadcast(b.constant(False), x.shape) for x in args))
        if known and (binding.primitive.logical or binding.op in ("equal", "cast")):
            return b.broadcast(reduce(partial(b.apply, "or"), known), binding.var.shape)
        return None

    def _jump(self, like: Var) -> Var:
        return self.b.broadcast(self.b.constant(math.nan, np.float64), like.shape)

    def _jump_of_branches(self, select: Binding) -> Var:
        """Between equal branches there is only a kink, which `on_edge` covers."""
        same = self.b.bind("equal", *select.args[1:])
        return self.b.apply("select", same, self.b.constant(0, np.float64), self._jump(select.var))

    def _on_integers(self, binding: Binding, position: int, g: Var) -> Var:
        """Where `on_edge` loses track, any change is taken for a jump."""
        if binding.var not in self.on_edge:
            return self._jump(binding.args[position])
        return ADJOINTS[binding.op](self, binding, position, g) if binding.primitive.movement else g

    def _from_decision(self, binding: Binding, x: Var, g: Var) -> Var:
        """For a float that a stepwise step reads. Even a 0 is passed on, so that a pole behind it is noticed."""
        b, zero = self.b, self.b.number(0, x.dtype)
        if binding.var in self.on_edge:
            return b.apply("select", self.on_edge[binding.var], b.cast(g, x.dtype), zero)
        if binding.op == "argmax" and binding.terms > 1:
            tied = b.bind("equal", x, _greatest_of_the_others(b, x))
        elif binding.op == "floor":
            tied = b.bind("equal", x, binding.var)
        elif binding.op == "cast":
            tied = b.bind("and", b.bind("equal", x, b.bind("floor", x)), b.cast(x, BOOL))
        else:
            return self.filled(0, x)
        return b.apply("select", tied, b.cast(self._jump(x), x.dtype), zero)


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


def _greatest_of_the_others(b: Builder, x: Var) -> Var:
    """Along the last axis. An entry is compared with this, as no enclosure can tell it from the maximum."""
    axis, length = x.rank - 1, x.sizes[-1]

    def rotated(y: Var, by: int) -> Var:
        return b.bind("concat", _sliced(b, y, axis, by, length - by), _sliced(b, y, axis, 0, by), axis=axis)

    rivals, covered = rotated(x, 1), 1  # the greatest of the next `covered` entries, going round
    while covered < length - 1:
        further = min(covered, length - 1 - covered)
        rivals, covered = b.bind("max", rivals, rotated(rivals, further)), covered + further
    return rivals


def _reduce_max(s: _Sweep, binding: Binding, position: int, g: Var) -> Var:
    b, x = s.b, binding.args[0]
    if binding.terms == 1:
        return g
    rivals = _greatest_of_the_others(b, x)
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
