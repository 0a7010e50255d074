"""From an ONNX graph to a typed program."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from nnbounds.errors import ModelError
from nnbounds.frontend.declarations import misdeclared, require_output_types
from nnbounds.frontend.flags import Signature
from nnbounds.frontend.folding import FoldingBuilder
from nnbounds.frontend.graph import FIRST_READING, Graph
from nnbounds.frontend.limits import require_room
from nnbounds.frontend.nodes import Node
from nnbounds.frontend.operators.quantised_blocks import warn_of_fusable_weights
from nnbounds.frontend.operators.saturating_pairs import warn_of_fusable_products
from nnbounds.ir.dims import NeedsSizes, Shape, Symbolic
from nnbounds.ir.primitives import IllTyped, require
from nnbounds.ir.program import Binding, Program, Source, Var
from nnbounds.ir.recording import follow
from nnbounds.semantics.formats import is_float


def import_program(graph: Graph, shapes: Mapping[str, Shape] | None = None) -> Program:
    """The model as stored, for inputs of these shapes. An input that is left out has its declared shape,
    or its default value if it has one. A `Signature` gives the values of the flags too.

    Only a program without symbolic sizes can run. With them, `NeedsSizes` is raised if a shape is undecided.
    """
    b, graph = FoldingBuilder(graph.reading == FIRST_READING), graph.feeding(shapes or ())
    try:
        tensors = _given(b, graph, shapes or {})
        _import_nodes(b, graph.nodes, tensors)
        warn_of_fusable_products(b, graph.nodes, tensors)
        warn_of_fusable_weights(b, graph.nodes, tensors)
    except IllTyped as error:
        raise ModelError(f"{b.source}: {error}") from None
    except NeedsSizes as error:
        raise NeedsSizes(f"{error}, at {b.source}") from None
    finally:
        graph.require_unchanged()
    program = b.finish({name: tensors[name] for name in graph.outputs}, tensors)
    require_output_types(graph, program)
    require_room(program)
    return replace(program, warnings=(*b.warnings_for(program), *misdeclared(graph, program)))


def bindings_so_far(graph: Graph, shapes: Mapping[str, Shape]) -> list[Binding]:
    """What importing the model binds, up to the first node that these shapes leave open or do not fit."""
    b = FoldingBuilder()
    with suppress(IllTyped, NeedsSizes):
        _import_nodes(b, graph.nodes, _given(b, graph, shapes))
    return b.bindings


def _given(b: FoldingBuilder, graph: Graph, shapes: Mapping[str, Shape]) -> dict[str, Var]:
    """Bind the inputs and the weights."""
    if frozen := [name for name in shapes if name in graph.weights]:
        raise ModelError(f"{frozen[0]!r} is a weight of this model, and cannot be fed")
    b.flags = shapes.flags if isinstance(shapes, Signature) else None
    tensors = {}
    for name, declared in graph.inputs.items():
        b.source = Source(name, "Input")
        shape = shapes.get(name, declared.shape)
        if shape is None:
            raise NeedsSizes("the rank")
        sizes = tuple(size if isinstance(size, Symbolic) else follow(int, size) for size in shape)
        tensors[name] = b.input(name, declared.dtype, sizes)
    return tensors | _weights(b, graph.weights)


def _weights(b: FoldingBuilder, weights: Mapping[str, np.ndarray]) -> dict[str, Var]:
    tensors = {}
    for name, value in weights.items():
        b.source = Source(name, "Initializer")
        tensors[name] = b.constant(value)
    return tensors


def _import_nodes(
    b: FoldingBuilder, nodes: Sequence[Node], tensors: dict[str, Var], absent: Collection[str] = ()
) -> None:
    """Add the nodes' outputs to `tensors`. `absent` are the inputs of a function that its caller leaves out."""
    for node in nodes:
        b.source = node.source
        for warning in node.warnings:
            b.warn(warning)
        operands = [tensors[name] if name and name not in absent else None for name in node.inputs]
        if absent and node.operator:
            _require_present(node, absent)
        results = _import_body(b, node, operands) if node.bodies else _import_operator(b, node, operands)
        b.source = node.source
        for name, var in zip(node.outputs, results, strict=True):
            if name and var is None:
                raise IllTyped(f"the output {name!r} is unsupported or undefined")
            if name and var is not None:
                tensors[name] = var


def _require_present(node: Node, absent: Collection[str]) -> None:
    for position, name in enumerate(node.inputs):
        require(name not in absent or position in node.optional, f"the call leaves out {name!r}, which is needed")


def _import_body(b: FoldingBuilder, node: Node, operands: list[Var | None]) -> Sequence[Var | None]:
    """A function's nodes, or those of the branch that If takes."""
    body, names = node.bodies[0], node.bodies[0].inputs
    if len(node.bodies) == 2:
        if operands[0] is None:
            raise IllTyped("the call leaves out the condition")
        condition = b.settled(operands[0], "the condition", "compute both branches, and choose with Where")
        body, names = node.bodies[0 if b.truth(condition, "the condition") else 1], node.inputs
    given = {name: var for name, var in zip(names, operands, strict=False) if name in body.inputs and var is not None}
    tensors = given | _weights(b, body.weights)
    _import_nodes(b, body.nodes, tensors, set(body.inputs) - given.keys())
    return [tensors.get(name) for name in body.outputs]


def _import_operator(b: FoldingBuilder, node: Node, operands: list[Var | None]) -> Sequence[Var | None]:
    assert node.operator is not None
    result = node.operator(b, *operands, **node.attributes)
    # A node that changes nothing still holds its floats in its own format, which may not be its operand's.
    # Without a binding, whether it rounds would depend on the input shapes.
    return [
        b.bind("reshape", var, shape=var.shape) if var and var in operands and is_float(var.dtype) else var
        for var in ([result] if isinstance(result, Var) else result)
    ]
