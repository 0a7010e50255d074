"""Dataclasses as JSON, by their annotations. A field is a required key of the same name, unless it is marked.

msgspec checks types and ranges. It passes over a dataclass's unknown keys, and knows no marks, so JSON is first held
to a strict copy of the classes, and only then made into them.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import MISSING, dataclass, fields, is_dataclass
from enum import Enum
from functools import cache
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, ClassVar, Union, get_args, get_origin, get_type_hints

import msgspec

from nnbounds.environment import standard_environment
from nnbounds.errors import UsageError
from nnbounds.files import anchored

Count = Annotated[int, msgspec.Meta(ge=0)]
Positive = Annotated[int, msgspec.Meta(ge=1)]
Magnitude = Annotated[float, msgspec.Meta(ge=0)]
Sha256 = Annotated[str, msgspec.Meta(pattern="^[0-9a-f]{64}$")]


class Key(Enum):
    """Marks, as in `Annotated[int | None, Key.OMITTED_IF_NONE]`, for a key that a file may lack."""

    OMITTED_IF_NONE = "It is never null."
    OPTIONAL = "It is always written. Where it is missing, the field has its default."


@dataclass(frozen=True)
class Stored:
    """Marks a field whose JSON is that of another type. Fields that share a `key` are stored together under it:
    `write` then takes them by name, and `read` gives them back in a dict."""

    type: Any
    write: Callable[..., Any]
    read: Callable[[Any], Any] = lambda stored: stored
    key: str | None = None

    def each(self) -> Stored:
        """For a tuple of such values."""
        return Stored(
            tuple[self.type, ...],  # type: ignore[name-defined]
            lambda values: [self.write(one) for one in values],
            lambda stored: tuple(self.read(one) for one in stored),
        )

    def by_name(self) -> Stored:
        """For a mapping from names to such values."""
        return Stored(
            Mapping[str, self.type],  # type: ignore[name-defined]
            lambda values: {name: self.write(one) for name, one in values.items()},
            lambda stored: {name: self.read(one) for name, one in stored.items()},
        )


class Record:
    """A dataclass that gives its own JSON. The dataclasses inside it need not inherit this."""

    _derived: ClassVar[tuple[str, ...]] = ()
    """Attributes that are written beside the fields. A file must agree with them."""

    @standard_environment()
    def to_json(self, folder: Path | None = None) -> dict[str, Any]:
        """Paths are relative to `folder`, if one is given."""
        return _fields_written(self, folder) | {name: to_json(getattr(self, name)) for name in self._derived}

    def _require_consistent(self) -> None:
        """Raise a ValueError if fields that were read contradict each other."""


def to_json(value: Any, folder: Path | None = None) -> Any:
    """As dicts, lists, strings and numbers."""
    if isinstance(value, Record):
        return value.to_json(folder)
    if hasattr(value, "to_json"):
        return value.to_json()
    if is_dataclass(value):
        return _fields_written(value, folder)
    if isinstance(value, Mapping):
        return {name: to_json(one, folder) for name, one in value.items()}
    if isinstance(value, Path):
        return Path(os.path.relpath(anchored(value), os.path.realpath(folder))).as_posix() if folder else str(value)
    if isinstance(value, tuple | list):
        if not (value and _is_flat(value[0].__class__)):
            return [to_json(one, folder) for one in value]
        value = list(value)
    return msgspec.to_builtins(value, enc_hook=_builtin)


def from_json(data: Any, cls: Any, folder: Path = Path()) -> Any:
    """The inverse of `to_json`. A ValueError says what is wrong, and where."""
    try:
        checked = msgspec.convert(data, _strict(cls))
    except msgspec.ValidationError as error:
        raise ValueError(str(error)) from None
    return _built(checked, cls, folder, "$")


@dataclass(frozen=True)
class _Entry:
    """One key of a dataclass's JSON."""

    fields: list[str]
    type: Any
    stored: Stored | None
    presence: Key | None


@cache
def _entries(cls: type) -> dict[str, _Entry]:
    hints = get_type_hints(cls, include_extras=True)
    entries: dict[str, _Entry] = {}
    for field in fields(cls):
        hint = hints[field.name]
        marks = {type(mark): mark for mark in getattr(hint, "__metadata__", ())}
        stored, presence = marks.get(Stored), marks.get(Key)
        if stored:
            hint = stored.type
        elif presence is Key.OMITTED_IF_NONE:
            (hint,) = set(get_args(hint.__origin__)) - {NoneType}
        key = stored.key if stored and stored.key else field.name
        entries.setdefault(key, _Entry([], hint, stored, presence)).fields.append(field.name)
    return entries


def _parts(hint: Any) -> Iterator[Any]:
    """The types that an annotation is made of."""
    yield get_origin(hint) or hint
    for inner in get_args(hint):
        yield from _parts(inner)


@cache
def _is_flat(cls: type) -> bool:
    """Whether this is a dataclass that msgspec converts unaided, as a long list of them needs to be quick."""
    if not is_dataclass(cls) or hasattr(cls, "to_json"):
        return False
    return not any(
        entry.stored
        or entry.presence is Key.OMITTED_IF_NONE
        or any(is_dataclass(part) or part in (tuple, Path) for part in _parts(entry.type))
        for entry in _entries(cls).values()
    )


def _builtin(value: Any) -> Any:
    """For NumPy's scalars, and mappings that are not dicts."""
    return dict(value) if isinstance(value, Mapping) else value.item()


def _fields_written(record: Any, folder: Path | None) -> dict[str, Any]:
    data = {}
    for key, entry in _entries(record.__class__).items():
        if entry.stored and entry.stored.key:
            value = entry.stored.write(**{name: getattr(record, name) for name in entry.fields})
        elif (value := getattr(record, key)) is not None and entry.stored:
            value = entry.stored.write(value)
        if value is not None or entry.presence is not Key.OMITTED_IF_NONE:
            data[key] = to_json(value, folder)
    return data


@cache
def _strict(hint: Any) -> Any:
    """The type of the JSON, with a Struct that refuses unknown keys in place of each dataclass."""
    origin, inner = get_origin(hint), get_args(hint)
    if hint is Path:
        return str
    if hint is int or (origin is Annotated and inner[0] is int):
        return hint | _whole_float(inner[1:])
    if origin is Annotated:
        return Annotated[(_strict(inner[0]), *inner[1:])]
    if origin in (Union, UnionType):
        return Union[tuple(map(_strict, inner))]  # noqa: UP007
    if origin in (tuple, list, Mapping):
        return origin[tuple(map(_strict, inner))]
    if not (isinstance(hint, type) and is_dataclass(hint)):
        return hint
    keys: list[Any] = [(name, Any) for name in getattr(hint, "_derived", ())]
    for key, entry in _entries(hint).items():
        keys.append((key, _strict(entry.type), _default(hint, key) if entry.presence else msgspec.NODEFAULT))
    return msgspec.defstruct(hint.__name__, keys, kw_only=True, forbid_unknown_fields=True)


def _whole_float(marks: tuple[Any, ...]) -> Any:
    """JSON has one kind of number, so other programs may write 2.0 for 2. Above 2^53 that would not be exact."""
    capped = any(isinstance(mark, msgspec.Meta) and (mark.le, mark.lt) != (None, None) for mark in marks)
    return Annotated[(float, *marks, msgspec.Meta(multiple_of=1, le=None if capped else 2**53))]


def _default(cls: type, name: str) -> Any:
    field = next(field for field in fields(cls) if field.name == name)
    if field.default_factory is not MISSING:
        return field.default_factory()
    return None if field.default is MISSING else field.default


def _built(checked: Any, hint: Any, folder: Path, where: str) -> Any:
    """A value of the type `hint`, from one of its strict type."""
    classes = [part for part in _parts(hint) if isinstance(part, type) and is_dataclass(part)]
    if checked is None or is_dataclass(checked):  # a default
        return checked
    if all(map(_is_flat, classes)):
        return msgspec.convert(
            checked,
            hint,
            strict=False,
            from_attributes=True,
            dec_hook=lambda _, path: Path(os.path.normpath(Path(os.path.realpath(folder), path))),
        )
    (cls,) = classes
    if isinstance(checked, tuple):
        return tuple(_built(one, cls, folder, f"{where}[{at}]") for at, one in enumerate(checked))
    if isinstance(checked, dict):
        return {name: _built(one, cls, folder, f"{where}[{name!r}]") for name, one in checked.items()}
    return _record_built(checked, cls, folder, where)


def _record_built(checked: msgspec.Struct, cls: type, folder: Path, where: str) -> Any:
    values: dict[str, Any] = {}
    for key, entry in _entries(cls).items():
        value = _built(getattr(checked, key), entry.type, folder, f"{where}.{key}")
        if entry.stored and value is not None:
            with _located(f"{where}.{key}"):
                value = entry.stored.read(value)
        values |= value if entry.stored and entry.stored.key else {key: value}
    with _located(where):
        record = cls(**values)
        if isinstance(record, Record):
            record._require_consistent()
            for name in record._derived:
                if getattr(checked, name) != (own := to_json(getattr(record, name))):
                    raise ValueError(f"its {name} must be {own!r}, not {getattr(checked, name)!r}")
    return record


@contextmanager
def _located(where: str) -> Iterator[None]:
    """Gives the place as msgspec does."""
    try:
        yield
    except (UsageError, ValueError, TypeError, ArithmeticError) as error:
        raise ValueError(f"{error} - at `{where}`") from None
