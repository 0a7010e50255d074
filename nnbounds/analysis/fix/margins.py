"""How much larger a run's values could be before they overflow."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass

from nnbounds.arith.floats import largest_abs
from nnbounds.certificate.claims import MASK_LEVEL
from nnbounds.ir.patterns import is_self_product, only_carries, possible_masks, uniform_value
from nnbounds.ir.program import Binding, Program, Var
from nnbounds.semantics.formats import FORMATS, is_float

DEFAULT_HEADROOM = 4.0


@dataclass(frozen=True)
class Margin:
    node: str
    factor: float
    is_result: bool = False
    """Whether the value leaves its node."""


def margins(program: Program, largest: Mapping[Binding, float], passed_over: Collection[Var] = ()) -> Iterator[Margin]:
    """Of the steps that other inputs could make larger. A square's is that of the value that is squared."""
    squared, masked, results = squares(program), _masked(program), set(program.tensors.values())
    for step, size in largest.items():
        if size and step.var in program.varying and step.var not in masked and step.var not in passed_over:
            factor = FORMATS[step.var.dtype].largest / size
            yield Margin(step.source.node, factor**0.5 if step.var in squared else factor, step.var in results)


def squares(program: Program) -> set[Var]:
    """The squares and higher powers, and their sums and means. They grow at least as the square of what they read."""
    found: set[Var] = set()
    for step in program.bindings:
        if not is_float(step.var.dtype):
            continue
        scales = step.op in ("mul", "div") and step.args[1] not in program.varying
        carries = only_carries(step) or scales or step.op in ("sum", "add", "max")
        is_power = step.op == "pow" and (uniform_value(program, step.args[1]) or 0) >= 2
        if is_power or is_self_product(step) or (carries and step.args[0] in found):
            found.add(step.var)
    return found


def _masked(program: Program) -> set[Var]:
    """Masks, and the scores that they are added to. Their size is the mask's, whatever the inputs are."""
    on_the_way, found = possible_masks(program), set[Var]()
    for step in program.bindings:
        if step.var in on_the_way and is_float(step.var.dtype):
            is_mask = step.op == "constant" and largest_abs(step.params["value"].astype(float)) >= -MASK_LEVEL
            if is_mask or not found.isdisjoint(step.args):
                found.add(step.var)
    return found
