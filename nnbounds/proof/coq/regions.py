"""A region certificate's ranges in Coq, for `check` and for `export`."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from nnbounds.certificate.claims import Structure
from nnbounds.certificate.ranges import TensorRange
from nnbounds.ir.covering import reported_tensors
from nnbounds.ir.patterns import subtracted_maxima
from nnbounds.proof.common.deadline import Deadline
from nnbounds.proof.common.findings import Basis, Finding, Obligation, Progress
from nnbounds.proof.common.subject import RegionSubject, open_subject
from nnbounds.proof.coq import exporter, family, library, members, notation
from nnbounds.proof.coq.folder import ending, file, folder
from nnbounds.proof.coq.listing import MOST_CELLS, WeightNames
from nnbounds.proof.coq.notation import Uncovered, listed
from nnbounds.proof.coq.translation import Translation, translate
from nnbounds.proof.region_checking import enumerated_set
from nnbounds.proof.table import NotCovered, exporter_for
from nnbounds.semantics.formats import is_float

_BASIS = Basis(
    proved=("by Coq: no input of the region meets a fault, and every tensor listed stays in its range",),
    recomputed=("the hash of the model",),
    trusted=(
        library.TRUSTED,
        "the definitions in Spec.v and Family.v, and the translation of the program, profile and region into them",
        "the ONNX importer and its placing of roundings, the rules for masks, and the matching of biases",
        "that a runtime flushes the maximum that a softmax subtracts only along with the entry that it is",
        "the certificate's proofs, which are evidence for Z3 and not claims",
    ),
)

# The answer is printed only once the kernel has accepted the theorem about it.
_SURVEY = """Definition answer_{n} := Eval vm_compute in survey family region_{n}.
Theorem surveyed_{n} : surveyed family region_{n} answer_{n}.
Proof. apply (survey_sound family region_{n}). by_computation. Qed.
Print answer_{n}.
"""
_PRINTED_ANSWER = re.compile(r"answer_\d+ = (None|Some)")
_PRINTED_RANGE = re.compile(r"\((true|false), (?:None|Some \(Ends \(?([-+.e\d]+)\)? \(?([-+.e\d]+)\)?\))\)")

_THEOREMS = """From NNBounds Require Import Family.
From NNBounds Require Regions.

(** Region.v has a region for each choice of sizes: the network, the box of inputs, and each tensor's range.
    theory/Spec.v and theory/Family.v define the terms. No bound on the round-off is stated in this file.
    The maximum that a softmax subtracts is flushed only along with the entry that it is.
    {scope} *)

(** No run of the family makes a NaN or overflows, on any input of the region. *)
Theorem no_fault : forall r input, In r regions -> in_box r input -> ~ runs family (region_network r) input None.
Proof. exact (Regions.never_faults all_surveyed). Qed.

(** In every run, on every input, every tensor is in its range. *)
Theorem in_ranges : forall r input, In r regions -> in_box r input ->
  always (runs family (region_network r) input) (fun floats => Forall (in_its_range floats) (ranges r)).
Proof. exact (Regions.ranges_sound all_surveyed). Qed.

(** The pinned run is one of them. *)
Theorem pinned_in_ranges : forall r input, In r regions -> in_box r input ->
  exists floats, run pinned (code (region_network r)) input = Some floats /\\ Forall (in_its_range floats) (ranges r).
Proof. exact (Regions.pinned_ranges_sound all_surveyed). Qed.

(** No box is empty. *)
Theorem has_inputs : forall r, In r regions -> exists input, in_box r input.
Proof. exact (Regions.inhabited_boxes all_surveyed). Qed.
"""


@dataclass(frozen=True, eq=False)
class _Part:
    """The inputs of one choice of sizes."""

    model: Translation
    tensors: list[TensorRange]
    definition: str


@dataclass(frozen=True, eq=False)
class _Statement:
    parts: list[_Part]
    lacking: str | None
    fits_model: bool
    """Whether the tensors and the structure listed are the model's."""
    written: WeightNames


def _statement(subject: RegionSubject, deadline: Deadline) -> _Statement:
    certificate = subject.certificate
    claimed = {tensor.name: tensor for tensor in certificate.tensors}
    parts: list[_Part] = []
    structure, formats, programs, written = set[Structure](), dict[str, str](), [], WeightNames()
    for n, sizes in enumerate(subject.region.sizes()):
        deadline.require_time()
        program, own = subject.program(sizes)
        reported = reported_tensors(program)
        structure.update(own)
        formats |= {name: var.dtype.name for name, var in reported.items()}
        programs.append(program)
        tensors = [claimed[name] for name in reported if name in claimed]
        also = [reported[tensor.name] for tensor in tensors]
        maxima = subtracted_maxima(program)  # Facts.v knows x − max(x) only if no step stands between
        model = translate(program, f"network_{n}", None, certificate.family, also, written, never_flushed=maxima)
        box = subject.region.box(sizes)
        choices = listed((f"\n  {_choices(*box[name])}" for name in program.inputs), ";")
        ranges = listed((f"\n  {_range(at, x)}" for at, x in enumerate(tensors, len(program.outputs))), ";")
        definition = f"Definition region_{n} := Region {model.network(model)} {choices} {ranges}.\n"
        parts.append(_Part(model, tensors, definition))
        if sum(part.model.cells for part in parts) > MOST_CELLS:
            raise Uncovered(f"the region is too large for Coq: its sizes have over {MOST_CELLS:,} values in all")
    listed_formats = [(tensor.name, tensor.format) for tensor in certificate.tensors]
    fits = sorted(listed_formats) == sorted(formats.items()) and structure == set(certificate.structure)
    return _Statement(parts, family.lacking(subject.profile, *programs), fits, written)


def _choices(lower: np.ndarray, upper: np.ndarray) -> str:
    kind = "Floats" if is_float(lower.dtype) else "Integers"
    rows = zip(notation.doubles(lower), notation.doubles(upper), strict=True)
    return listed(listed(f"{kind} ({a}) ({b})" for a, b in zip(*row, strict=True)) for row in rows) + "%float"


def _range(output: int, tensor: TensorRange) -> str:
    """A decimal literal stands for the nearest double, in Coq as in the certificate."""
    ends = " ".join(f"({float(end)!r})%float" for end in (tensor.lower, tensor.upper))
    return f"{notation.comment(tensor.name)} Range {output} {ends} {str(tensor.masked).lower()}"


def check(subject: RegionSubject, deadline: Deadline, progress: Progress) -> Finding:
    """Coq finds ranges of its own, and does not read the certificate's `proofs`. May raise `OutOfTime`."""
    compiled = library.compiled(deadline)
    try:
        statement = _statement(subject, deadline)
    except Uncovered as error:
        return Finding(None, "unknown", "tensors", str(error))
    if not statement.fits_model:
        return Finding(None, "rejected", "tensors", "the tensors or the structure listed are not those of the model")
    texts = [family.IMPORT, "From NNBounds Require Import Tactics Ends Regions.", family.definition(subject.profile)]
    for n, part in enumerate(statement.parts):
        texts += [part.model.weights, part.model.program, part.definition, _SURVEY.format(n=n)]
    matrices = [matrix for part in statement.parts for matrix in part.model.matrices]
    answers = [line for line in library.answers(texts, compiled, deadline, matrices) if _PRINTED_ANSWER.match(line)]
    if len(answers) != len(statement.parts):
        raise library.CoqFailed(f"Coq gave {len(answers)} answers for {len(statement.parts)} choices of sizes")
    if reason := _unconfirmed(statement, answers):
        return Finding(None, "unknown", "tensors", reason)
    return Finding(None, "confirmed", basis=_BASIS)


def _unconfirmed(statement: _Statement, answers: list[str]) -> str | None:
    """Coq's own ranges need not be reached, so they reject nothing."""
    wider: dict[str, str] = {}
    for part, answer in zip(statement.parts, answers, strict=True):
        if answer.split()[2] == "None":
            return "Coq cannot rule out a fault, or met a step that it does not cover"
        for tensor, (confirmed, lower, upper) in zip(part.tensors, _PRINTED_RANGE.findall(answer), strict=True):
            if confirmed != "true":
                outside = lower and not tensor.lower <= float(lower) <= float(upper) <= tensor.upper
                wider.setdefault(tensor.name, f"the range [{float(lower)}, {float(upper)}]" if outside else "a mask")
    scope = f" for the members without {statement.lacking}" if statement.lacking else ""
    if wider:
        name, own = next(iter(wider.items()))
        return f"Coq proves no fault and all but {len(wider):,} of the ranges{scope}. For {name!r} it finds {own}"
    return f"Coq proves no fault and the ranges, but only{scope}" if scope else None


def obligations(subject: RegionSubject) -> Iterator[Obligation]:
    statement = _statement(subject, Deadline())
    names = [f"region_{n}" for n in range(len(statement.parts))]
    definitions = [family.IMPORT, family.definition(subject.profile), *(part.definition for part in statement.parts)]
    definitions.append(f"Definition regions : list region := {listed(names)}.\n")
    lemmas = ["From NNBounds Require Import Family Regions FamilyTactics.\n"]
    for n, name in enumerate(names):
        lemmas.append(f"Lemma surveyed_{n} : all_confirmed (survey family {name}) = true.\nProof. by_survey. Qed.\n")
    lemmas.append("Lemma all_surveyed : Forall (fun r => all_confirmed (survey family r) = true) regions.\nProof.")
    lemmas += [f"  apply Forall_cons; [exact surveyed_{n}|]." for n in range(len(names))]
    lemmas.append("  apply Forall_nil.\nQed.")
    theorems = file("Theorems", "status", "Region Survey", _THEOREMS.format(scope=family.scope(statement.lacking)))
    failures = [] if statement.fits_model else ["The tensors or the structure listed are not those of the model"]
    files = [
        file("Region", "tensors", "Network", *definitions),
        file("Survey", "lemma", "Region", *lemmas),
        ending(theorems, failures, members.left_out(statement.lacking)),
    ]
    models = [part.model for part in statement.parts]
    if subject.certificate.enumerated and not subject.certificate.claims.profile:
        more, own = _of_every_point(subject, statement.written)
        models, files = models + more, own + files
    return folder(models, files)


def _of_every_point(subject: RegionSubject, written: WeightNames) -> tuple[list[Translation], list[Obligation]]:
    """Nothing, if the enumeration is false or is not covered. Another checker's answer on it ends every export."""
    if (certificate := enumerated_set(subject)) is None:
        return [], []
    points = open_subject(certificate, subject.sources)
    try:
        exporter_for(certificate, "inputs", "coq")
        return exporter.stated(points, points.cases, "pinned", "Enumerated", written)
    except (NotCovered, Uncovered):
        return [], []
