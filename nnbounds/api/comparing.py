"""`nnbounds.compare`."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from nnbounds.analysis.compare.certificate import certificate_for
from nnbounds.analysis.compare.compare import Comparing
from nnbounds.analysis.compare.observed import Onnxruntime, Runtime
from nnbounds.analysis.compare.results import Comparison
from nnbounds.analysis.compare.saved import saved_runtimes
from nnbounds.api.model import AnyModel, Constants, workspace_of
from nnbounds.api.tasks import claims_named, gates_named, set_task
from nnbounds.arith.native import computing
from nnbounds.certificate.claims import Claims
from nnbounds.combinations import WITH_ONNXRUNTIME, flags, require_combinable
from nnbounds.engine.options import MAX_BITS, Effort
from nnbounds.engine.prepared import Workspace
from nnbounds.engine.runtimes.deployed import require_reproduced, with_runtime
from nnbounds.engine.task import Progress
from nnbounds.engine.tensors import Query
from nnbounds.environment import contained
from nnbounds.errors import UsageError
from nnbounds.files import StrPath, require_destination
from nnbounds.inputs.input_reading import Inputs
from nnbounds.inputs.input_set import Stacked
from nnbounds.report.kernels import kernels_note
from nnbounds.semantics.formats import Arithmetic
from nnbounds.semantics.kernels import PINNED, kernels_named
from nnbounds.semantics.profiles import Profile

Outputs = StrPath | Mapping[str, Any] | np.ndarray | Sequence[Mapping[str, Any]]

BUDGET = 30.0


@computing(1)
def compare(
    model: AnyModel,
    inputs: Inputs,
    *outputs: Outputs,
    runtime: str | None = None,
    profile: StrPath | Profile = "portable",
    atol: float | None = None,
    rtol: float | None = None,
    top_k: int | None = None,
    require: str | Sequence[str] | None = None,
    min_cosine: float | None = None,
    reference: AnyModel | None = None,
    budget: float = BUDGET,
    output: StrPath | None = None,
    report: StrPath | Sequence[StrPath] | None = None,
    tokenizer: StrPath | None = None,
    ignore_padding: bool = False,
    format: str | None = None,
    kernels: str = "pinned",
    accumulate: str | None = None,
    keep_float32: str | None = None,
    constants: Constants = "cast",
    jobs: int | None = None,
    max_bits: int = MAX_BITS,
    progress: Progress | None = None,
    measured: Callable[[Mapping[str, float | None]], None] | None = None,
) -> Comparison:
    """Bound other runtimes' distance from the real value, and tell whether round-off explains it.

    Each of `outputs` is what one runtime gave: a file, arrays by name whose axis 0 counts the inputs, or a sequence
    with the arrays of each input. Any of the model's other tensors may be among them.
    `runtime="onnxruntime"` runs the installed one, and collects all of its tensors.
    With `kernels` other than the pinned ones, their run is compared as one more runtime.
    With `atol`, `rtol`, `require` or `min_cosine`, those limits are judged as `certify` does, and no profile.
    `reference` is a model to take the real value from.
    `output` is a file for the certificate of one runtime's distance, and of the tolerance if there is one.
    `report` names files to write, ending in .html, .md, .xml or .csv.
    The profile gets `budget` seconds, and so does the search for causes.
    `measured` is called before those, with each runtime's `max_error` by its name.
    """
    if runtime not in (None, "onnxruntime"):
        raise UsageError(f"unknown runtime {runtime!r}: the only one is 'onnxruntime'")
    modelled = kernels_named(kernels)
    if not outputs and runtime is None and modelled == PINNED:
        raise UsageError("there is nothing to compare: give saved outputs, or the runtime 'onnxruntime'")
    if runtime:
        require_combinable(WITH_ONNXRUNTIME, *flags(format=format, keep_float32=keep_float32))
    if not (isinstance(budget, Real) and float(budget) >= 0):
        raise UsageError(f"budget must be a number of seconds that is not negative, not {budget!r}")
    arithmetic = Arithmetic.named(format, accumulate, keep_float32, constants)
    claims = claims_named(profile, arithmetic, atol, rtol, **gates_named(top_k, require, min_cosine))
    effort = Effort.using("native", jobs, max_bits)
    workspace, real = workspace_of(model), None if reference is None else workspace_of(reference)
    if not isinstance(output, str | os.PathLike | None):
        raise UsageError(f"the output is a path, not {type(output).__name__}")
    reports: list[Path] = []
    if report:
        from nnbounds.api import reporting  # its templates and derivatives are slow to import

        reports = reporting.report_paths(report)
    models = (*workspace.graph.files, *(real.graph.files if real else ()))
    written = [*([] if output is None else [output]), *reports]
    for at, path in enumerate(written):
        require_destination(path, *models, inputs, tokenizer, profile, *outputs, *written[:at])
    with computing(effort.jobs):
        task = set_task(workspace, claims, inputs, tokenizer, ignore_padding, reference=real)
        runtimes: list[Runtime] = []
        for number, source in enumerate(outputs, 1):
            path = Path(source) if isinstance(source, str | os.PathLike) else None
            name = str(path or f"outputs {number}")
            runtimes += saved_runtimes(name, path or source, workspace.graph, len(task.inputs))
        if modelled != PINNED:
            own = with_runtime(workspace, replace(claims, float_side=modelled))
            runs = [_run(workspace, own, feeds, effort) for feeds in task.inputs]
            runtimes += saved_runtimes(f"{own.kernels.name} kernels", runs, workspace.graph, len(task.inputs))
            runtimes[-1].notes.append(kernels_note(own.kernels))
        if runtime:
            stored = model if isinstance(model, onnx.ModelProto) else workspace.graph.path
            if stored is None:
                raise UsageError("onnxruntime needs the model's file or its ModelProto, not a Model made from one")
            runtimes.append(Onnxruntime(stored, effort.jobs))
        if output is not None and len(runtimes) > 1:
            raise UsageError(f"a certificate is about one runtime's outputs, and there are {len(runtimes)}")
        comparing = Comparing(workspace, task, runtimes, effort, keeping=output is not None)
        comparing.measure(contained(progress))
        if output is not None:
            certificate_for(workspace, task, comparing.tallies[0], comparing.warnings()).save(output)
        contained(measured)({tally.runtime.name: tally.max_error for tally in comparing.tallies})
        if not claims.is_gated:
            comparing.judge(float(budget), contained(progress))
        comparing.explain(float(budget))
        comparison = comparing.result()
        if reports:
            reporting.report_on_comparison(reports, comparison, comparing)
        return comparison


def _run(
    workspace: Workspace, claims: Claims, feeds: Mapping[str, np.ndarray], effort: Effort
) -> dict[str, np.ndarray]:
    stacked = Stacked.of([feeds])
    require_reproduced(workspace, claims.kernels, stacked, effort)
    return Query(workspace.prepare(stacked.shapes, claims.arithmetic, None, claims.kernels), stacked, effort).values()
