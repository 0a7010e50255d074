"""Affine forms, and exact arithmetic on them.

A form holds a tensor of every member at once. Each member has its own numbers ε_k in [−1, 1], shared by all its
tensors, and each element is within `slack` of centre + Σ parts_k × ε_k. Whatever float64 loses here goes into `slack`.
Centres are long doubles, so that where those are wider than float64, little is lost beside a float64 member's errors.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from operator import itemgetter

import numpy as np

Size = np.ndarray | np.floating | float

MOST_TERMS = 2**23
"""No sum here is longer, nor any tensor larger."""
WIDE: type[np.floating] = np.longdouble if np.finfo(np.longdouble).nmant in (63, 112) else np.float64
"""The type of centres. Other long doubles are float64 itself, or pairs of them that do not round as IEEE 754 says."""
_UNIT, _WIDE_UNIT = 2.0**-53, float(np.finfo(WIDE).eps) / 2
_RAISED = 1 + 2.0**-28
_TINY = 2.0**-960
_LEAST = 2.0**-1074
"""More than a centre loses to underflow when it is rounded to float64."""


class NoAffineForm(Exception):
    """No form can be given for this step. The message says why."""


def up(x: Size) -> np.ndarray:
    """At least the exact value of a sum of products that are not negative, which was computed as x.

    Under 2^24 roundings take less than 2^-29 of it. Underflow takes 2^-1075 from a product, which must be multiplied
    no further.
    """
    return np.asarray(x * _RAISED + _TINY)


def _own_error(terms: int, sizes: Size, radii: Size) -> np.ndarray:
    """What sums of so many products lose in any order, if their sizes come to so much in the centre and in the parts.

    For the parts, a factor that is a centre is first rounded to float64.
    """
    return up(up(sizes) * (terms * _WIDE_UNIT) + up(radii) * ((terms + 1) * _UNIT))


def _narrow(x: Size) -> np.ndarray:
    return np.asarray(x, np.float64)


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
        centre, slack = np.broadcast_arrays(np.asarray(centre, WIDE), np.asarray(slack, np.float64))
        return Form(centre, np.zeros((*centre.shape, 0)), slack, np.zeros(centre.shape, bool))

    @cached_property
    def radius(self) -> np.ndarray:
        """It is 0 only where every member has the centre. Additions do not underflow."""
        return np.asarray((np.abs(self.parts).sum(-1) + self.slack) * _RAISED)

    @cached_property
    def near(self) -> np.ndarray:
        """The centre in float64. That is exact where the radius is 0, and any other radius is at least 2^-1074."""
        return _narrow(self.centre)

    @cached_property
    def size(self) -> np.ndarray:
        return np.where(self.radius == 0, np.abs(self.near), up(np.abs(self.near) + self.radius))

    @property
    def lower(self) -> np.ndarray:
        return self._end(-1.0, np.float64)

    @property
    def upper(self) -> np.ndarray:
        return self._end(1.0, np.float64)

    @property
    def wide_ends(self) -> tuple[np.ndarray, np.ndarray]:
        return self._end(-1.0, WIDE), self._end(1.0, WIDE)

    def _end(self, side: float, type: type[np.floating]) -> np.ndarray:
        """Rounding to nearest, once or twice, moves a number by under one step."""
        end = np.asarray(self.centre + side * self.radius, type)
        end = np.where(self.radius == 0, self.near, np.nextafter(end, type(side * np.inf)))
        return np.where(self.masked, -np.inf, end)

    def __neg__(self) -> Form:
        return replace(self, centre=-self.centre, parts=-self.parts)

    def less_centre(self) -> Form:
        return replace(self, centre=np.zeros_like(self.centre))

    def widened(self, by: Size) -> Form:
        return replace(self, slack=np.asarray((self.slack + by) * _RAISED))

    def shifted(self, middle: np.ndarray, radius: np.ndarray) -> Form:
        """Plus any number within `radius` of `middle`."""
        centre = np.asarray(self.centre + middle, WIDE)
        return replace(self, centre=centre, slack=up(self.slack + radius + np.abs(_narrow(centre)) * _WIDE_UNIT))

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
    centre = np.asarray(sum(np.asarray(weight, WIDE) * x.centre for weight, x in terms))
    parts = np.zeros((*centre.shape, _count([x for _, x in terms])))
    carried = sizes = radii = np.zeros(())
    for weight, x in terms:
        parts[..., : x.parts.shape[-1]] += _narrow(weight)[..., None] * x.parts
        scale = np.abs(_narrow(weight)) + _LEAST * (np.asarray(weight) != 0)
        carried, sizes, radii = carried + scale * x.slack, sizes + scale * x.size, radii + scale * x.radius
        carried = carried + _LEAST * x.radius
    return Form(centre, parts, up(carried + _own_error(len(terms), sizes, radii)), np.zeros(centre.shape, bool))


def product(a: Form, b: Form) -> Form:
    """With a = p + d and b = q + e, ab = qa + pe + de. The lemmas "product" and "square" bound de."""
    linear, most = combined((b.centre, a), (a.centre, b.less_centre())), up(a.radius * b.radius)
    return linear.shifted(most / 2, most / 2) if a is b else linear.widened(most)


def matrix_product(a: Form, b: Form) -> Form:
    """The same as `product`, for each term."""
    centre, inner = a.centre.astype(WIDE) @ b.centre, a.centre.shape[-1]
    parts = np.zeros((*centre.shape, _count((a, b))))
    if count := a.parts.shape[-1]:
        parts[..., :count] += b.near.swapaxes(-1, -2)[..., None, :, :] @ a.parts
    if count := b.parts.shape[-1]:
        side_by_side = b.parts.reshape(*b.centre.shape[:-1], b.centre.shape[-1] * count)
        parts[..., :count] += (a.near @ side_by_side).reshape(*centre.shape, count)
    left, right = np.abs(a.near) + _LEAST, np.abs(b.near) + _LEAST
    carried = a.slack @ right + left @ b.slack + (a.radius + _LEAST) @ (b.radius + _LEAST)
    slack = up(carried + _own_error(inner + 1, a.size @ b.size, a.radius @ right + left @ b.radius))
    return Form(centre, parts, slack, np.zeros(centre.shape, bool))


def summed(x: Form, add: Callable[[np.ndarray, int], np.ndarray]) -> Form:
    """`add` gives sums, or running sums, along an axis."""
    centre = add(x.centre.astype(WIDE), -1)
    slack = up(add(x.slack, -1) + _own_error(x.centre.shape[-1], add(x.size, -1), add(x.radius, -1)))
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
