"""What `check` established and `export` wrote, in words."""

from collections.abc import Mapping
from typing import Any

from nnbounds.proof.result import CheckResult
from nnbounds.report.summary import Row, Summary, under
from nnbounds.wording import counted

_VERDICTS = {"proved": "Accepted", "refuted": "Rejected", "unknown": "Unknown"}


def check_summary(result: CheckResult) -> Summary:
    rows: list[Row] = [("Certificate says", result.certificate_status)]
    if result.checkers:
        rows.append(("Confirmed", f"{result.confirmed:,} of {result.total:,}, with {' and '.join(result.checkers)}"))
    if result.confirmed and result.status != "refuted":
        rows += under("Proved", result.proved)
        rows += under("Recomputed", result.recomputed)
        rows += under("Trusted", result.trusted)
    headline = result.reason or "every claim is confirmed"
    return Summary(result.status, _VERDICTS[result.status], headline, rows, separator=": ")


def export_note(index: Mapping[str, Any], index_path: str) -> str:
    files = counted(len(index["obligations"]), "file")
    scope = f"{index['exported']:,} of {counted(index['total'], 'input')}" if "total" in index else "the region"
    return f"Wrote {files} for {scope}, unchecked. {index_path} lists them."
