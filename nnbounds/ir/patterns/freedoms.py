"""Where a profile lets a member take several steps of a program by another formula."""

from nnbounds.ir.patterns.products import biases_of
from nnbounds.ir.patterns.softmax import is_softmax_exp, softmax_at
from nnbounds.ir.patterns.tracing import only_carries
from nnbounds.ir.patterns.variance import summed_differences
from nnbounds.ir.program import Binding, Program, Var
from nnbounds.semantics.formats import is_float
from nnbounds.semantics.profiles import Profile


def rearranged(program: Program, profile: Profile) -> dict[Var, list[Binding]]:
    """The sums of one-pass variances and the exponentials of online softmaxes, each with its subtractions x − f(x)."""
    found = {}
    for binding in program.bindings:
        if profile.online_softmax and is_softmax_exp(program, binding):
            found[binding.var] = [program.definition[binding.args[0]]]
        elif profile.variance == "one-pass" and binding.op == "sum" and is_float(binding.var.dtype):
            found[binding.var] = summed_differences(program, binding)
    return {var: subtractions for var, subtractions in found.items() if subtractions}


def without_rule(program: Program, profile: Profile) -> frozenset[Var]:
    """The exponentials of online softmaxes that are no part of a plain softmax, so that no rule bounds them."""
    steps = {binding.var for binding in program.bindings if profile.online_softmax and is_softmax_exp(program, binding)}
    for binding in program.bindings if steps else ():
        if softmax := softmax_at(program, binding):
            steps -= softmax[1]
    return frozenset(steps)


def bypassed(program: Program, profile: Profile) -> set[Var]:
    """The tensors that a later step may go behind, to start again from what they were computed from.

    They are the insides of a product with its bias, of an online softmax and of a one-pass variance.
    """
    if profile.rounds_as_written:
        return set()
    subtractions = rearranged(program, profile)
    inner: set[Var] = set()
    for binding in program.bindings:
        if binding.op == "matmul" and is_float(binding.var.dtype):
            for bias in biases_of(program, binding):
                inner |= {step.var for step in bias.path} | program.ancestors([bias.constant])
        for subtraction in subtractions.get(binding.var, ()):
            inner |= program.ancestors([binding.var]) - program.ancestors([subtraction.args[0]])
        if only_carries(binding) and any(arg in inner and is_float(arg.dtype) for arg in binding.args):
            inner.add(binding.var)
    return inner
