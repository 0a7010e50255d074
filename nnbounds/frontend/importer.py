"""From an ONNX graph to a typed program."""

from __future__ import annotations

from collections.abc import Mapping

from nnbounds.errors import ModelError
from nnbounds.formats import is_float
from nnbounds.frontend.folding import FoldingBuilder
from nnbounds.frontend.graph import Graph
from nnbounds.frontend.nodes import Node
from nnbounds.ir.dims import NeedsSizes, Shape, Symbolic
from nnbounds.ir.primitives import IllTyped
from nnbounds.ir.program import Program, Source, Var


def import_program(graph: Graph, shapes: Mapping[str, Shape] | None = None) -> Program:
    """The model as stored, for inputs of these shapes. An input that is left out has its declared shape.

    Only a program without symbolic sizes can run. With them, `NeedsSizes` is raised if a shape is undecided.
    """
    b = FoldingBuilder()
    try:
        tensors = _given(b, graph, shapes or {})
        for node in graph.nodes:
            results = _import_node(b, node, [tensors[name] if name else None for name in node.inputs])
            tensors.update((name, var) for name, var in zip(node.outputs, results, strict=True) if name)
    except IllTyped as error:
        raise ModelError(f"{b.source}: {error}") from None
    except NeedsSizes as error:
        raise NeedsSizes(f"{error}, at {b.source}") from None
    program = b.finish({name: tensors[name] for name in graph.outputs}, tensors)
    for name, dtype in graph.output_dtypes.items():
        if tensors[name].dtype != dtype:
            source = program.definition[tensors[name]].source
            raise ModelError(f"output {name!r} is declared {dtype.name}, but {source} gives {tensors[name]}")
    return program


def _given(b: FoldingBuilder, graph: Graph, shapes: Mapping[str, Shape]) -> dict[str, Var]:
    """Bind the inputs and the weights."""
    tensors = {}
    for name, declared in graph.inputs.items():
        b.source = Source(name, "Input")
        shape = shapes.get(name, declared.shape)
        if shape is None:
            raise NeedsSizes("the rank")
        sizes = tuple(size if isinstance(size, Symbolic) else int(size) for size in shape)
        tensors[name] = b.input(name, declared.dtype, sizes)
    for name, value in graph.weights.items():
        b.source = Source(name, "Initializer")
        tensors[name] = b.constant(value)
    return tensors


def _import_node(b: FoldingBuilder, node: Node, operands: list[Var | None]) -> list[Var]:
    b.source = node.source
    result = node.operator(b, *operands, **node.attributes)
    # A node that changes nothing still holds its floats in its own format, which may not be its operand's.
    # Without a binding, whether it rounds would depend on the input shapes.
    return [
        b.bind("reshape", var, shape=var.shape) if var in operands and is_float(var.dtype) else var
        for var in ([result] if isinstance(result, Var) else result)
    ]
