"""Where a large program is cut into segments. It is not trusted: theory/Segments.v checks that they add up to it."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from itertools import accumulate

from nnbounds.proof.coq.matrices import LONGEST_ROW
from nnbounds.proof.coq.translation import Step
from nnbounds.semantics.formats import is_float

LEAST_COST = 4_000_000
"""Of a segment, in multiply-adds. That takes a few times as long as Coq takes to start."""
_MOST_SEGMENTS = 12
"""Each cut costs the real run some bits."""
_WIDEST = 100_000
"""Coq reads hints for so many elements in about the time of a segment."""


@dataclass(frozen=True)
class Segment:
    steps: tuple[int, ...]
    """The numbers of the tensors that it computes, in order."""
    crossing: tuple[int, ...]
    """Those that it hands on."""


def segments(steps: Sequence[Step], outputs: Collection[int]) -> list[Segment]:
    """The last has the steps that are left after the last cut, and hands nothing on.

    Only what depends on a product crosses a cut. Weights, masks and the like are made again where they are needed.
    """
    crossing = _crossing(steps, outputs)
    found, start, given = [], 0, frozenset[int]()
    for end in _places(steps, crossing):
        own = [x for x in range(start, end) if steps[x].varying]
        found.append(Segment(_needed(steps, own, given), tuple(sorted(crossing[end]))))
        start, given = end, crossing[end]
    left = set(range(len(steps))).difference(*(segment.steps for segment in found))
    return [*found, Segment(_needed(steps, [*left, *outputs], given), ())]


def _crossing(steps: Sequence[Step], outputs: Collection[int]) -> list[frozenset[int]]:
    """For a cut before each step, and one at the end."""
    last_use = {x: at for at, step in enumerate(steps) for x in step.operands} | dict.fromkeys(outputs, len(steps))
    crossing = [frozenset[int]()]
    for at, step in enumerate(steps):
        is_deep = step.is_product or not crossing[-1].isdisjoint(step.operands)
        crossing.append(frozenset(x for x in crossing[-1] | ({at} if is_deep else set()) if last_use.get(x, 0) > at))
    return crossing


def _places(steps: Sequence[Step], crossing: Sequence[frozenset[int]]) -> list[int]:
    """Each is the narrowest of those that give a segment about its share of the cost."""
    spent = [0, *accumulate(step.cost for step in steps)]
    if spent[-1] < 2 * LEAST_COST:
        return []
    share = max(LEAST_COST, spent[-1] // _MOST_SEGMENTS)
    widths = {
        at: width
        for at, tensors in enumerate(crossing)
        if all(_can_cross(steps[x]) for x in tensors) and 0 < (width := sum(steps[x].size for x in tensors)) <= _WIDEST
    }
    places, done = list[int](), 0
    while later := [at for at in widths if spent[at] - done >= min(share, 0.9 * (spent[-1] - done))]:
        if spent[-1] - done < LEAST_COST // 4:
            break
        near = [at for at in later if spent[at] - done <= 4 * share] or later[:1]
        places.append(min(near, key=widths.__getitem__))
        done = spent[places[-1]]
    return places


def _can_cross(step: Step) -> bool:
    """A hint is the value of a float tensor of the model."""
    var = step.binding and step.binding.var
    return bool(var and is_float(var.dtype) and step.size and max(var.sizes[-1:], default=1) <= LONGEST_ROW)


def _needed(steps: Sequence[Step], wanted: Iterable[int], given: Collection[int]) -> tuple[int, ...]:
    found = set(wanted)
    for at in range(max(found, default=0), 0, -1):
        if at in found and at not in given:
            found.update(steps[at].operands)
    return tuple(sorted(found.difference(given)))
