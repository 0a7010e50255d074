"""nnbounds run"""

from argparse import ArgumentParser, Namespace
from collections.abc import Mapping

import numpy as np

from nnbounds.api.tasks import claims_named
from nnbounds.arith.native import computing
from nnbounds.cli import arguments
from nnbounds.cli.terminal import progress_bar, show, show_json
from nnbounds.engine.faults import Fault
from nnbounds.engine.options import Effort
from nnbounds.engine.pinned_run import handed_over, run_watched
from nnbounds.engine.prepared import Workspace
from nnbounds.engine.runtimes.deployed import require_reproduced, with_runtime
from nnbounds.engine.task import Progress, Task, shards
from nnbounds.files import require_destination
from nnbounds.frontend.graph import read_model
from nnbounds.inputs.input_reading import read_inputs
from nnbounds.inputs.numpy_files import storable, write_npz
from nnbounds.report.run import run_rows, written_rows


def declare(parser: ArgumentParser) -> None:
    arguments.add_model(parser)
    arguments.add_inputs(parser)
    parser.add_argument("-o", "--output", required=True, metavar="OUT.npz", help="where to write the outputs")
    arguments.add_arithmetic(parser)
    arguments.add_backend(arguments.add_resources(parser))


def execute(options: Namespace) -> int:
    claims = claims_named("pinned", arguments.arithmetic(options), kernels=options.kernels)
    effort = Effort.using(options.backend, options.jobs)
    graph = read_model(options.model)
    require_destination(options.output, *graph.files, options.inputs, options.tokenizer)
    workspace = Workspace(graph)
    claims = with_runtime(workspace, claims)
    task = Task(read_inputs(graph, options.inputs, options.tokenizer), claims)
    with progress_bar("Running") as progress:
        values, first_faults, warnings = _run_set(workspace, task, effort, progress)
    batches = {shape[0] for part in task.inputs.runs for shape in part.shapes.values() if shape}
    arrays = _joined(values, batches)
    write_npz(options.output, arrays)
    faults = [
        {"index": index, "verdict": fault.kind, "first_fault": fault.binding.source.node}
        for index, fault in enumerate(first_faults)
        if fault
    ]
    if options.json:
        outputs = [{"name": name, "dtype": x.dtype.name, "shape": list(x.shape)} for name, x in arrays.items()]
        show_json({"profile": claims.float_side.name, "outputs": outputs, "faults": faults, "warnings": warnings})
        return 0
    show([*written_rows(options.output, arrays, len(first_faults)), *run_rows(faults, claims, warnings)])
    return 0


def _joined(outputs: Mapping[str, list[np.ndarray]], batches: set[int]) -> dict[str, np.ndarray]:
    """Laid out as the inputs were: joined along the batch axis if there is one, else along a new first axis.

    Outputs whose shapes differ from input to input are kept apart, as NAME/INDEX.
    """
    arrays: dict[str, np.ndarray] = {}
    for name, values in outputs.items():
        if len({x.shape for x in values}) > 1:
            arrays |= {f"{name}/{index}": x for index, x in enumerate(values)}
        elif values[0].ndim and (len(values) == 1 or values[0].shape[0] in batches):
            arrays[name] = np.concatenate(values)
        else:
            arrays[name] = np.stack(values)
    return {name: storable(x) for name, x in arrays.items()}


def _run_set(
    workspace: Workspace, task: Task, effort: Effort, progress: Progress
) -> tuple[dict[str, list[np.ndarray]], list[Fault | None], list[str]]:
    """Each output's value for each input, each input's first fault, and the warnings."""
    outputs: dict[str, list[np.ndarray]] = {name: [] for name in workspace.graph.outputs}
    faults: list[Fault | None] = []
    warnings = dict.fromkeys(task.inputs.notes)
    with computing(effort.jobs):
        for shard in shards(workspace, task):
            prepared = task.prepare(workspace, shard.inputs.shapes)
            run = run_watched(prepared, shard.inputs, effort)
            require_reproduced(workspace, task.claims.kernels, shard.inputs, effort, run.outputs)
            for name, values in handed_over(prepared.program, run.outputs).items():
                outputs[name] += list(values)
            faults += run.faults
            warnings |= dict.fromkeys(run.warnings)
            progress(len(faults), len(task.inputs))
    return outputs, faults, list(warnings)
