"""A set of inputs under a profile: the theorems that an export states, and what `check` makes of Coq's answers."""

import re
from collections.abc import Sequence
from dataclasses import replace

from nnbounds.proof.common.findings import Basis, Finding, Obligation, ProvedBound
from nnbounds.proof.common.membership import outside
from nnbounds.proof.coq import family
from nnbounds.proof.coq.folder import ending, file
from nnbounds.proof.coq.notation import listed
from nnbounds.proof.coq.statements import Group, Statement
from nnbounds.proof.profiles import witness
from nnbounds.semantics.profiles import Profile

_BASIS = Basis(
    proved=("by Coq: no member of the profile meets a fault, and each meets the claims",),
    trusted=("the definitions in Family.v, and the translation of the profile and the biases into them",),
)

# The answers are printed only once the kernel has accepted the theorem about them.
_ASSESSMENT = """Definition batch_{n} := {batch}.
Definition evaluated_{n} := evaluate family batch_{n}.
Definition answers_{n} := Eval vm_compute in answers evaluated_{n}.
Theorem assessed_{n} : assessed family batch_{n} answers_{n}.
Proof. apply (answers_sound evaluated_{n}). by_computation. Qed.
Print answers_{n}.
"""
PRINTED_ANSWER = re.compile(r"None|Some \(Assessment \(?([-+.e\d]+)\)?(?:%float)? (true|false) \[([^]]*)\]\)")

_OWN_BOUND = {"inputs": "of every member the theorems give Coq's own bound and argmax, and not the certificate's"}
_CLAIM = "fun n c => all_satisfy family n (input c)"
_THEOREMS = """From NNBounds Require Import Family.
From NNBounds Require Pinned Members.

(** [batches] has {count}.
    [family] is in Profile.v. theory/Spec.v and theory/Family.v define the terms.
    {scope} *)

(** No run of the family makes a NaN or overflows, in any order of any sum. *)
Theorem no_fault : every_input batches (fun n c => ~ runs family n (input c) None).
Proof. exact (Members.no_member_faults bound_checked). Qed.

(** Every element of every output of every run is within [proved_bound] of its real value.
    That is Coq's own bound, and `make` prints it. The certificate's is {claimed}. *)
Theorem error_bound : every_input batches (fun n c => all_satisfy family n (input c) (Within proved_bound 0)).
Proof. exact bound_checked. Qed.
Print proved_bound.

(** On this many inputs, every run has the real argmax. *)
Theorem same_argmax : at_least_of stable_inputs batches (fun n c => all_satisfy family n (input c) SameArgmax).
Proof. exact stable_checked. Qed.
Print stable_inputs.

(** The theorems are about at least one run. *)
Theorem pinned_is_member : forall n input, runs family n input (run pinned (code n) input).
Proof. exact (Pinned.pinned_is_member family). Qed.
"""


def _batch(part: Group, n: int) -> str:
    return f"Batch {part.float.network(part.real)} (cases group_{n})"


def heading(profile: Profile) -> str:
    return f"{family.IMPORT}From NNBounds Require Import Tactics Members.\n{family.definition(profile)}"


def assessment(part: Group, n: int) -> str:
    """For `check`. It follows the definition of `group_n`."""
    return _ASSESSMENT.format(n=n, batch=_batch(part, n))


def finding(entry: Statement, pinned: Finding, answer: re.Match[str]) -> Finding:
    """`pinned` judges the same claims for the pinned run, which can refute them only while it is a member."""
    case, profile, (bound, stable, flags) = entry.case, entry.case.claims.family, answer.groups()
    later, lacking = outside(case.programs.float, profile), family.lacking(profile, case.programs.float)
    if pinned.outcome == "rejected" and not later:
        return replace(pinned, reason=f"{pinned.reason} of the pinned run, which is a member")
    if bound is None:
        return Finding(case.index, "unknown", "verdict", "Coq cannot rule out a fault in some member, or has no bound")
    proved = ProvedBound(float(bound), stable == "true", lacking)
    undecided = [(problem.claim, problem.reason) for problem in witness.unwitnessed(case, later)]
    for claim, flag in zip(entry.claims, flags.split("; ") if flags else [], strict=True):
        if claim.affirmed and flag != "true":
            undecided.append((claim.key, f"Coq's bound of {proved.bound!r} is too loose for the claim in {claim.key}"))
    if lacking:
        undecided.append(("profile", "Coq's family is smaller than the profile"))
    if case.result.tight:
        undecided.append(("tight", "tight is not covered for a profile"))
    if pinned.outcome != "confirmed":
        undecided.append((pinned.claim, f"in the pinned run, {pinned.reason}"))
    if undecided:
        return Finding(case.index, "unknown", *undecided[0], proved_bound=proved)
    return replace(pinned, basis=Basis.joined([pinned.basis, _BASIS]), proved_bound=proved)


def files(profile: Profile, parts: Sequence[Group], total: int, claimed: float | None) -> list[Obligation]:
    """For an export, after Inputs.v. The certificate has `total` inputs, and the bound `claimed`."""
    batches = listed((f"\n  {_batch(part, n)}" for n, part in enumerate(parts)), ";")
    definitions = family.IMPORT, family.definition(profile), f"Definition batches : list batch := {batches}.\n"
    exported = sum(len(part.statements) for part in parts)
    lacking = family.lacking(profile, *{part.statements[0].case.programs.float for part in parts})
    theorems = _THEOREMS.format(
        count=f"{exported:,} of the certificate's {total:,} inputs",
        scope=family.scope(lacking),
        claimed="missing" if claimed is None else repr(float(claimed)),
    )
    return [
        file("Profile", "profile", "Network Inputs", *definitions),
        file("Assessment", "lemma", "Network Inputs Profile", *_evaluation(parts, exported)),
        ending(file("Theorems", "status", "Profile Assessment", theorems), [], _OWN_BOUND | left_out(lacking)),
    ]


def left_out(lacking: str | None) -> dict[str, str]:
    return {"profile": f"the theorems leave out the members that use {lacking}"} if lacking else {}


def _evaluation(parts: Sequence[Group], exported: int) -> list[str]:
    lines, done = ["From NNBounds Require Import Tactics Family Members FamilyTactics.\n"], 0
    for n, part in enumerate(parts):
        done += len(part.statements)
        lines += [
            f"Definition evaluated_{n} := evaluate family ({_batch(part, n)}).",
            f"Lemma answered_{n} : first_unanswered 0 (answers evaluated_{n}) = None.",
            f'Proof. by_assessment "group_{n}" "every member: {done:,} of {exported:,} inputs". Qed.\n',
        ]
    return [
        *lines,
        f"Definition evaluations := {listed(f'evaluated_{n}' for n in range(len(parts)))}.",
        "Definition proved_bound : double := Eval vm_compute in greatest_bound evaluations.",
        "Definition stable_inputs : N := Eval vm_compute in stable_count evaluations.\n",
        f"Lemma bound_checked : every_input batches ({_CLAIM} (Within proved_bound 0)).",
        "Proof. apply (bound_sound evaluations). by_computation. Qed.\n",
        f"Lemma stable_checked : at_least_of stable_inputs batches ({_CLAIM} SameArgmax).",
        "Proof. apply (stable_sound evaluations). by_computation. Qed.\n",
    ]
