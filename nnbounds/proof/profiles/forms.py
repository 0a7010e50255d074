"""Affine forms, and exact arithmetic on them.

A form holds a tensor of every member at once. Each member has its own numbers ε_k in [−1, 1], shared by all its
tensors, and each element is within `slack` of centre + Σ parts_k × ε_k. Whatever float64 loses here goes into `slack`.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from operator import itemgetter

import numpy as np

Size = np.ndarray | float

MOST_TERMS = 2**23
"""No sum here is longer, nor any tensor larger."""
_STEP = 2.0**-52
_RAISED = 1 + 2.0**-28
_TINY = 2.0**-960


class NoAffineForm(Exception):
    """No form can be given for this step. The message says why."""


def up(x: Size) -> np.ndarray:
    """At least the exact value of a sum of products that are not negative, which was computed as x.

    Under 2^24 roundings take less than 2^-29 of it. Underflow takes 2^-1075 from a product, which must be multiplied
    no further.
    """
    return np.asarray(x * _RAISED + _TINY)


def _float64_error(terms: int, total: np.ndarray) -> np.ndarray:
    """What sums of so many products lose in any order, if their sizes come to `total` over the centre and the parts."""
    return up(up(total) * ((terms + 1) * _STEP))


@dataclass(frozen=True, eq=False)
class Form:
    centre: np.ndarray
    parts: np.ndarray
    """It has one more axis, for k. Those past its end are 0."""
    slack: np.ndarray
    masked: np.ndarray
    """Where every member has minus infinity instead. The other arrays are 0 there."""

    @staticmethod
    def around(centre: Size, slack: Size = 0.0) -> Form:
        centre, slack = np.broadcast_arrays(np.asarray(centre, np.float64), np.asarray(slack, np.float64))
        return Form(centre, np.zeros((*centre.shape, 0)), slack, np.zeros(centre.shape, bool))

    @cached_property
    def radius(self) -> np.ndarray:
        """It is 0 only where every member has the centre. Additions do not underflow."""
        return np.asarray((np.abs(self.parts).sum(-1) + self.slack) * _RAISED)

    @cached_property
    def size(self) -> np.ndarray:
        return np.where(self.radius == 0, np.abs(self.centre), (np.abs(self.centre) + self.radius) * _RAISED)

    @property
    def lower(self) -> np.ndarray:
        return self._end(-1.0)

    @property
    def upper(self) -> np.ndarray:
        return self._end(1.0)

    def _end(self, side: float) -> np.ndarray:
        end = np.where(self.radius == 0, self.centre, np.nextafter(self.centre + side * self.radius, side * np.inf))
        return np.where(self.masked, -np.inf, end)

    def __neg__(self) -> Form:
        return replace(self, centre=-self.centre, parts=-self.parts)

    def less_centre(self) -> Form:
        return replace(self, centre=np.zeros_like(self.centre))

    def widened(self, by: Size) -> Form:
        return replace(self, slack=np.asarray((self.slack + by) * _RAISED))

    def shifted(self, middle: np.ndarray, radius: np.ndarray) -> Form:
        """Plus any number within `radius` of `middle`."""
        centre = np.asarray(self.centre + middle)
        return replace(self, centre=centre, slack=up(self.slack + radius + np.abs(centre) * _STEP))

    def masking(self, masked: np.ndarray) -> Form:
        if not masked.any():
            return self
        return replace(chosen(masked, Form.around(0.0), self), masked=np.broadcast_to(masked, self.centre.shape))

    def padded(self, count: int) -> np.ndarray:
        """The parts, for so many k."""
        if self.parts.shape[-1] == count:
            return self.parts
        return np.concatenate([self.parts, np.zeros((*self.centre.shape, count - self.parts.shape[-1]))], -1)


def _count(forms: Sequence[Form]) -> int:
    return max(x.parts.shape[-1] for x in forms)


def chosen(condition: np.ndarray, a: Form, b: Form) -> Form:
    count = _count((a, b))
    return Form(
        np.where(condition, a.centre, b.centre),
        np.where(np.asarray(condition)[..., None], a.padded(count), b.padded(count)),
        np.where(condition, a.slack, b.slack),
        np.where(condition, a.masked, b.masked),
    )


def moved(move: Callable[..., np.ndarray], forms: Sequence[Form]) -> Form:
    """`move` takes an array for each form, and only copies elements."""
    count, start, numbers = _count(forms), 0, []
    for x in forms:
        numbers.append(np.arange(start, start + x.centre.size).reshape(x.centre.shape))
        start += x.centre.size
    rows = np.concatenate([x.padded(count).reshape(x.centre.size, count) for x in forms])
    return Form(
        np.asarray(move(*(x.centre for x in forms))),
        rows[move(*numbers)],
        np.asarray(move(*(x.slack for x in forms))),
        np.asarray(move(*(x.masked for x in forms))),
    )


def combined(*terms: tuple[Size, Form]) -> Form:
    """Σ weight × form."""
    centre = np.asarray(sum(weight * x.centre for weight, x in terms))
    parts = np.zeros((*centre.shape, _count([x for _, x in terms])))
    for weight, x in terms:
        parts[..., : x.parts.shape[-1]] += np.asarray(weight)[..., None] * x.parts
    carried = sum(np.abs(weight) * x.slack for weight, x in terms)
    lost = _float64_error(len(terms), np.asarray(sum(np.abs(weight) * x.size for weight, x in terms)))
    return Form(centre, parts, up(carried + lost), np.zeros(centre.shape, bool))


def product(a: Form, b: Form) -> Form:
    """With a = p + d and b = q + e, ab = qa + pe + de. The lemmas "product" and "square" bound de."""
    linear, most = combined((b.centre, a), (a.centre, b.less_centre())), up(a.radius * b.radius)
    return linear.shifted(most / 2, most / 2) if a is b else linear.widened(most)


def matrix_product(a: Form, b: Form) -> Form:
    """The same as `product`, for each term."""
    centre, inner = a.centre @ b.centre, a.centre.shape[-1]
    parts = np.zeros((*centre.shape, _count((a, b))))
    if count := a.parts.shape[-1]:
        parts[..., :count] += b.centre.swapaxes(-1, -2)[..., None, :, :] @ a.parts
    if count := b.parts.shape[-1]:
        side_by_side = b.parts.reshape(*b.centre.shape[:-1], b.centre.shape[-1] * count)
        parts[..., :count] += (a.centre @ side_by_side).reshape(*centre.shape, count)
    carried = a.slack @ np.abs(b.centre) + np.abs(a.centre) @ b.slack + a.radius @ b.radius
    slack = up(carried + _float64_error(inner + 1, a.size @ b.size))
    return Form(centre, parts, slack, np.zeros(centre.shape, bool))


def summed(x: Form, add: Callable[[np.ndarray, int], np.ndarray]) -> Form:
    """`add` gives sums, or running sums, along an axis."""
    centre = add(x.centre, -1)
    slack = up(add(x.slack, -1) + _float64_error(x.centre.shape[-1], add(x.size, -1)))
    return Form(centre, add(x.parts, -2), slack, np.zeros(centre.shape, bool))


def maximum(a: Form, b: Form) -> Form:
    """By the lemma "maximum", it exceeds wa + (1 − w)b by at most (1 − w) max(a − b, 0) or w max(b − a, 0).

    That holds for any w from 0 to 1. This one follows the chord, and has so few bits that 1 − w is exact.
    """
    gap = combined((1.0, a), (-1.0, b))
    first = b.masked | (a.lower >= b.upper) | (~a.masked & (gap.lower >= 0))
    clear = first | a.masked | (b.lower >= a.upper) | (gap.upper <= 0)
    if clear.all():
        return chosen(first, a, b)
    ahead, behind = np.where(clear, 1.0, gap.upper), np.where(clear, 1.0, -gap.lower)
    weight = np.rint(1024 * (ahead / (ahead + behind))) / 1024
    half = up(np.maximum((1 - weight) * ahead, weight * behind)) / 2
    return chosen(clear, chosen(first, a, b), combined((weight, a), (1 - weight, b)).shifted(half, half))


def row_maximum(x: Form) -> Form:
    """By pairs. Among near ties it is narrower to say only that it lies between the greatest of each end."""
    lower, upper = x.lower.max(-1, keepdims=True), x.upper.max(-1, keepdims=True)
    middle = lower / 2 + upper / 2
    between = Form.around(middle, up(np.maximum(upper - middle, middle - lower)))
    while (length := x.centre.shape[-1]) > 1:
        halves = (np.s_[..., : (length + 1) // 2], np.s_[..., length // 2 :])
        x = maximum(*(moved(itemgetter(half), [x]) for half in halves))
    return chosen(between.radius < x.radius, between, x)
