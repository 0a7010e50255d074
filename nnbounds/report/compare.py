"""What `compare` found, in words."""

from collections.abc import Iterator, Mapping

from nnbounds.analysis.compare.results import OUT_OF_TIME, ComparedRuntime, Comparison, Explanation, SpanReport
from nnbounds.certificate.claims import Claims
from nnbounds.report.gates import cosine_rows, flip_rows, gates_met, gates_missed, tolerance_in_words
from nnbounds.report.sizes import beside, large_error, size_at
from nnbounds.report.summary import Row, Summary, under
from nnbounds.wording import abridged, counted, printable

_SHOWN = 3


def comparison_summary(comparison: Comparison) -> Summary:
    verdict = (comparison.finding or comparison.status).upper()
    status, headline = comparison.status, _conclusion(comparison)
    if status == "proved" and (wrong := next(filter(None, (large_error(x.sizes) for x in comparison.runtimes)), None)):
        status, headline = "unknown" if comparison.finding else status, f"{headline}; but {wrong}"
    if comparison.status == "proved" and (missing := {x for one in comparison.runtimes for x in one.missing_outputs}):
        headline += f"; {counted(len(missing), 'output')} of the model went unjudged"
    return Summary(status, verdict, headline, [*_rows(comparison)])


def distance_lines(errors: Mapping[str, float | None]) -> list[str]:
    return [printable(f"{name}: {_distance(error)}") for name, error in errors.items()]


def _distance(error: float | None) -> str:
    if error is None:
        return "no bound: an output is not finite, or has no real value"
    return f"|output - real| <= {error!r}, whatever the runtime does"


def _conclusion(comparison: Comparison) -> str:
    gates = Claims(top_k=comparison.top_k, require=comparison.require, min_cosine=comparison.min_cosine)
    inputs = counted(len(comparison.inputs), "input")
    if comparison.status == "proved" and (met := gates_met(gates)):
        within = "are within the tolerance, and " * bool(comparison.tolerance)
        return f"the outputs given {within}have {', and '.join(met)}, for {inputs}"
    if missed := next(gates_missed(gates, comparison.inputs, False if comparison.status == "refuted" else None), None):
        return f"in the outputs given {missed[0]}, for {missed[1]:,} of {inputs}"
    if tolerance := comparison.tolerance:
        limit = f"{tolerance_in_words(tolerance)} of the real value"
        answer = {"proved": True, "refuted": False, "unknown": None}[comparison.status]
        hit = sum(one.within_tolerance is answer for one in comparison.inputs)
        inputs = ("" if answer else f"{hit:,} of ") + counted(len(comparison.inputs), "input")
        outcome = {True: "are", False: "are not", None: "are not proved to be"}[answer]
        return f"the outputs given {outcome} within {limit}, for {inputs}"
    assert comparison.profile is not None
    profile = f"the profile {comparison.profile.name!r}"
    if comparison.finding == "round-off":
        return f"consistent with {profile}, for {counted(len(comparison.inputs), 'input')}"
    first = next(runtime for runtime in comparison.runtimes if runtime.finding == comparison.finding).problems[0]
    if first.reason == OUT_OF_TIME:
        return f"the budget ran out before {profile} was judged for {_place(first)}"
    if comparison.finding == "undecided":
        return f"{profile} can neither explain nor rule out the result of {_place(first)}"
    return f"rounding, as {profile} allows it, cannot explain the result of {_place(first)}"


def _place(span: SpanReport) -> str:
    inside = f" in submodule {span.module!r}" if span.module else ""
    if len(span.nodes) < 2:
        return f"node {span.node!r}{inside}"
    return f"the span of {len(span.nodes):,} nodes from {span.nodes[0]!r} to {span.node!r}{inside}"


def _rows(comparison: Comparison) -> Iterator[Row]:
    for runtime in comparison.runtimes:
        yield from _runtime_rows(runtime)
        if differing := sum(one.top_k_stable is False for one in runtime.inputs):
            yield f"  Top {comparison.top_k}", f"differs from the real one for {counted(differing, 'input')}"
        yield from ((f"  {label}", text) for label, text in cosine_rows(comparison.min_cosine, runtime.inputs))
        yield from under("  Cause", (_cause(one) for one in comparison.explanations if one.runtime == runtime.name))
    if comparison.reference:
        yield "Reference", f"errors are measured from the exact outputs of {comparison.reference}"
    if len(comparison.runtimes) > 1:
        yield "Nearer", comparison.nearer or "none is proved nearer the real value than the rest"
    if atol := comparison.atol:
        yield "Suggested", f"atol {atol.value!r} ({atol.basis}): {atol.explanation}"
    if comparison.fragile_structure:
        yield "Structure", "a runtime's rounding could change " + ", ".join(map(repr, comparison.fragile_structure))
    for warning in comparison.warnings:
        yield "Note", warning


def _cause(explanation: Explanation) -> str:
    tensors = abridged([*map(repr, explanation.tensors)], _SHOWN)
    fit = {
        "exact": f"reproduces {tensors} exactly",
        "close": f"reproduces {tensors}, leaving {100 * (explanation.left or 0):.2g}% of the difference",
        "partial": f"fits {tensors} in part, about as well as another order of its own sums would",
    }[explanation.match]
    return f"perhaps {explanation.cause} (evidence, not proof): {explanation.description}. That {fit}"


def _runtime_rows(runtime: ComparedRuntime) -> Iterator[Row]:
    hit = sum(one.finding == runtime.finding for one in runtime.inputs)
    share = f" for {hit:,} of {counted(len(runtime.inputs), 'input')}" if hit < len(runtime.inputs) else ""
    judged = f": {runtime.finding}{share}, from {counted(runtime.spans, 'span')}" if runtime.finding else ""
    yield "Runtime", runtime.name + judged
    yield "  Error", _distance(runtime.max_error)
    if size := size_at(runtime.sizes, max(runtime.inputs, key=lambda one: one.max_error or 0).index):
        yield "", f"for input {size.input}, {beside(size)}"
    if wrong := large_error(runtime.sizes):
        yield "", wrong
    if 1 < len(runtime.output_errors) <= 2 * _SHOWN:
        each = (
            f"{'no bound' if error is None else repr(error)} for {name!r}"
            for name, error in runtime.output_errors.items()
        )
        yield "", ", ".join(each)
    if runtime.shortfall:
        yield "  Worst", runtime.shortfall
    if fault := next((one for one in runtime.inputs if one.first_fault is not None), None):
        yield "  Fault", f"{fault.verdict}, first seen at {fault.first_fault!r} for input {fault.index}"
    if differing := sum(one.argmax_stable is False for one in runtime.inputs):
        yield "  Argmax", f"differs from the real one for {counted(differing, 'input')}"
        yield from flip_rows(runtime.flips)
    for place, span in enumerate(runtime.problems[:_SHOWN]):
        element = "" if span.reason == OUT_OF_TIME else list(span.element)
        where = f"{span.tensor!r}{element} for input {span.input}"
        yield "  Then" if place else "  First", f"{_place(span)}, {span.finding}: at {where}, {span.reason}"
    if len(runtime.problems) > _SHOWN:
        yield "", "more spans are listed in the JSON"
    if any(len(span.nodes) > 1 for span in runtime.problems[:1]) and runtime.collecting_changed_outputs is None:
        yield "  Next", "save tensors from inside that span too: short spans have narrow bounds"
    if any(span.reason == OUT_OF_TIME for span in runtime.problems):
        yield "  Budget", "give a larger --budget, or --atol to judge a tolerance in place of the profile"
    if runtime.collecting_changed_outputs:
        effect = "the finding is about that run, and the error is about the usual one"
        yield "  Fusions", f"a second run, which collects every tensor, gave other outputs: {effect}"
    elif runtime.collecting_changed_outputs is not None:
        yield "  Fusions", "a second run, which collects every tensor, gave the same outputs"
