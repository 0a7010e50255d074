"""Each primitive in the syntax of theory/Spec.v. This file is trusted, and tests compare its results bit for bit.

Integers and booleans become reals. An integer that would wrap round or saturate fails `Fits`, so no theorem is
proved of such a run. Nor is one proved of a run with a NaN, so `is_nan` is false of whatever is computed.
"""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass

import ml_dtypes
import numpy as np

from nnbounds.ir.patterns import fault_rules
from nnbounds.ir.primitives import primitives_with
from nnbounds.ir.program import BOOL, Binding, Program, Var
from nnbounds.proof.common.exact import MOVES
from nnbounds.proof.coq.listing import Listing, Operand, Stored, View
from nnbounds.proof.coq.notation import EXACT_INTEGERS, Uncovered, listed
from nnbounds.semantics.formats import BFLOAT16, FLOAT8_E8M0, FLOAT16, FLOAT32, FLOAT64, FORMATS, is_float, is_narrow

FORMAT_NAMES = {FLOAT16: "Float16", BFLOAT16: "BFloat16", FLOAT32: "Float32", FLOAT64: "Float64"}
_LITERALS = {"sqrt(2)": "Sqrt2", "sqrt(2/pi)": "Sqrt2OverPi", "0.044715": "GeluCubic"}
_ZERO = Stored(np.zeros(()))


@dataclass(frozen=True, eq=False)
class Fed:
    """An input of the theorem, and the type that its values were given in."""

    view: View
    dtype: np.dtype


@dataclass(frozen=True)
class _Total:
    """A running total: `start`, or 0 if there is none, to which these terms are still to be added."""

    start: View | None = None
    terms: tuple[int, ...] = ()


def _taken(x: Operand, places: int | Sequence[int]) -> Operand:
    """Along the last axis."""
    return type(x)(x.array[..., np.asarray(places, np.intp)])


_FLUSHED_THOUGH_EXACT = ("neg", "abs", "max", "min", "reduce_max")


def _rounding(binding: Binding, kind: str = "Nearest") -> str:
    """A format of 8 bits or fewer is held in float32, so this does not round to it: `_narrowed` does."""
    dtype = FLOAT32.dtype if is_narrow(binding.var.dtype) else binding.var.dtype
    return f"({kind} {FORMAT_NAMES[FORMATS[dtype]]})" if is_float(dtype) else "Exact"


class Translator:
    """`flushing` adds steps that change neither meaning, but at which a member may flush a value that is exact.

    `in_use` has the only indices that some lookups must serve, by their results.
    """

    def __init__(self, program: Program, listing: Listing, flushing: bool, in_use: Mapping[Var, np.ndarray]) -> None:
        self.in_use = in_use
        self.listing = listing
        self.flushing = flushing
        self.never_flushed: Collection[Var] = ()
        self.faults = fault_rules(program)

    def apply(self, binding: Binding, *operands: Operand | Fed) -> Operand:
        self.listing.note = f"{binding.source.op_type} {binding.source.node}"
        result = RULES[binding.op](self, binding, *operands)
        may_flush = self.flushing and binding.op in _FLUSHED_THOUGH_EXACT and binding.var not in self.never_flushed
        if may_flush and is_float(binding.var.dtype):
            return self._map(f"Map1 {_rounding(binding)} (Masked Copy)", result)
        return result

    def unpadded(self, x: Operand, counted: View, filler: float) -> View:
        """`filler` wherever `counted` is 0. An infinity is a fault, counted or not."""
        return self._map("Select", counted, self.finite(x), Stored(np.array(filler)))

    def finite(self, x: Operand) -> View:
        """An infinity is a fault."""
        return self._map("Map1 Exact Copy", x)

    def _input(self, binding: Binding, fed: Fed) -> View:
        """An infinity is a fault. Values that were given in another type are rounded."""
        if is_narrow(binding.var.dtype) and fed.dtype != binding.var.dtype:
            return self._narrowed(binding, fed.view)
        rounding = _rounding(binding) if self.flushing or fed.dtype != binding.var.dtype else "Exact"
        return self._map(f"Map1 {rounding} Copy", fed.view)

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

    def _exact(self, binding: Binding, *operands: Operand) -> View:
        return self._map(f"Map{len(operands)} Exact {self._operator(binding, binding.op.capitalize())}", *operands)

    def _rounded(self, binding: Binding, *operands: Operand) -> Operand:
        operator = self._operator(binding, binding.op.capitalize())
        return self._fitted(binding, self._map(f"Map{len(operands)} {_rounding(binding)} {operator}", *operands))

    def _truncating(self, binding: Binding, x: Operand, y: Operand) -> Operand:
        """For integers, the exact result may have a fraction, which is dropped."""
        if is_float(binding.var.dtype):
            return self._rounded(binding, x, y)
        return self._fitted(binding, self._map("Map1 Exact Trunc", self._exact(binding, x, y)))

    def _fitted(self, binding: Binding, x: Operand) -> Operand:
        if is_float(binding.var.dtype):
            return x
        limits = ml_dtypes.iinfo(binding.var.dtype)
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
        if is_narrow(binding.var.dtype):
            return self._narrowed(binding, x)
        kind = (
            "Clamped" if binding.params.get("clamp") else "Stored" if binding.var in self.faults.stored else "Nearest"
        )
        return self._map(f"Map1 {_rounding(binding, kind)} {self._operator(binding, 'Copy')}", x)

    def _narrowed(self, binding: Binding, x: Operand) -> View:
        """Spec.v has no format of 8 bits or fewer. These steps round to one in floats, and are x in the reals.

        The anchor is an even multiple of its last place in float64, which is x's last place in the format. So adding
        and subtracting it rounds x there, ties to even. Then a product overflows float32 just if x is past `largest`.
        """
        format = FORMATS[binding.var.dtype]
        if binding.params.get("clamp") or format == FLOAT8_E8M0:  # neither gives 0 for a tiny value
            raise Uncovered(f"Coq proofs do not cover a value that is clamped to {format.name}")

        def step(operator: str, a: Operand, b: Operand | float, within: str = "Float64") -> View:
            operand = Stored(np.array(b)) if isinstance(b, float) else b
            return self._map(f"Map2 (Nearest {within}) {operator}", a, operand)

        size = step("Max", self._map("Map1 (Nearest Float32) Abs", x), 1.5 * format.smallest_normal)
        anchor = step("Mul", size, 2.0 ** (FLOAT64.precision - format.precision))
        nearest = step("Sub", step("Add", x, anchor), anchor)
        short = math.floor(2.0 ** (format.max_exponent + 12) / format.largest - 0.5)  # of 12 bits: products are exact
        factor = short * 2.0 ** (FLOAT32.max_exponent - format.max_exponent - 11)
        return step("Div", step("Mul", nearest, factor, "Float32"), factor)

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
            found = self._lookup(type(x)(rows), View(places[(*entry, ...)]), self.in_use.get(binding.var))
            cells = found.array.reshape(own + table.shape[1:])
            result[entry] = np.moveaxis(cells, range(len(own)), range(axis, axis + len(own)))
        return View(result)

    def _lookup(self, table: Operand, indices: View, in_use: np.ndarray | None) -> View:
        """Only the rows in use are written. Reading a cell of each row that is found makes any other a fault."""
        shape = (indices.array.size, table.array.shape[1])
        if in_use is None or isinstance(table, View):
            return self.listing.add(
                "Lookup {} {}", [self.listing.arranged(table), self.listing.arranged(indices)], shape
            )
        rows = self.listing.some_rows(table.array, np.unique(np.append(in_use, -1) % len(table.array)))
        found = self.listing.add("Lookup {} {}", [rows, self.listing.arranged(indices)], shape)
        self.listing.add(f"Move [{{}}] [Cells (line 0 0 1 0 {shape[0]})]", [self.listing.arranged(found)], shape[:1])
        return found

    def _sum(self, binding: Binding, x: Operand) -> Operand:
        def chain(start: View | None, terms: Sequence[int]) -> View:
            row = _taken(x, terms)
            if start:  # 0 + start is exact
                row = View(np.concatenate([start.array, self.listing.viewed(row).array], -1))
            return self._fold(f"{_rounding(binding)} Add 0%float", row)

        return self._in_order(binding, chain)

    def _matmul(self, binding: Binding, a: Operand, b: Operand) -> Operand:
        columns, rounding = type(b)(np.swapaxes(b.array, -1, -2)), _rounding(binding)
        left, right = type(a)(a.array[..., :, None, :]), type(b)(columns.array[..., None, :, :])
        if not binding.order.fused:
            totals = self._sum(binding, self._map(f"Map2 {rounding} Mul", left, right))
            return View(totals.array[..., 0])

        def chain(start: View | None, terms: Sequence[int]) -> View:
            if not start:
                return self._dots(binding, _taken(a, terms), _taken(columns, terms))
            for k in terms:
                start = self._map(f"Map3 {rounding} Fma", _taken(left, k), _taken(right, k), start)
            return start

        return self._in_order(binding, chain)

    def _dots(self, binding: Binding, a: Operand, columns: Operand) -> View:
        width, left, right = columns.array.shape[-2], a.array.shape[:-1], (*columns.array.shape[:-2], 1)
        rows, starts = np.broadcast_arrays(
            np.arange(math.prod(left)).reshape(left), width * np.arange(math.prod(right)).reshape(right)
        )
        pairs = listed(map(str, zip(rows.ravel().tolist(), starts.ravel().tolist(), strict=True)))
        operands = [self.listing.arranged(a), self.listing.arranged(columns)]
        return self.listing.add(f"Dots {_rounding(binding)} {{}} {{}} {width} {pairs}", operands, binding.var.sizes)

    def _in_order(self, binding: Binding, chain: Callable[[View | None, Sequence[int]], View]) -> Operand:
        """Follow the binding's schedule for all elements at once. `chain(start, terms)` adds the terms one by one.

        Adding a total that is still 0 is exact, and is left out.
        """

        def value(total: _Total) -> View:
            return total.start if total.start and not total.terms else chain(total.start, total.terms)

        def add(x: _Total, y: _Total) -> _Total:
            if _Total() in (x, y):
                return y if x == _Total() else x
            return _Total(self._map(f"Map2 {_rounding(binding)} Add", value(x), value(y)))

        total = binding.order.follow(binding.terms, _Total(), lambda x, k: _Total(x.start, (*x.terms, k)), add)
        return self._fitted(binding, value(total))

    def _greatest(self, x: Operand) -> View:
        return self._fold("Exact (Masked Max) neg_infinity", x)

    def _argmax(self, binding: Binding, x: Operand) -> View:
        """The last index whose element exceeds all before it."""
        shape = x.array.shape
        running = self._map("Scan Exact (Masked Max) neg_infinity", x)
        start = self.listing.viewed(Stored(np.full((*shape[:-1], 1), -np.inf)))
        before = View(np.concatenate([start.array, running.array[..., :-1]], -1))
        is_record = self._map("Map2 Exact (Masked Less)", before, x)
        return self._greatest(self._map("Select", is_record, Stored(np.arange(shape[-1])), _ZERO))


RULES: dict[str, Callable[..., Operand]] = {
    "input": Translator._input,
    "constant": Translator._constant,
    "iota": lambda t, binding: Stored(np.arange(binding.var.sizes[0])),
    "literal": lambda t, binding: t._map(f"Map0 {_rounding(binding)} {_LITERALS[binding.params['name']]}"),
    **dict.fromkeys(primitives_with("movement"), Translator._move),
    "gather": Translator._gather,
    "select": lambda t, binding, *operands: t._map("Select", *operands),
    "cast": Translator._cast,
    # Spec.v has an operator of the same name for each of these.
    **dict.fromkeys(("floor", "max", "min", "less", "equal"), Translator._exact),
    **dict.fromkeys(("neg", "abs"), lambda t, binding, x: t._fitted(binding, t._exact(binding, x))),
    **dict.fromkeys(("add", "sub", "mul", "fma"), Translator._rounded),
    **dict.fromkeys(("sqrt", "exp", "log", "erf", "tanh", "sigmoid", "sin", "cos"), Translator._rounded),
    **dict.fromkeys(("div", "pow"), Translator._truncating),
    "and": lambda t, binding, x, y: t._map("Map2 Exact Min", x, y),
    "or": lambda t, binding, x, y: t._map("Map2 Exact Max", x, y),
    "not": lambda t, binding, x: t._is_zero(x),
    "is_nan": Translator._is_nan,
    "matmul": Translator._matmul,
    "sum": Translator._sum,
    "cumsum": lambda t, binding, x: t._fitted(binding, t._map(f"Scan {_rounding(binding)} Add 0%float", x)),
    "reduce_max": lambda t, binding, x: t._greatest(x),
    "argmax": Translator._argmax,
}
