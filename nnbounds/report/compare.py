"""What `compare` found, in words."""

from collections.abc import Iterator

from nnbounds.analysis.compare.results import ComparedRuntime, Comparison, SpanReport
from nnbounds.report.summary import Row, Summary
from nnbounds.wording import counted

_SHOWN = 3


def comparison_summary(comparison: Comparison) -> Summary:
    return Summary(comparison.status, comparison.finding.upper(), _conclusion(comparison), [*_rows(comparison)])


def _conclusion(comparison: Comparison) -> str:
    profile = f"the profile {comparison.profile.name!r}"
    if comparison.finding == "round-off":
        return f"consistent with {profile}, for {counted(len(comparison.inputs), 'input')}"
    first = next(runtime for runtime in comparison.runtimes if runtime.finding == comparison.finding).problems[0]
    if comparison.finding == "undecided":
        return f"{profile} neither explains nor rules out what {_place(first)} gave"
    return f"no runtime of {profile} gives what {_place(first)} gave"


def _place(span: SpanReport) -> str:
    if len(span.nodes) < 2:
        return f"node {span.node!r}"
    return f"the span of {len(span.nodes):,} nodes from {span.nodes[0]!r} to {span.node!r}"


def _rows(comparison: Comparison) -> Iterator[Row]:
    for runtime in comparison.runtimes:
        yield from _runtime_rows(runtime)
    if len(comparison.runtimes) > 1:
        yield "Nearer", comparison.nearer or "none is proved nearer the real value than the rest"
    if atol := comparison.atol:
        yield "Suggested", f"atol {atol.value!r} ({atol.basis}): {atol.explanation}"
    if comparison.fragile_structure:
        yield "Structure", "a runtime's rounding could change " + ", ".join(map(repr, comparison.fragile_structure))
    for warning in comparison.warnings:
        yield "Note", warning


def _runtime_rows(runtime: ComparedRuntime) -> Iterator[Row]:
    hit = sum(one.finding == runtime.finding for one in runtime.inputs)
    share = f" for {hit:,} of {counted(len(runtime.inputs), 'input')}" if hit < len(runtime.inputs) else ""
    yield "Runtime", f"{runtime.name}: {runtime.finding}{share}, from {counted(runtime.spans, 'span')}"
    if runtime.max_error is None:
        yield "  Error", "no bound: an output is not finite, or has no real value"
    else:
        yield "  Error", f"|output - real| <= {runtime.max_error!r}, whatever the runtime does"
    if fault := next((one for one in runtime.inputs if one.first_fault is not None), None):
        yield "  Fault", f"{fault.verdict}, first seen at {fault.first_fault!r} for input {fault.index}"
    if differing := sum(one.argmax_stable is False for one in runtime.inputs):
        yield "  Argmax", f"differs from the real one for {counted(differing, 'input')}"
    for place, span in enumerate(runtime.problems[:_SHOWN]):
        where = f"{span.tensor!r}{list(span.element)} for input {span.input}"
        yield "  Then" if place else "  First", f"{_place(span)}, {span.finding}: at {where}, {span.reason}"
    if len(runtime.problems) > _SHOWN:
        yield "", "more spans are listed in the JSON"
    if any(len(span.nodes) > 1 for span in runtime.problems[:1]) and runtime.collecting_changed_outputs is None:
        yield "  Next", "save tensors from inside that span too: short spans have narrow bounds"
    if runtime.collecting_changed_outputs:
        effect = "the spans are of that run, the error of the usual one"
        yield "  Fusions", f"collecting tensors changed the outputs: {effect}"
    elif runtime.collecting_changed_outputs is not None:
        yield "  Fusions", "collecting tensors left the outputs as they were"
