"""The primitives that never round: movement, for arrays of any element type, and integer and boolean arithmetic."""

from collections.abc import Callable, Mapping, Sequence

import ml_dtypes
import numpy as np

from nnbounds.ir.evaluate import BadOperand, Rule
from nnbounds.ir.program import BOOL, Binding
from nnbounds.semantics.formats import is_float


def involves_floats(binding: Binding) -> bool:
    return is_float(binding.var.dtype) or any(is_float(arg.dtype) for arg in binding.args)


def integer_limits(dtype: np.dtype) -> tuple[int, int]:
    return (0, 1) if dtype == BOOL else (int(ml_dtypes.iinfo(dtype).min), int(ml_dtypes.iinfo(dtype).max))


def _reshape(binding: Binding, x: np.ndarray) -> np.ndarray:
    return np.reshape(x, binding.var.sizes)


def _transpose(binding: Binding, x: np.ndarray) -> np.ndarray:
    return np.transpose(x, binding.params["perm"])


def _broadcast(binding: Binding, x: np.ndarray) -> np.ndarray:
    return np.broadcast_to(x, binding.var.sizes)


def _slice(binding: Binding, x: np.ndarray) -> np.ndarray:
    params = binding.params
    return np.take(x, params["start"] + params["step"] * np.arange(params["size"]), params["axis"])


def _gather(binding: Binding, x: np.ndarray, indices: np.ndarray) -> np.ndarray:
    axis, batch = binding.params["axis"], binding.params["batch"]
    if indices.size and not (int(indices.min()) >= -x.shape[axis] and int(indices.max()) < x.shape[axis]):
        raise BadOperand(f"an index is out of range for a table of {x.shape[axis]} entries")
    result = np.empty(binding.var.sizes, x.dtype)
    shared = result.shape[:batch]
    tables = np.broadcast_to(x, shared + x.shape[batch:])
    places = np.broadcast_to(indices.astype(np.int64), shared + indices.shape[batch:])
    for entry in np.ndindex(shared):
        result[(*entry, ...)] = np.take(tables[(*entry, ...)], places[(*entry, ...)], axis - batch)
    return result


MOVES: dict[str, Rule] = {
    "reshape": _reshape,
    "transpose": _transpose,
    "broadcast": _broadcast,
    "slice": _slice,
    "concat": lambda binding, *parts: np.concatenate(parts, binding.params["axis"]),
    "gather": _gather,
}


def _quotient(a: int, b: int) -> int:
    if b == 0:
        raise BadOperand("an integer is divided by zero")
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


def _power(base: int, exponent: int) -> int:
    """Modulo 2^64. A negative power is the truncated reciprocal."""
    return pow(base, exponent, 2**64) if exponent >= 0 else pow(_quotient(1, base), -exponent, 2**64)


def _in_python(operation: Callable[[int, int], int]) -> Callable[..., np.ndarray]:
    each = np.frompyfunc(lambda a, b: operation(int(a), int(b)) % 2**64, 2, 1)
    return lambda a, b: np.asarray(each(a, b), np.uint64)


def _wrapping(operation: Callable[..., np.ndarray]) -> Rule:
    def rule(binding: Binding, *operands: np.ndarray) -> np.ndarray:
        with np.errstate(over="ignore"):
            return np.asarray(operation(*operands)).astype(binding.var.dtype)

    return rule


_OPERATIONS: dict[str, Callable[..., np.ndarray]] = {
    **dict.fromkeys(("input", "cast"), np.asarray),
    "select": np.where,
    "neg": np.negative,
    "abs": np.absolute,
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": _in_python(_quotient),
    "pow": _in_python(_power),
    "max": np.maximum,
    "min": np.minimum,
    "less": np.less,
    "equal": np.equal,
    "not": np.invert,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "matmul": np.matmul,
    "sum": lambda x: np.sum(x, -1, keepdims=True),
    "cumsum": lambda x: np.cumsum(x, -1),
    "reduce_max": lambda x: np.max(x, -1, keepdims=True),
    "argmax": lambda x: np.argmax(x, -1, keepdims=True),
}

INTEGER: dict[str, Rule] = {
    "constant": lambda binding: binding.params["value"],
    "iota": lambda binding: np.arange(binding.var.sizes[0], dtype=np.int64),
    **{op: _wrapping(operation) for op, operation in _OPERATIONS.items()},
    **MOVES,
}
"""For the bindings of a float run that do not involve floats."""

LONGEST_INTEGER = 2048
"""In bits. A checker leaves a longer one undecided."""


def _whole_power(base: int, exponent: int) -> int | None:
    if exponent < 0:
        return int(_quotient(1, base) ** -exponent)
    return None if abs(base) > 1 and exponent > LONGEST_INTEGER else int(base**exponent)


def unwrapped(binding: Binding, *operands: np.ndarray) -> np.ndarray:
    """The true result of a step on integers, which may be outside their types: Python integers, or None if too long."""
    exact = [np.asarray(x).astype(object) for x in operands]
    if binding.primitive.singular:
        result = np.frompyfunc(_quotient if binding.op == "div" else _whole_power, 2, 1)(*exact)
    elif binding.op == "matmul" and binding.terms * _largest(operands[0]) * _largest(operands[1]) < 2**63:
        result = np.matmul(*(x.astype(np.int64) for x in operands))
    else:
        result = _OPERATIONS[binding.op](*exact)
    kept = np.frompyfunc(lambda n: None if n is None or int(n).bit_length() > LONGEST_INTEGER else int(n), 1, 1)
    return np.asarray(kept(result), object)


def _largest(x: np.ndarray) -> int:
    return max(int(x.max(initial=1)), -int(x.min(initial=0)))


def all_fit(dtype: np.dtype, values: np.ndarray) -> bool:
    """Whether an integer type holds all these integers, or the whole parts of these floats. Python compares exactly."""
    least, most = integer_limits(dtype)
    return all(x is not None and least - 1 < x < most + 1 for x in np.ravel(values).tolist())


def overflows(binding: Binding, operands: Sequence[np.ndarray]) -> bool:
    """Whether a step to integers has a true result that its type cannot hold."""
    return not all_fit(binding.var.dtype, operands[0] if binding.op == "cast" else unwrapped(binding, *operands))


def by_type(on_floats: Mapping[str, Rule], on_integers: Mapping[str, Rule] = INTEGER) -> dict[str, Rule]:
    """One table from two. A binding takes its rule from the first if it involves floats."""

    def rule(binding: Binding, *operands: np.ndarray) -> np.ndarray:
        with np.errstate(all="ignore"):
            return np.asarray((on_floats if involves_floats(binding) else on_integers)[binding.op](binding, *operands))

    return dict.fromkeys([*on_floats, *on_integers], rule)
