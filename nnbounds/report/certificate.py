"""What a certificate for a set of inputs claims, in words."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

from nnbounds.certificate.claims import InputResult, Status
from nnbounds.certificate.diagnosis import FaultReport, Headroom, OutputSize
from nnbounds.certificate.document import Certificate
from nnbounds.certificate.generalisation import ASSUMPTIONS, Generalisation
from nnbounds.report.explained import explanation_rows
from nnbounds.report.gates import absorbed_rows, cosine_rows, flip_rows, proved_claim, tolerance_in_words
from nnbounds.report.kernels import kernels_note
from nnbounds.report.recorded import NOT_COVERED, recorded_claim, recorded_outputs
from nnbounds.report.sizes import NO_BOUND, beside, is_loose, large_error, loose_bound, size_at, wrong_element
from nnbounds.report.summary import Row, Summary
from nnbounds.semantics.float_side import FloatSide
from nnbounds.semantics.formats import Arithmetic
from nnbounds.semantics.kernels import Kernels
from nnbounds.wording import abridged, counted

_SHOWN = 5
_SHOWN_NODES = 3
AMPLE_HEADROOM = 1e6
_EMBEDDING = re.compile(r"hidden|embed|pooler|pooled|feature|latent|encoder_out", re.IGNORECASE)
"""An output with such a name has no classes, so its argmax tells nothing."""
FAULTS_ONLY = "faults only: the error is not bounded"


def with_scope(headline: str, certificate: Certificate) -> str:
    """What a hurried reader must not take a headline to cover."""
    if certificate.not_run:
        return f"{headline}; stopped there, with {counted(certificate.not_run, 'more input')} not run"
    return f"{headline}; {FAULTS_ONLY}" if certificate.faults_only else headline


def certificate_summary(certificate: Certificate) -> Summary:
    claim = f"{proved_claim(certificate.claims, certificate.inputs)}, for {counted(len(certificate.inputs), 'input')}"
    claim = recorded_claim(certificate) if certificate.recorded else claim
    headline = with_scope(certificate.reason or claim, certificate)
    summary = Summary(certificate.status, certificate.status.upper(), headline, [*_rows(certificate)])
    return _with_accuracy(summary, certificate) if certificate.status == "proved" else summary


def _with_accuracy(summary: Summary, certificate: Certificate) -> Summary:
    """Unless the user has said what is accurate enough, a proof over ruined outputs does not look like good news."""
    sizes, worst = certificate.diagnosis.sizes or (), _worst(certificate.inputs)
    size = worst and size_at(sizes, worst.index)
    if but := large_error(sizes):
        verdict = "LARGE ERROR"
    elif certificate.family and worst and size and is_loose(worst.output_errors.get(size.output), size.typical):
        verdict, but = "NO FAULT", loose_bound(worst.output_errors[size.output], beside(size))
    elif not certificate.faults_only and certificate.max_error is None:
        verdict, but = "NO FAULT", NO_BOUND
    else:
        return summary
    summary = replace(summary, headline=f"{summary.headline}; but {but}")
    asked = certificate.claims.beyond("padding", "top_k", "allow_absorbed")
    return summary if asked else replace(summary, status="unknown", verdict=verdict)


def _worst(results: Sequence[InputResult]) -> InputResult | None:
    """The first with the largest bound, of those that have one."""
    bounded = (result for result in results if result.max_error is not None)
    return max(bounded, key=lambda result: result.max_error or 0, default=None)


def _has_classes(certificate: Certificate) -> bool:
    first = next((name for result in certificate.inputs[:1] for name in result.output_errors), "")
    return bool(certificate.labels or certificate.top_k or certificate.require or not _EMBEDDING.search(first))


def profile_note(side: FloatSide, status: Status) -> str:
    if isinstance(side, Kernels):
        return kernels_note(side)
    if status == "refuted":
        return f"{side.name}: the witness is nnbounds' own run, which is one of the runtimes in this profile"
    return f"{side.name}: the claims hold for every runtime in this profile"


def described(arithmetic: Arithmetic) -> str:
    parts = [arithmetic.format.name if arithmetic.format else "formats as stored"]
    if arithmetic.accumulate:
        parts.append(f"accumulating in {arithmetic.accumulate.name}" + " but for wider nodes" * arithmetic.or_wider)
    if arithmetic.keep_float32:
        parts.append(f"float32 for nodes that match {arithmetic.keep_float32}")
    if arithmetic.constants == "clamp":
        parts.append("constants clamped")
    return ", ".join(parts)


def _which_inputs(results: Sequence[InputResult]) -> str:
    listed = abridged([result.index for result in results], _SHOWN)
    return f"input {listed}" if len(results) == 1 else f"{len(results):,} inputs ({listed})"


def _rows(certificate: Certificate) -> Iterator[Row]:
    results = certificate.inputs
    if certificate.not_run:
        yield "Inputs", f"only the first {len(results):,} of {certificate.input_set.count:,} were run, and count below"
    yield from [("Outputs", recorded_outputs(certificate))] if certificate.recorded else _faults(results)
    yield from absorbed_rows(certificate.claims, results)
    for fault in certificate.diagnosis.faults[:1]:
        yield from fault_rows(fault, size_at(certificate.diagnosis.sizes or (), fault.input))
    yield from headroom_rows(certificate.diagnosis.headroom)
    yield from _errors(certificate)
    yield from explanation_rows(certificate.diagnosis)
    if padding := certificate.padding:
        outputs = abridged(list(padding.axes), _SHOWN)
        yield "Padding", f"positions where {padding.mask} is 0 are left out of: {outputs or 'no output'}"
    if tolerance := certificate.tolerance:
        met = _split([result.within_tolerance for result in results], results, "met by", "exceeded by")
        yield "Tolerance", f"{tolerance_in_words(tolerance)}: {met}"
    if not certificate.faults_only and _has_classes(certificate):
        yield "Argmax", _split([result.argmax_stable for result in results], results)
        yield from flip_rows(certificate.diagnosis.flips or ())
    yield from cosine_rows(certificate.min_cosine, results)
    if certificate.top_k:
        yield f"Top {certificate.top_k}", _split([result.top_k_stable for result in results], results)
    if accuracy := certificate.accuracy:
        least, most = accuracy.correct_real
        real = f"{least:,}" if least == most else f"{least:,} to {most:,}"
        yield "Accuracy", f"{accuracy.correct:,} of {accuracy.total:,} in floats, {real} in the reals"
    if reference := certificate.reference:
        yield "Reference", f"errors are measured from the exact outputs of {reference.path or 'another model'}"
    if certificate.recorded:
        yield "Left out", NOT_COVERED
    else:
        yield "Arithmetic", described(certificate.arithmetic)
        yield "Profile", profile_note(certificate.claims.float_side, certificate.status)
    for warning in certificate.warnings[:_SHOWN]:
        yield "Note", warning
    if len(certificate.warnings) > _SHOWN:
        yield "", f"and {len(certificate.warnings) - _SHOWN} more notes, in the JSON"


def _faults(results: Sequence[InputResult]) -> Iterator[Row]:
    faults = Counter((result.verdict, result.first_fault) for result in results if result.first_fault is not None)
    doubtful = [result for result in results if result.verdict == "unknown"]
    if doubtful:
        yield "Faults", f"not ruled out for {_which_inputs(doubtful)}: {doubtful[0].reason}"
    elif not faults:
        yield "Faults", "none"
    for place, (fault, _) in enumerate(faults.most_common(_SHOWN)):
        hit = [result for result in results if (result.verdict, result.first_fault) == fault]
        reaching = sum(not result.outputs_finite for result in hit)
        effect = f"outputs not finite for {reaching:,}" if reaching else "outputs stay finite"
        yield "" if place else "Faults", f"{fault[0]} at {fault[1]!r}: {_which_inputs(hit)}; {effect}"
    if len(faults) > _SHOWN:
        yield "", f"and at {counted(len(faults) - _SHOWN, 'more node')}"


def _errors(certificate: Certificate) -> Iterator[Row]:
    if certificate.faults_only:
        yield "Error", "not measured, and may be of any size: only faults were asked for"
        return
    bounded = [result for result in certificate.inputs if result.max_error is not None]
    unbounded = [result for result in certificate.inputs if result.max_error is None]
    sizes = certificate.diagnosis.sizes or ()
    if worst := _worst(bounded):
        tight = "tight" if all(result.tight for result in bounded) else "not tight: the precision limit was reached"
        tight = "the worst case over the profile" if certificate.family else tight
        yield "Error", f"|float - real| <= {worst.max_error!r}, largest at input {worst.index} ({tight})"
        if size := size_at(sizes, worst.index):
            yield "", f"there {beside(size)}"
    if wrong := large_error(sizes):
        yield "" if bounded else "Error", wrong
    if unbounded:
        first = unbounded[0]
        reason = "the outputs are not finite" if first.first_fault and not first.outputs_finite else first.reason
        yield "" if bounded or wrong else "Error", f"no bound for {_which_inputs(unbounded)}: {reason}"


def _split(
    answers: Sequence[bool | None],
    results: Sequence[InputResult],
    yes: str = "as in the reals for",
    no: str = "differs for",
) -> str:
    if all(answers):
        return f"{yes} every input"
    groups = {
        words: [r for r, a in zip(results, answers, strict=True) if a is answer]
        for words, answer in ((no, False), ("undecided for", None))
    }
    return "; ".join(f"{words} {_which_inputs(group)}" for words, group in groups.items() if group)


def fault_rows(fault: FaultReport, size: OutputSize | None = None) -> Iterator[Row]:
    module = f", in module {fault.module}" if fault.module else ""
    yield "Node", f"{fault.node} ({fault.op_type}){module}"
    step = f"{fault.step}({'; '.join(fault.operands)})" if fault.operands else "the value given"
    yield "Step", f"{step} in {fault.format}, at element {list(fault.element)} of input {fault.input}"
    is_integer = fault.format.startswith(("int", "uint"))
    if fault.real_fails is False and is_integer:
        yield "Real value", fault.real_value
    elif fault.real_fails is False:
        is_large = abs(float(fault.real_value)) > fault.limit / 2
        limit = f"; the largest {fault.format} is {fault.limit:.6g}" if is_large or fault.kind == "overflow" else ""
        yield "Real value", f"about {fault.real_value}{limit}"
    else:
        yield "Real value", fault.real_value + (": exact arithmetic fails too" if fault.real_fails else "")
    error = "no bound on their error" if fault.max_error is None else f"their error is at most {fault.max_error!r}"
    if size and size.wrong:
        finite = f"the outputs are finite, but wrong: {wrong_element(size)}"
    else:
        fate = "the run goes on with a wrong integer: " if is_integer else "absorbed: " if size else ""
        finite = f"{fate}the outputs are finite, and {error}" + (f", where {beside(size)}" if size else "")
    yield "Effect", "it reaches the outputs" if fault.reaches_outputs else finite
    yield "Advice", fault.advice


def headroom_rows(nodes: Sequence[Headroom], verb: str = "reaches") -> Iterator[Row]:
    for place, node in enumerate([node for node in nodes if node.factor < AMPLE_HEADROOM][:_SHOWN_NODES]):
        reach = f"{verb} {node.largest:.4g} in {node.format}"
        yield "" if place else "Headroom", f"{node.factor:.3g} times at {node.node} ({node.op_type}), which {reach}"


def key_figures(certificate: Certificate) -> dict[str, str]:
    """To set beside those of other formats."""
    results, headroom = certificate.inputs, certificate.diagnosis.headroom
    faulty = [result for result in results if result.first_fault is not None]
    column = {
        "Inputs with a fault": f"{len(faulty):,} of {len(results):,}",
        "First fault": f"{faulty[0].verdict} at {faulty[0].first_fault}" if faulty else "-",
        "Least headroom": _least_headroom(headroom[0].factor) if headroom else "-",
        "Error at most": "no bound" if certificate.max_error is None else repr(certificate.max_error),
        "Argmax as in the reals": f"{sum(result.argmax_stable is True for result in results):,} of {len(results):,}",
    }
    sizes, worst = certificate.diagnosis.sizes or (), _worst(results)
    if size := worst and size_at(sizes, worst.index):
        column["Typical output"] = f"{size.typical:.3g}"
    if count := sum(size.wrong is not None for size in sizes):
        column["Inputs with a large error"] = f"{count:,} of {len(results):,}"
    if certificate.faults_only:
        column |= dict.fromkeys(("Error at most", "Argmax as in the reals"), "not measured")
    if not _has_classes(certificate):
        del column["Argmax as in the reals"]
    if accuracy := certificate.accuracy:
        column["Accuracy"] = f"{accuracy.correct:,} of {accuracy.total:,}"
    if certificate.not_run:
        column["Inputs not run"] = f"{certificate.not_run:,}"
    return column


def _least_headroom(factor: float) -> str:
    return f"{factor:.3g} times" if factor < AMPLE_HEADROOM else "ample"


def unseen_inputs(bounds: Generalisation) -> list[Row]:
    lines = [("Confidence", f"{bounds.confidence:g}, for the accuracy on unseen inputs (Hoeffding)")]
    lines.append(("Held out", f"at least {bounds.held_out:.2%}, if {ASSUMPTIONS['held_out']}"))
    if bounds.training:
        size = f"for a model of {bounds.model_bits:,} bits"
        lines.append(("Training", f"at least {bounds.training:.2%} {size}, if {ASSUMPTIONS['training']}"))
    return lines
