"""A profile as the `profile` of theory/Family.v, and the freedoms that Family.v lacks. This file is trusted."""

from __future__ import annotations

from dataclasses import astuple

from nnbounds.ir.patterns import Product, fault_rules, only_carries, patterns
from nnbounds.ir.program import Program, Var
from nnbounds.proof.coq.notation import double
from nnbounds.semantics.profiles import Profile

IMPORT = "From NNBounds Require Import Family.\n"


def definition(profile: Profile) -> str:
    """The family of the pinned kernels has every order of a sum, but rounds as the pinned run does."""
    freedoms = {"wider": not profile.rounds_as_written, "flush": profile.flush, "reciprocal": profile.reciprocal}
    lines = ["Definition family : profile := {|"]
    lines += [f"  {name} := {str(has).lower()};" for name, has in freedoms.items()]
    lines.append("  allowed op := match op with")
    for name, error in ({} if profile.rounds_as_written else vars(profile.functions)).items():
        lines.append(f"    | {name.capitalize()} => Some (Allowance {' '.join(map(double, astuple(error)))})%float")
    return "\n".join([*lines, "    | _ => None", "    end |}.\n"])


def biases(program: Program) -> dict[Var, tuple[Var, ...]]:
    """For each matrix product that has any, the tensors that a member may take as one more term."""
    found = patterns(program, fault_rules(program).stored)
    return {var: pattern.biases for var, pattern in found.items() if isinstance(pattern, Product) and pattern.biases}


def lacking(profile: Profile, program: Program) -> str | None:
    """What members of the profile may do to this program, and those of Family.v may not."""
    if profile.rounds_as_written:
        return None
    biased = biases(program)
    freedoms = {
        "narrower operands": profile.operands,
        "truncated sums": profile.truncate,
        "an online softmax": profile.online_softmax,
        "a one-pass variance": profile.variance == "one-pass",
        "a bias inside a product of constants": not program.varying.issuperset(biased),
        "a bias inside a product that has another reader": any(_has_two_readers(program, var) for var in biased),
    }
    return ", ".join(freedom for freedom, needed in freedoms.items() if needed) or None


def scope(lacks: str | None) -> str:
    """For the comment above an export's theorems."""
    if lacks:
        return f"The family is smaller than the profile. It lacks {lacks}."
    return "Every member of the profile is a run of the family."


def _has_two_readers(program: Program, var: Var) -> bool:
    """A member may then sum the product twice, once with its bias, and a run of Family.v gives it one value."""
    uses = program.uses[var]
    if len(uses) + (var in program.outputs.values()) > 1:
        return True
    return any(only_carries(use) and _has_two_readers(program, use.var) for use in uses)
