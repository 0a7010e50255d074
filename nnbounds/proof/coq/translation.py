"""A lowered program in the syntax of theory/Spec.v. This file is trusted, and tests compare its results bit for bit.

Integers and booleans become reals. An integer that would wrap round or saturate fails `Fits`, so no theorem is
proved of such a run. Nor is one proved of a run with a NaN, so `is_nan` is false of whatever is computed.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from nnbounds.ir.evaluate import Rule, evaluate
from nnbounds.ir.patterns import fault_rules
from nnbounds.ir.primitives import FUNCTIONS, MOVEMENT
from nnbounds.ir.program import BOOL, Binding, Program, Var
from nnbounds.proof.common.exact import MOVES
from nnbounds.proof.coq import family
from nnbounds.proof.coq.listing import Listing, Operand, Stored, View
from nnbounds.proof.coq.notation import EXACT_INTEGERS, Uncovered, listed
from nnbounds.semantics.formats import BFLOAT16, FLOAT16, FLOAT32, FLOAT64, FORMATS, is_float
from nnbounds.semantics.profiles import Profile

_FORMAT_NAMES = {FLOAT16: "Float16", BFLOAT16: "BFloat16", FLOAT32: "Float32", FLOAT64: "Float64"}
_LITERALS = {"sqrt(2)": "Sqrt2", "sqrt(2/pi)": "Sqrt2OverPi", "0.044715": "GeluCubic"}
_ZERO = Stored(np.zeros(()))
_FUNCTION_COST = 200
"""An elementary function takes about as long as this many multiply-adds."""


@dataclass(frozen=True)
class Model:
    """A translated program. Its inputs are those of the program, in order, and then a mask for each padded output."""

    name: str
    weights: str
    program: str
    cost: int
    """Roughly, in multiply-adds for each input."""
    cells: int
    network: str
    """A `network` of Family.v."""


def translate(
    program: Program,
    name: str,
    padded: frozenset[str] = frozenset(),
    profile: Profile | None = None,
    also: Sequence[Var] = (),
) -> Model:
    """An output in `padded` is replaced by 0 wherever its mask is 0, in both meanings. `also` are further outputs.

    A profile adds steps that change neither meaning, but at which a member may flush an input or a constant.
    """
    listing = Listing(name)
    translation = Translation(program, listing, flushing=bool(profile and profile.flush))
    rules = translation.rules()
    for binding in program.bindings:
        if binding.op not in rules:
            raise Uncovered(f"Coq proofs do not cover the operator {binding.op!r}, at {binding.source}")
    fed = {}
    for input_name, var in program.inputs.items():
        listing.note = f"input {input_name}"
        fed[input_name] = listing.input(var.sizes)
    results = []
    values: dict[Var, Operand] = {}
    outputs = evaluate(program, rules, fed, lambda binding, operands, value: values.update({binding.var: value}))
    for output, result in outputs.items():
        listing.note = f"output {output}"
        if output in padded:
            counted = listing.input(result.array.shape)
            result = translation.select(counted, translation.finite(result), _ZERO)
        results.append(listing.arranged(result))
    listing.note = "a further output"
    results += [listing.arranged(values[var]) for var in also]
    network = f"(Network {name} {_biases(program, listing, values) if profile else '[]'})"
    return Model(name, *listing.texts(results), sum(map(_cost, program.bindings)), listing.cells, network)


def _biases(program: Program, listing: Listing, values: Mapping[Var, Operand]) -> str:
    listing.note = "a bias"
    pairs = [
        (listing.arranged(values[product]), listing.arranged(values[bias]))
        for product, own in family.biases(program).items()
        for bias in own
        if product in program.varying
    ]
    number = listing.numbers()
    return listed(f"({number[product]}, {number[bias]})" for product, bias in pairs)


def _cost(binding: Binding) -> int:
    if binding.op in MOVEMENT or binding.op == "constant":
        return 0
    if binding.op == "matmul":
        return math.prod(binding.var.sizes) * binding.args[0].sizes[-1]
    return math.prod(binding.var.sizes) * (_FUNCTION_COST if binding.op in FUNCTIONS else 3)


def _rounding(binding: Binding, kind: str = "Nearest") -> str:
    dtype = binding.var.dtype
    return f"({kind} {_FORMAT_NAMES[FORMATS[dtype]]})" if is_float(dtype) else "Exact"


class Translation:
    def __init__(self, program: Program, listing: Listing, flushing: bool = False) -> None:
        self.listing = listing
        self.flushing = flushing
        self.faults = fault_rules(program)

    def rules(self) -> Mapping[str, Rule]:
        exact = {op: op.capitalize() for op in ("floor", "max", "min", "less", "equal")} | {"and": "Min", "or": "Max"}
        rules: dict[str, Callable[..., Operand]] = {
            "input": self._input,
            "constant": self._constant,
            "iota": lambda binding: Stored(np.arange(binding.var.sizes[0])),
            "literal": lambda binding: self._map(f"Map0 {_rounding(binding)} {_LITERALS[binding.params['name']]}"),
            **dict.fromkeys(MOVEMENT, self._move),
            "gather": self._gather,
            "select": lambda binding, *operands: self.select(*operands),
            "cast": self._cast,
            **{op: partial(self._exact, operator) for op, operator in exact.items()},
            **dict.fromkeys(("neg", "abs"), self._sign),
            **dict.fromkeys(("add", "sub", "mul", "div", "pow", *FUNCTIONS), self._arithmetic),
            "not": lambda binding, x: self._is_zero(x),
            "is_nan": self._is_nan,
            "matmul": self._matmul,
            "sum": lambda binding, x: self._fitted(binding, self._fold(f"{_rounding(binding)} Add 0%float", x)),
            "cumsum": lambda binding, x: self._fitted(binding, self._map(f"Scan {_rounding(binding)} Add 0%float", x)),
            "reduce_max": lambda binding, x: self._greatest(x),
            "argmax": self._argmax,
        }
        return {op: partial(self._noted, rule) for op, rule in rules.items()}

    def finite(self, x: Operand) -> View:
        """The same elements. An infinity is a fault."""
        return self._map("Map1 Exact Copy", x)

    def select(self, condition: Operand, chosen: Operand, otherwise: Operand) -> View:
        return self._map("Select", condition, chosen, otherwise)

    def _noted(self, rule: Rule, binding: Binding, *operands: Operand) -> Operand:
        self.listing.note = f"{binding.source.op_type} {binding.source.node}"
        result: Operand = rule(binding, *operands)
        return result

    def _input(self, binding: Binding, fed: Operand) -> View:
        return self._map(f"Map1 {_rounding(binding)} Copy", fed) if self.flushing else self.finite(fed)

    def _constant(self, binding: Binding) -> Operand:
        stored = Stored(binding.params["value"])
        if self.flushing and is_float(binding.var.dtype):
            with np.errstate(invalid="ignore"):
                sizes = np.abs(stored.array.astype(np.float64))
            if np.any((sizes > 0) & (sizes < FORMATS[binding.var.dtype].smallest_normal)):
                return self._map(f"Map1 {_rounding(binding, 'Stored')} (Masked Copy)", stored)
        return stored

    def _map(self, head: str, *operands: Operand) -> View:
        """An expression whose result has the shape of its operands, once they are broadcast."""
        shape = np.broadcast_shapes(*(x.array.shape for x in operands))
        spread = (View(np.broadcast_to(self.listing.viewed(x).array, shape)) for x in operands)
        return self.listing.add(head + " {}" * len(operands), list(map(self.listing.arranged, spread)), shape)

    def _fold(self, arguments: str, x: Operand) -> View:
        return self.listing.add(f"Fold {arguments} {{}}", [self.listing.arranged(x)], (*x.array.shape[:-1], 1))

    def _operator(self, binding: Binding, name: str) -> str:
        return f"(Masked {name})" if binding.var in self.faults.masking else name

    def _exact(self, name: str, binding: Binding, *operands: Operand) -> View:
        return self._map(f"Map{len(operands)} Exact {self._operator(binding, name)}", *operands)

    def _sign(self, binding: Binding, x: Operand) -> Operand:
        return self._fitted(binding, self._exact(binding.op.capitalize(), binding, x))

    def _arithmetic(self, binding: Binding, *operands: Operand) -> Operand:
        operator = self._operator(binding, binding.op.capitalize())
        result = self._map(f"Map{len(operands)} {_rounding(binding)} {operator}", *operands)
        if binding.op in ("div", "pow") and not is_float(binding.var.dtype):
            result = self._map("Map1 Exact Trunc", result)
        return self._fitted(binding, result)

    def _fitted(self, binding: Binding, x: Operand) -> Operand:
        if is_float(binding.var.dtype):
            return x
        limits = np.iinfo(binding.var.dtype)
        return self._map(f"Map1 Exact (Fits ({max(limits.min, -EXACT_INTEGERS)}) {min(limits.max, EXACT_INTEGERS)})", x)

    def _is_nan(self, binding: Binding, x: Operand) -> Stored:
        return Stored(np.isnan(x.array) if isinstance(x, Stored) else np.zeros(x.array.shape, BOOL))

    def _is_zero(self, x: Operand) -> View:
        return self._map("Map2 Exact (Masked Equal)", x, _ZERO)

    def _cast(self, binding: Binding, x: Operand) -> Operand:
        if binding.var.dtype == BOOL:
            return self._is_zero(self._is_zero(x))
        if not is_float(binding.var.dtype):
            return self._fitted(binding, self._map("Map1 Exact Trunc", x) if is_float(binding.args[0].dtype) else x)
        kind = (
            "Clamped" if binding.params.get("clamp") else "Stored" if binding.var in self.faults.stored else "Nearest"
        )
        return self._map(f"Map1 {_rounding(binding, kind)} {self._operator(binding, 'Copy')}", x)

    def _move(self, binding: Binding, *parts: Operand) -> Operand:
        if all(isinstance(part, Stored) for part in parts):
            return Stored(MOVES[binding.op](binding, *(part.array for part in parts)))
        return View(MOVES[binding.op](binding, *(self.listing.viewed(part).array for part in parts)))

    def _gather(self, binding: Binding, x: Operand, indices: Operand) -> Operand:
        """With computed indices, each batch entry looks up rows of a table that has a row for each index."""
        if isinstance(indices, Stored):
            return type(x)(MOVES["gather"](binding, x.array, indices.array))
        batch = binding.params["batch"]
        axis = binding.params["axis"] - batch
        result = np.empty(binding.var.sizes, np.int64)
        shared, own = result.shape[:batch], indices.array.shape[batch:]
        tables = np.broadcast_to(x.array, shared + x.array.shape[batch:])
        places = np.broadcast_to(indices.array, shared + own)
        for entry in np.ndindex(shared):
            table = np.moveaxis(tables[entry], axis, 0)
            rows = table.reshape(len(table), math.prod(table.shape[1:]))
            operands = [self.listing.arranged(type(x)(rows)), self.listing.arranged(View(places[(*entry, ...)]))]
            found = self.listing.add("Lookup {} {}", operands, (math.prod(own), rows.shape[1]))
            cells = found.array.reshape(own + table.shape[1:])
            result[entry] = np.moveaxis(cells, range(len(own)), range(axis, axis + len(own)))
        return View(result)

    def _matmul(self, binding: Binding, a: Operand, b: Operand) -> Operand:
        columns = type(b)(np.swapaxes(b.array, -1, -2))
        width, left, right = b.array.shape[-1], a.array.shape[:-1], (*b.array.shape[:-2], 1)
        rows, starts = np.broadcast_arrays(
            np.arange(math.prod(left)).reshape(left), width * np.arange(math.prod(right)).reshape(right)
        )
        pairs = listed(map(str, zip(rows.ravel().tolist(), starts.ravel().tolist(), strict=True)))
        operands = [self.listing.arranged(a), self.listing.arranged(columns)]
        products = self.listing.add(f"Dots {_rounding(binding)} {{}} {{}} {width} {pairs}", operands, binding.var.sizes)
        return self._fitted(binding, products)

    def _greatest(self, x: Operand) -> View:
        return self._fold("Exact (Masked Max) neg_infinity", x)

    def _argmax(self, binding: Binding, x: Operand) -> View:
        """The last index whose element exceeds all before it."""
        shape = x.array.shape
        running = self._map("Scan Exact (Masked Max) neg_infinity", x)
        start = self.listing.viewed(Stored(np.full((*shape[:-1], 1), -np.inf)))
        before = View(np.concatenate([start.array, running.array[..., :-1]], -1))
        is_record = self._map("Map2 Exact (Masked Less)", before, x)
        return self._greatest(self.select(is_record, Stored(np.arange(shape[-1])), _ZERO))
