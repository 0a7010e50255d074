"""Where the error of an input's worst output element comes from: a first-order estimate, apart from any bound."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar, Literal

import numpy as np

from nnbounds.analysis.first_order import effects
from nnbounds.engine.options import Effort
from nnbounds.engine.prepared import Prepared
from nnbounds.engine.shard import Shard
from nnbounds.engine.tensors import Query
from nnbounds.ir.patterns import origins
from nnbounds.ir.program import Binding, Program
from nnbounds.records import Record
from nnbounds.semantics.formats import is_float

Kind = Literal["node", "weight", "input"]


@dataclass(frozen=True)
class Contribution:
    kind: Kind
    """The roundings inside a node, or the rounding of a weight or of an input to the format."""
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
    errors = _signed_errors(prepared, shard, effort)
    sizes = {name: np.nan_to_num(np.abs(error), nan=-1) for name, error in errors.items()}
    output = max(sizes, key=lambda name: sizes[name].max(initial=-1), default=None)
    if output is None or sizes[output].max(initial=-1) < 0:
        return None
    element = tuple(map(int, np.unravel_index(np.argmax(sizes[output]), sizes[output].shape)))
    seed = np.zeros(sizes[output].shape)
    seed[element] = 1
    totals: dict[tuple[Kind, str, str, str], float] = defaultdict(float)
    one = {name: array[0, ...] for name, array in shard.inputs.arrays.items()}
    for step, effect in effects(prepared.program, one, {output: seed}).items():
        totals[(*_owner(prepared.program, step), step.source.op_type, step.source.module)] += effect.total
    parts = [Contribution(*key, total) for key, total in totals.items() if total]
    parts.sort(key=lambda part: -abs(part.error))
    return Attribution(output, element, float(errors[output][element]), tuple(parts))


def _signed_errors(prepared: Prepared, shard: Shard, effort: Effort) -> Mapping[str, np.ndarray]:
    """Float less real for each float output, and NaN where that is not finite or not counted."""
    counted = {name: shard.counted(name, var.sizes) for name, var in prepared.program.outputs.items()}
    signed = {}
    for name, error in Query(prepared, shard.inputs, effort).roundoffs(counted).items():
        if is_float(error.dtype):
            known = error.counted & np.isfinite(error.floats) & np.isfinite(error.interval[1])
            signed[name] = np.where(known, error.difference.bounds().outward()[0], np.nan)[0, ...]
    return signed


def _owner(program: Program, step: Binding) -> tuple[Kind, str]:
    """A conversion of a weight, moved or not, belongs to the weight. Any other step belongs to its node."""
    origin, *others = origins(program, step.var)
    if not others and origin.op == "constant" and origin.source.op_type in ("Initializer", "Constant"):
        return "weight", origin.source.node
    return "input" if step.source.op_type == "Input" else "node", step.source.node
