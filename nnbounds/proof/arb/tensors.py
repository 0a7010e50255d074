"""The real meaning of each primitive, at Arb's working precision.

A float tensor is an array of `Real` objects, or a plain array while it is exactly what was stored or fed.
An integer or boolean tensor is a plain array, or else an array of objects: the true integers, which their type
need not hold, and None where one is undecided.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np
from flint import arb, arb_mat

from nnbounds.ir.evaluate import BadOperand, Rule, evaluate
from nnbounds.ir.program import BOOL, INT64, Binding, Program
from nnbounds.proof.arb import scalars
from nnbounds.proof.common.deadline import Deadline
from nnbounds.proof.common.exact import INTEGER, MOVES, all_fit, by_type, involves_floats, unwrapped
from nnbounds.proof.common.functions import LITERALS, ON_BALLS
from nnbounds.proof.common.subject import Case
from nnbounds.semantics.formats import is_float

_ENTRIES_AT_ONCE = 1 << 20


class Undecided(Exception):
    """An integer step needs a decision that this precision cannot make."""


def each(function: Callable[..., Any], *operands: np.ndarray) -> np.ndarray:
    with np.errstate(all="ignore"):  # NumPy would report the flags that Arb's own work raises
        return np.asarray(np.frompyfunc(function, len(operands), 1)(*operands), object)


def reals(x: np.ndarray) -> np.ndarray:
    """A float tensor as `Real` objects."""
    if x.dtype.itemsize > np.dtype(np.float64).itemsize:
        return each(lambda value: exactly_wide(value) if np.isfinite(value) else float(value), x)
    return x if x.dtype == object else each(scalars.exactly, x.astype(np.float64))


def exactly_wide(x: np.floating) -> arb:
    """A finite number of any width, with no radius."""
    top, bottom = x.as_integer_ratio()
    return arb((top, 1 - bottom.bit_length()))


def as_reals(x: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """A tensor of any type as `Real` objects."""
    return reals(x) if is_float(dtype) else each(lambda n: None if n is None else arb(int(n)), x)


def _decided(binding: Binding, answers: np.ndarray) -> np.ndarray:
    return answers.astype(binding.var.dtype) if all_fit(binding.var.dtype, answers) else answers


def _plain(x: np.ndarray, dtype: np.dtype) -> np.ndarray:
    if x.dtype == object and not all_fit(dtype, x):
        raise Undecided
    return x.astype(dtype, copy=False)


def _elementwise(function: Callable[..., scalars.Real]) -> Rule:
    return lambda binding, *operands: each(function, *map(reals, operands))


def _decision(function: Callable[..., Any]) -> Rule:
    return lambda binding, *operands: _decided(binding, each(function, *map(reals, operands)))


def _each_row(function: Callable[[list], Any], binding: Binding, x: np.ndarray) -> np.ndarray:
    result, values = np.empty(binding.var.sizes, object), reals(x)
    for row in np.ndindex(x.shape[:-1]):
        result[row] = function(values[row].tolist())
    return result


def _total(terms: Iterable[scalars.Real]) -> scalars.Real:
    zero: scalars.Real = arb(0)
    return reduce(scalars.add, terms, zero)


def _cumsum(binding: Binding, x: np.ndarray) -> np.ndarray:
    return np.frompyfunc(scalars.add, 2, 1).accumulate(reals(x), axis=-1) if x.size else x


def _all_finite(x: np.ndarray) -> bool:
    return all(isinstance(entry, arb) for entry in x.flat) if x.dtype == object else bool(np.isfinite(x).all())


def _matrix(x: np.ndarray) -> arb_mat:
    return arb_mat(x.shape[0], x.shape[1], (x if x.dtype == object else x.astype(np.float64)).ravel().tolist())


def _product(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Arb takes some hundred bytes for an entry, so `b` goes a few columns at a time."""
    result, step = np.empty((len(a), b.shape[1]), object), max(_ENTRIES_AT_ONCE // max(len(b), 1), 1)
    left = _matrix(a) if a.size and _all_finite(a) else None
    entries: Sequence[scalars.Real]
    for first in range(0, b.shape[1], step):
        tile = b[:, first : first + step]
        if left is not None and _all_finite(tile):
            entries = (left * _matrix(tile)).entries()
        else:
            columns = reals(tile).T
            entries = [_total(map(scalars.multiply, row, column)) for row in reals(a) for column in columns]
        result[:, first : first + step] = np.fromiter(entries, object, len(entries)).reshape(len(a), tile.shape[1])
    return result


def _matmul(binding: Binding, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    result = np.empty(binding.var.sizes, object)
    batch = result.shape[:-2]
    a, b = (np.broadcast_to(x, batch + x.shape[-2:]) for x in (a, b))
    for entry in np.ndindex(batch):
        result[entry] = _product(a[entry], b[entry])
    return result


def _cast(binding: Binding, x: np.ndarray) -> np.ndarray:
    target = binding.var.dtype
    if is_float(target):
        return x if is_float(binding.args[0].dtype) else as_reals(x, binding.args[0].dtype)
    if target == BOOL:
        return _decision(lambda value: scalars.negation(scalars.equal(value, arb(0))))(binding, x)
    return _decision(scalars.truncated)(binding, x)


def _gather(binding: Binding, x: np.ndarray, indices: np.ndarray) -> np.ndarray:
    return MOVES["gather"](binding, x, _plain(indices, INT64))


_FLOAT: dict[str, Rule] = {
    "input": lambda binding, fed: np.asarray(fed),
    "constant": lambda binding: binding.params["value"],
    "literal": lambda binding: np.array(LITERALS[binding.params["name"]](), object),
    **MOVES,
    "concat": lambda binding, *parts: MOVES["concat"](binding, *map(reals, parts)),
    "gather": _gather,
    "select": lambda binding, condition, a, b: each(scalars.select, condition, reals(a), reals(b)),
    "cast": _cast,
    "neg": _elementwise(scalars.negate),
    "abs": _elementwise(scalars.absolute),
    "floor": _elementwise(scalars.floor),
    **{op: _elementwise(partial(scalars.function, op)) for op in ON_BALLS},
    "add": _elementwise(scalars.add),
    "sub": _elementwise(scalars.subtract),
    "mul": _elementwise(scalars.multiply),
    "div": _elementwise(scalars.divide),
    "pow": _elementwise(scalars.power),
    "fma": _elementwise(lambda a, b, c: scalars.add(scalars.multiply(a, b), c)),
    "max": _elementwise(scalars.maximum),
    "min": _elementwise(scalars.minimum),
    "less": _decision(scalars.less),
    "equal": _decision(scalars.equal),
    "is_nan": _decision(scalars.is_undefined),
    "matmul": _matmul,
    "sum": partial(_each_row, _total),
    "cumsum": _cumsum,
    "reduce_max": partial(_each_row, partial(reduce, scalars.maximum)),
    "argmax": lambda binding, x: _decided(binding, _each_row(scalars.argmax, binding, x)),
}

UNDECIDED: dict[str, Rule] = {
    **MOVES,
    "gather": _gather,
    "not": lambda binding, x: each(scalars.negation, x),
    "and": lambda binding, a, b: each(lambda *answers: scalars.every(answers), a, b),
    "or": lambda binding, a, b: each(lambda *answers: scalars.some(answers), a, b),
}
"""The steps that can carry an undecided element."""


def _integer_step(binding: Binding, *operands: np.ndarray) -> np.ndarray:
    wraps = binding.primitive.wrapping and binding.var.dtype != BOOL
    if not wraps and all(x.dtype != object for x in operands):
        return np.asarray(INTEGER[binding.op](binding, *operands))
    if binding.primitive.movement or binding.primitive.logical:
        return _decided(binding, np.asarray(UNDECIDED[binding.op](binding, *operands), object))
    if any(None in x.flat for x in operands if x.dtype == object):
        raise Undecided
    if binding.op == "cast" and not wraps:
        return np.asarray(operands[0] != 0)
    return _decided(binding, unwrapped(binding, *operands))


ENCLOSE = by_type(_FLOAT, dict.fromkeys(INTEGER, _integer_step))


def real_outputs(case: Case, deadline: Deadline, rules: Mapping[str, Rule] = ENCLOSE) -> dict[str, np.ndarray]:
    return enclosed_outputs(case.programs.real, case.real_feeds, deadline, rules)


def enclosed_outputs(
    program: Program, feeds: Mapping[str, np.ndarray], deadline: Deadline, rules: Mapping[str, Rule] = ENCLOSE
) -> dict[str, np.ndarray]:
    """As `Real` objects, which are all None if a decision was left open. `rules` may be `ENCLOSE` with a cache."""
    outputs = program.outputs

    def rule(binding: Binding, *operands: np.ndarray) -> np.ndarray:
        """Structure wraps round. An index or a divisor that only the real meaning cannot use gives no value."""
        is_structure = not (binding.var in program.varying or involves_floats(binding))
        wraps = is_structure and all(x.dtype != object for x in operands)
        try:
            return np.asarray((INTEGER if wraps else rules)[binding.op](binding, *operands))
        except BadOperand:
            raise Undecided from None

    try:
        found = evaluate(program, dict.fromkeys(rules, rule), feeds, lambda *step: deadline.require_time())
    except Undecided:
        return {name: np.full(var.sizes, None) for name, var in outputs.items()}
    return {name: as_reals(found[name], var.dtype) for name, var in outputs.items()}
