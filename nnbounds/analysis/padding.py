"""Finding which output axes the attention mask applies to."""

from __future__ import annotations

from collections.abc import Mapping

from nnbounds.certificate.claims import Padding
from nnbounds.errors import ModelError, UsageError
from nnbounds.frontend.graph import Graph
from nnbounds.frontend.importer import import_program
from nnbounds.ir.dims import NeedsSizes, Shape

MASK = "attention_mask"


def find_padding(graph: Graph, shapes: Mapping[str, tuple[int, ...]]) -> Padding:
    """An axis holds positions if it changes with the length of the sequence. Equal sizes alone could be chance."""
    if len(shapes.get(MASK, ())) != 2:
        raise UsageError(f"ignoring padding needs an input {MASK!r} of shape [batch, length], and the model has none")
    outputs = _output_shapes(graph, shapes)
    other = _shapes_at_another_length(graph, shapes)
    axes = {}
    for name, shape in outputs.items():
        if other is None:  # the model fixes its length
            found = [1] if len(shape) > 2 and shape[1] == shapes[MASK][1] else []
        else:
            found = [axis for axis in range(1, len(shape)) if shape[axis : axis + 1] != other[name][axis : axis + 1]]
        if found:
            axes[name] = found[0]
    return Padding(MASK, axes)


def _output_shapes(graph: Graph, shapes: Mapping[str, Shape]) -> dict[str, Shape]:
    return {name: var.shape for name, var in import_program(graph, shapes).outputs.items()}


def _shapes_at_another_length(graph: Graph, shapes: Mapping[str, tuple[int, ...]]) -> dict[str, Shape] | None:
    """With the mask, and the inputs that have the same positions, one shorter or else one longer."""
    length = shapes[MASK][1]
    cached = any(len(shape) == 4 for shape in shapes.values())
    moving = {
        name
        for name, shape in shapes.items()
        if len(shape) in (2, 3) and not name.startswith(("decoder_", "encoder_")) and (cached or shape[1] == length)
    }
    declared = graph.inputs[MASK].shape
    if declared is not None and isinstance(declared[1], int):
        return None
    for step in (-1, 1) if all(shapes[name][1] > 1 for name in moving) else (1,):
        changed = {name: (shapes[name][0], shapes[name][1] + step, *shapes[name][2:]) for name in moving}
        try:
            return _output_shapes(graph, {**shapes, **changed})
        except (ModelError, NeedsSizes):
            continue
    return None
