"""A certificate's file: strict JSON that meets the schema of its kind, and the arithmetic that every kind stores."""

import gc
import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

import numpy as np

from nnbounds.certificate.claims import Claims
from nnbounds.certificate.kernels import StoredKernels
from nnbounds.environment import standard_environment
from nnbounds.errors import CertificateError
from nnbounds.files import StrPath, read_bytes, replacing
from nnbounds.presentable import Presentable
from nnbounds.records import Key, Record, Stored, from_json
from nnbounds.semantics.formats import Arithmetic
from nnbounds.semantics.kernels import PINNED, Kernels
from nnbounds.semantics.profiles import Profile
from nnbounds.strict_json import dumps, loads

KIND = "nnbounds-certificate"
VERSION = 1
_LONGEST_MESSAGE = 300
_PINNED_RULES: dict[str, Any] = {
    "rounding": "to nearest, ties to even, at every node; subnormals kept; no saturation",
    "dot_products": "fused multiply-adds from +0 in index order, in the accumulator format",
    "sums": "from +0 in row-major order, in the accumulator format",
    "functions": "correctly rounded",
}

_FormatName = Literal["float64", "float32", "float16", "bfloat16"]
_Rule = Annotated[str | None, Key.OMITTED_IF_NONE]


class Document(Record, Presentable):
    """A certificate of any kind. A kind is a dataclass that inherits this, and its fields are its JSON."""

    _about: ClassVar[str]
    """Completes "a certificate for"."""
    _own_key: ClassVar[str | None]
    """The key that only this kind has. None for the kind that a file is if it has no such key."""
    _long_keys: ClassVar[tuple[str, ...]] = ()
    """They are written last, so that the top of the file is its summary."""

    @property
    def claims(self) -> Claims:
        return Claims.stored_in(self)

    def to_json(self, folder: Path | None = None) -> dict[str, Any]:
        """Paths are relative to `folder`, if one is given."""
        data = super().to_json(folder)
        last = {key: data.pop(key) for key in self._long_keys}
        return {"kind": KIND, "version": VERSION, **data, **last}

    @standard_environment()
    def save(self, path: StrPath) -> None:
        """Write the file whole, or leave what was there."""
        with _without_garbage_collection():
            content = dumps(self.to_json(Path(path).parent)).encode()
        with replacing(path) as stream:
            stream.write(content)

    @classmethod
    @standard_environment()
    def load(cls, path: StrPath) -> Self:
        """Read a certificate. This checks its form, not its claims."""
        with _without_garbage_collection():
            data = _content(path)
            kinds = {kind._own_key: kind for kind in Document.__subclasses__()}
            kind = next((kinds[key] for key in data if key in kinds), kinds[None])
            if not issubclass(kind, cls):
                raise CertificateError(f"{path} is a certificate for {kind._about}, not for {cls._about}")
            try:
                with np.errstate(over="raise", invalid="raise"):  # a value that its array's type cannot hold
                    return from_json(data, kind, Path(path).parent)
            except (ValueError, RecursionError) as error:
                raise CertificateError(f"{path} is not a valid certificate: {_shortened(str(error))}") from None


def _content(path: StrPath) -> dict[str, Any]:
    """The JSON, but for its kind and version."""
    content = read_bytes(Path(path), CertificateError, largest=math.inf)
    try:
        data = loads(content)
    except (ValueError, RecursionError) as error:
        raise CertificateError(f"{path} is truncated, or is not strict JSON: {error}") from None
    if not isinstance(data, dict) or data.pop("kind", None) != KIND:
        raise CertificateError(f"{path} is not an nnbounds certificate")
    version = data.pop("version", None)
    if isinstance(version, int) and version > VERSION:
        raise CertificateError(
            f"{path} has format version {version}, and this nnbounds reads up to {VERSION}: upgrade it"
        )
    if version != VERSION or version is True:
        raise CertificateError(f"{path} is not a valid certificate: its version must be {VERSION}")
    return data


def _shortened(message: str) -> str:
    """A long value from the file is cut. The place stands at the end."""
    half = _LONGEST_MESSAGE // 2
    return message if len(message) <= _LONGEST_MESSAGE else f"{message[:half]} ... {message[-half:]}"


@contextmanager
def _without_garbage_collection() -> Iterator[None]:
    """JSON has no cycles, and looking for them among its many new objects takes time."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


@dataclass(frozen=True)
class _Assumptions:
    format: _FormatName | None
    accumulate: _FormatName | None
    keep_float32: str | None
    constants: Literal["cast", "clamp"]
    rounding: _Rule = None
    dot_products: _Rule = None
    sums: _Rule = None
    functions: _Rule = None
    family: Annotated[
        Profile | None, Stored(dict[str, Any], Profile.to_json, Profile.from_json), Key.OMITTED_IF_NONE
    ] = None
    kernels: Annotated[StoredKernels | None, Key.OMITTED_IF_NONE] = None
    recorded: Annotated[bool | None, Key.OMITTED_IF_NONE] = None
    or_wider: Annotated[bool | None, Key.OMITTED_IF_NONE] = None

    @staticmethod
    def of(
        arithmetic: Arithmetic, family: Profile | None, kernels: Kernels = PINNED, recorded: bool = False
    ) -> "_Assumptions":
        format: Any = arithmetic.format and arithmetic.format.name
        accumulate: Any = arithmetic.accumulate and arithmetic.accumulate.name
        side = {"family": family} if family else _PINNED_RULES
        if kernels != PINNED:
            side = {"family": family, "kernels": StoredKernels.of(kernels)}
        if recorded:
            side = {"family": family, "recorded": True}
        named = format, accumulate, arithmetic.keep_float32, arithmetic.constants
        return _Assumptions(*named, or_wider=arithmetic.or_wider or None, **side)

    def restored(self) -> dict[str, Any]:
        if self.recorded is not None:
            if self != _Assumptions.of(Arithmetic(), None, recorded=True):
                raise ValueError("recorded outputs have no formats, rules, family or kernels")
            return {"arithmetic": Arithmetic(), "family": None, "recorded": True}
        if self.family and self.kernels:
            raise ValueError("it has both a family and kernels")
        other = self.family or self.kernels
        for name, pinned in _PINNED_RULES.items():
            if other and getattr(self, name) is not None:
                raise ValueError(f"it has both {'a family' if self.family else 'kernels'} and a pinned rule for {name}")
            if not other and getattr(self, name) != pinned:
                raise ValueError(f"without a family, {name} must be {pinned!r}")
        if other and other.name == PINNED.name:
            raise ValueError(f"its arithmetic is not that of the profile {PINNED.name!r}")
        if self.or_wider is not None and not (self.or_wider and self.accumulate):
            raise ValueError("or_wider must be true and go with an accumulator, or be left out")
        accumulate = f"{self.accumulate}+" if self.or_wider else self.accumulate
        arithmetic = Arithmetic.named(self.format, accumulate, self.keep_float32, self.constants)
        kernels = {"kernels": Kernels(**vars(self.kernels))} if self.kernels else {}
        return {"arithmetic": arithmetic, "family": self.family, **kernels}


ASSUMED = Stored(_Assumptions, _Assumptions.of, _Assumptions.restored, key="arithmetic")
"""Marks a certificate's `arithmetic`, `family`, `kernels` and `recorded`."""
