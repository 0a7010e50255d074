"""Fixing a model for every input of a region.

A region that is small enough to enumerate is an ordinary input set. For any other, a trial must also pass the proof by
ranges. A region's certificate bounds the distance from the model's own real meaning. So with a tolerance no constant is
changed and the weights stay as stored, behind Casts: that meaning is then the original's.
"""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np

from nnbounds.analysis.fix.network import Network
from nnbounds.analysis.fix.repair import not_fixed, repair, written_if_proved
from nnbounds.analysis.fix.result import FixResult
from nnbounds.analysis.fix.search import Choice, choose
from nnbounds.analysis.fix.trials import Failure, Faulted, Sizes, Trials
from nnbounds.analysis.regions import proof, witness
from nnbounds.analysis.regions.certify import certify_region
from nnbounds.certificate.claims import Claims, Tolerance
from nnbounds.engine.options import Effort
from nnbounds.engine.prepared import Workspace
from nnbounds.engine.task import RegionTask, Task
from nnbounds.environment import untold
from nnbounds.frontend.flat import FlatModel
from nnbounds.frontend.graph import Graph
from nnbounds.inputs.input_set import InputSet, Stacked
from nnbounds.inputs.regions import Region
from nnbounds.semantics.formats import Format

_SAMPLES = 24
_SHARES = (1 / 2, 1 / 4, 1 / 16, 1 / 64)
"""Of the tolerance, for the samples to meet in turn. A bound over a region is well above the errors of samples."""
_WORK_PER_RANGE = 10
"""In the units of `Trials.work`."""


def repair_region(
    original: Workspace,
    flat: FlatModel,
    task: RegionTask,
    format: Format,
    output: Path,
    effort: Effort,
    progress: Callable[[int], None],
) -> FixResult:
    """`progress` is told how many trials there have been."""
    region, tolerance = task.region, task.claims.tolerance
    short = region.short_sizes()
    network = Network(flat, format, [(region.shapes(next(region.sizes())), 1), (region.shapes(short), 0)])
    budget = task.budget if tolerance else 0
    widest = certify_region(Workspace(network.variant(network.free, {}).graph), replace(task, budget=budget), effort)
    if widest.status != "proved":
        return not_fixed(certify_region(original, task, effort), format, 1)
    if widest.enumerated and (points := region.points()):
        return repair(original, flat, Task(points, task.claims), format, output, effort, progress)
    samples = Stacked.of(list(witness.samples(region.box(short), _SAMPLES, np.random.default_rng(0))))
    trials = _RegionTrials(original, region, samples, replace(task.claims, tolerance=None), effort)

    def finished(choice: Choice) -> FixResult:
        return written_if_proved(
            network, choice, trials, output, lambda draft: certify_region(draft, task, effort), fold=tolerance is None
        )

    for share in _SHARES if tolerance else (1,):
        trials.tolerance = tolerance and Tolerance(tolerance.atol * share, tolerance.rtol * share)
        choice = choose(network, trials, lambda: progress(trials.count), same_meaning=tolerance is not None)
        if choice is None:
            break
        if result := finished(choice):
            return result
    return finished(Choice(dict.fromkeys(network.free, "error"), {}))


class _RegionTrials(Trials):
    def __init__(self, original: Workspace, region: Region, samples: Stacked, claims: Claims, effort: Effort) -> None:
        super().__init__(original, Task(InputSet((samples,)), claims), effort)
        self.region = region

    def failure(self, graph: Graph) -> Failure | None:
        """A step that the ranges cannot clear counts as a fault."""
        if failure := super().failure(graph):
            return failure
        attempt = self._attempt(graph)
        if attempt.reason is None:
            return None
        fault = attempt.runs[-1][2].possible_fault
        return Faulted(fault.binding.source.node if fault else "")

    def sizes(self, graph: Graph) -> Sizes:
        sizes = super().sizes(graph)
        for tensor in proof.tensor_ranges([run for _, _, run in self._attempt(graph).runs if not run.possible_fault]):
            ends = [abs(end) for end in (tensor.lower, tensor.upper) if abs(end) < np.inf]
            sizes.largest[tensor.name] = max([sizes.largest.get(tensor.name, 0), *ends])
        return sizes

    def _attempt(self, graph: Graph) -> proof.Attempt:
        attempt = proof.prove(Workspace(graph), self.region, self.claims, untold)
        self.work += _WORK_PER_RANGE * sum(len(run.program.bindings) for _, _, run in attempt.runs)
        return attempt
