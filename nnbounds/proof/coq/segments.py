"""A large run as lemmas in files of their own, which Coq proves side by side. theory/Segments.v joins them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from nnbounds.ir.program import Var
from nnbounds.proof.common.deadline import Deadline
from nnbounds.proof.common.findings import Obligation
from nnbounds.proof.coq import cuts, hints, notation, plans
from nnbounds.proof.coq.folder import HINTS, SEGMENT, file
from nnbounds.proof.coq.notation import listed
from nnbounds.proof.coq.statements import Group
from nnbounds.proof.coq.translation import Translation

_IMPORTS = "From NNBounds Require Import Efforts Segments.\n"
_SEGMENT = """Definition {name}_steps : piece := {steps}.
Definition {name}_test := reaches {next} {before} {name}_steps {after}.
Definition {name}_reached := Eval vm_compute in {name}_test.
Lemma {name}_leads : {name}_reached = true -> leads {meaning} {before} {name}_steps {after}.
Proof.
  say_if_missed {name}_reached "{name}".
  exact (reaches_leads {meaning} _ {follows} (eq_refl {name}_reached <: {name}_test = {name}_reached)).
Qed.
Definition {name} := Segment {meaning} _ _ {name}_leads.
"""
_JOINED = """Definition {name}_so_far := {joined}.
Definition {name}_left_over : piece := {steps}.
Lemma {name}_faithful : part_of (all_steps {run}) (its_steps {meaning} {name}_so_far ++ {name}_left_over).
Proof. by_comparison. Qed.
Definition {name} := CutRun {meaning} {run} {name}_so_far {name}_left_over {name}_faithful.
"""


@dataclass(frozen=True)
class Checking:
    """How the `checked` of theory/Checker.v is had for a group."""

    definition: str
    files: tuple[Obligation, ...] = ()
    """The hints and the segments that it needs. Those may need Weights.v."""


def checking(part: Group, n: int, common: str, summing_up: bool, deadline: Deadline) -> Checking:
    """It defines `result_n`, for `group_n`."""
    arguments = f"{part.plan(summing_up)} {common} group_{n}"
    if not (runs := _runs(part, n, deadline)):
        return Checking(f"Definition result_{n} := check {arguments}.")
    floats, exacts = runs
    files = (*exacts.files(), *floats.files())
    modules = " ".join(x.file.removesuffix(".v") for x in files)
    last = exacts.effort(exacts.segments[-1])
    result = f"Definition result_{n} := check_in_segments {arguments} {last} {floats.name} {exacts.name}."
    texts = [f"{_IMPORTS}From Certificate Require Import {modules}.\n", floats.joined(), exacts.joined(), result]
    return Checking("\n".join(texts), files)


def is_cut(part: Group) -> bool:
    """Only big floats have bits to spare for the cuts of a real run."""
    case = part.statements[0].case
    if len(part.statements) > 1 or case.claims.profile:
        return False
    has_bits = case.claims.faults_only or plans.needs_big_floats(case.programs.real)
    return has_bits and len(cuts.segments(part.float.steps, part.float.outputs)) > 1


@dataclass(frozen=True)
class _Run:
    side: str
    """"float" or "real"."""
    group: int
    program: Translation
    inputs: Sequence[str]
    segments: Sequence[cuts.Segment]
    hints: hints.Hints

    @property
    def name(self) -> str:
        return f"{self.side}_run_{self.group}"

    @property
    def _meaning(self) -> str:
        return "real" if self.side == "real" else "pinned"

    def effort(self, segment: cuts.Segment) -> str:
        steps = [self.program.steps[x] for x in segment.steps]
        products = (step.binding.var for step in steps if step.binding and step.is_product)
        return plans.big_floats((x.binding for x in steps if x.binding and x.varying), self.hints.precision(products))

    def files(self) -> Iterator[Obligation]:
        if not (proved_apart := self.segments[:-1]):
            return
        hinted = f"Hints_{self.name}"
        yield file(hinted, HINTS, "", "From Coq Require Import PrimInt63.", _IMPORTS, *self._hints())
        for k, segment in enumerate(proved_apart):
            if self.side == "real":
                step, follows = f"(enclosing {self.effort(segment)})", f"(enclosing_follows {self.effort(segment)})"
            else:
                step, follows = "replay_step", "replay_step_follows"
            text = _SEGMENT.format(
                name=f"{self.name}_{k}",
                steps=self._piece(segment),
                before=f"{self.name}_cut_{k - 1}" if k else "[]",
                after=f"{self.name}_cut_{k}",
                next=step,
                follows=follows,
                meaning=self._meaning,
            )
            yield file(f"Segment_{self.name}_{k}", SEGMENT, f"Weights {hinted}", _IMPORTS, text)

    def joined(self) -> str:
        joined = f"at_start {self._meaning}"
        for k in range(len(self.segments) - 1):
            joined = f"followed {self._meaning} ({joined}) {self.name}_{k}"
        run = f"({self.side}_side (model group_{self.group})) (only_input group_{self.group})"
        steps = self._piece(self.segments[-1])
        return _JOINED.format(name=self.name, joined=joined, steps=steps, run=run, meaning=self._meaning)

    def _hints(self) -> Iterator[str]:
        for x, var in _crossing(self.program, self.segments).items():
            yield notation.comment(self.program.notes[x])
            yield f"Definition {self.name}_hint_{x} :=\n{self.hints.terms[var]}.\n"
        for k, segment in enumerate(self.segments[:-1]):
            known = listed(f"({x}, {self.name}_hint_{x})" for x in segment.crossing)
            yield f"Definition {self.name}_cut_{k} : known := {known}."

    def _piece(self, segment: cuts.Segment) -> str:
        steps = self.program.steps
        fed = dict(zip((x for x, step in enumerate(steps) if not step.text), self.inputs, strict=True))
        return listed((f"\n  ({x}, {steps[x].text or fed[x]})" for x in segment.steps), ";")


def _crossing(program: Translation, segments: Sequence[cuts.Segment]) -> dict[int, Var]:
    return {x: binding.var for own in segments for x in own.crossing if (binding := program.steps[x].binding)}


def _runs(part: Group, n: int, deadline: Deadline) -> tuple[_Run, _Run] | None:
    """The float run and the real one, if they are worth cutting and there are hints."""
    if not is_cut(part):
        return None
    case, inputs = part.statements[0].case, [f"Data {notation.tensor(x)}" for x in part.statements[0].arrays]
    floats, exacts = (cuts.segments(side.steps, side.outputs) for side in (part.float, part.real))
    wanted, bits = _crossing(part.real, exacts).values(), plans.bits(case.programs.real, case.programs.float)
    exact = hints.of_float_run(case.programs.float, case.float_feeds, _crossing(part.float, floats).values(), deadline)
    if not (exact and (enclosed := hints.of_real_run(case.programs.real, case.real_feeds, wanted, bits, deadline))):
        return None
    return _Run("float", n, part.float, inputs, floats, exact), _Run("real", n, part.real, inputs, exacts, enclosed)
