"""A profile as the `profile` of theory/Family.v, and the freedoms that Family.v lacks. This file is trusted."""

from dataclasses import astuple

from nnbounds.ir.allowances import settings_met
from nnbounds.ir.patterns import Bias, biases_of
from nnbounds.ir.program import Program
from nnbounds.proof.coq.notation import double
from nnbounds.semantics.formats import is_float, is_narrow
from nnbounds.semantics.order import CHAIN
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


def biases(program: Program) -> list[Bias]:
    """The tensors that a member may take as one more term of a float matrix product."""
    products = (x for x in program.bindings if x.primitive.multiplying and x.primitive.accumulating)
    return [bias for product in products if is_float(product.var.dtype) for bias in biases_of(program, product)]


def lacking(profile: Profile, *programs: Program) -> str | None:
    """What members of the profile may do to these programs, and those of Family.v may not."""
    if profile.rounds_as_written:
        return None
    biased = [(program, bias) for program in programs for bias in biases(program)]
    orders = {binding.order for program in programs for binding in program.bindings}
    freedoms = {
        "narrower operands": profile.operands,
        "other ways to cast to 8 bits or fewer": any(is_narrow(x.dtype) for p in programs for x in p.definition),
        "truncated sums": profile.truncate,
        "an online softmax": profile.online_softmax,
        "a one-pass variance": profile.variance == "one-pass",
        "an exp whose error grows": profile.exp_growth,
        **{f"the setting {name}": name != "variance" for p in programs for name in settings_met(p, profile)},
        "a bias inside a product of constants": any(bias.path[0].var not in p.varying for p, bias in biased),
        "a bias inside a product that has another reader": any(_has_other_readers(p, bias) for p, bias in biased),
        "any order of a sum that the program takes in parts": orders - {CHAIN},
    }
    return ", ".join(freedom for freedom, needed in freedoms.items() if needed) or None


def scope(lacks: str | None) -> str:
    """For the comment above an export's theorems."""
    if lacks:
        return f"The family is smaller than the profile. It lacks {lacks}."
    return "The family holds every run that the certificate is about."


def _has_other_readers(program: Program, bias: Bias) -> bool:
    """A member may then sum an element of the product twice, and a run of Family.v gives it one value."""
    return not bias.exclusive or any(step.var in program.outputs.values() for step in bias.path)
