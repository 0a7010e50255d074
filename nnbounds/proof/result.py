"""The result of checking a certificate."""

from dataclasses import dataclass, field
from typing import Annotated, Any

from nnbounds.certificate.claims import Status
from nnbounds.presentable import Presentable
from nnbounds.proof.common.findings import Finding
from nnbounds.records import Key, Record, Stored


def _problem(finding: Finding) -> dict[str, Any]:
    return {key: getattr(finding, key) for key in ("index", "outcome", "claim", "reason")}


@dataclass(frozen=True)
class CheckResult(Record, Presentable):
    """True if the certificate is accepted."""

    status: Status
    """`proved` if every claim is established, `refuted` if one is false, and else `unknown`."""
    reason: str | None
    """Why the status is not `proved`."""
    certificate_status: Status
    """What the certificate says of the model. A true refutation is accepted like a true proof."""
    checkers: tuple[str, ...]
    confirmed: int
    """How many inputs have all their claims established."""
    total: int
    problems: Annotated[tuple[Finding, ...], Stored(dict, _problem).each()] = field(default=(), repr=False)
    """The claims that were rejected or left unknown."""
    proved: tuple[str, ...] = field(default=(), repr=False)
    recomputed: tuple[str, ...] = field(default=(), repr=False)
    trusted: tuple[str, ...] = field(default=(), repr=False)
    claim: str | None = field(default=None, repr=False)
    """What the certificate mainly claims, in words. None if time ran out before it was read."""
    claimed: Annotated[tuple[tuple[str, str], ...], Stored(dict, dict)] = field(default=(), repr=False)
    """The rest of those words, with labels: the model, the inputs, the arithmetic, the bound, what is left out."""
    caveat: str | None = field(default=None, repr=False)
    """What a reader might take to have been checked, and was not."""
    nodes: Annotated[tuple[str, ...] | None, Key.OMITTED_IF_NONE] = field(default=None, repr=False)
    """If some nodes were chosen and every step of theirs is proved, their names. The status is still `unknown`."""

    def __bool__(self) -> bool:
        return self.status == "proved"

    @property
    def conclusion(self) -> str:
        return self._presentation().headline

    def rows(self) -> list[tuple[str, str]]:
        """Who checked what, with labels."""
        return list(self._presentation().rows)
