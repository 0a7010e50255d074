"""Deciding one input's claims from its replayed outputs and enclosures of its real ones."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, reduce
from itertools import pairwise

import numpy as np
from flint import arb

from nnbounds.certificate.claims import MASKED_BELOW, Tolerance
from nnbounds.proof.arb import gates, scalars
from nnbounds.proof.arb.scalars import Answer, Real, every, less, negation, some
from nnbounds.proof.arb.tensors import as_reals
from nnbounds.proof.common.faults import Run
from nnbounds.proof.common.findings import Tally
from nnbounds.proof.common.subject import Case
from nnbounds.semantics.formats import FLOAT64, FORMATS


@dataclass(frozen=True)
class Decision:
    claim: str
    holds: Answer
    statement: str
    """What is claimed, in words."""


def _error(computed: Real, real: Real) -> Real:
    """|computed − real|, or NaN if the real value is undefined. Equal infinities differ by 0."""
    if real is None or scalars.is_undefined(real):
        return real
    if isinstance(computed, arb) and isinstance(real, arb):
        return abs(computed - real)
    return arb(0) if scalars.equal(computed, real) else math.inf


def _at_most(a: Real, b: Real) -> Answer:
    """False if `a` is undefined."""
    return every((negation(scalars.is_undefined(a)), negation(less(b, a))))


def error_is_at_most(computed: Real, real: Real, bound: float) -> Answer:
    return _at_most(_error(computed, real), arb(bound))


def _largest(values: list[Real], least: float) -> Real:
    largest: Real = arb(least)
    return reduce(scalars.maximum, values, largest)


@dataclass(frozen=True, eq=False)
class _Output:
    """The counted elements of one output."""

    dtype: np.dtype
    computed: list[Real]
    real: list[Real]
    row_lengths: np.ndarray | None
    """How many of them each row has. None for a scalar."""

    @cached_property
    def rows(self) -> list[gates.Pairs]:
        pairs = list(zip(self.computed, self.real, strict=True))
        ends = [len(pairs)] if self.row_lengths is None else np.cumsum(self.row_lengths).tolist()
        return [pairs[start:end] for start, end in pairwise([0, *ends])]

    @cached_property
    def errors(self) -> list[Real]:
        return list(map(_error, self.computed, self.real))

    @cached_property
    def largest_error(self) -> Real:
        return _largest(self.errors, 0)

    def is_tight(self, bound: float | None) -> Answer:
        """bound ≤ 1.01 × the error + 2^-12 × u × M, give or take float64's two smallest steps.

        No bound is tight only where there is none to give: the error is undefined, infinite or beyond float64.
        """
        if bound is None:
            return negation(_at_most(self.largest_error, arb(2.0**1023)))
        format = FORMATS.get(self.dtype, FLOAT64)
        balls = [x for x in self.real if isinstance(x, arb)]
        unmasked = [x for x in balls if not x < MASKED_BELOW] or balls
        magnitude = _largest([abs(x) for x in unmasked], format.smallest_normal)
        allowance = scalars.add(
            scalars.multiply(self.largest_error, arb(101) / 100),
            scalars.multiply(magnitude, arb(2.0**-12 * format.unit_roundoff)),
        )
        return _at_most(arb(bound), scalars.add(allowance, arb(2 * FLOAT64.smallest_subnormal)))

    def limits(self, tolerance: Tolerance) -> list[Real]:
        """An infinite real value leaves an error of 0 or ∞, so any finite limit judges it."""
        atol, rtol = arb(tolerance.atol), arb(tolerance.rtol)
        return [atol + rtol * abs(x) if isinstance(x, arb) else atol for x in self.real]


@dataclass(frozen=True, eq=False)
class _Row:
    """The counted entries of one row of the first output."""

    place: tuple[int, ...]
    classes: list[int]
    computed: np.ndarray
    real: list[Real]

    def entry(self, label: int) -> int | None:
        """Where a class is among the counted ones."""
        return self.classes.index(label) if label in self.classes else None


class OutputJudge:
    """Decides what a case claims of its outputs, from computed values and enclosures of the real ones."""

    def __init__(self, case: Case, computed: Mapping[str, np.ndarray], real: Mapping[str, np.ndarray]) -> None:
        self._case = case
        self._outputs = {}
        self._rows: list[_Row] | None = None
        for position, (name, var) in enumerate(case.programs.float.outputs.items()):
            values, counted = real[name], case.counted(name)
            floats = as_reals(computed[name][counted], var.dtype)
            lengths = np.ravel(counted.sum(-1)) if var.rank else None
            self._outputs[name] = _Output(var.dtype, floats.tolist(), values[counted].tolist(), lengths)
            if position == 0 and var.rank and var.sizes[-1]:
                kept = {place: np.flatnonzero(counted[place]) for place in np.ndindex(var.sizes[:-1])}
                self._rows = [
                    _Row(place, classes.tolist(), computed[name][place][classes], values[place][classes].tolist())
                    for place, classes in kept.items()
                    if classes.size
                ]

    def decisions(self) -> Iterator[Decision]:
        result = self._case.result
        for name, output in self._outputs.items():
            if (bound := result.output_errors[name]) is not None:
                statement = f"the error of {name!r} is at most {bound!r} (it is {_shown(output.largest_error)})"
                yield Decision("max_error", _at_most(output.largest_error, arb(bound)), statement)
        if result.within_tolerance is not None and self._case.claims.tolerance:
            yield self._tolerance(self._case.claims.tolerance, result.within_tolerance)
        if result.argmax_stable is not None:
            yield self._stability(result.argmax_stable)
        if result.top_k_stable is not None and self._case.claims.top_k:
            yield self._top(self._case.claims.top_k, result.top_k_stable)
        if result.cosine_met is not None and (least := self._case.claims.min_cosine):
            yield self._cosine("cosine_met", least, result.cosine_met)
        if result.cosine is not None:
            yield self._cosine("cosine", result.cosine, True)
        for name, bound in self._case.tight_errors.items():
            output = self._outputs[name]
            statement = f"the bound on {name!r} is tight (the error is {_shown(output.largest_error)})"
            yield Decision("tight", output.is_tight(bound), statement)

    def _tolerance(self, tolerance: Tolerance, claimed: bool) -> Decision:
        """An undefined real value is neither within the tolerance nor beyond it."""
        pairs = [pair for x in self._outputs.values() for pair in zip(x.errors, x.limits(tolerance), strict=True)]
        if claimed:
            holds = every(_at_most(error, limit) for error, limit in pairs)
            return Decision("within_tolerance", holds, "every error is within the tolerance")
        holds = some(less(limit, error) for error, limit in pairs)
        return Decision("within_tolerance", holds, "an error exceeds the tolerance")

    def float_rows(self) -> list[gates.Pairs] | None:
        """Those that have a cosine. None if no output is of that kind."""
        outputs = [x for x in self._outputs.values() if x.dtype in FORMATS and x.row_lengths is not None]
        return [row for output in outputs for row in output.rows] if outputs else None

    def _cosine(self, claim: str, least: float, claimed: bool) -> Decision:
        if (rows := self.float_rows()) is None:
            return Decision(claim, False, "an output has rows of floats")
        met = every(gates.cosine_is_at_least(row, least) for row in rows)
        if claimed:
            return Decision(claim, met, f"every row's cosine is at least {least!r}")
        return Decision(claim, negation(met), f"a row has no cosine of {least!r} or more")

    def absorption(self, run: Run, claimed: bool) -> Decision:
        tolerance = self._case.claims.tolerance
        parts: list[Answer] = [run.outputs_finite, not run.wraps]
        for output in self._outputs.values():
            groups = [[pair for row in output.rows for pair in row]] if tolerance else output.rows
            parts += (gates.errors_are_small(group, exactly=output.dtype not in FORMATS) for group in groups)
        if tolerance:
            parts.append(self._tolerance(tolerance, True).holds)
        if claimed:
            return Decision("absorbed", every(parts), "the faults are harmless")
        return Decision("absorbed", negation(every(parts)), "the faults do harm")

    def _stability(self, claimed: bool) -> Decision:
        if self._rows is None:
            return Decision("argmax_stable", False, "the first output has an argmax")
        stable = every(_is_argmax(row.real, _float_argmax(row.computed)) for row in self._rows)
        if claimed:
            return Decision("argmax_stable", stable, "the float argmax is the real one")
        return Decision("argmax_stable", negation(stable), "the float argmax is not the real one")

    def _top(self, k: int, claimed: bool) -> Decision:
        if self._rows is None or next(iter(self._case.programs.float.outputs.values())).sizes[-1] <= k:
            return Decision("top_k_stable", False, f"the first output has more than {k} classes")
        answers = [_top_agrees_and_differs(row.computed, row.real, k) for row in self._rows]
        if claimed:
            return Decision("top_k_stable", every(x for x, _ in answers), f"the float top {k} is the real one")
        return Decision("top_k_stable", some(x for _, x in answers), f"the float top {k} is not the real one")

    def tally(self) -> Tally | None:
        labels, rows = self._case.labels, self._rows
        if labels is None or rows is None:
            return None
        wanted = [(row, row.entry(int(labels[row.place]))) for row in rows]
        correct = sum(entry is not None and _float_argmax(row.computed) == entry for row, entry in wanted)
        answers = [_is_argmax(row.real, entry) for row, entry in wanted]
        return Tally(correct, answers.count(True), len(rows) - answers.count(False), len(rows))


def _float_argmax(row: np.ndarray) -> int | None:
    return None if np.isnan(row).any() else int(row.argmax())


def _is_argmax(row: list[Real], index: int | None) -> Answer:
    """A row with a NaN or an undefined value has no argmax."""
    if index is None:
        return False
    return every((negation(some(map(scalars.is_undefined, row))), scalars.is_first_maximum(row, index)))


def _top_agrees_and_differs(computed: np.ndarray, real: list[Real], k: int) -> tuple[Answer, Answer]:
    """Whether the k largest floats are strictly above the rest in the reals, and whether one is strictly below."""
    if np.isnan(computed).any() or some(map(scalars.is_undefined, real)):
        return False, True
    if len(real) <= k:
        return (None, None) if any(x is None for x in real) else (True, False)
    ranked = [real[at] for at in sorted(range(len(real)), key=computed.tolist().__getitem__, reverse=True)]
    lowest_inside, highest_outside = reduce(scalars.minimum, ranked[:k]), reduce(scalars.maximum, ranked[k:])
    return less(highest_outside, lowest_inside), less(lowest_inside, highest_outside)


def _shown(x: Real) -> str:
    if isinstance(x, arb):
        return f"about {float(x):.7g}" if x.rel_accuracy_bits() > 24 else "too small or too wide to tell"
    return "not known" if x is None else "undefined" if math.isnan(x) else "infinite"
