"""Whether the run of a lowered program is a member of a profile. Only a member's run can refute a claim about it."""

from functools import lru_cache

from nnbounds.ir.program import Binding, Program
from nnbounds.semantics.formats import is_float
from nnbounds.semantics.order import Order
from nnbounds.semantics.profiles import Profile


def nodes_outside(program: Program, profile: Profile) -> frozenset[str]:
    """The nodes from the first step that no member computes as the program does: none, if its run is a member.

    Some member agrees with the run up to that step, so a fault at any other node is a member's too.
    """
    for at, binding in enumerate(program.bindings):
        if not _allows(profile, binding):
            return frozenset(later.source.node for later in program.bindings[at:] if later.op != "input")
    return frozenset()


def _allows(profile: Profile, binding: Binding) -> bool:
    """Every profile holds correct rounding, and integers add exactly. That leaves the depth of a sum of floats."""
    if not (binding.primitive.accumulating and is_float(binding.var.dtype)):
        return True
    allowed = profile.additions(binding.terms)
    return allowed >= binding.terms - 1 or allowed >= _additions(binding.order, binding.terms)


@lru_cache(256)
def _additions(order: Order, terms: int) -> int:
    """The most that a term passes through in this order. Adding to zero, a total with no terms, is not counted."""
    empty = -1

    def add(left: int, right: int) -> int:
        return max(left, right) + (empty not in (left, right))

    return order.follow(terms, empty, lambda total, term: add(total, 0), add)
