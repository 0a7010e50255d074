"""One screen that says what a certificate claims."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence

from rich.console import Group
from rich.text import Text

from nnbounds.certificate.claims import InputResult
from nnbounds.certificate.document import Certificate
from nnbounds.formats import Arithmetic
from nnbounds.report.diagnosis import fault_rows, headroom_rows
from nnbounds.report.text import counted, labelled, printable

_STYLES = {"proved": "bold green", "refuted": "bold red", "unknown": "bold yellow"}
_SHOWN = 5

PINNED_NOTE = "pinned: this is about nnbounds' own kernels. Other runtimes round differently."


def summary(certificate: Certificate) -> Group:
    claim = "no NaN or overflow" + (", and every error within the tolerance" if certificate.tolerance else "")
    detail = certificate.reason or f"{claim}, for {counted(len(certificate.inputs), 'input')}"
    headline = Text.assemble((certificate.status.upper(), _STYLES[certificate.status]), "  ", printable(detail))
    return Group(headline, Text(), labelled(_rows(certificate)))


def described(arithmetic: Arithmetic) -> str:
    parts = [arithmetic.format.name if arithmetic.format else "formats as stored"]
    if arithmetic.accumulate:
        parts.append(f"accumulating in {arithmetic.accumulate.name}")
    if arithmetic.keep_float32:
        parts.append(f"float32 for nodes that match {arithmetic.keep_float32}")
    if arithmetic.constants == "clamp":
        parts.append("constants clamped")
    return ", ".join(parts)


def _some(results: Sequence[InputResult]) -> str:
    listed = ", ".join(str(result.index) for result in results[:_SHOWN]) + (", ..." if len(results) > _SHOWN else "")
    return f"input {listed}" if len(results) == 1 else f"{len(results):,} inputs ({listed})"


def _rows(certificate: Certificate) -> Iterator[tuple[str, str]]:
    results = certificate.inputs
    yield from _faults(results)
    for fault in certificate.diagnosis.faults[:1]:
        yield from fault_rows(fault)
    yield from headroom_rows(certificate.diagnosis.headroom)
    yield from _errors(certificate)
    if padding := certificate.padding:
        outputs = ", ".join(list(padding.axes)[:_SHOWN]) + (", ..." if len(padding.axes) > _SHOWN else "")
        yield "Padding", f"positions where {padding.mask} is 0 are left out of: {outputs or 'no output'}"
    if tolerance := certificate.tolerance:
        met = _split([result.within_tolerance for result in results], results, "met by", "exceeded by")
        yield "Tolerance", f"atol {tolerance.atol!r}, rtol {tolerance.rtol!r}: {met}"
    yield (
        "Argmax",
        _split([result.argmax_stable for result in results], results, "as in the reals for", "differs for"),
    )
    if accuracy := certificate.accuracy:
        least, most = accuracy.correct_real
        real = f"{least:,}" if least == most else f"{least:,} to {most:,}"
        yield "Accuracy", f"{accuracy.correct:,} of {accuracy.total:,} in floats, {real} in the reals"
    if reference := certificate.reference:
        yield "Reference", f"the real meaning is that of {reference.path or 'another model'}"
    yield "Arithmetic", described(certificate.arithmetic)
    yield "Profile", PINNED_NOTE
    for warning in certificate.warnings[:_SHOWN]:
        yield "Note", warning
    if len(certificate.warnings) > _SHOWN:
        yield "", f"and {len(certificate.warnings) - _SHOWN} more notes, in the JSON"


def _faults(results: Sequence[InputResult]) -> Iterator[tuple[str, str]]:
    faults = Counter((result.verdict, result.first_fault) for result in results if result.verdict != "finite")
    if not faults:
        yield "Faults", "none"
    for place, (fault, _) in enumerate(faults.most_common(_SHOWN)):
        hit = [result for result in results if (result.verdict, result.first_fault) == fault]
        reaching = sum(not result.outputs_finite for result in hit)
        effect = f"outputs not finite for {reaching:,}" if reaching else "outputs stay finite"
        yield "" if place else "Faults", f"{fault[0]} at {fault[1]!r}: {_some(hit)}; {effect}"
    if len(faults) > _SHOWN:
        yield "", f"and at {counted(len(faults) - _SHOWN, 'more node')}"


def _errors(certificate: Certificate) -> Iterator[tuple[str, str]]:
    bounded = [result for result in certificate.inputs if result.max_error is not None]
    unbounded = [result for result in certificate.inputs if result.max_error is None]
    if bounded:
        worst = max(bounded, key=lambda result: result.max_error or 0)
        tight = "tight" if all(result.tight for result in bounded) else "not tight: the precision limit was reached"
        yield "Error", f"|float - real| <= {worst.max_error!r}, largest at input {worst.index} ({tight})"
    if unbounded:
        yield "" if bounded else "Error", f"no bound for {_some(unbounded)}: {unbounded[0].reason}"


def _split(answers: Sequence[bool | None], results: Sequence[InputResult], yes: str, no: str) -> str:
    if all(answers):
        return f"{yes} every input"
    groups = {
        words: [r for r, a in zip(results, answers, strict=True) if a is answer]
        for words, answer in ((no, False), ("undecided for", None))
    }
    return "; ".join(f"{words} {_some(group)}" for words, group in groups.items() if group)
