"""Building a program once, and getting it for other sizes without building it again.

While a function is recorded, the sizes that it is given are `Followed`: they act as the integers that they hold, but
all that is done with them is written down. Arithmetic on one is a step, and gives another. Any other use lets the code
learn something, so what it learns becomes a condition: a comparison's answer, or else the whole value.

A replay takes the steps again from other sizes. If every condition holds, the function would have taken the same path,
so the replay's result is the one that it would have built. If one fails, there is no result. So code need not know of
this module to be recorded rightly: `follow` and `decide` only make its conditions weaker. It must be deterministic,
and must not test a size with `type` or `is`.
"""

import operator
from collections.abc import Callable, Collection, Hashable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, fields, is_dataclass
from typing import Any, Generic, TypeVar

import numpy as np

from nnbounds.ir.primitives import Var

T = TypeVar("T")
_Step = tuple[int, Callable[..., Any], Callable[[list[Any]], tuple[Any, ...]]]
"""The slot of the result, the function, and what fetches its arguments."""

_BLANK = "\ue000\0"
"""A size's text, so that wording an error that is never raised is no condition. No result may hold it."""
_COMPARED_BY_VALUE = (int, bool, str, bytes, type(None))
_SHORT = 16


class _NotRecorded(Exception):
    """A condition fails, or the function has done something that a replay could not repeat."""


@dataclass(frozen=True, eq=False)
class Recording(Generic[T]):
    _constants: Sequence[Any]
    _steps: Sequence[_Step]
    _last: int

    def replayed(self, sizes: Sequence[int]) -> T | None:
        """The result for these sizes, with variables of its own. None if the function must be called for them."""
        values: list[Any] = [*sizes, *self._constants[len(sizes) :]]
        try:
            for slot, function, arguments in self._steps:
                values[slot] = function(*arguments(values))
        except Exception:  # if it is an error for these sizes, the call will raise it in its own words
            return None
        result: T = values[self._last]
        return result


def record(function: Callable[[Sequence[int]], T], sizes: Sequence[int]) -> tuple[T, Recording[T]] | None:
    """`function(sizes)`, which is made of containers and dataclasses. None if that fails, or cannot be recorded."""
    tape = _Tape(sizes)
    token = _RECORDING.set(tape)
    try:
        last = tape.slot(function([Followed(tape, slot) for slot in range(len(sizes))]))  # type: ignore[misc]
    except Exception:
        return None
    finally:
        _RECORDING.reset(token)
    constants = [None if slot in tape.live else value for slot, value in enumerate(tape.values)]
    return None if tape.spoilt else (tape.values[last], Recording(constants, tape.steps, last))


def follow(function: Callable[..., T], *arguments: Any) -> T:
    """`function(*arguments)`, which must depend on nothing else. A replay calls it again, whatever it gives."""
    tape = _RECORDING.get()
    return function(*arguments) if tape is None else tape.follow(function, *arguments)


def decide(function: Callable[..., T], *arguments: Any) -> T:
    """The same, where a replay needs the same answer."""
    tape = _RECORDING.get()
    return function(*arguments) if tape is None else _plain(tape.follow(function, *arguments))


def entries(values: np.ndarray) -> tuple[Any, ...]:
    """As Python's own numbers, in row-major order."""
    return tuple(follow(np.ndarray.item, values, at) for at in range(values.size))


class _Tape:
    """Each value has a slot. A live one is computed again by a replay, and the others are constants."""

    def __init__(self, sizes: Sequence[int]) -> None:
        self.values: list[Any] = list(sizes)
        self.live = set(range(len(sizes)))
        self.steps: list[_Step] = []
        self.spoilt = False
        self._slots: dict[Hashable, int] = {}
        """By what a value is, or is computed from, so that the layers of a model share their steps."""
        self._seen: dict[int, tuple[int, object]] = {}
        """By identity, for what does not change. The object is kept, so that no other gets its address."""

    def follow(self, function: Callable[..., Any], *arguments: Any) -> Any:
        slots = tuple(map(self.slot, arguments))
        if self.live.isdisjoint(slots):
            return function(*arguments)
        return Followed(self, self._step(function, slots))

    def settle(self, slot: int) -> Any:
        """The value, which a replay must now meet again."""
        value = self.values[slot]
        if (_require_same, slot) not in self._slots:
            self._slots[_require_same, slot] = self._step(_require_same, (slot, self._new(value)))
        return value

    def slot(self, x: Any) -> int:
        kind: Any = type(x)
        if kind is Followed:
            self._require(x._tape is self)
            return int(x._slot)
        if kind in _COMPARED_BY_VALUE:
            self._require(kind is not str or _BLANK not in x)
            return self._constant((kind, x), x)
        if kind is dict:
            return self._made(dict(x), _dictionary, (tuple(x), *x.values()))
        if kind is list:
            return self._made(list(x), _list, x)
        if kind is tuple:
            return self._made(x, _tuple, x)
        if id(x) not in self._seen:
            self._seen[id(x)] = self._object(x), x
        return self._seen[id(x)][0]

    def _object(self, x: Any) -> int:
        if isinstance(x, Var):
            return self._appended(Var, (self.slot(x.dtype), self.slot(x.shape)))
        if is_dataclass(x) and not isinstance(x, type):
            return self._made(x, type(x), [getattr(x, field.name) for field in fields(x)])
        self._require(not x.dtype.hasobject if isinstance(x, np.ndarray) else not isinstance(x, Collection))
        if isinstance(x, np.ndarray) and x.size <= _SHORT:
            return self._constant((x.dtype, x.shape, x.tobytes()), x)
        return self._new(x)

    def _made(self, x: object, make: Callable[..., Any], parts: Sequence[Any]) -> int:
        slots = tuple(map(self.slot, parts))
        return self._constant((make, slots), x) if self.live.isdisjoint(slots) else self._step(make, slots)

    def _constant(self, key: Hashable, value: Any) -> int:
        if key not in self._slots:
            self._slots[key] = self._new(value)
        return self._slots[key]

    def _step(self, function: Callable[..., Any], slots: tuple[int, ...]) -> int:
        if (key := (function, slots)) not in self._slots:
            self._slots[key] = self._appended(function, slots)
        return self._slots[key]

    def _appended(self, function: Callable[..., Any], slots: tuple[int, ...]) -> int:
        arguments = operator.itemgetter(*slots) if len(slots) > 1 else lambda values: (values[slots[0]],)
        token = _RECORDING.set(None)  # as in a replay
        try:
            slot = self._new(function(*arguments(self.values)))
        except BaseException:  # whoever catches it has learnt something of the sizes
            self.spoilt = True
            raise
        finally:
            _RECORDING.reset(token)
        self.live.add(slot)
        self.steps.append((slot, function, arguments))
        return slot

    def _new(self, value: Any) -> int:
        self.values.append(value)
        return len(self.values) - 1

    def _require(self, condition: bool) -> None:
        if not condition:
            self.spoilt = True
            raise _NotRecorded


_RECORDING: ContextVar[_Tape | None] = ContextVar("recording", default=None)


def _tuple(*parts: Any) -> tuple[Any, ...]:
    return parts


def _list(*parts: Any) -> list[Any]:
    return list(parts)


def _dictionary(keys: tuple[Any, ...], *values: Any) -> dict[Any, Any]:
    return dict(zip(keys, values, strict=True))


def _require_same(value: Any, expected: Any) -> None:
    if isinstance(expected, np.ndarray):
        value, expected = ((x.dtype, x.shape, x.tobytes()) for x in (value, expected))
    if type(value) is not type(expected) or value != expected:
        raise _NotRecorded


class Followed:
    """Stands for a value that depends on the sizes: an integer, an array, or whatever `follow` gave."""

    __slots__ = ("_slot", "_tape")

    def __init__(self, tape: _Tape, slot: int) -> None:
        self._tape, self._slot = tape, slot

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """So that `isinstance` answers as it would for the value. A step's type does not depend on the sizes."""
        return type(self._tape.values[self._slot])

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):  # such as NumPy's ways round `__array__`
            raise AttributeError(name)
        if name == "shape":
            return tuple(follow(np.size, self, axis) for axis in range(self.ndim))
        if name == "size":
            return follow(getattr, self, name)
        return decide(getattr, self, name) if name in ("dtype", "ndim") else getattr(_plain(self), name)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(_plain(self), dtype, copy=copy or None)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **keywords: Any) -> Any:
        return getattr(ufunc, method)(*map(_plain, operands), **keywords)

    def __bool__(self) -> bool:
        return decide(bool, self)

    def __repr__(self) -> str:
        return _BLANK if _RECORDING.get() is self._tape else repr(_plain(self))

    def __format__(self, spec: str) -> str:
        return repr(self)


def _plain(x: Any) -> Any:
    if type(x) is not Followed:
        return x
    if _RECORDING.get() is not x._tape:
        raise _NotRecorded("a size is used outside its recording")
    value = x._tape.settle(x._slot)
    if isinstance(value, np.ndarray):  # a change to it would be no step
        value = value.view()
        value.flags.writeable = False
    return value


def _method(function: Callable[..., Any], on_integers: Callable[..., Any] | None, swapped: bool = False) -> Any:
    def method(*operands: Any) -> Any:
        operands = operands[::-1] if swapped else operands
        if on_integers and all(x.__class__ is int for x in operands) and _RECORDING.get():
            return on_integers(function, *operands)
        return function(*map(_plain, operands))

    return method


def _give_operators() -> None:
    for name in ("eq", "ne", "lt", "le", "gt", "ge"):
        setattr(Followed, f"__{name}__", _method(getattr(operator, name), decide))
    for name in ("neg", "abs", "invert", "index", "getitem"):
        setattr(Followed, f"__{name}__", _method(getattr(operator, name), follow if name in ("neg", "abs") else None))
    for function in (int, float, hash, len, iter):
        setattr(Followed, f"__{function.__name__}__", _method(function, None))
    for name in ("add", "sub", "mul", "floordiv", "mod", "truediv", "pow", "lshift", "rshift", "and", "or", "xor"):
        function, on_integers = getattr(operator, f"__{name}__"), None if name in ("truediv", "pow") else follow
        setattr(Followed, f"__{name}__", _method(function, on_integers))
        setattr(Followed, f"__r{name}__", _method(function, on_integers, swapped=True))


_give_operators()
