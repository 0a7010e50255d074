"""The result of checking a certificate."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from nnbounds.certificate.claims import Status
from nnbounds.presentable import Presentable
from nnbounds.proof.common.findings import Finding


@dataclass(frozen=True)
class CheckResult(Presentable):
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
    problems: tuple[Finding, ...] = field(default=(), repr=False)
    """The claims that were rejected or left unknown."""
    proved: tuple[str, ...] = field(default=(), repr=False)
    recomputed: tuple[str, ...] = field(default=(), repr=False)
    trusted: tuple[str, ...] = field(default=(), repr=False)

    def __bool__(self) -> bool:
        return self.status == "proved"

    @property
    def conclusion(self) -> str:
        return self._presentation().headline

    def rows(self) -> list[tuple[str, str]]:
        """Who checked what, with labels."""
        return list(self._presentation().rows)

    def to_json(self) -> dict[str, Any]:
        data = {key: list(value) if isinstance(value, tuple) else value for key, value in vars(self).items()}
        problems = [
            {"index": x.index, "outcome": x.outcome, "claim": x.claim, "reason": x.reason} for x in self.problems
        ]
        return data | {"problems": problems}
