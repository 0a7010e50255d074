"""The order in which `matmul` and `sum` add their terms, as data. There is no arithmetic here."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal, TypeVar

T = TypeVar("T")

Step = int | Literal["start", "add"]
"""One step of a schedule. It works on a stack of totals, which begins as one +0 and ends as the result.

- An integer k adds term k to the top total.
- "start" pushes a new total, +0.
- "add" pops the top total, and adds it to the one beneath.

Each addition rounds once. A term of `matmul` is a product, which is exact if the order is `fused`, and is otherwise
rounded before it is added.
"""

Schedule = list[Step]


@dataclass(frozen=True)
class Order:
    """Terms are cut into blocks, a block's terms into groups, and the groups are dealt out to lanes.

    The default is one chain from +0, in index order. `schedule` is the definition.
    """

    block: int | None = None
    """So many terms make a block. Each block is summed alone, and their sums are added to the first, in order."""
    groups: tuple[int, ...] = (1,)
    """As many groups as fit of each of these sizes in turn, and then one of what is left. Each is summed alone."""
    lanes: tuple[int, ...] = (1,)
    """As many whole rounds as fit over each of these numbers of lanes in turn, folding down from one to the next.
    The last takes all that is left, and then folds to one lane. So (8,) deals the tail to the first lanes, and (8, 1)
    adds it after the fold."""
    fold: Literal["pairs", "halves"] = "pairs"
    """Halving 2n lanes adds lane 2i + 1 to lane 2i, or else lane n + i to lane i."""
    fused: bool = True
    """Whether a product is added without first being rounded."""

    def __post_init__(self) -> None:
        for sizes in (self.groups, self.lanes, (1,) if self.block is None else (self.block,)):
            if not sizes or any(larger <= smaller for larger, smaller in pairwise((*sizes, 0))):
                raise ValueError(f"an order's sizes must be positive and decreasing, not {sizes}")
        if any(count.bit_count() != 1 or count > 1024 for count in self.lanes):
            raise ValueError(f"numbers of lanes must be powers of two up to 1024, not {self.lanes}")
        if self.fold not in ("pairs", "halves"):
            raise ValueError(f"lanes fold by 'pairs' or 'halves', not {self.fold!r}")

    def schedule(self, terms: int) -> Schedule:
        """The steps that sum so many terms. Each term is added exactly once."""
        size = self.block or max(terms, 1)
        steps: Schedule = []
        for first in range(0, terms, size):
            block = self._dealt(self._grouped(range(terms)[first : first + size]))
            steps += _alone(block) if first else block
        return steps

    def follow(self, terms: int, zero: T, add_term: Callable[[T, int], T], add: Callable[[T, T], T]) -> T:
        """Run the schedule in the caller's own arithmetic. `add_term(total, k)` must heed `fused`."""
        totals = [zero]
        for step in self.schedule(terms):
            if step == "start":
                totals.append(zero)
            elif step == "add":
                top = totals.pop()
                totals[-1] = add(totals[-1], top)
            else:
                totals[-1] = add_term(totals[-1], step)
        return totals[0]

    def _grouped(self, terms: range) -> list[Schedule]:
        """For each group, the steps that add it to a total. A group of one is just a term."""
        groups = []
        for size in self.groups:
            while len(terms) >= size:
                groups.append(terms[:size])
                terms = terms[size:]
        if terms:
            groups.append(terms)
        return [_alone(group) if len(group) > 1 else [group[0]] for group in groups]

    def _dealt(self, groups: list[Schedule]) -> Schedule:
        lanes: list[Schedule] = [[] for _ in range(self.lanes[0])]
        for count in self.lanes:
            lanes = self._folded(lanes, count)
            taken = len(groups) if count == self.lanes[-1] else len(groups) - len(groups) % count
            for position, group in enumerate(groups[:taken]):
                lanes[position % count] += group
            groups = groups[taken:]
        return self._folded(lanes, 1)[0]

    def _folded(self, lanes: list[Schedule], count: int) -> list[Schedule]:
        while len(lanes) > count:
            half = len(lanes) // 2
            kept, added = (lanes[::2], lanes[1::2]) if self.fold == "pairs" else (lanes[:half], lanes[half:])
            lanes = [lane + _alone(other) for lane, other in zip(kept, added, strict=True)]
        return lanes


def _alone(steps: Sequence[Step]) -> Schedule:
    """Take these steps on a total of their own, and add that to the present one."""
    return ["start", *steps, "add"]


CHAIN = Order()
"""The pinned order: fused multiply-adds, or additions, from +0 in index order."""
