"""Walking a range proof. Each claimed range gives ground facts, which say that it follows from those before it."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import chain, islice

import numpy as np

from nnbounds.certificate.ranges import RangeProof, StepRange
from nnbounds.ir.compact import compacted
from nnbounds.ir.patterns import (
    GuardedRowMax,
    Normalised,
    Product,
    Shifted,
    SoftmaxSum,
    biases_first,
    fault_rules,
    patterns,
)
from nnbounds.ir.primitives import primitives_with
from nnbounds.ir.program import Binding, Program, Var
from nnbounds.proof.common.rounding import on_grid
from nnbounds.proof.ranges import known, normalised, terms
from nnbounds.proof.ranges.elementwise import Elementwise, distinct_rows
from nnbounds.proof.ranges.known import Known
from nnbounds.proof.ranges.sums import Rows, Sum
from nnbounds.proof.ranges.terms import Loss, Unsupported, flush_level, joined, limits, real, step_loss
from nnbounds.semantics.formats import FLOAT32, FORMATS, OPERAND_FORMATS, is_float
from nnbounds.semantics.profiles import Profile

_FACTS_AT_ONCE = 2000

Definitions = Iterable[tuple[str, str]]


@dataclass(frozen=True)
class Goal:
    """A script that is unsatisfiable if part of a step's claim follows."""

    node: str
    about: str
    script: str


def goals(node: str, about: str, facts: Iterable[str], definitions: Definitions = ()) -> Iterator[Goal]:
    header = terms.rules() + "".join(f"(define-fun {name} () Real {term})\n" for name, term in definitions)
    remaining = iter(facts)
    while lines := "\n".join(islice(remaining, _FACTS_AT_ONCE)):
        yield Goal(node, about, f"{header}(assert (not (and true\n{lines})))\n(check-sat)\n")


def _row_maximum(x: Known, length: int) -> tuple[np.ndarray, np.ndarray]:
    least = np.maximum(x.reach[0].max(-1, keepdims=True), x.lower.min(-1, keepdims=True))
    return least, x.upper.max(-1, keepdims=True)


ROW_ENDS: dict[str, Callable[[Known, int], tuple[np.ndarray, np.ndarray]]] = {
    **dict.fromkeys(primitives_with("accumulating"), lambda x, length: (np.zeros(()), np.zeros(()))),
    "reduce_max": _row_maximum,
    "argmax": lambda x, length: (np.zeros(()), np.array(length - 1)),
}
"""For the row-wise steps that round nothing. A sum is one only if it has no terms."""


class Walk:
    """After `goals` has run to its end, `known` holds the range of every tensor, if the goals all hold."""

    def __init__(
        self, program: Program, box: Mapping[str, tuple[np.ndarray, np.ndarray]], profile: Profile, proof: RangeProof
    ) -> None:
        self.program, self.box, self.profile, self.coarse = program, box, profile, proof.coarse
        self.claims = iter(proof.steps)
        self.rules = fault_rules(program)
        self.patterns = patterns(program, self.rules.stored)
        self.known: dict[Var, Known] = {}
        self.radii: dict[Var, float] = {}

    def goals(self) -> Iterator[Goal]:
        """Raises Unsupported at a step that fails without the solver."""
        for binding in biases_first(self.program, self.patterns, self.rules.stored):
            try:
                with np.errstate(all="ignore"):
                    found = list(self._step(binding))
            except Unsupported as error:
                raise Unsupported(f"at {binding.source}, {error}") from None
            yield from found
        if next(self.claims, None):
            raise Unsupported("there are more ranges than steps")
        if any(self.known[var].nan.any() for var in self.program.outputs.values()):
            raise Unsupported("an output may be NaN")

    def _step(self, binding: Binding) -> Iterator[Goal]:
        var = binding.var
        coarse = self.coarse or var in self.rules.stored
        operands = [self.known[arg] if coarse else self._entries(arg) for arg in binding.args]
        if derived := self._derived(binding, operands, coarse):
            self.known[var] = derived
            return
        step = next(self.claims, None)
        if step is None or (step.node, step.op) != (binding.source.node, binding.op):
            raise Unsupported(f"the next range is not for its step {binding.op}")
        flags = known.flags_after(binding, operands, self.rules, self.patterns.get(var) == Shifted())
        pattern = self.patterns.get(var)
        if isinstance(pattern, GuardedRowMax) and not (
            self.known[pattern.x].special or self.known[pattern.other].special
        ):
            flags = np.zeros_like(flags[0]), *flags[1:]
        self.known[var] = claim = Known(*self._ends(binding, step), *flags)
        facts, definitions = self._facts(binding, operands, claim, step.radius)
        yield from goals(
            binding.source.node, f"the range of step {binding.op} of {binding.source}", facts, list(definitions)
        )

    def _entries(self, var: Var) -> Known:
        """A stored tensor entry by entry."""
        if var not in self.rules.stored:
            return self.known[var]
        binding = self.program.definition[var]
        derived = self._derived(binding, list(map(self._entries, binding.args)), False)
        assert derived
        return derived

    def _derived(self, binding: Binding, operands: list[Known], coarse: bool) -> Known | None:
        """The range of a step that only holds, moves or selects values."""
        var = binding.var
        if 0 in var.shape:
            return Known.finite(np.zeros((1,) * var.rank), np.zeros((1,) * var.rank))
        if "spread" in binding.params:
            spread = np.full((1,) * var.rank, binding.params["spread"])
            if not np.isfinite(spread).all():
                raise Unsupported("an allowance is unbounded")
            return Known.finite(-spread, spread)
        if binding.op in ("input", "constant"):
            ends = self.box[binding.params["name"]] if binding.op == "input" else [binding.params["value"]] * 2
            least, most = (compacted(np.broadcast_to(end, var.sizes)) for end in ends)
            if coarse and np.isfinite(least).all():
                least, most = np.asarray(least.min()), np.asarray(most.max())
            least, most = np.broadcast_arrays(least, most)
            given = known.stored(least, most, self.profile)
            return known.hull([given], var.rank) if coarse else given
        if binding.primitive.movement:
            return known.moved(binding, operands, coarse)
        if binding.op == "select":
            return known.chosen(binding, operands, self.rules)
        return known.converted(binding, operands[0], self.profile) if var in self.rules.stored else None

    def _ends(self, binding: Binding, step: StepRange) -> tuple[np.ndarray, np.ndarray]:
        var = binding.var
        shape = (1,) * var.rank if step.lower.size == 1 or self.coarse else step.lower.shape
        fits = len(shape) == var.rank and all(own in (1, full) for own, full in zip(shape, var.sizes, strict=True))
        if not fits or step.lower.size != np.prod(shape):
            raise Unsupported("a range has the wrong shape")
        ends = np.stack([step.lower.reshape(shape), step.upper.reshape(shape)])
        if is_float(var.dtype):
            format = FORMATS[var.dtype]
            held = (on_grid(ends, format, np.floor) == ends) | (np.abs(ends) > format.largest)
        else:
            held = np.floor(ends) == ends
        if not (held.all() and np.isfinite(ends).all() and np.all(ends[0] <= ends[1])):
            raise Unsupported(f"a range does not lie between two values of {var.dtype.name}")
        return ends[0, ...], ends[1, ...]

    def _facts(
        self, binding: Binding, operands: list[Known], claim: Known, radius: float | None
    ) -> tuple[Iterable[str], Definitions]:
        if not binding.primitive.row_wise:
            return self._elementwise(binding, [x.merged(claim.lower.shape) for x in operands], claim, radius), ()
        if binding.primitive.accumulating and binding.terms:
            total = self._sum(binding, operands, claim.lower.shape)
            return total.facts(claim), total.definitions()
        exact = ROW_ENDS[binding.op](operands[0], binding.terms)
        return (f"(contains {' '.join(map(real, row))})" for row in distinct_rows(*exact, claim.lower, claim.upper)), ()

    def _elementwise(
        self, binding: Binding, operands: list[Known], claim: Known, radius: float | None
    ) -> Iterable[str]:
        pattern, profile = self.patterns.get(binding.var), self.profile
        rule = Elementwise(binding, profile)
        if isinstance(pattern, Shifted):
            starts_special = any(flag[..., 0].any() for flag in operands[0].arrays[2:])
            if starts_special and profile.fails_at_masked_start(binding.source.op_type):
                raise Unsupported("a running maximum may be infinite")
            rule = replace(rule, ceiling=flush_level(FORMATS[binding.var.dtype], profile))
        elif isinstance(pattern, Normalised):
            if radius is not None:
                self.radii[binding.var] = radius
                entries = replace(rule, floor=-radius, ceiling=radius).facts(operands, claim)
                return chain(normalised.Radius(pattern, self.known, profile).facts(radius), entries)
        elif binding.op == "exp" and profile.online_softmax and self.patterns.get(binding.args[0]) == Shifted():
            drift = normalised.drift(binding, binding.var.sizes[-1] + 1, profile)
            weights = f"(directed 0.0 (/ 1.0 (- 1.0 {drift})) {{}} {{}} {limits(FORMATS[binding.var.dtype], profile)})"
            rows = distinct_rows(claim.lower, claim.upper)
            return [f"(< {drift} 1.0)", *(weights.format(*map(real, row)) for row in rows)]
        if radius is not None:
            raise Unsupported("a radius is claimed for what is no softmax or norm")
        return rule.facts(operands, claim)

    def _sum(self, binding: Binding, operands: list[Known], shape: tuple[int, ...]) -> Sum:
        pattern, profile = self.patterns.get(binding.var), self.profile
        x = operands[0].merged((*shape[:-1], 0))
        if self.coarse or binding.op == "cumsum":  # a term that is left out is 0
            x = replace(x, lower=np.minimum(x.lower, 0), upper=np.maximum(x.upper, 0))
        if not binding.primitive.multiplying:
            floor = normalised.least_total(binding, pattern, profile) if isinstance(pattern, SoftmaxSum) else None
            if x.lower.ndim == 1:
                x = Known.finite(x.lower[None], x.upper[None])
            return Sum(binding, profile, x, Known.finite(np.ones((1, 1)), np.ones((1, 1))), floor=floor)
        w = self._entries(binding.args[1]) if self.coarse else operands[1]
        if not isinstance(pattern, Product):
            return Sum(binding, profile, x, w)
        losses = [step_loss(step.binding, profile) for step in pattern.path]
        if profile.operands and binding.var.dtype == FLOAT32.dtype:
            format = OPERAND_FORMATS[profile.operands]
            x, w = known.narrowed(x, format, profile), known.narrowed(w, format, profile)
            if max(x.sizes.max(), w.sizes.max()) > format.largest:
                raise Unsupported(f"an operand may overflow {format.name}")
            losses.append(Loss(real(2 * format.unit_roundoff), real(format.smallest_normal)))
        rows = self._rows(pattern, losses)
        if any(var not in self.known and var not in self.rules.stored for var in pattern.biases):
            raise Unsupported("its bias is not known before it")
        bias = max((float(self._entries(var).sizes.max()) for var in pattern.biases), default=None)
        return Sum(binding, profile, None if rows and self.coarse else x, w, rows, bias)

    def _rows(self, pattern: Product, losses: list[Loss]) -> Rows | None:
        if pattern.source not in self.radii:
            return None
        for step in pattern.path:
            beside = self.known[step.other] if step.other else None
            if beside and (beside.special or (step.binding.op == "select" and beside.sizes.any())):
                return None
        source = self.patterns[pattern.source]
        assert isinstance(source, Normalised)
        scale, shift = self._channels(pattern.scale, 1.0), self._channels(pattern.shift, 0.0)
        growth = terms.multiplied(f"(+ 1.0 {loss.relative})" for loss in losses)
        return Rows(source.order, self.radii[pattern.source], growth, joined(losses).absolute, scale, shift)

    def _channels(self, var: Var | None, default: float) -> np.ndarray:
        sizes = np.array([default]) if var is None else self._entries(var).sizes
        return np.asarray(sizes.max(tuple(range(sizes.ndim - 1))))
