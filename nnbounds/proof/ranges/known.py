"""What is known of a tensor, and the rules that need no solver: constants, movement, and where masks and NaN go."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import numpy as np

from nnbounds.ir import compact
from nnbounds.ir.patterns import FaultRules
from nnbounds.ir.program import Binding
from nnbounds.proof.common.rounding import clamped, on_grid
from nnbounds.proof.ranges.terms import Unsupported, flush_level
from nnbounds.semantics.formats import FORMATS, Format, is_float
from nnbounds.semantics.profiles import Profile

Flags = tuple[np.ndarray, np.ndarray, np.ndarray]

_MERGES: tuple[compact.Reduce, ...] = (np.min, np.max, np.any, np.any, np.any)


@dataclass(frozen=True, eq=False)
class Known:
    """Compact arrays: the ends of the finite values, and where there may be −∞, +∞ or NaN instead."""

    lower: np.ndarray
    upper: np.ndarray
    minus: np.ndarray
    plus: np.ndarray
    nan: np.ndarray

    @staticmethod
    def finite(lower: np.ndarray, upper: np.ndarray) -> "Known":
        never = np.zeros((1,) * lower.ndim, bool)
        return Known(lower, upper, never, never, never)

    @property
    def arrays(self) -> tuple[np.ndarray, ...]:
        return self.lower, self.upper, self.minus, self.plus, self.nan

    @property
    def special(self) -> bool:
        return any(flag.any() for flag in self.arrays[2:])

    @property
    def sizes(self) -> np.ndarray:
        return np.asarray(np.maximum(np.abs(self.lower), np.abs(self.upper)))

    @property
    def reach(self) -> tuple[np.ndarray, np.ndarray]:
        """The ends, infinities included."""
        return np.where(self.minus, -np.inf, self.lower), np.where(self.plus, np.inf, self.upper)

    def merged(self, shape: Sequence[int]) -> "Known":
        return replace(
            self, lower=compact.reduced(self.lower, shape, np.min), upper=compact.reduced(self.upper, shape, np.max)
        )


def _each(operands: Sequence[Known], move: Callable[[Sequence[np.ndarray], compact.Reduce], np.ndarray]) -> Known:
    columns = zip(*(x.arrays for x in operands), strict=True)
    return Known(*(np.asarray(move(parts, merge)) for parts, merge in zip(columns, _MERGES, strict=True)))


def hull(operands: Sequence[Known], rank: int) -> Known:
    return _each(operands, lambda parts, merge: np.full((1,) * rank, merge([merge(part) for part in parts])))


def with_flush(x: Known, format: Format, profile: Profile) -> Known:
    level = flush_level(format, profile)
    lower = np.where(x.lower < level, np.minimum(x.lower, 0), x.lower)
    return replace(x, lower=lower, upper=np.where(x.upper > -level, np.maximum(x.upper, 0), x.upper))


def narrowed(x: Known, format: Format, profile: Profile) -> Known:
    """After rounding in any direction, or not at all."""
    ends = replace(x, lower=on_grid(x.lower, format, np.floor), upper=on_grid(x.upper, format, np.ceil))
    return with_flush(ends, format, profile)


def stored(least: np.ndarray, most: np.ndarray, profile: Profile) -> Known:
    lower, upper = least.astype(np.float64), most.astype(np.float64)
    if not is_float(least.dtype):
        rounded = np.maximum(np.abs(lower), np.abs(upper)) >= 2.0**53
        widened = (np.where(rounded, np.nextafter(x, to), x) for x, to in ((lower, -np.inf), (upper, np.inf)))
        return Known.finite(*widened)
    x = Known.finite(lower, upper)
    if not (finite := np.isfinite(lower) & np.isfinite(upper)).all():
        flags = np.isneginf(lower), np.isposinf(upper), np.isnan(lower)
        x = Known(np.where(finite, lower, 0), np.where(finite, upper, 0), *flags)
    return with_flush(x, FORMATS[least.dtype], profile)


def converted(binding: Binding, x: Known, profile: Profile) -> Known:
    """A stored constant in another format. One that rounds to infinity has no finite value, and its ends are 0."""
    format = FORMATS[binding.var.dtype]
    if format.holds(FORMATS[binding.args[0].dtype]):
        return x
    if binding.params.get("clamp"):
        x = replace(x, lower=clamped(x.lower, format), upper=clamped(x.upper, format))
    lower, upper = on_grid(x.lower, format, np.rint), on_grid(x.upper, format, np.rint)
    x = replace(x, lower=lower, upper=upper) if profile.rounds_as_written else narrowed(x, format, profile)
    minus, plus = lower < -format.largest, upper > format.largest
    if not (minus.any() or plus.any()):
        return x
    limit = format.largest if profile.rounds_as_written else format.largest + format.largest_spacing
    gone = (upper < -format.largest) | (lower > format.largest)
    lower, upper = (np.where(gone, 0, np.clip(end, -limit, limit)) for end in x.arrays[:2])
    return Known(lower, upper, x.minus | minus, x.plus | plus, x.nan)


def moved(binding: Binding, operands: Sequence[Known], coarse: bool) -> Known:
    if binding.op != "gather":
        return hull(operands, binding.var.rank) if coarse else _each(operands, lambda x, _: compact.moved(binding, x))
    least, most = operands[1].arrays[:2]
    length = binding.args[0].sizes[binding.params["axis"]]
    if least.min() < -length or most.max() >= length:
        raise Unsupported("an index may be out of range")
    if coarse:
        return hull(operands[:1], binding.var.rank)
    return _each(operands[:1], lambda x, merge: compact.gathered(binding, x[0], least, most, merge))


def chosen(binding: Binding, operands: Sequence[Known], rules: FaultRules) -> Known:
    """A guarded tensor is read only by guarded steps, and by the select that replaces its NaN."""
    condition, *branches = operands
    for at, arg in enumerate(binding.args[1:]):
        if arg in rules.guarded and binding.var not in rules.guarded:
            branches[at] = replace(branches[at], nan=np.zeros((1,) * arg.rank, bool))

    def pick(parts: Sequence[np.ndarray], merge: compact.Reduce) -> np.ndarray:
        if merge is np.any and not any(part.any() for part in parts):
            return parts[0]
        both = merge(np.broadcast_arrays(*parts), axis=0)
        return np.where(condition.lower >= 1, parts[0], np.where(condition.upper <= 0, parts[1], both))

    return _each(branches, pick)


def flags_after(binding: Binding, operands: Sequence[Known], rules: FaultRules, shifted: bool) -> Flags:
    """For a step that computes. Raises if an infinity or a NaN may be a fault there."""
    never = np.zeros((1,) * binding.var.rank, bool)
    if not (binding.primitive.may_fault and any(x.special for x in operands)):
        return never, never, never
    if binding.var not in rules.masking and any(x.minus.any() or x.plus.any() for x in operands):
        raise Unsupported("an infinity may be used as a number")
    minus, plus, nan = (np.asarray(never | flag) for flag in FLAGS[binding.op](*operands))
    if nan.any() and binding.var not in rules.guarded:
        raise Unsupported("a NaN may arise that the graph does not replace")
    return (minus, never if shifted else plus, nan) if is_float(binding.var.dtype) else (never, never, never)


def _added(a: Known, b: Known) -> tuple[Any, ...]:
    return a.minus | b.minus, a.plus | b.plus, a.nan | b.nan | a.minus & b.plus | a.plus & b.minus


def _exp(x: Known) -> tuple[Any, ...]:
    if x.plus.any():
        raise Unsupported("an infinity may be used as a number")
    return False, False, x.nan


def _power(a: Known, b: Known) -> tuple[Any, ...]:
    """Some powers of a NaN are 1, which the range need not hold."""
    raise Unsupported("a NaN may arise that the graph does not replace")


def _row_maximum(x: Known) -> tuple[Any, ...]:
    return x.minus.all(-1, keepdims=True), x.plus.any(-1, keepdims=True), x.nan.any(-1, keepdims=True)


def _only_nan(*operands: Known) -> tuple[Any, ...]:
    return False, False, reduce(np.logical_or, (x.nan for x in operands))


FLAGS: dict[str, Callable[..., tuple[Any, ...]]] = {
    "cast": lambda x: (x.minus, x.plus, x.nan),
    "exp": _exp,
    "add": _added,
    "sub": lambda a, b: _added(a, replace(b, minus=b.plus, plus=b.minus)),
    "pow": _power,
    "max": lambda a, b: (a.minus & b.minus, a.plus | b.plus, a.nan | b.nan),
    "min": lambda a, b: (a.minus | b.minus, a.plus & b.plus, a.nan | b.nan),
    **dict.fromkeys(("neg", "abs", "floor", "mul", "div", "fma", "less", "equal"), _only_nan),
    **dict.fromkeys(("sqrt", "log", "erf", "tanh", "sigmoid", "sin", "cos"), _only_nan),
    **dict.fromkeys(("matmul", "sum", "cumsum", "argmax"), lambda *xs: (False, False, any(x.nan.any() for x in xs))),
    "reduce_max": _row_maximum,
}
"""Where a result may be −∞, +∞ or NaN, for the steps that may fault. Only those that may read a mask meet one."""
