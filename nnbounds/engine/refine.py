"""Enclosing the real meaning at whatever precision the question needs.

Each binding gets the bits that the answer needs, plus those that the rest of the program is expected to lose.
That is only a guess: inputs whose enclosures come out too wide are run again with more.

A large program is first tried in fixed point, which is quicker. Whatever that leaves open goes on to the real backend.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from operator import itemgetter
from typing import Any, Generic, TypeVar

import numpy as np

from nnbounds.arith import reals
from nnbounds.arith.balls.tensor import LIMB_BITS, RADIUS_EXPONENT, RANGE, limbs_for
from nnbounds.arith.fixed.tensor import Fixed
from nnbounds.arith.kinds import FINITE, UNDEFINED, UNKNOWN
from nnbounds.arith.reals import Reals
from nnbounds.backends.chaining import ChainBroken, chaining, give_up_chains
from nnbounds.backends.decided import Decided
from nnbounds.backends.fixed_point import fixed_point_rules, most_limbs
from nnbounds.backends.rational import rational_rules
from nnbounds.backends.real import enclosed, real_rules
from nnbounds.engine.footprint import JUDGED_ELEMENTS, Footprint, RealCosts, room_for
from nnbounds.engine.options import Effort
from nnbounds.engine.parallel.local import stop_if_abandoned
from nnbounds.engine.prepared import Cutting, PrecisionHint, Prepared, Runnable
from nnbounds.engine.sharing import common_bits, sharing
from nnbounds.inputs.input_set import Stacked
from nnbounds.ir.evaluate import Observer, Rule, evaluate
from nnbounds.ir.patterns import must_fit
from nnbounds.ir.program import Binding, Source
from nnbounds.memory import tidy

T = TypeVar("T")
Key = tuple[slice, ...]
Digest = Callable[[str, Key, Reals], Any]
"""`digest(name, key, real)` sums up some whole rows of an output, so that a large one need never be held whole."""

_TRIES_FOR_DECISIONS = 2
"""No precision tells a tie from a near tie, so a narrow enclosure that leaves a question open is given up soon."""
_FIXED_POINT_TRIES = 3
_SPARE_BITS = 6
"""Beyond what earlier inputs have needed in fixed point. Each costs about 0.6% of a run, and a retry all of it."""


class _Diverged(Exception):
    """A run in fixed point has lost all its bits, after this share of the loss that was expected."""

    def __init__(self, share: float) -> None:
        self.share = share


@dataclass(frozen=True, eq=False)
class RealRun:
    """Axis 0 has an entry for each input."""

    outputs: Mapping[str, Reals]
    rationals: Mapping[str, np.ndarray]
    """The rational backend's own values."""
    first_unknown: Callable[[int], Source | None]
    """The first node at which an input has an element that is undefined or unknown."""
    without_integer: frozenset[int] = frozenset()
    """The inputs for which an infinite or undefined value is cast to an integer. No precision gives that a value."""
    digests: Mapping[str, list[Any]] = field(default_factory=dict)
    """If the run was given a `Digest`, its result for each part of each output. Then there are no `outputs`."""


@dataclass(frozen=True, eq=False)
class Judged(Generic[T]):
    """Answers for some inputs, and what more precision could still do for each."""

    answers: Sequence[T]
    missing_bits: np.ndarray
    """How much too wide the enclosure is: at most 0 if narrow enough, inf if it says nothing."""
    undecided: np.ndarray | bool = False
    """Whether a question is still open, however narrow the enclosure."""


def refine(
    prepared: Prepared,
    inputs: Stacked,
    effort: Effort,
    bits: int,
    judge: Callable[[RealRun, np.ndarray], Judged[T]],
    digest: Callable[[np.ndarray], Digest] | None = None,
) -> list[T]:
    """`judge(run, which)` answers for the inputs numbered `which`. It wants about `bits` good bits."""
    answers: dict[int, T] = {}
    which, extra, tries = np.arange(inputs.count), prepared.hint.extra_bits, 0

    def attempt(which: np.ndarray, extra: int, fixed_point: bool = False) -> Judged[T]:
        runnable, summing = prepared.stacked_shortened(len(which)), digest(which) if digest else None
        judged = judge(run_real(runnable, inputs.take(which), effort, bits + extra, None, summing, fixed_point), which)
        answers.update(zip(which.tolist(), judged.answers, strict=True))
        return judged

    runnable = prepared.stacked_shortened(inputs.count)
    total = bits + int(max(runnable.expected_loss.values(), default=0))
    if effort.backend == "native" and runnable.suits_fixed_point:
        saved = chaining(runnable.program).bits_saved
        which = _left_by_fixed_point(attempt, which, prepared.hint, total, saved, effort.max_bits)
    while len(which):
        judged = attempt(which, extra)
        wide = judged.missing_bits > 0
        if not wide.any() and len(which) == inputs.count and not tries:
            prepared.hint.extra_bits = int(max(0, min(extra, extra + judged.missing_bits.max() + 24)))
        again = wide | (judged.undecided & (tries < _TRIES_FOR_DECISIONS))
        if not again.any() or bits + extra >= effort.max_bits:
            break
        missing = judged.missing_bits.max()
        tries += not wide.any()
        more = max(total + extra, 128) if missing == np.inf else max(missing + 12, extra / 2) if wide.any() else 64
        which, extra = which[again], extra + math.ceil(more)
    return [answers[index] for index in range(inputs.count)]


def _left_by_fixed_point(
    attempt: Callable[[np.ndarray, int, bool], Judged[T]],
    which: np.ndarray,
    hint: PrecisionHint,
    total: int,
    saved: int,
    limit: int,
) -> np.ndarray:
    """The inputs that it does not settle. `total` is the expected precision at the start, and `limit` the greatest.

    Trained decoders lose up to a fifth more than that, and deep ones two fifths, less the bits `saved` at their norms.
    A first run with too many bits is cheaper than two runs.
    """
    guess = int(total * min(max(total / 1500, 0.2), 0.42)) - min(saved, total // 3)
    count, extra = len(which), guess if hint.fixed_point_bits is None else hint.fixed_point_bits
    is_promising = hint.fixed_point_failures < 2 or hint.fixed_point_failures % 8 == 0
    for turn in range(_FIXED_POINT_TRIES * is_promising):
        if not len(which) or total + extra > limit:
            break
        extra = common_bits(total + extra) - total
        try:
            judged = attempt(which, extra, True)
        except _Diverged as stop:
            extra = math.ceil((total + extra) / max(stop.share, 1 / 3)) + 96 - total
            continue
        missing = judged.missing_bits
        if (missing <= 0).any() and np.isfinite(missing).any():
            needed = max(extra + math.ceil(missing[np.isfinite(missing)].max()) + _SPARE_BITS, 32 - total)
            known = needed if hint.fixed_point_bits is None else hint.fixed_point_bits
            is_near = abs(needed - known) <= _SPARE_BITS // 2  # each new precision costs new tables
            hint.fixed_point_bits = known if is_near else max(needed, (needed + 3 * known) // 4)
        which = which[(missing > 0) | judged.undecided]
        if turn and missing.max() <= 0:
            break
        extra += total + extra if missing.max() == np.inf else math.ceil(max(missing.max(), 0)) + 2 * _SPARE_BITS
    hint.fixed_point_failures = hint.fixed_point_failures + 1 if len(which) == count else 0
    return which


def real_fitted(
    runnable: Runnable, effort: Effort, bits: int, cutting: Cutting, besides: int = 0, fixed_point: bool = False
) -> tuple[Runnable, Footprint]:
    most, rational = limbs_for(bits) * LIMB_BITS - LIMB_BITS, effort.backend == "rational"

    def costs(own: Runnable) -> RealCosts:
        loss = own.expected_loss
        top = max(loss.values(), default=0)
        if fixed_point:
            return RealCosts(lambda step: most_limbs(most + int(top)), cutting == "streamed")
        return RealCosts(
            lambda step: limbs_for(min(most + int(top if rational else loss[step.var]), effort.max_bits)),
            cutting == "streamed",
            rational,
        )

    key = most, effort.max_bits, rational, fixed_point, cutting == "streamed"
    return runnable.fitted(key, costs, cutting, besides)


def run_real(
    runnable: Runnable,
    inputs: Stacked,
    effort: Effort,
    bits: int,
    observe: Observer | None = None,
    digest: Digest | None = None,
    fixed_point: bool = False,
) -> RealRun:
    """One evaluation, with `bits` at the outputs."""
    cutting: Cutting = "whole" if observe else "streamed" if digest else "joined"
    running, needed = real_fitted(runnable, effort, bits, cutting, fixed_point=fixed_point)
    with room_for(needed):
        with suppress(ChainBroken):
            return _run_real(runnable, running, inputs, effort, bits, observe, digest, fixed_point)
        give_up_chains(running.program)
        return _run_real(runnable, running, inputs, effort, bits, observe, digest, fixed_point)


def _run_real(
    uncut: Runnable,
    runnable: Runnable,
    inputs: Stacked,
    effort: Effort,
    bits: int,
    observe: Observer | None,
    digest: Digest | None,
    fixed_point: bool,
) -> RealRun:
    loss = runnable.expected_loss
    most = min(bits + int(max(loss.values(), default=0)), effort.max_bits)
    rules: Mapping[str, Rule]
    if effort.backend == "rational":
        rules = rational_rules(most)
    elif fixed_point:
        rules = sharing(fixed_point_rules(most, chaining(runnable.program, runnable.streamed)), ("fixed point", most))
    else:
        rules = real_rules(lambda binding: limbs_for(min(bits + int(loss[binding.var]), most)))
    first: dict[int, Binding] = {}
    without_integer: set[int] = set()
    digests: dict[str, list[Any]] = {name: [] for name in uncut.program.outputs}

    def as_output(value: Any) -> Reals:
        return _for_each_input(_as_reals(value, limbs_for(most) + 1), inputs.count)

    def take(name: str, key: Key, value: Any) -> None:
        assert digest is not None
        for part in _judged_parts(key, as_output(value)):
            digests[name].append(digest(name, *part))
            tidy()

    def inputs_with(marks: np.ndarray) -> list[int]:
        return list(np.flatnonzero(np.broadcast_to(marks.any(axis=tuple(range(1, marks.ndim))), inputs.count)).tolist())

    def watch(binding: Binding, operands: Sequence[Any], result: Any) -> None:
        stop_if_abandoned()
        if isinstance(result, Fixed) and binding.primitive.multiplying and result.doubt > max(result.size, 0) - 16:
            raise _Diverged(1 - loss[binding.var] / max(*loss.values(), 1))
        if (marks := _unknown(result)) is not None and (piece := runnable.piece(binding)):
            for index in inputs_with(marks):
                if index not in first or uncut.positions[piece.binding.var] < uncut.positions[first[index].var]:
                    first[index] = piece.binding
            if must_fit(binding) and not isinstance(operands[0], Decided):
                kinds = _as_reals(operands[0], 2).kinds
                without_integer.update(inputs_with((kinds != FINITE) & (kinds != UNKNOWN)))
        if observe:
            observe(binding, operands, result)
        if binding.var in runnable.streamed:
            take(runnable.streamed[binding.var], runnable.pieces[binding.var].key, result)

    values = evaluate(runnable.program, rules, inputs.arrays, watch, runnable.stored_views if fixed_point else None)
    first_unknown = {index: binding.source for index, binding in first.items()}.get
    if digest:
        for name in list(values):
            take(name, (), values.pop(name))
        return RealRun({}, {}, first_unknown, frozenset(without_integer), digests)
    rationals = {name: x for name, x in values.items() if isinstance(x, np.ndarray) and x.dtype == object}
    outputs = {name: as_output(x) for name, x in values.items()}
    return RealRun(outputs, rationals, first_unknown, frozenset(without_integer))


def _judged_parts(key: Key, x: Reals) -> Iterator[tuple[Key, Reals]]:
    """Whole rows for all the inputs, few enough to judge at once. `key` places `x` in its output."""
    axis = max(range(1, len(x.shape) - 1), key=x.shape.__getitem__, default=0)
    if math.prod(x.shape) <= JUDGED_ELEMENTS or not axis or x.shape[axis] == 1:
        yield key, x
        return
    key += (slice(None),) * (axis + 1 - len(key))
    length, offset = x.shape[axis], key[axis].start or 0
    step = max(length * JUDGED_ELEMENTS // math.prod(x.shape), 1)
    for start in range(0, length, step):
        stop = min(start + step, length)
        within = (..., slice(start, stop), *(slice(None),) * (len(x.shape) - 1 - axis))
        own = (*key[:axis], slice(offset + start, offset + stop), *key[axis + 1 :])
        yield from _judged_parts(own, reals.moved(itemgetter(within), x))


def placed(element: tuple[int, ...], key: Key) -> tuple[int, ...]:
    """An element or a row of one input's part of an output, as one of the whole output."""
    return tuple(at + ((key[axis].start or 0) if axis < len(key) else 0) for axis, at in enumerate(element, 1))


def _as_reals(value: Any, limbs: int) -> Reals:
    """A value of either backend."""
    is_rational = isinstance(value, np.ndarray) and value.dtype == object
    return Reals.of_rationals(value, limbs) if is_rational else enclosed(value)


def _unknown(value: Any) -> np.ndarray | None:
    if isinstance(value, Reals) and value.special is not None:
        return value.special >= UNDEFINED
    return value.undecided if isinstance(value, Decided) else None


def _for_each_input(x: Reals, count: int) -> Reals:
    rank = len(x.shape)
    return reals.moved(lambda a: np.broadcast_to(a, (*a.shape[: a.ndim - rank], count, *x.shape[1:])), x)


def per_input_maximum(x: np.ndarray, initial: float, keepdims: bool = False) -> np.ndarray:
    return np.max(x, axis=tuple(range(1, x.ndim)), initial=initial, keepdims=keepdims)


def missing_bits(x: Reals, allowed_exponent: np.ndarray, counted: np.ndarray | bool = True) -> np.ndarray:
    """For each input, by how many bits its widest counted ball exceeds the width 2^allowed_exponent."""
    return per_input_maximum(np.where(counted, width_exponents(x), -np.inf), -np.inf) - allowed_exponent


def width_exponents(x: Reals) -> np.ndarray:
    """No ball is wider than 2 to this power. A radius m × 2^e has m at most 2 + 2^-21, so e + 2.01 will do."""
    exponent = x.balls.planes[RADIUS_EXPONENT].astype(np.float64)
    exponent[(exponent > RANGE) | (x.kinds == UNKNOWN)] = np.inf
    return np.where((x.kinds == FINITE) | (x.kinds == UNKNOWN), exponent + 2.01, -np.inf)
