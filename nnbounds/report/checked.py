"""What `check` established and `export` wrote, in words."""

from collections.abc import Iterator, Mapping
from typing import Any

from nnbounds.certificate.claims import Status
from nnbounds.proof.result import CheckResult
from nnbounds.report.summary import Row, Summary, under
from nnbounds.wording import counted

_CONFIRMED = {"proved": "Accepted", "refuted": "Refutation confirmed", "unknown": "Still undecided"}
_UNCONFIRMED = {"refuted": "Rejected", "unknown": "Unknown"}
_CLAIM_LABELS = {"proved": "Claim", "refuted": "Refutation", "unknown": "Undecided"}


def check_summary(result: CheckResult, verbose: bool = False) -> Summary:
    """A certificate that is confirmed has the colour of its own status, since a true refutation is bad news."""
    rows = [*result.claimed, *_checked(result, verbose)]
    status: Status = result.certificate_status if result else result.status
    if result:
        verdict, headline = _CONFIRMED[status], result.claim or f"its status is {status}"
    else:
        verdict, headline = _UNCONFIRMED[status], "; ".join(filter(None, (result.caveat, result.reason)))
        rows[:0] = [(_CLAIM_LABELS[result.certificate_status], result.claim)] if result.claim else []
    return Summary(status, verdict, headline, rows, separator=": ")


def _checked(result: CheckResult, verbose: bool) -> Iterator[Row]:
    has_basis = (result.confirmed or result.nodes) and result.status != "refuted"
    if result.checkers:
        hint = ". --verbose lists the axioms and what is trusted" if has_basis and not verbose else ""
        yield "Confirmed", f"{result.confirmed:,} of {result.total:,}, with {' and '.join(result.checkers)}{hint}"
    if has_basis and verbose:
        yield from under("Proved", result.proved)
        yield from under("Recomputed", result.recomputed)
        yield from under("Trusted", result.trusted)


def export_notes(index: Mapping[str, Any], index_path: str) -> Iterator[str]:
    files = counted(len(index["obligations"]), "file")
    scope = f"{index['exported']:,} of {counted(index['total'], 'input')}" if "total" in index else "the region"
    yield f"Wrote {files} for {scope}, unchecked. {index_path} lists them."
    if caveat := index.get("caveat"):
        yield f"Note that {caveat}."
    for claim, reason in index["left_out"].items():
        yield f"They do NOT prove {claim}: {reason}."
