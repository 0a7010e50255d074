"""How a result prints, without importing the text for people, which lives above every result in report/."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import ClassVar, Protocol

from nnbounds.environment import standard_environment


class Presentation(Protocol):
    @property
    def headline(self) -> str: ...

    @property
    def rows(self) -> Sequence[tuple[str, str]]: ...

    def as_text(self) -> str: ...

    def as_html(self) -> str: ...


class Presentable:
    """A result that prints as the command shows it, and shows as a table in a notebook."""

    _presentation: ClassVar[Callable[[Presentable], Presentation]]
    """The top of the package connects this to report/, as it is imported."""

    @standard_environment()
    def __str__(self) -> str:
        return self._presentation().as_text()

    @standard_environment()
    def _repr_html_(self) -> str:
        return self._presentation().as_html()
