"""Comparing the tensors that the importer makes with the types and shapes that the model declares for them.

The exporter worked those out by ONNX's own rules, so a difference may mean that a node was read in another way.
"""

from collections.abc import Iterator, Mapping

from nnbounds.errors import ModelError
from nnbounds.frontend.graph import Declared, Graph
from nnbounds.ir.dims import Dim, Symbolic, may_equal
from nnbounds.ir.program import NodeWarning, Program, Var
from nnbounds.wording import counted


def require_output_types(graph: Graph, program: Program) -> None:
    for name, var in program.outputs.items():
        if name in graph.declared and var.dtype != (dtype := graph.declared[name].dtype):
            source = program.definition[var].source
            raise ModelError(f"output {name!r} is declared {dtype.name}, but {source} gives {var}")


def misdeclared(graph: Graph, program: Program) -> Iterator[NodeWarning]:
    """Each output that differs, and the first other tensor, since one difference leads to many."""
    sizes: dict[Dim, Dim] = {
        dim: size
        for name, declared in graph.inputs.items()
        for dim, size in zip(declared.shape or (), program.inputs[name].shape, strict=False)
        if isinstance(dim, Symbolic)
    }
    differing = [
        name
        for name, var in program.tensors.items()
        if name in graph.declared and not _fits(var, graph.declared[name], sizes if name in program.outputs else {})
    ]
    inner = [name for name in differing if name not in program.outputs]
    for name in (*inner[:1], *(name for name in differing if name in program.outputs)):
        var, declared = program.tensors[name], graph.declared[name]
        stated = declared.dtype.name if declared.shape is None else Var(declared.dtype, declared.shape)
        text = f"{name!r} is {var} here, but the model declares {stated}"
        if name in inner and len(inner) > 1:
            text += f", and {counted(len(inner) - 1, 'later tensor')} too"
        yield NodeWarning(program.definition[var].source, text)


def _fits(var: Var, declared: Declared, sizes: Mapping[Dim, Dim]) -> bool:
    """`sizes` has those of the named dimensions that count. Any other name may have any size."""
    if declared.shape is None:
        return var.dtype == declared.dtype
    wanted = [sizes.get(dim) if isinstance(dim, Symbolic) else dim for dim in declared.shape]
    agree = (want is None or may_equal(want, size) for want, size in zip(wanted, var.shape, strict=False))
    return var.dtype == declared.dtype and len(wanted) == var.rank and all(agree)
