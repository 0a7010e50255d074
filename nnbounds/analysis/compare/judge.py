"""Judging one span: could a member of the profile have given this tensor from the tensors that it read?"""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import takewhile

import numpy as np

from nnbounds.analysis.compare.results import FINDINGS, OUT_OF_TIME, SpanReport
from nnbounds.analysis.compare.scales import element_scales
from nnbounds.arith.directed import Floats, or_infinite, plus, rounded_up
from nnbounds.arith.kinds import FINITE
from nnbounds.arith.reals import Reals
from nnbounds.backends.local_error import SharpError
from nnbounds.engine.options import Effort
from nnbounds.engine.pinned_run import run_watched
from nnbounds.engine.prepared import Prepared
from nnbounds.engine.profiles.linearise import linearise, profile_bounds
from nnbounds.engine.refine import per_input_maximum
from nnbounds.engine.roundoff import Roundoff, estimates
from nnbounds.engine.shard import Shard
from nnbounds.inputs.input_set import Stacked
from nnbounds.ir.program import Program, Source, Var
from nnbounds.ir.stack import stack
from nnbounds.semantics.float_side import RecordedOutputs
from nnbounds.semantics.formats import FLOAT32, FORMATS, Format

EXPLAINED, UNDECIDED, UNEXPLAINED = range(len(FINDINGS))
_CHEAP_ELEMENTS = 1024


@dataclass(frozen=True, eq=False)
class Span:
    """The steps from supplied tensors and the model's inputs to one more tensor, which is the only output."""

    tensor: str
    program: Program

    @property
    def var(self) -> Var:
        return self.program.outputs[self.tensor]

    @property
    def source(self) -> Source:
        return self.program.definition[self.var].source

    @cached_property
    def nodes(self) -> tuple[str, ...]:
        steps = (binding for binding in self.program.bindings if binding.args and binding.source.op_type != "Input")
        return tuple(dict.fromkeys(binding.source.node for binding in steps))

    @property
    def module(self) -> str:
        """The innermost PyTorch submodule that holds its steps on the floats that it reads. Masks come from afar."""
        program = self.program
        following = program.descendants(var for var in program.inputs.values() if var.dtype in FORMATS)
        steps = (binding for binding in program.bindings if binding.args and binding.var in following)
        sources = [binding.source for binding in steps if binding.source.op_type != "Input"] or [self.source]
        paths = [source.module.split(".") for source in sources]
        shared = takewhile(lambda parts: len(set(parts)) == 1, zip(*paths, strict=False))
        return ".".join(parts[0] for parts in shared)


def span_to(program: Program, tensor: str, cuts: Collection[str]) -> Span:
    """Each of `cuts` that it reaches becomes an input of that name."""
    root = program.tensors[tensor]
    names = {program.tensors[name]: name for name in cuts if program.tensors[name] is not root}
    needed, bindings = {root}, []
    for binding in reversed(program.bindings):
        var = binding.var
        if var not in needed:
            continue
        if var in names and binding.op != "input":
            params = {"name": names[var], "dtype": var.dtype, "shape": var.shape}
            binding = replace(binding, op="input", args=(), params=params)
        needed.update(binding.args)
        bindings.append(binding)
    inside = {name: var for name, var in program.tensors.items() if var in needed}
    return Span(tensor, Program(tuple(reversed(bindings)), {tensor: root}, inside))


@dataclass(frozen=True, eq=False)
class Judgement:
    """Arrays have an entry for each input."""

    span: Span
    findings: np.ndarray
    """Places in FINDINGS."""
    bounds: np.ndarray
    """The largest error of any member in this span, or inf."""
    safe: np.ndarray
    """Whether it is proved that no member meets a fault in it."""
    faults: np.ndarray
    """"nan" or "overflow" where the tensor shows one and the real result does not, else ""."""
    reports: Mapping[int, SpanReport]
    """For the first input with each finding but round-off."""
    out_of_time: bool = False


@dataclass(frozen=True, eq=False)
class _MemberBounds:
    """Every member is within `errors` of `centre`."""

    centre: Reals
    errors: np.ndarray
    diverges_at: list[Source | None]
    safe: np.ndarray


def useful_fraction(format: Format) -> float:
    """A bound says something only under this fraction of its element's scale."""
    return 2.0**-6 if format.holds(FLOAT32) else 2.0**-3


@dataclass(frozen=True, eq=False)
class Judge:
    model: Program
    shard: Shard
    recorded: RecordedOutputs
    effort: Effort

    def __call__(self, span: Span) -> Judgement:
        """The runtime read values within the widening of those supplied. If it is a member, its result is within
        `errors` of the real result on the supplied values, and what it saved is within the widening of that. So a
        lower bound on the distance above the sum of the two proves that it is no member."""
        values, dtype = self.recorded.tensors[span.tensor], span.var.dtype
        members = self._member_bounds(span)
        counted = self.shard.counted(span.tensor, span.var.sizes)
        with np.errstate(all="ignore"):
            own = self._widening(span.tensor, span.var, rounded=span.tensor in self.model.outputs)
            allowed = or_infinite(plus(members.errors, own))
            least, most = Roundoff(values, members.centre, dtype, counted).interval
            outside = least > allowed
            # An exact element needs no bound. One that is 0 could have no useful one.
            useful = self._useful(span, members, allowed, counted, needed=(most > 0) & (allowed > 0))
            undecided = (most > allowed) | ~useful
        refuted, unsettled = per_input_maximum(outside, False), per_input_maximum(undecided, False)
        findings = np.select([refuted, unsettled], [UNEXPLAINED, UNDECIDED], EXPLAINED)
        reports = {}
        for finding, marked in ((UNEXPLAINED, outside), (UNDECIDED, undecided)):
            for at in np.flatnonzero(findings == finding)[:1].tolist():
                report = self._report(span, finding, at, marked[at], least[at], allowed[at])
                reason = _reason(finding, report, members.diverges_at[at], useful[at].all())
                reports[finding] = replace(report, reason=reason)
        finite = members.centre.kinds == FINITE
        nan, overflow = (per_input_maximum(finite & test(values), False) for test in (np.isnan, np.isposinf))
        if span.tensor in self.model.outputs:  # inside a model, minus infinity may be a mask
            overflow = overflow | per_input_maximum(finite & np.isneginf(values), False)
        return Judgement(
            span,
            findings,
            per_input_maximum(np.where(counted, members.errors, 0), 0),
            members.safe,
            np.select([nan, overflow], ["nan", "overflow"], ""),
            reports,
        )

    def out_of_time(self, span: Span) -> Judgement:
        """For a span that was not judged, and all those after it."""
        count, values = self.shard.inputs.count, self.recorded.tensors[span.tensor]
        report = SpanReport(
            finding="undecided",
            input=self.shard.first,
            tensor=span.tensor,
            node=span.source.node,
            nodes=span.nodes,
            reads=tuple(span.program.inputs),
            element=(0,) * span.var.rank,
            value=str(values.flat[0]) if values.size else "",
            distance=None,
            bound=None,
            reason=OUT_OF_TIME,
            module=span.module,
        )
        findings, bounds = np.full(count, UNDECIDED), np.full(count, np.inf)
        return Judgement(span, findings, bounds, np.zeros(count, bool), np.full(count, ""), {UNDECIDED: report}, True)

    def feeds(self, span: Span) -> dict[str, np.ndarray]:
        """What the span reads, in its own types."""
        with np.errstate(all="ignore"):
            return {name: x.astype(span.program.inputs[name].dtype) for name, x in self._given(span).items()}

    def _given(self, span: Span) -> dict[str, np.ndarray]:
        given = {**self.recorded.tensors, **self.shard.inputs.arrays}
        return {name: given[name] for name in span.program.inputs}

    def _useful(
        self, span: Span, members: _MemberBounds, allowed: np.ndarray, counted: np.ndarray | bool, needed: np.ndarray
    ) -> np.ndarray:
        """Where the bound is narrow beside the element's scale, or is not needed."""
        if span.var.dtype not in FORMATS:
            return ~needed
        fraction = useful_fraction(FORMATS[span.var.dtype])
        real = estimates(members.centre, counted)
        useful = ~needed | (allowed < fraction * np.abs(real))
        if (useful | np.isinf(allowed)).all():
            return np.asarray(useful)
        program = stack(span.program, self.shard.inputs.count)
        supplied = [name for name in span.program.inputs if name not in self.model.inputs]
        scale = element_scales(program, self.feeds(span), {span.tensor: real}, supplied)[span.tensor]
        return np.asarray(useful | (allowed < fraction * scale))

    def _member_bounds(self, span: Span) -> _MemberBounds:
        inputs = Stacked(self.shard.inputs.count, self._given(span))
        prepared, profile = Prepared(span.program), self.shard.claims.profile
        if profile is None:
            return _pinned_bounds(span, prepared, Stacked(inputs.count, self.feeds(span)), self.effort)
        uncertainty = {
            name: np.asarray(self._widening(name, var, rounded=False))
            for name, var in span.program.inputs.items()
            if name not in self.model.inputs
        }
        several = len(span.nodes) > 1
        if several and not uncertainty:
            found = profile_bounds(prepared, inputs, profile, self.effort)
            bounds, safe = found.bounds, [fault is None for fault in found.possible_faults]
        else:
            runnable = prepared.stacked(inputs.count)
            bounds = linearise(
                runnable, inputs, profile, self.effort, uncertainty, several and _repays_substitution(span)
            )
            safe = [source is None for source in bounds.diverges_at]
        return _MemberBounds(
            bounds.real[span.tensor], bounds.errors[span.tensor], list(bounds.diverges_at), np.array(safe)
        )

    def _widening(self, name: str, var: Var, rounded: bool) -> Floats:
        """`rounded` says that the saved value is the member's own, as an output is."""
        misprint, profile = self.recorded.misprint.get(name, 0.0), self.shard.claims.profile
        if rounded or var.dtype not in FORMATS or profile is None:
            return misprint
        sizes = plus(np.abs(self.recorded.tensors[name]), misprint)
        return plus(SharpError(profile, FORMATS[var.dtype]).saving(sizes), misprint)

    def _report(
        self, span: Span, finding: int, at: int, marked: np.ndarray, distance: np.ndarray, allowed: np.ndarray
    ) -> SpanReport:
        with np.errstate(all="ignore"):
            badness = or_infinite(distance - allowed if finding == UNEXPLAINED else allowed)
        element = np.unravel_index(np.where(marked, badness, -np.inf).argmax(), marked.shape)
        return SpanReport(
            finding=FINDINGS[finding],
            input=self.shard.first + at,
            tensor=span.tensor,
            node=span.source.node,
            nodes=span.nodes,
            reads=tuple(span.program.inputs),
            element=tuple(map(int, element)),
            value=str(self.recorded.tensors[span.tensor][at][element]),
            distance=rounded_up(float(distance[element])),
            bound=rounded_up(float(allowed[element])),
            reason="",
            module=span.module,
        )


def _repays_substitution(span: Span) -> bool:
    """It costs the square of a tensor's size, and gains little unless one node reads the sums of another."""
    sums = (binding for binding in span.program.bindings if binding.primitive.accumulating)
    return math.prod(span.var.sizes) <= _CHEAP_ELEMENTS or any(binding.source != span.source for binding in sums)


def _pinned_bounds(span: Span, prepared: Prepared, inputs: Stacked, effort: Effort) -> _MemberBounds:
    """The only member is known bit for bit. A NaN of its own leaves the element undecided."""
    run = run_watched(prepared, inputs, effort)
    result = np.array(run.outputs[span.tensor])
    centre = Reals.exactly(result) if span.var.dtype in FORMATS else Reals.of_integers(result)
    diverges_at = [fault.binding.source if fault else None for fault in run.faults]
    safe = np.array([x is None for x in diverges_at])
    return _MemberBounds(centre, np.where(np.isnan(result), np.inf, 0.0), diverges_at, safe)


def _reason(finding: int, report: SpanReport, diverges_at: Source | None, useful: bool) -> str:
    if finding == UNEXPLAINED:
        if report.distance is None:
            return f"it is {report.value}, which no runtime of the profile gives there"
        return f"it is off by {report.distance:.3g}, and round-off explains at most {report.bound:.3g}"
    if report.bound is None:
        return "the profile gives no bound there" + (f": it diverges at {diverges_at}" if diverges_at else "")
    if useful:
        return f"it is too near the bound, {report.bound:.3g}, to tell"
    return f"the profile's bound, {report.bound:.3g}, is too wide to mean anything"
