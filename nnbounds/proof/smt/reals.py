"""The real meaning, step by step. A float tensor is an array of `Enclosure`.

An integer or boolean tensor is an array of Python integers, with None where the precision leaves one undecided.
"""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import numpy as np

from nnbounds.ir.evaluate import BadOperand
from nnbounds.ir.program import BOOL, Binding
from nnbounds.proof.common.exact import INTEGER, MOVES, involves_floats, unwrapped
from nnbounds.proof.smt import witnesses
from nnbounds.proof.smt.functions import FUNCTIONS, LITERALS
from nnbounds.proof.smt.integers import integer_goal
from nnbounds.proof.smt.layout import grouped_reads, operands_by_element
from nnbounds.proof.smt.tape import Tape
from nnbounds.proof.smt.terms import (
    ANYTHING,
    FINITE,
    UNDEFINED,
    Enclosure,
    boolean,
    first_maximum,
    integer,
    literals,
    objects,
    real,
    total,
)
from nnbounds.semantics.formats import FORMATS, is_float

RealStep = Callable[..., np.ndarray]
"""`step(t, binding, *operands)` gives the result, and puts on the tape what justifies it."""


def real_source(t: Tape, dtype: np.dtype, values: np.ndarray) -> np.ndarray:
    """A constant or an input, from its bits."""
    if not is_float(dtype):
        return objects(map(int, values.flat), values.shape)
    stored = zip(values.ravel().tolist(), literals(values, dtype).flat, strict=True)
    return objects((t.read(x, literal, FORMATS[dtype]) for x, literal in stored), values.shape)


def real_step(t: Tape, binding: Binding, operands: Sequence[np.ndarray], fixed: bool = False) -> np.ndarray:
    """For a binding that is neither given nor stored. Integers wrap round only if `fixed`: no input affects them."""
    if involves_floats(binding) or binding.primitive.movement:
        return REAL_STEPS[binding.op](t, binding, *operands)
    return _integer_step(t, binding, operands, fixed)


def enclosures(t: Tape, dtype: np.dtype, x: np.ndarray) -> np.ndarray:
    """For a tensor of any type. An undecided integer is not bounded by its type."""
    if is_float(dtype):
        return x
    unknown = Enclosure(FINITE, 0, t.scale) if dtype == BOOL else Enclosure(ANYTHING)
    return objects((unknown if n is None else t.exactly(n) for n in x.flat), x.shape)


def _filled(x: np.ndarray, dtype: np.dtype, placeholder: int) -> np.ndarray:
    return np.array([placeholder if n is None else n for n in x.flat], dtype).reshape(x.shape)


def _gather(t: Tape, binding: Binding, x: np.ndarray, indices: np.ndarray) -> np.ndarray:
    """Nothing is known of the result if an index is undecided, or out of range as it may be after an overflow."""
    length = x.shape[binding.params["axis"]]
    if not all(n is not None and -length <= n < length for n in indices.flat):
        nothing = Enclosure(ANYTHING) if is_float(binding.var.dtype) else None
        return objects((nothing for _ in np.ndindex(binding.var.sizes)), binding.var.sizes)
    places = MOVES["gather"](binding, np.arange(x.size).reshape(x.shape), indices.astype(np.int64))
    return x.ravel()[places.ravel()].reshape(places.shape)


def _proposed(binding: Binding, operands: Sequence[np.ndarray], fixed: bool) -> np.ndarray:
    """After an overflow, a divisor may be 0 in the reals alone. Then nothing is proposed."""
    wraps = fixed or binding.primitive.logical
    filled = [
        _filled(x, arg.dtype if wraps else np.dtype(object), 1) for x, arg in zip(operands, binding.args, strict=True)
    ]
    try:
        result = INTEGER[binding.op](binding, *filled) if wraps else unwrapped(binding, *filled)
    except BadOperand:
        return np.full(binding.var.sizes, None)
    return np.asarray(result != 0) if binding.var.dtype == BOOL else result


def _integer_step(t: Tape, binding: Binding, operands: Sequence[np.ndarray], fixed: bool) -> np.ndarray:
    """An element that reads an undecided one is undecided."""
    results: list[int | None] = []
    for read, n in zip(operands_by_element(binding, operands), _proposed(binding, operands, fixed).flat, strict=True):
        if n is None or any(None in x if isinstance(x, list) else x is None for x in read):
            results.append(None)
        else:
            t.require(integer_goal(binding, read, int(n), wraps=fixed))
            results.append(int(n))
    return objects(results, binding.var.sizes)


def _each(rule: Callable[..., Any]) -> RealStep:
    """`rule(t, *read)` gives one element of the result."""

    def step(t: Tape, binding: Binding, *operands: np.ndarray) -> np.ndarray:
        results = {place: rule(t, *read) for place, read in grouped_reads(binding, operands)}
        return objects((results[place] for place in range(len(results))), binding.var.sizes)

    return step


def _sum(t: Tape, row: list[Enclosure]) -> Enclosure:
    return reduce(t.add, row, t.exactly(0))


def _decided(t: Tape, rule: str, a: Enclosure, b: Enclosure, answer: bool | None) -> int | None:
    if answer is None:
        return None
    t.require(f"({rule} {a} {b} {boolean(answer)})")
    return int(answer)


def _less(t: Tape, a: Enclosure, b: Enclosure) -> int | None:
    return _decided(t, "less-is", a, b, witnesses.less(a, b))


def _equal(t: Tape, a: Enclosure, b: Enclosure) -> int | None:
    return _decided(t, "equal-is", a, b, witnesses.equal(a, b))


def real_argmax(row: Sequence[object], index: int) -> str:
    return first_maximum(list(map(str, row)), index, "(surely-before {} {})", "(never-before {} {})")


def _argmax(t: Tape, row: list[Enclosure]) -> int | None:
    index = witnesses.argmax(row)
    if index is not None:
        t.require(real_argmax(row, index))
    return index


def _cast(t: Tape, binding: Binding, x: np.ndarray) -> np.ndarray:
    source, target = binding.args[0].dtype, binding.var.dtype
    if not is_float(target):
        return objects((_to_integer(t, target, entry) for entry in x.flat), x.shape)
    return enclosures(t, source, x)


def _to_integer(t: Tape, dtype: np.dtype, x: Enclosure) -> int | None:
    if dtype == BOOL:
        zero = _equal(t, x, t.exactly(0))
        return None if zero is None else 1 - zero
    n = witnesses.truncated(t.scale, x)
    if n is not None:
        of = f"whole-part {t.scale_term}"
        t.require(f"(= {real(x.kind)} FINITE)")
        t.require(f"(= {integer(n)} ({of} {real(x.lo)}) ({of} {real(x.hi)}))")
    return n


class _DotProducts:
    """Finite vectors take one exact product for each term, by the `dot` lemmas. Others go term by term."""

    def __init__(self) -> None:
        self._vectors: dict[tuple[Enclosure, ...], tuple[list[str], int, int] | None] = {}

    def __call__(self, t: Tape, row: list[Enclosure], column: list[Enclosure]) -> Enclosure:
        left, right = self._summary(t, row), self._summary(t, column)
        if left is None or right is None:
            return _sum(t, [t.mul(a, b) for a, b in zip(row, column, strict=True)])
        (row_names, a, u), (column_names, b, v) = left, right
        centre = total((f"(* {x} {y})" for x, y in zip(row_names, column_names, strict=True)), "0.0")
        radius = f"(dot-radius {' '.join(map(real, (len(row), a, u, b, v)))})"
        proposal = (sum(x.lo * y.lo for x, y in zip(row, column, strict=True)), a * v + b * u + len(row) * u * v)
        return t.step("dot", f"{t.scale_term} {centre} {radius}", t.scale, *proposal)

    def _summary(self, t: Tape, vector: list[Enclosure]) -> tuple[list[str], int, int] | None:
        """Names for the lower ends, a bound on the sum of their sizes, and a bound on the widths."""
        key = tuple(vector)
        if key not in self._vectors:
            self._vectors[key] = None
            if all(x.kind == FINITE for x in vector):
                names = [t.named("Real", real(x.lo)) for x in vector]
                sizes, width = witnesses.extent(vector)
                t.require(f"(<= {total((f'(size {name})' for name in names), '0.0')} {real(sizes)})")
                for name, x in zip(names, vector, strict=True):
                    ends = "0.0 0.0" if x.hi == x.lo else f"{name} {real(x.hi)}"  # so that points share one goal
                    t.require(f"(narrow {real(width)} {real(x.kind)} {ends})")
                self._vectors[key] = (names, sizes, width)
        return self._vectors[key]


REAL_STEPS: dict[str, RealStep] = {
    "literal": lambda t, binding: objects([LITERALS[binding.params["name"]](t)], binding.var.sizes),
    **dict.fromkeys(MOVES, lambda t, binding, *operands: MOVES[binding.op](binding, *operands)),
    "gather": _gather,
    "select": _each(lambda t, condition, a, b: t.hull(a, b) if condition is None else a if condition else b),
    "cast": _cast,
    "neg": _each(Tape.neg),
    "abs": _each(Tape.abs),
    "floor": _each(Tape.floor),
    **{op: _each(function) for op, function in FUNCTIONS.items()},
    "add": _each(Tape.add),
    "sub": _each(Tape.sub),
    "mul": _each(Tape.mul),
    "div": _each(Tape.div),
    "fma": _each(lambda t, a, b, c: t.add(t.mul(a, b), c)),
    "max": _each(Tape.max),
    "min": _each(Tape.min),
    "less": _each(_less),
    "equal": _each(_equal),
    "is_nan": _each(lambda t, a: None if a.kind == ANYTHING else int(a.kind == UNDEFINED)),
    "matmul": lambda t, binding, a, b: _each(_DotProducts())(t, binding, a, b),
    **dict.fromkeys(("sum", "cumsum"), _each(_sum)),
    "reduce_max": _each(lambda t, row: reduce(t.max, row)),
    "argmax": _each(_argmax),
}
