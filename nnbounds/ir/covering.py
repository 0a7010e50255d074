"""When a proof for one size of input is also a proof for a smaller one.

The proof must be coarse: it gives each tensor one interval, so that movement changes nothing; it reads stored
weights entry by entry only in a matrix product; and each sum's bounds hold for any fewer terms too. Then if each
step of the smaller program has a twin in the larger, the twin's interval holds its values, by induction.
"""

from collections import defaultdict
from collections.abc import Hashable
from dataclasses import fields
from typing import Any

import numpy as np

from nnbounds.ir.patterns import Product, Step, biases_first, fault_rules, patterns
from nnbounds.ir.program import Binding, Program, Var
from nnbounds.semantics.formats import is_float


def fixed_integers(program: Program) -> dict[str, Var]:
    """The integer and boolean tensors that no input affects, and that other steps read. They count as constants.

    A test for NaN that is not structure belongs to a guard, and may differ between the members of a profile.
    """
    moving = program.varying | program.descendants(b.var for b in program.bindings if b.op == "is_nan")

    def fixed(var: Var) -> bool:
        return not is_float(var.dtype) and var not in moving

    outputs = set(program.outputs.values())
    return {
        str(index): b.var
        for index, b in enumerate(program.bindings)
        if b.op != "constant"
        and fixed(b.var)
        and (b.var in outputs or not all(fixed(u.var) for u in program.uses[b.var]))
    }


def reported_tensors(program: Program) -> dict[str, Var]:
    """The ONNX tensors whose ranges a certificate lists: the floats that depend on the inputs."""
    return {name: var for name, var in program.tensors.items() if var in program.varying and is_float(var.dtype)}


class _Outline:
    """A program without its sizes, its constants and the steps that only move one tensor."""

    def __init__(self, program: Program) -> None:
        self.program = program
        self.rules = fault_rules(program)
        self.patterns = patterns(program, self.rules.stored)
        self.origin: dict[Var, Binding] = {}
        for b in program.bindings:
            moves_one = b.primitive.movement and len(b.args) == 1 and all(b.var.shape)
            self.origin[b.var] = self.origin[b.args[0]] if moves_one else b
        ordered = biases_first(program, self.patterns, self.rules.stored)
        self.steps = [b for b in ordered if self.origin[b.var] is b and b.op != "constant"]
        self.name: dict[Var, Var] = {}
        """Each step's twin in the larger program."""

    def constant(self, var: Var) -> np.ndarray | None:
        """Its values, or the ends of an allowance."""
        params = self.origin[var].params
        return np.array([-1.0, 1.0]) * params["spread"] if "spread" in params else params.get("value")

    def named(self, var: Var) -> Var | None:
        return self.name.get(self.origin[var].var)

    def key(self, binding: Binding) -> Hashable:
        var, rules = binding.var, self.rules
        operands = tuple(
            (self.named(arg), arg.dtype, arg in rules.guarded, arg in rules.stored) for arg in binding.args
        )
        square = len(binding.args) >= 2 and binding.args[0] is binding.args[1]
        options = binding.params.get("name"), binding.params.get("clamp"), square, all(var.shape)
        faults = var in rules.masking, var in rules.guarded
        return binding.op, binding.source, var.dtype, operands, options, faults, self._plain(self.patterns.get(var))

    def weights_read(self, binding: Binding) -> list[Var]:
        pattern = self.patterns.get(binding.var)
        read = [binding.args[1]] if binding.op == "matmul" else []
        if isinstance(pattern, Product):
            read += [var for var in (pattern.scale, pattern.shift, *pattern.biases) if var is not None]
        return [var for var in read if var in self.rules.stored]

    def _plain(self, part: Any) -> Hashable:
        """A pattern in terms of twins."""
        if isinstance(part, Var):
            return "stored" if part in self.rules.stored else self.named(part)
        if isinstance(part, Binding):
            return self.named(part.var)
        if isinstance(part, Step):
            return self.named(part.binding.var), self._plain(part.other)
        if isinstance(part, tuple):
            return tuple(map(self._plain, part))
        if part is None or isinstance(part, int):
            return part
        return type(part), *(self._plain(getattr(part, field.name)) for field in fields(part))


class Cover:
    """A lowered program whose fixed integers are constants, and which has a coarse proof."""

    def __init__(self, program: Program) -> None:
        self.large = _Outline(program)
        self.twins: dict[Hashable, list[Binding]] = defaultdict(list)
        for binding in self.large.steps:
            self.twins[self.large.key(binding)].append(binding)
            self.large.name[binding.var] = binding.var

    def covers(self, program: Program) -> bool:
        small = _Outline(program)
        taken: set[Binding] = set()
        for binding in small.steps:
            # Equal steps in one node pair off in order. Any twin that fits would be sound.
            candidates = sorted(self.twins.get(small.key(binding), ()), key=taken.__contains__)
            twin = next((b for b in candidates if self._fits(small, binding, b)), None)
            if twin is None:
                return False
            small.name[binding.var] = twin.var
            taken.add(twin)
        own, other = ({**reported_tensors(p), **p.outputs} for p in (program, self.large.program))
        pairs = [(var, other.get(name)) for name, var in own.items()]
        return all(
            y is not None and small.named(x) == self.large.named(y) and self._inside(small, x, y) for x, y in pairs
        )

    def _fits(self, small: _Outline, binding: Binding, twin: Binding) -> bool:
        pairs = list(zip(binding.args, twin.args, strict=True))
        if binding.op == "gather":
            length = binding.args[0].sizes[binding.params["axis"]]
            indices = small.constant(binding.args[1])
            if indices is None and length < twin.args[0].sizes[twin.params["axis"]]:
                return False
            if indices is not None and not np.all((-length <= indices) & (indices < length)):
                return False
        grows_with_row = binding.primitive.row_wise and not binding.primitive.selecting
        if grows_with_row and binding.terms > twin.terms:
            return False
        if binding.params.get("split") not in (None, twin.params.get("split")):
            return False
        own, other = small.weights_read(binding), self.large.weights_read(twin)
        same = len(own) == len(other) and all(self._same(small, x, y) for x, y in zip(own, other, strict=True))
        return same and all(self._inside(small, x, y) for x, y in pairs)

    def _inside(self, small: _Outline, var: Var, twin: Var) -> bool:
        """Whether a constant lies between its twin's least and greatest entries."""
        value, hull = small.constant(var), self.large.constant(twin)
        if value is None or hull is None or value is hull or np.array_equal(value, hull):
            return True
        finite = np.isfinite(value).all() and np.isfinite(hull).all()
        return bool(finite and value.size and hull.size and hull.min() <= value.min() and value.max() <= hull.max())

    def _same(self, small: _Outline, var: Var, twin: Var) -> bool:
        """Whether two stored tensors are equal entry by entry."""
        a, b = small.program.definition[var], self.large.program.definition[twin]
        if (a.op, len(a.args), var.dtype) != (b.op, len(b.args), twin.dtype):
            return False
        if a.op == "constant":
            return a.params["value"] is b.params["value"] or np.array_equal(a.params["value"], b.params["value"])
        return a.params == b.params and all(self._same(small, x, y) for x, y in zip(a.args, b.args, strict=True))
