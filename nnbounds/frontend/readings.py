"""Where the first reading of ONNX's operators, which older certificates and journals rest on, was since corrected."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace

from nnbounds.errors import ModelError
from nnbounds.frontend.graph import FIRST_READING, READING, Graph
from nnbounds.frontend.importer import import_program
from nnbounds.ir.dims import Shape
from nnbounds.ir.lower import lower
from nnbounds.ir.program import Source
from nnbounds.semantics.formats import Arithmetic
from nnbounds.wording import counted


def correction(graph: Graph, shapes: Mapping[str, Shape], arithmetic: Arithmetic) -> str | None:
    """The nodes that have other steps today than in the first reading, in words. None if there is none."""
    try:
        first, present = (_steps(replace(graph, reading=n), shapes, arithmetic) for n in (FIRST_READING, READING))
    except ModelError:  # one of the readings refuses it
        return "this model"
    nodes = [source for source in present | first if first.get(source) != present.get(source)]
    if not nodes:
        return None
    return str(nodes[0]) + (f" and {counted(len(nodes) - 1, 'other node')}" if len(nodes) > 1 else "")


def reading_caveat(graph: Graph, shapes: Mapping[str, Shape], arithmetic: Arithmetic) -> str | None:
    """For a certificate whose claims are about `graph` in its own reading."""
    if graph.reading == READING or not (nodes := correction(graph, shapes, arithmetic)):
        return None
    return f"the claims rest on an earlier reading of {nodes}, since corrected to ONNX's: certify the model again"


def _steps(graph: Graph, shapes: Mapping[str, Shape], arithmetic: Arithmetic) -> dict[Source, list[tuple]]:
    steps = defaultdict(list)
    for binding in lower(import_program(graph, shapes), arithmetic).bindings:
        steps[binding.source].append((binding.op, binding.var.dtype, binding.var.shape))
    return steps
