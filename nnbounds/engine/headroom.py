"""How many times larger a step's values could be before they overflow. It explains, and is no claim."""

from collections.abc import Iterable

from nnbounds.certificate.diagnosis import Headroom
from nnbounds.ir.program import Binding, Var
from nnbounds.semantics.formats import FORMATS

_HEADROOM_NODES = 10


def mask_level(var: Var) -> float:
    """On the way to a softmax, entries close to the format's lowest value are masks, there by design."""
    return -0.9 * FORMATS[var.dtype].largest


def headroom_at(step: Binding, size: float) -> Headroom:
    source, format = step.source, FORMATS[step.var.dtype]
    return Headroom(source.node, source.op_type, source.module, format.name, size, format.largest)


def least_headroom(entries: Iterable[Headroom]) -> list[Headroom]:
    """The few nodes with the least. The result is the same however the entries were grouped before."""
    nodes: dict[str, Headroom] = {}
    for entry in sorted(entries, key=lambda entry: (entry.factor, entry.node, entry.format)):
        nodes.setdefault(entry.node, entry)
    return list(nodes.values())[:_HEADROOM_NODES]
