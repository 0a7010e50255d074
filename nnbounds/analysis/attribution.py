"""Where an input's error comes from, in its worst element or in all: a first-order estimate, apart from any bound."""

import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar, Literal

import numpy as np

from nnbounds.analysis.first_order import Effect, effects, effects_between
from nnbounds.certificate.diagnosis import Departure
from nnbounds.engine.options import Effort
from nnbounds.engine.prepared import Prepared
from nnbounds.engine.shard import Shard
from nnbounds.engine.tensors import Query
from nnbounds.ir.patterns import origins
from nnbounds.ir.program import Binding, Program
from nnbounds.records import Record
from nnbounds.semantics.formats import is_float

Kind = Literal["node", "weight", "input"]
_Place = tuple[Kind, str, str, str]
"""A kind, a name, an operator and a module."""


@dataclass(frozen=True)
class Contribution:
    kind: Kind
    """The roundings inside a node, or the rounding of a weight or of an input to the format.

    Against another program, a node's part is all that it does differently, its weights included."""
    name: str
    op_type: str
    module: str
    """For a weight, these two are those of the first node that reads it."""
    error: float
    """Signed, so contributions can cancel."""


@dataclass(frozen=True)
class Attribution(Record):
    """A first-order estimate of where one output element's error comes from."""

    method: ClassVar[str] = "first-order estimate, not a proved bound"
    _derived = ("method", "unexplained", "modules")

    output: str
    element: tuple[int, ...]
    error: float
    """The element's float value less its real one."""
    contributions: tuple[Contribution, ...]
    """The largest in size first. Those of 0 are left out."""

    @property
    def unexplained(self) -> float:
        """What the contributions leave: higher orders, and decisions that rounding changed."""
        return self.error - sum(part.error for part in self.contributions)

    @property
    def modules(self) -> dict[str, float]:
        """The contributions added up by module path, the largest in size first."""
        totals: dict[str, float] = defaultdict(float)
        for part in self.contributions:
            totals[part.module] += part.error
        return dict(sorted(totals.items(), key=lambda item: -abs(item[1])))


def attribute(prepared: Prepared, shard: Shard, effort: Effort) -> Attribution | None:
    """For one input, in the pinned run. None if no float output has an element with a finite error."""
    errors = _differentiable(prepared, _signed_errors(prepared, shard, effort))
    sizes = {name: np.nan_to_num(np.abs(error), nan=-1) for name, error in errors.items()}
    output = max(sizes, key=lambda name: sizes[name].max(initial=-1), default=None)
    if output is None or sizes[output].max(initial=-1) < 0:
        return None
    element = tuple(map(int, np.unravel_index(np.argmax(sizes[output]), sizes[output].shape)))
    seed = np.zeros(sizes[output].shape)
    seed[element] = 1
    totals = {place: _total(own) for place, own in _by_place(prepared, shard, {output: seed}).items()}
    parts = [Contribution(*key, total) for key, total in totals.items() if total]
    parts.sort(key=lambda part: -abs(part.error))
    return Attribution(output, element, float(errors[output][element]), tuple(parts))


def departures(prepared: Prepared, shard: Shard, effort: Effort) -> tuple[tuple[Departure, ...], float]:
    """For one input: each place's share of the outputs' squared error, and the share that they leave unexplained.

    If the error d is the sum of the places' effects e, then the shares e·d / d·d add up to 1. For independent effects
    a share is about e·e / d·d, so it ranks the places by their harm, as the sign of one element would not.
    """
    errors = {
        name: np.where(np.isfinite(error), error, 0) for name, error in _signed_errors(prepared, shard, effort).items()
    }
    unit = max((np.abs(error).max(initial=0) for error in errors.values()), default=0)
    scaled = {name: error / unit for name, error in errors.items() if error.any()}
    whole = sum(float(np.sum(error**2)) for error in scaled.values())
    found = []
    for (kind, name, op_type, module), own in _by_place(prepared, shard, _differentiable(prepared, scaled)).items():
        share = _total(own) / float(unit) / whole if scaled else 0.0
        change = max((effect.change for effect in own if effect.change is not None), default=None)
        if (share or change) and math.isfinite(share):
            found.append(Departure(name, op_type, module, kind, share, change))
    found.sort(key=lambda one: (-abs(one.share), -(one.change or 0)))
    return tuple(found), 1 - sum(one.share for one in found) if scaled else 0.0


def _by_place(prepared: Prepared, shard: Shard, seeds: Mapping[str, np.ndarray]) -> dict[_Place, list[Effect]]:
    pair = prepared.pair
    real_feeds, float_feeds = shard.inputs.feeds(0), prepared.fed(shard.inputs).feeds(0)
    if pair.is_one_program:
        found = effects(pair.real, real_feeds, seeds)
    else:
        found = effects_between(pair, float_feeds, real_feeds, seeds)
    places: dict[_Place, list[Effect]] = defaultdict(list)
    for step, effect in found.items():
        owner = _weight(pair.real, step) if pair.is_one_program else None
        kind: Kind = "weight" if owner else "input" if step.source.op_type == "Input" else "node"
        places[kind, owner or step.source.node, step.source.op_type, step.source.module].append(effect)
    return places


def _total(own: list[Effect]) -> float:
    return sum(effect.total for effect in own)


def _signed_errors(prepared: Prepared, shard: Shard, effort: Effort) -> Mapping[str, np.ndarray]:
    """Float less real for each output, and NaN where that is not finite or not counted."""
    counted = {name: shard.counted(name, var.sizes) for name, var in prepared.program.outputs.items()}
    signed = {}
    for name, error in Query(prepared, shard.inputs, effort).roundoffs(counted).items():
        known = error.counted & np.isfinite(error.floats) & np.isfinite(error.interval[1])
        lower, upper = error.difference.bounds().outward()
        signed[name] = np.where(known, np.where((lower <= 0) & (upper >= 0), 0, lower), np.nan)[0, ...]
    return signed


def _differentiable(prepared: Prepared, errors: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Those of the outputs that are floats on both sides. The others' errors stay unexplained."""
    sides = prepared.pair.float, prepared.pair.real
    return {name: x for name, x in errors.items() if all(is_float(side.outputs[name].dtype) for side in sides)}


def _weight(program: Program, step: Binding) -> str | None:
    """A conversion of a weight, moved or not, belongs to the weight. Any other step belongs to its node."""
    origin, *others = origins(program, step.var)
    if not others and origin.op == "constant" and origin.source.op_type in ("Initializer", "Constant"):
        return origin.source.node
    return None
