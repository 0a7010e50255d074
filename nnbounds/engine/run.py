"""The pinned outputs of a whole input set."""

from dataclasses import dataclass

import numpy as np

from nnbounds.arith.native import computing
from nnbounds.engine.faults import Fault
from nnbounds.engine.options import Effort
from nnbounds.engine.pinned_run import run_watched
from nnbounds.engine.prepared import Workspace
from nnbounds.engine.task import Progress, Task, shards


@dataclass(frozen=True, eq=False)
class SetRun:
    outputs: dict[str, list[np.ndarray]]
    """For each output, its value for each input."""
    faults: list[Fault | None]
    warnings: list[str]


def run_set(workspace: Workspace, task: Task, effort: Effort, progress: Progress) -> SetRun:
    outputs: dict[str, list[np.ndarray]] = {name: [] for name in workspace.graph.outputs}
    faults: list[Fault | None] = []
    warnings = dict.fromkeys(task.inputs.notes)
    with computing(effort.jobs):
        for shard in shards(workspace, task):
            prepared = task.prepare(workspace, shard.inputs.shapes)
            run = run_watched(prepared, shard.inputs, effort)
            for name, var in prepared.program.outputs.items():
                outputs[name] += list(run.outputs[name].astype(var.dtype))
            faults += run.faults
            warnings |= dict.fromkeys(run.warnings)
            progress(len(faults), len(task.inputs))
    return SetRun(outputs, faults, list(warnings))
