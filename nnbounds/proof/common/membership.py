"""Whether the run of a lowered program is a member of a profile, and so can witness what some member does."""

from functools import cache

from nnbounds.ir.program import Binding, Program
from nnbounds.semantics.formats import is_float
from nnbounds.semantics.order import Order
from nnbounds.semantics.profiles import Profile

NO_MEMBER = "the witness is the pinned run, which adds a longer chain than the profile allows"


def outside(program: Program, profile: Profile) -> frozenset[str]:
    """The nodes from the first sum on that is deeper than the profile allows. Up to those, the run is a member."""
    nodes: set[str] = set()
    for binding in program.bindings:
        if binding.op != "input" and (nodes or _too_deep(binding, profile)):
            nodes.add(binding.source.node)
    return frozenset(nodes)


def _too_deep(binding: Binding, profile: Profile) -> bool:
    """A sum of integers is the same in any order."""
    if not (binding.primitive.accumulating and is_float(binding.var.dtype)):
        return False
    return _depth(binding.order, binding.terms) > profile.additions(binding.terms)


@cache
def _depth(order: Order, terms: int) -> int:
    """The most additions that a term passes through. Adding to a total of no terms, here −1, is exact."""

    def add(a: int, b: int) -> int:
        return max(a, b) + (min(a, b) >= 0)

    return order.follow(terms, -1, lambda total, k: add(total, 0), add)
