"""The padding that a certificate may leave out: the output axes that the attention mask applies to."""

from collections.abc import Mapping

from nnbounds.certificate.claims import Padding
from nnbounds.errors import ModelError, UsageError
from nnbounds.frontend.flags import Signature
from nnbounds.frontend.graph import Graph
from nnbounds.frontend.importer import import_program
from nnbounds.ir.dims import NeedsSizes, Shape

MASK = "attention_mask"
_TOKENS = ("input_ids", "position_ids", "token_type_ids", "inputs_embeds")


def find_padding(graph: Graph, *each_shapes: Mapping[str, tuple[int, ...]]) -> Padding:
    """The axes that hold positions for inputs of all these shapes."""
    distinct = dict.fromkeys(Signature.of(shapes).read_by(graph) for shapes in each_shapes)
    first, *others = (_position_axes(graph, shapes) for shapes in distinct)
    return Padding(MASK, {name: axis for name, axis in first.items() if all(x.get(name) == axis for x in others)})


def _position_axes(graph: Graph, shapes: Mapping[str, tuple[int, ...]]) -> dict[str, int]:
    """Such an axis has the length of the sequence, and changes with it: equal sizes alone could be chance."""
    if len(shapes.get(MASK, ())) != 2:
        raise UsageError(f"ignoring padding needs an input {MASK!r} of shape [batch, length], and the model has none")
    outputs = _output_shapes(graph, shapes)
    other = _shapes_at_another_length(graph, shapes)
    lengths = {shapes[name][1] for name in _sequences(shapes)}
    axes = {}
    for name, shape in outputs.items():
        if other is None:  # the model fixes its length
            found = [1] if len(shape) > 2 and shape[1] == shapes[MASK][1] else []
        else:
            found = [axis for axis in range(1, len(shape)) if shape[axis : axis + 1] != other[name][axis : axis + 1]]
        if found and shape[found[0]] in lengths:
            axes[name] = found[0]
    return axes


def _sequences(shapes: Mapping[str, tuple[int, ...]]) -> set[str]:
    """The mask, and the inputs that have its positions: all of them, or those after a cache."""
    length = shapes[MASK][1]
    cached = any(len(shape) == 4 for shape in shapes.values())
    return {
        name
        for name, shape in shapes.items()
        if len(shape) in (2, 3)
        and not name.startswith(("decoder_", "encoder_"))
        and (shape[1] == length or (cached and name in _TOKENS))
    }


def _output_shapes(graph: Graph, shapes: Mapping[str, Shape]) -> dict[str, Shape]:
    return {name: var.shape for name, var in import_program(graph, shapes).outputs.items()}


def _shapes_at_another_length(graph: Graph, shapes: Mapping[str, tuple[int, ...]]) -> dict[str, Shape] | None:
    """With the sequences one shorter, or else one longer."""
    moving = _sequences(shapes)
    declared = graph.inputs[MASK].shape
    if declared is not None and isinstance(declared[1], int):
        return None
    for step in (-1, 1) if all(shapes[name][1] > 1 for name in moving) else (1,):
        changed = {name: (shapes[name][0], shapes[name][1] + step, *shapes[name][2:]) for name in moving}
        try:
            return _output_shapes(graph, Signature.of(shapes).resized(changed))
        except (ModelError, NeedsSizes):
            continue
    return None
