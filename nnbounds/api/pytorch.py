"""`nnbounds.from_torch` and `nnbounds.compare_torch`."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from nnbounds.analysis.compare.results import Comparison
from nnbounds.analysis.compare.submodules import boundaries, counterparts
from nnbounds.api.comparing import compare
from nnbounds.api.model import AnyModel, Model, load, workspace_of
from nnbounds.arith.native import computing
from nnbounds.errors import InputError, UsageError
from nnbounds.files import StrPath, require_writable
from nnbounds.frontend.importer import import_program
from nnbounds.frontend.model_files import MOST_INLINE_BYTES
from nnbounds.frontend.pytorch import Call, exported, recorded, tensors_in
from nnbounds.inputs.arrays import as_array
from nnbounds.inputs.feeds import completed, quoted
from nnbounds.inputs.input_set import Stacked

_RUNTIME = "PyTorch"


def from_torch(module: Any, args: Any, output: StrPath | None = None, **options: Any) -> Model:
    """Export a module in evaluation mode, and load it.

    `args` is a tensor, a tuple of arguments or a mapping of keywords. `output` is a file to keep the export in, which
    certificates then name. `options` go to `torch.onnx.export`: shapes are fixed unless `dynamic_shapes` frees them.
    """
    call = Call.of(module, args)
    if output is not None:
        require_writable(output)
        exported(call, options).save(Path(output))
        return load(output)
    if sum(x.nbytes for x in (*module.parameters(), *module.buffers())) > MOST_INLINE_BYTES:
        raise UsageError("a model over 2 GB must be kept in files: give `output`")
    return load(exported(call, options).model_proto)


def compare_torch(module: Any, args: Any, model: AnyModel | None = None, **options: Any) -> Comparison:
    """Tell whether an export changed a module by more than round-off, and at which submodule: the result's `module`.

    `model` is the export, by default that of `from_torch`. `options` are those of `compare`.
    """
    call = Call.of(module, args)
    model = from_torch(module, args) if model is None else model if isinstance(model, Model) else load(model)
    graph = workspace_of(model).graph
    result, passed = recorded(call)
    with computing(1):
        feeds = _named("input", list(graph.inputs), call.args, call.kwargs)
        outputs = _named("output", graph.outputs, *(((), result) if isinstance(result, Mapping) else (result, {})))
        program = import_program(graph, Stacked.of([completed(graph, feeds)[0]]).shapes)
        values = model.run(feeds, tensors=[*boundaries(graph, program), *outputs], jobs=options.get("jobs"))
        found = compare(model, [feeds], [counterparts(program, values, outputs, passed) | outputs], **options)
    names = {found.runtimes[0].name: _RUNTIME}
    return replace(
        found,
        runtimes=tuple(replace(one, name=names.get(one.name, one.name)) for one in found.runtimes),
        explanations=tuple(replace(one, runtime=names.get(one.runtime, one.runtime)) for one in found.explanations),
    )


def _named(role: str, names: Sequence[str], listed: Any, keyed: Mapping[str, Any]) -> dict[str, Any]:
    """A tensor whose key is a name takes that. The others take the names that are left, in order."""
    named = {key: found[0] for key, value in keyed.items() if key in names and len(found := tensors_in(value)) == 1}
    others = tensors_in((listed, [value for key, value in keyed.items() if key not in named]))
    left = [name for name in names if name not in named]
    if role == "input" and len(others) > len(left):
        raise InputError(f"the arguments hold {len(named) + len(others)} tensors, but the model takes {quoted(names)}")
    return {name: as_array(x) for name, x in (named | dict(zip(left, others, strict=False))).items()}
