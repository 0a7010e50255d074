"""`export --to coq`: a folder that builds alone with `make`."""

from collections.abc import Iterator, Sequence

from nnbounds.certificate.document import Certificate
from nnbounds.proof.arb import checker as arb
from nnbounds.proof.common.deadline import Deadline
from nnbounds.proof.common.findings import Obligation
from nnbounds.proof.common.membership import outside
from nnbounds.proof.common.set_claims import contradictions
from nnbounds.proof.common.subject import Case, Subject
from nnbounds.proof.coq import members, results, segments
from nnbounds.proof.coq.folder import ending, file, folder
from nnbounds.proof.coq.listing import WeightNames
from nnbounds.proof.coq.notation import Uncovered, listed
from nnbounds.proof.coq.statements import Group, Statement, by_real_program, groups, statement, translations, within
from nnbounds.proof.coq.translation import Translation

_CLAIMS = "fun p c => Forall (satisfies p (input c))"
_IMPORTS = "From NNBounds Require Import Results Tactics.\nFrom NNBounds Require Checker Faults.\n"
_FAULTS = """(** Each of these float runs meets a fault. Its kind, its place and what follows it are not stated. *)
Theorem faults : every faulty_inputs (fun p c => run pinned (float_side p) (input c) = None).
Proof. apply Faults.all_faulty. by_faults. Qed.
"""


def obligations(subject: Subject, cases: Sequence[Case]) -> Iterator[Obligation]:
    return folder(*stated(subject, cases, "network", "Theorems", WeightNames()))


def stated(
    subject: Subject, cases: Sequence[Case], network: str, last: str, written: WeightNames
) -> tuple[list[Translation], list[Obligation]]:
    """The programs, whose names start with `network`, and the files up to `last`.

    For a profile, the certificate's own numbers are stated of the pinned run, if that is a member.
    """
    certificate, shared = subject.certificate, by_real_program(list(map(_statement, cases)))
    every = [part for n, entries in enumerate(shared) for part in groups(entries, f"{network}_{n}", written)]
    parts, faulty = ([part for part in every if part.statements[0].faulty is kind] for kind in (False, True))
    profile, files = (
        certificate.family,
        [results.names(every), file("Inputs", "inputs", "Network", *_inputs(parts, faulty))],
    )
    counts: dict[str, tuple[str, str]] = {}
    if not (profile and any(outside(entries[0].case.programs.float, profile) for entries in shared)):
        common = _common_claims(certificate, [entry.case for part in parts for entry in part.statements])
        counts = _counts(certificate) if len(cases) == subject.count and not faulty else {}
        tabled = not profile and results.has_table(parts)
        theorems = _theorems(subject, parts, common, counts, tabled) if parts else []
        checkings = [segments.checking(part, n, "common", tabled, Deadline()) for n, part in enumerate(parts)]
        files += [own for checking in checkings for own in checking.files]
        evaluation = _evaluation(parts, [x.definition for x in checkings], common, counts, tabled)
        files.append(file("Evaluation", "lemma", "Weights Inputs", *evaluation))
        texts = [_IMPORTS, *theorems, *([_FAULTS] if faulty else [])]
        files.append(file("PinnedRun" if profile else last, "status", "Network Inputs Evaluation", *texts))
    if profile:
        files += members.files(profile, parts, subject.count, certificate.max_error)
    failures = [f"The certificate contradicts itself or the model in its {x.claim}" for x in contradictions(subject)]
    if profile and any(case.result.tight for case in cases):
        failures.append("No bound for a profile is proved tight")
    findings = arb.check([entry.case for part in faulty for entry in part.statements], Deadline())
    failures += [f"Arb does not confirm {x.claim} for input {x.index}" for x in findings if x.outcome != "confirmed"]
    uncounted = {}
    if certificate.accuracy and len(cases) == subject.count and "real_accuracy" not in counts:
        cause = "the real argmax of some input is undecided" if counts else "the pinned run is no member of the profile"
        uncounted["accuracy"] = "a run with a fault has no outputs in Coq" if faulty else cause
    files[-1] = ending(files[-1], failures, uncounted)
    return translations(every), files


def _statement(case: Case) -> Statement:
    try:
        return statement(case)
    except Uncovered as error:
        raise Uncovered(f"cannot export input {case.index}: {error}") from None


def _inputs(parts: Sequence[Group], faulty: Sequence[Group]) -> Iterator[str]:
    yield "(** Each case is an input, what the certificate claims of it, and its labels. *)\n"
    for prefix, own in {"": parts, "faulty_": faulty}.items():
        yield from (part.definition(f"{prefix}group_{n}") for n, part in enumerate(own))
        yield f"Definition {prefix}inputs : list group := {listed(f'{prefix}group_{n}' for n in range(len(own)))}.\n"


def _common_claims(certificate: Certificate, cases: Sequence[Case]) -> dict[str, str]:
    """What is claimed of every input that has no fault, by the name of its theorem."""
    if certificate.faults_only or not cases:
        return {}
    bound = certificate.max_error
    if bound is None:
        bound = max(error or 0.0 for case in cases for error in case.result.output_errors.values())
    common = {"error_bound": within(bound, 0)}
    if certificate.tolerance and all(case.result.within_tolerance for case in cases):
        common["within_tolerance"] = within(certificate.tolerance.atol, certificate.tolerance.rtol)
    if all(case.result.argmax_stable for case in cases):
        common["same_argmax"] = "SameArgmax"
    return common


def _counts(certificate: Certificate) -> dict[str, tuple[str, str]]:
    """The statement and the proof of each theorem about the accuracy."""
    if not (accuracy := certificate.accuracy):
        return {}

    def by(lemma: str) -> str:
        return f"apply ({lemma} common results)"

    counts = {
        "label_count": (f"labelled inputs = Some {accuracy.total}", "by_counting."),
        "float_accuracy": (
            f"correct pinned float_side inputs = Some {accuracy.correct}",
            f"{by('float_accuracy_sound')}. by_counting.",
        ),
    }
    least, most = accuracy.correct_real
    if least == most:
        counts["real_accuracy"] = (
            f"correct real real_side inputs = Some {least}",
            f"{by('real_accuracy_sound')}. by_counting.",
        )
    elif all(result.argmax_stable is not None for result in certificate.inputs):
        claim = f"exists n, correct real real_side inputs = Some n /\\ {least} <= n <= {most}"
        counts["real_accuracy"] = (claim, f"{by('real_range_sound')}. by_counting.")
    return counts


def _evaluation(
    parts: Sequence[Group],
    definitions: Sequence[str],
    common: dict[str, str],
    counts: dict[str, tuple[str, str]],
    tabled: bool,
) -> Iterator[str]:
    """All in one file, since Coq keeps the value of a constant only while it runs."""
    yield "From NNBounds Require Import Efforts Results Checker Tactics.\n"
    yield f"Definition common : list claim := {listed(common.values())}.\n"
    done, total = 0, sum(len(part.statements) for part in parts)
    for n, part in enumerate(parts):
        done += len(part.statements)
        yield definitions[n]
        yield f"Lemma passed_{n} : passed result_{n} = true."
        yield f'Proof. by_checking "group_{n}" "{done:,} of {total:,} inputs". Qed.\n'
        yield results.table_lemma(n) if tabled else ""
    yield f"Definition results : list (checked common) := {listed(f'result_{n}' for n in range(len(parts)))}.\n"
    yield "Lemma all_passed : forallb passed results = true.\nProof. by_computation. Qed."
    yield "Lemma all_run : every inputs (fun p c => run pinned (float_side p) (input c) <> None)."
    yield "Proof. exact (runs_sound common results all_passed). Qed."
    yield f"Lemma all_checked : every inputs ({_CLAIMS} (common ++ claims c))."
    yield "Proof. exact (claims_sound common results all_passed). Qed.\n"
    for name, (claim, proof) in counts.items():
        yield f"Lemma {name}_checked : {claim}.\nProof. {proof} Qed.\n"


def _theorems(
    subject: Subject, parts: Sequence[Group], common: dict[str, str], counts: dict[str, tuple[str, str]], tabled: bool
) -> Iterator[str]:
    exported = sum(len(part.statements) for part in parts)
    yield f"(** [inputs] has {exported:,} of the certificate's {subject.count:,} inputs."
    yield "    Each [p] is a float program and a real program. theory/Spec.v defines the terms. *)\n"
    if any(entry.signature.padded for part in parts for entry in part.statements):
        yield "(** Padding is left out: where a mask that follows the inputs is 0, both programs give a filler. *)\n"
    if subject.certificate.recorded:
        yield "(** Each float program is the recorded outputs, as constants. How they were computed is not stated. *)\n"
    else:
        yield "(** No step of the float run makes a NaN or overflows. *)"
        yield "Theorem no_fault : every inputs (fun p c => run pinned (float_side p) (input c) <> None)."
        yield "Proof. exact all_run. Qed.\n"
    if not subject.certificate.faults_only:
        yield "(** [Within atol rtol] says |float - real| <= atol + rtol |real|, for each element of each output. *)"
    for place, (name, claim) in enumerate(common.items()):
        yield f"Theorem {name} : every inputs (fun p c => satisfies p (input c) ({claim}))."
        yield f"Proof. exact (Checker.common_claim all_checked {place} _ eq_refl). Qed.\n"
    yield "(** Each input has its own bounds and claims, in Inputs.v. *)"
    yield f"Theorem each_claim : every inputs ({_CLAIMS} (claims c))."
    yield "Proof. exact (Checker.own_claims all_checked). Qed.\n"
    for name, (claim, _) in counts.items():
        yield f"Theorem {name} : {claim}.\nProof. exact {name}_checked. Qed.\n"
    if tabled:
        yield results.table(len(parts))
    yield from results.boxes(parts, list(common.items()), tabled)
