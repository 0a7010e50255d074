"""Faults, headroom and lost constants, in words."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from nnbounds.analysis.constants import ConstantLoss
from nnbounds.certificate.diagnosis import FaultReport, Headroom
from nnbounds.report.text import counted, printable

_SHOWN_NODES = 3
_SHOWN_CONSTANTS = 12


def fault_rows(fault: FaultReport) -> Iterator[tuple[str, str]]:
    module = f", in module {fault.module}" if fault.module else ""
    yield "Node", f"{fault.node} ({fault.op_type}){module}"
    step = f"{fault.step}({'; '.join(fault.operands)})" if fault.operands else "the value given"
    yield "Step", f"{step} in {fault.format}, at element {list(fault.element)} of input {fault.input}"
    if fault.real_fails is False:
        yield "Real value", f"about {fault.real_value}; the largest {fault.format} is {fault.limit:.6g}"
    else:
        yield "Real value", fault.real_value + (": exact arithmetic fails too" if fault.real_fails else "")
    error = "no bound on their error" if fault.max_error is None else f"their error is at most {fault.max_error!r}"
    yield (
        "Effect",
        "it reaches the outputs" if fault.reaches_outputs else f"absorbed: the outputs are finite, and {error}",
    )
    yield "Advice", fault.advice


def headroom_rows(nodes: Sequence[Headroom]) -> Iterator[tuple[str, str]]:
    for place, node in enumerate(nodes[:_SHOWN_NODES]):
        reach = f"reaches {node.largest:.4g} in {node.format}"
        yield "" if place else "Headroom", f"{node.factor:.3g} times at {node.node} ({node.op_type}), which {reach}"


def constant_lines(losses: Sequence[ConstantLoss]) -> Iterator[str]:
    if not losses:
        yield "# No constant overflows, vanishes or turns subnormal."
        return
    yield f"# {counted(len(losses), 'constant')} with entries that overflow, vanish or turn subnormal:"
    # Every overflow is listed, and every constant that vanishes whole. Most weights have a few tiny entries.
    shown = max(_SHOWN_CONSTANTS, sum(bool(loss.overflow) or loss.vanish == loss.elements for loss in losses))
    for loss in losses[:shown]:
        counts = (("overflow", loss.overflow), ("vanish", loss.vanish), ("turn subnormal", loss.subnormal))
        effects = ", ".join(f"{count:,} {effect}" for effect, count in counts if count)
        sizes = f"{loss.largest:.6g}" if loss.elements == 1 else f"{loss.smallest:.3g} to {loss.largest:.3g}"
        clamped = ", before clamping" if loss.clamped else ""
        where = f"{loss.constant} (size {sizes}), read by {loss.reader}"
        yield printable(f"#   {where}: of {loss.elements:,} in {loss.format}, {effects}{clamped}")
    if len(losses) > shown:
        yield f"#   and {len(losses) - shown:,} more, which --json lists"
