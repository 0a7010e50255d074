"""A graph in which some inner tensors are inputs, so that a range can be put on them."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace

from nnbounds.errors import InputError
from nnbounds.frontend.graph import Declared, Graph
from nnbounds.frontend.importer import import_program
from nnbounds.ir.dims import NeedsSizes


def cut_at(graph: Graph, names: Iterable[str], outputs: Sequence[str] | None = None) -> Graph:
    """Each of `names` that a node computes becomes an input, after the others. It is the same graph if none does.

    What then feeds none of `outputs`, or of the graph's own, is dropped. So are such inputs, unless they are named.
    """
    names = list(names)
    computed = {name for node in graph.nodes for name in node.outputs}
    inner = [name for name in names if name and name in computed]
    if not inner:
        return graph
    inputs = graph.inputs | {name: _type_of(graph, name) for name in inner}
    nodes = (replace(node, outputs=tuple("" if x in inner else x for x in node.outputs)) for node in graph.nodes)
    wanted = graph.outputs if outputs is None else outputs
    if unknown := [name for name in wanted if name not in computed | graph.inputs.keys() | graph.weights.keys()]:
        raise InputError(f"the model has no tensor {unknown[0]!r}")
    return _computing(replace(graph, inputs=inputs, nodes=tuple(nodes)), wanted, names)


def _computing(graph: Graph, outputs: Sequence[str], kept: Collection[str] = ()) -> Graph:
    needed, nodes = set(outputs), []
    for node in reversed(graph.nodes):
        if not needed.isdisjoint(name for name in node.outputs if name):
            needed.update(node.inputs)
            nodes.append(node)
    inputs = {name: declared for name, declared in graph.inputs.items() if name in needed or name in kept}
    return replace(graph, inputs=inputs, outputs=tuple(outputs), nodes=tuple(reversed(nodes)))


def _type_of(graph: Graph, name: str) -> Declared:
    try:
        var = import_program(_computing(graph, [name])).outputs[name]
    except NeedsSizes:
        if name in graph.declared and graph.declared[name].shape is not None:
            return graph.declared[name]
        raise InputError(
            f"the shape of {name!r} does not follow from those that the inputs declare: "
            "give the inputs fixed sizes, or declare it in the model's value_info"
        ) from None
    return Declared(var.dtype, var.shape)
