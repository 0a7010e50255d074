"""Deciding a property: by enumeration if the inputs are few, and else by searching and splitting in turns."""

import time
from collections import deque
from dataclasses import replace

import numpy as np

from nnbounds.analysis.subjects import model_subject
from nnbounds.analysis.verify.problem import Problem, PropertyTask, Violated
from nnbounds.analysis.verify.search import Search
from nnbounds.analysis.verify.splitting import Splitting
from nnbounds.arith.intervals import Interval
from nnbounds.arith.native import computing
from nnbounds.certificate.properties import OUT_OF_TIME, BoxProof, PropertyCertificate
from nnbounds.engine.options import Effort
from nnbounds.engine.pinned_run import run_watched
from nnbounds.engine.prepared import Workspace
from nnbounds.engine.runtimes.deployed import require_reproduced
from nnbounds.engine.task import Progress
from nnbounds.inputs.input_set import Stacked
from nnbounds.ir.onnxruntime.steps import NotReproduced, no_rule

_SEARCH_SHARE = 0.15
_COMPARED = 256
"""Inputs on which onnxruntime is run, if there are too many to run each."""
_TURN = 1.0
"""Seconds for one box, before the next has its turn."""
_PERSISTENCE = 8
"""Once no proof can be found, the search goes on until it has taken this many times as long, and a turn at least."""


def verify(workspace: Workspace, task: PropertyTask, effort: Effort, progress: Progress) -> PropertyCertificate:
    deadline = time.monotonic() + task.budget
    with computing(effort.jobs), np.errstate(all="ignore"):
        problem = Problem(workspace, task, effort)
        open_answer = PropertyCertificate(
            status="unknown",
            reason=None,
            real=task.real,
            family=task.claims.profile,
            arithmetic=task.claims.arithmetic,
            structure=problem.model.structure,
            warnings=(*task.notes, *problem.model.warnings.possible()),
            model=model_subject(workspace.graph),
            property=task.property,
            kernels=task.claims.kernels,
        )
        points = problem.points
        try:
            found = _enumerated(problem, points, deadline) if points else _split(problem, deadline, progress)
        except NotReproduced as error:
            found = str(error)
        except Violated as violated:
            return replace(
                open_answer, status="refuted", reason="an input violates the property", witness=violated.witness
            )
    if isinstance(found, str):
        return replace(open_answer, reason=found)
    if isinstance(found, int):
        return replace(open_answer, status="proved", enumerated=found)
    return replace(open_answer, status="proved", proofs=found)


def _enumerated(problem: Problem, points: list[Stacked], deadline: float) -> int | str:
    """How many inputs there are, if the run of each is safe, or else why that is not known."""
    reason, step = None, problem.prepared.inputs_at_once
    for box, every in enumerate(points):
        for start in range(0, every.count, step):
            if (box or start) and time.monotonic() > deadline:
                return reason or _out_of_time(problem)
            inputs = every.take(np.arange(start, min(start + step, every.count)))
            require_reproduced(problem.workspace, problem.task.claims.kernels, inputs, problem.effort)
            run = run_watched(problem.prepared, inputs, problem.effort)
            each = zip(
                problem.domain.joined(inputs.arrays), problem.watched(dict(run.outputs)), run.faults, strict=True
            )
            for point, values, fault in each:
                finite = np.isfinite(values).all()
                if finite and problem.conditions[box].are_met(Interval.point(values)):
                    problem.tried(box, problem.domain.inside(box, point[None]))
                elif finite and not fault:
                    continue
                reason = reason or _obstacle(problem, box, point)
    return reason or sum(every.count for every in points)


def _split(problem: Problem, deadline: float, progress: Progress) -> tuple[BoxProof, ...] | str:
    """A proof for each box, or else why there is none."""
    start, searched, budget = time.monotonic(), 0.0, problem.task.budget
    searches = [Search(problem, box) for box in range(len(problem.conditions))]
    for search in searches:
        search.once(min(deadline, time.monotonic() + budget * _SEARCH_SHARE / len(searches)))
    if problem.task.claims.kernels.runtime:
        _require_faithful(problem, searches)
    every = [Splitting(problem, search) for search in searches]
    waiting, stuck = deque(every), None
    while waiting:
        own, turn_ends = waiting.popleft(), min(time.monotonic() + _TURN, deadline)
        while True:
            own.advance(deadline)
            if own.stuck is not None and stuck is None:
                stuck, deadline = own, min(deadline, start + max((time.monotonic() - start) * _PERSISTENCE, _TURN))
                problem.judge(own.search.box, *_with_values(problem, own.search.box, own.stuck))
            if (now := time.monotonic()) > turn_ends or not own.has_work:
                break
            if searched < (now - start) * (0.5 if stuck else _SEARCH_SHARE):
                own.search.once(deadline)
                searched += time.monotonic() - now
        progress(int(min(now - start, budget)), int(budget))
        if own.has_work:
            waiting.append(own)
        if now > deadline:
            break
    proofs = [proof for own in every if (proof := own.proof())]
    if len(proofs) == len(every):
        return tuple(proofs)
    if stuck and stuck.stuck is not None:
        return _obstacle(problem, stuck.search.box, stuck.stuck)
    parts = sum(len(own.open) for own in every)
    return f"{_out_of_time(problem)}, with {parts:,} of {sum(len(own.splits) + 1 for own in every):,} parts still open"


def _require_faithful(problem: Problem, searches: list[Search]) -> None:
    """Bounds follow our copy of onnxruntime's steps. It must guess at none, and give onnxruntime's bits on samples."""
    for step in problem.prepared.program.bindings:
        if step.primitive.library and step.op != "sqrt":
            raise no_rule(step.source, f"own {step.op}, on inputs that are too many to compare,")
    for search in searches:
        samples = problem.domain.fed(search.drawn()[: max(_COMPARED // len(searches), 4)])
        require_reproduced(problem.workspace, problem.task.claims.kernels, samples, problem.effort)


def _with_values(problem: Problem, box: int, point: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    inside = problem.domain.inside(box, point[None])
    return inside[0], problem.values(inside)[0]


def _out_of_time(problem: Problem) -> str:
    return f"{OUT_OF_TIME} after {problem.task.budget:g} s"


def _obstacle(problem: Problem, box: int, point: np.ndarray) -> str:
    """Why a single input can neither be proved safe nor serve as a witness."""
    task = problem.task
    run = run_watched(problem.prepared, problem.domain.fed(point[None]), problem.effort)
    values = problem.watched(dict(run.outputs))[0]
    if (fault := run.faults[0]) and not task.real:
        return f"an input meets a fault, {fault.kind} at {fault.binding.source}: `certify` can say more"
    if not np.isfinite(values).all() and not task.real:
        return "an output is infinite"
    if not task.real and problem.conditions[box].are_met(Interval.point(values)):
        if problem.is_member:
            return "only an input that is rounded past an end of the box was found to violate the property"
        return "the pinned run violates the property, but adds a longer chain than the profile allows"
    relaxed = problem.bounds.over(Interval.point(point[None]))
    if lost := next((step for step in relaxed.program.bindings if relaxed.lost(step.var).any()), None):
        return f"at {lost.source}, a fault is not ruled out even for a single input"
    within = "the precision of the bounds" if task.real else "the round-off that the bounds allow"
    return f"an input comes within {within} of violating the property, and no witness was found"
