"""What `fix` changed, in words."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from typing import TYPE_CHECKING

from nnbounds.wording import counted, printable

if TYPE_CHECKING:
    from nnbounds.analysis.fix.result import FixResult, Share

_SHOWN = 5
_REASONS = {
    "range": "whose values do not fit",
    "fault": "to prevent a fault",
    "error": "to meet the tolerance",
    "structure": "left as stored, to compute indices or masks",
    "unsupported": "left as stored, for want of the format at this opset",
    "unused": "left as stored, in branches that no input takes",
}


def verdict(result: FixResult) -> tuple[str, str]:
    if result:
        return "FIXED", printable(f"wrote {result.output}")
    return "NOT FIXED", printable(f"nothing was written: {result.reason}")


def as_text(result: FixResult) -> str:
    lines = [f"{label:<13}{printable(value)}" for label, value in rows(result)]
    return "\n".join(["  ".join(verdict(result)), "", *lines, "", str(result.certificate)])


def rows(result: FixResult) -> Iterator[tuple[str, str]]:
    conversion = result.conversion
    if not result or conversion is None:
        yield "Search", f"{counted(result.trials, 'trial')}; below is the {'last one' if conversion else 'original'}"
        return
    shares = (
        (conversion.nodes, "nodes that have floats"),
        (conversion.weights, "weights"),
        (conversion.multiply_adds, "multiply-adds"),
        (conversion.weight_multiply_adds, "multiply-adds with weight matrices"),
    )
    for place, (share, noun) in enumerate(entry for entry in shares if entry[0].total):
        yield "" if place else f"In {result.format}", f"{_percent(share)} of {share.total:,} {noun}"
    label = "Kept"
    for reason, words in _REASONS.items():
        if nodes := [entry for entry in conversion.kept if entry.reason == reason]:
            kinds = Counter(entry.op_type for entry in nodes).most_common()
            listed = [x.node for x in nodes] if len(nodes) <= _SHOWN else [f"{n} {op_type}" for op_type, n in kinds]
            yield label, f"{counted(len(nodes), 'node')} {words}: {', '.join(listed)}"
            label = ""
    if label:
        yield label, "no node"
    for place, constant in enumerate(conversion.constants[:_SHOWN]):
        yield "" if place else "Constants", f"{constant.old:.6g} is now {constant.new:.6g} in {constant.tensor}"
    if len(conversion.constants) > _SHOWN:
        yield "", f"and {len(conversion.constants) - _SHOWN} more, in the JSON"
    yield "Search", counted(result.trials, "trial")
    if result.max_error is None and result.certificate.max_error is not None:
        yield "Note", "the error below leaves out the rounding of weights: a tolerance gives one that covers it"
    if result.format == "bfloat16":
        yield "Note", "onnxruntime's CPU provider lacks most bfloat16 kernels, so the file needs another runtime"


def _percent(share: Share) -> str:
    """Rounded down, so that 100% means all."""
    return f"{share.converted * 1000 // share.total / 10:g}%"
