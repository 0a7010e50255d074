"""Judging single inputs against a property: by replaying the floats, or in Arb for the reals."""

from collections.abc import Callable, Iterator, Sequence
from fractions import Fraction
from typing import Any

import numpy as np
from flint import arb, fmpq

from nnbounds.inputs.input_set import Stacked
from nnbounds.inputs.properties import Box, Inequality
from nnbounds.ir.stack import stack
from nnbounds.proof.arb.scalars import Answer, every, negation, some
from nnbounds.proof.arb.tensors import enclosed_outputs
from nnbounds.proof.common.deadline import Deadline
from nnbounds.proof.common.faults import judged_run
from nnbounds.proof.common.functions import working_precision
from nnbounds.proof.common.membership import outside
from nnbounds.proof.properties.subject import PropertySubject

_ELEMENTS_AT_ONCE = 1 << 18
_PRECISIONS = (256, 1024, 4096)


def _exact(x: Fraction | float) -> fmpq:
    return fmpq(*x.as_integer_ratio())


def _is_unsafe(box: Box, size: int, holds: Callable[[Inequality], Answer], leaders: Sequence[int]) -> Answer:
    """If any class may lead, one of `leaders` must."""
    each = (box.conjunctions(size, leader) for leader in (leaders if box.free_label else [0]))
    return every(some(every(map(holds, conjunction)) for conjunction in conjunctions) for conjunctions in each)


def _floats_unsafe(box: Box, values: np.ndarray) -> bool:
    """Exactly. Only the greatest can lead, and only the greatest of the others need be compared with it."""

    def holds(one: Inequality) -> bool:
        total = sum(_exact(factor) * _exact(values[at]) for at, factor in zip(one.elements, one.factors, strict=True))
        return bool(total > _exact(one.bound) if one.strict else total >= _exact(one.bound))

    if box.lead is None:
        return any(all(map(holds, conjunction)) for conjunction in box.unsafe)
    order = np.argsort(values)[::-1][:2].tolist()
    label = order[0] if box.lead.label is None else box.lead.label
    return holds(box.lead.caught_by(order[order[0] == label], label))


def pinned_runs(
    subject: PropertySubject, box: Box, inputs: Stacked, deadline: Deadline
) -> Iterator[tuple[Answer, bool]]:
    """For each input: whether its outputs are unsafe (None if not finite), and whether its batch has a fault."""
    step = max(_ELEMENTS_AT_ONCE // max(int(np.prod(var.sizes)) + 1 for var in subject.program.varying), 1)
    for batch in inputs.batches(step):
        deadline.require_time()
        run = judged_run(stack(subject.program, batch.count), batch.arrays)
        for values in subject.watched(dict(run.outputs), batch.count):
            yield (
                _floats_unsafe(box, values) if np.isfinite(values.astype(float)).all() else None,
                run.verdict != "finite",
            )


def violates(subject: PropertySubject, at: int, point: np.ndarray, deadline: Deadline) -> Answer:
    """Whether this point of the inner box shows the property false. None if that cannot be told."""
    certificate, box = subject.certificate, subject.certificate.property.boxes[at]
    if not certificate.real:
        if certificate.family and outside(subject.program, certificate.family):
            return None
        return bool(next(pinned_runs(subject, box, subject.domain.fed(point[None]), deadline))[0])
    for bits in _PRECISIONS:
        with working_precision(bits):
            if (
                answer := _reals_unsafe(subject, box, subject.domain.exact_point(at, point), point, deadline)
            ) is not None:
                return answer
    return None


def _reals_unsafe(
    subject: PropertySubject, box: Box, exact: list[Fraction], point: np.ndarray, deadline: Deadline
) -> Answer:
    domain = subject.domain
    balls, fed = domain.named(np.array([[arb(_exact(x)) for x in exact]], object)), domain.fed(point[None]).arrays
    feeds = {name: (fed if domain.whole[place].any() else balls)[name][0, ...] for name, place in domain.places.items()}
    outputs = enclosed_outputs(subject.program, feeds, deadline)
    values: Any = subject.watched({name: x[None] for name, x in outputs.items()}, 1)[0]
    if not all(isinstance(x, arb) for x in values):
        return None

    def holds(one: Inequality) -> Answer:
        """Denominators are multiplied out, so that a tie between exact values is seen."""
        scale = np.lcm.reduce(np.array([x.denominator for x in (one.bound, *one.factors)], object))
        terms = (int(factor * scale) * values[at] for at, factor in zip(one.elements, one.factors, strict=True))
        excess = sum(terms, arb(-int(one.bound * scale)))
        yes, no = (excess > 0, excess <= 0) if one.strict else (excess >= 0, excess < 0)
        return True if yes else negation(True if no else None)

    leaders = [at for at, x in enumerate(values) if not x < max(values, key=lambda x: x.lower())]
    return _is_unsafe(box, subject.size, holds, leaders)
