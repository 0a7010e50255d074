"""What `--explain` adds to a certificate, in words."""

from collections.abc import Iterator, Sequence

from nnbounds.certificate.diagnosis import Departure, Diagnosis, ModuleShare, QuantisedTensor
from nnbounds.report.summary import Row, under

_SHOWN = 5
_MUCH_UNEXPLAINED = 0.5
_LEAST_SHOWN = 0.0005
"""A smaller share would read as 0.0%."""


def explanation_rows(diagnosis: Diagnosis) -> Iterator[Row]:
    """What is unexplained comes first."""
    if diagnosis.departures is None:
        return
    if diagnosis.unexplained is None:
        yield "Unexplained", "everything: there is no float run with finite outputs to follow"
    elif not diagnosis.unexplained and not diagnosis.departures:
        yield "Unexplained", f"nothing: no error is found in input {diagnosis.explained_input}"
    else:
        whole = f"of the squared error of input {diagnosis.explained_input}"
        yield "Unexplained", f"{diagnosis.unexplained:z.1%} {whole} (these shares are estimates)"
        yield from _departure_rows(diagnosis.departures, diagnosis.unexplained)
        yield from _module_rows("By module", diagnosis.modules or ())
        if diagnosis.layers != diagnosis.modules:
            yield from _module_rows("By layer", diagnosis.layers or ())
    yield from _quantised_rows(diagnosis.quantised or ())


def _headed(label: str, lines: Sequence[str]) -> Iterator[Row]:
    return under(label, lines[:_SHOWN])


def _departure_rows(departures: Sequence[Departure], unexplained: float) -> Iterator[Row]:
    shown = [one for one in departures if abs(one.share) >= _LEAST_SHOWN]
    yield from _headed("Enters at", [f"{one.share:.1%} at {one.node} ({kind_of(one)})" for one in shown])
    changed = max(departures, key=lambda one: one.change or 0, default=None)
    if abs(unexplained) > _MUCH_UNEXPLAINED and changed and changed.change:
        yield "Most changed", f"{changed.node} ({kind_of(changed)}), by {changed.change:.2g} of its result's size"


def kind_of(departure: Departure) -> str:
    return departure.op_type if departure.kind == "node" else departure.kind


def _module_rows(label: str, modules: Sequence[ModuleShare]) -> Iterator[Row]:
    if len(modules) > 1:
        shown = [one for one in modules if abs(one.share) >= _LEAST_SHOWN]
        yield from _headed(label, [f"{one.share:.1%} in {one.module or '(top level)'}" for one in shown])


def _quantised_rows(tensors: Sequence[QuantisedTensor]) -> Iterator[Row]:
    if not tensors:
        return
    clipped = [f"{percent(one.clipped)} of {one.title}" for one in tensors if one.clipped]
    by_zeros = sorted(tensors, key=lambda one: -one.rounded_to_zero)
    zeroed = [f"{percent(one.rounded_to_zero)} of {one.title}" for one in by_zeros if one.rounded_to_zero]
    yield from _headed("Clipped", clipped or ["nothing"])
    yield from _headed("Rounded to 0", zeroed or ["nothing"])


def percent(share: float) -> str:
    """A small share is never shown as 0."""
    return f"{100 * share:.3g}%"
