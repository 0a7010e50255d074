"""Round-off bounds over boxes, by the mean value theorem.

A float run is the real run with an error δ_i added after each step, where |δ_i| ≤ e_i. Scale them all by t, from 0
to 1. The forward pass encloses every value for every t, and the backward pass encloses the slope s_i of each output
by each δ_i over those enclosures. So |float − real| ≤ Σ |s_i| e_i, with no remainder left to bound.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from nnbounds.analysis.regions.slopes import SLOPES, Sloped, squared
from nnbounds.arith.directed import sum_above, summing_error, up
from nnbounds.arith.intervals import ONE, ZERO, Interval
from nnbounds.backends.local_error import ELEMENT_ERRORS, SharpError
from nnbounds.backends.ranges import Range, analyse, with_fixed_integers
from nnbounds.backends.ranges.elementwise import ELEMENTWISE, literal
from nnbounds.backends.ranges.rounding import sum_error
from nnbounds.ir.allowances import with_allowances
from nnbounds.ir.flatten import Layer, NotFlat, flatten
from nnbounds.ir.patterns import biases_of, is_self_product, rearranged
from nnbounds.ir.primitives import primitives_with
from nnbounds.ir.program import Binding, Program, Var
from nnbounds.semantics.formats import is_float
from nnbounds.semantics.profiles import Profile

_MOST_READS = 1 << 19
_MOST_SLOPES = 1 << 22


@dataclass(frozen=True, eq=False)
class _Forward:
    """Axis 0 counts scalars, and the last axis counts boxes."""

    values: Interval
    errors: np.ndarray
    slopes: dict[Layer, list[Interval]]
    unbounded: np.ndarray
    """The boxes where a value is unbounded, or a rounding may change a decision."""


@dataclass(frozen=True, eq=False)
class _Step:
    binding: Binding
    exact: Interval
    operands: list[Interval]
    """Those of a row-wise step have their terms on axis 1."""
    bias: float | None
    """The largest constant that may join the sums of a matrix product."""


def _of_sum(model: SharpError, step: _Step, terms: Interval) -> np.ndarray:
    error = sum_error(step.binding, step.binding.terms + (step.bias is not None), model.profile)
    return error.at(sum_above(abs(terms).sum(1).upper, step.bias or 0.0))


INJECTED: dict[str, Callable[[SharpError, _Step], np.ndarray]] = {
    "input": lambda model, step: model.flushing(step.exact),
    "constant": lambda model, step: sum_above(model.flushing(step.exact), step.binding.params.get("spread", 0.0)),
    "literal": lambda model, step: model.nearest(step.exact),
    **dict.fromkeys(ELEMENT_ERRORS, lambda model, step: model.step(step.binding.op, step.exact, *step.operands)),
    "cast": lambda model, step: model.conversion(step.binding, step.exact),
    "matmul": lambda model, step: _of_sum(model, step, step.operands[0] * step.operands[1]),
    **dict.fromkeys(("sum", "cumsum"), lambda model, step: _of_sum(model, step, step.operands[0])),
    **dict.fromkeys(primitives_with("row_wise", "exact"), lambda model, step: model.flushing(step.exact)),
}
"""The e_i of each step that gives floats."""


class BoxErrors:
    """For a program that is proved free of faults. Raises NotFlat if it is too large, or has a step with no rule."""

    def __init__(self, program: Program, profile: Profile) -> None:
        program = with_allowances(with_fixed_integers(program), profile)
        self.profile = profile
        self.flat = flatten(program, _MOST_READS)
        self.outputs = np.concatenate(list(self.flat.outputs.values()))
        self.inputs = [layer for layer in self.flat.layers if layer.binding.op == "input"]
        self.cost = max(self.flat.reads * len(self.outputs), 1)
        """The slopes that one box needs."""
        if self.cost > _MOST_SLOPES:
            raise NotFlat(
                f"the model has {self.cost:,} pairs of a step and an output, and the limit is {_MOST_SLOPES:,}"
            )
        self._layers = {layer.binding: layer for layer in self.flat.layers}
        self.biases = {}
        self.summed_again: dict[Binding, list[tuple[Binding, ...]]] = {}
        """For an addition of a bias that is not a product's only reader, the steps from the product to it."""
        products = [b for b in program.bindings if b.op == "matmul" and is_float(b.var.dtype)]
        if uncovered := [
            *rearranged(program, profile),
            *(b.var for b in products if profile.operands or "split" in b.params),
        ]:
            raise NotFlat(f"the profile may compute {program.definition[uncovered[0]].source} in another way")
        for product in products if not profile.rounds_as_written else ():
            if biases := biases_of(program, product):
                self.biases[product.var] = _largest(program, tuple(bias.constant for bias in biases), profile)
            for bias in biases:
                if not bias.exclusive:
                    self.summed_again.setdefault(bias.addition, []).append(bias.path)
        for binding in (layer.binding for layer in self.flat.layers):
            if not is_float(binding.var.dtype) and binding.primitive.row_wise:
                raise NotFlat(f"{binding.source} has no slope")
            if binding.op == "constant" and not np.isfinite(binding.params["value"]).all():
                raise NotFlat(f"{binding.source} is not finite")

    def __call__(self, boxes: Interval) -> tuple[np.ndarray, np.ndarray]:
        """For each output element and box: the bound, and a lower bound on the real value's magnitude.

        The boxes have a row for each element of `inputs`, and a column for each box.
        """
        with np.errstate(all="ignore"):
            forward = self._forward(boxes)
            bounds = self._backward(forward)
        least = forward.values[self.outputs].mig
        return np.where(forward.unbounded | np.isnan(bounds), np.inf, bounds), np.nan_to_num(least)

    def _forward(self, boxes: Interval) -> _Forward:
        shape = (self.flat.count, boxes.lower.shape[1])
        values, errors, drifts = Interval(np.zeros(shape), np.zeros(shape)), np.zeros(shape), np.zeros(shape, bool)
        slopes, unbounded, fed = {}, np.zeros(shape[1], bool), 0
        for layer in self.flat.layers:
            binding, own = layer.binding, layer.own
            operands = [values[numbers] for numbers in layer.operands]
            if binding.op == "input":
                exact = boxes[fed : fed + own.stop - own.start]
                fed += own.stop - own.start
            else:
                exact, found = self._exact(layer, operands)
                slopes[layer] = list(found)
            if is_float(binding.var.dtype):
                errors[own] = INJECTED[binding.op](
                    SharpError.of(binding, self.profile), _Step(binding, exact, operands, self.biases.get(binding.var))
                )
            for path in self.summed_again.get(binding, ()):
                errors[own] = sum_above(errors[own], self._apart(layer, path, errors))
            widened = exact.widened(errors[own])
            values.lower[own], values.upper[own] = widened.lower, widened.upper
            for numbers in layer.operands:
                drifts[own] |= drifts[numbers] if numbers.ndim == 1 else drifts[numbers].any(1)
            if binding.primitive.stepwise or not is_float(binding.var.dtype):
                unbounded |= (drifts[own] & (~exact.is_point)).any(0)
                drifts[own] = False
            drifts[own] |= errors[own] != 0
        return _Forward(values, errors, slopes, unbounded | ~np.isfinite(values.mag).all(0))

    def _apart(self, addition: Layer, path: tuple[Binding, ...], errors: np.ndarray) -> np.ndarray:
        """How far a sum that is taken afresh with its bias may be from the bias plus what other readers see.

        Each is within the product's error of the exact product, and the second has been through the casts too.
        """
        numbers = addition.operands[addition.binding.args.index(path[-1].var)]
        apart = np.zeros(())
        for cast in (self._layers[step] for step in reversed(path) if step.primitive.elementwise):
            apart = sum_above(apart, errors[numbers])
            numbers = cast.operands[0][numbers - cast.own.start]
        return sum_above(apart, 2 * errors[numbers])

    def _exact(self, layer: Layer, operands: list[Interval]) -> Sloped:
        binding = layer.binding
        if binding.op == "constant":
            value = binding.params["value"].reshape(-1, 1)
            return Range.holding(value, value), ()
        if binding.op == "literal":
            return literal(binding), ()
        if not is_float(binding.var.dtype) and binding.op != "select":
            return ELEMENTWISE[binding.op](binding, self.profile, *map(Range.of, operands)), [ZERO] * len(operands)
        return (squared if is_self_product(binding) else SLOPES[binding.op])(*operands)

    def _backward(self, forward: _Forward) -> np.ndarray:
        """Axis 1 of an adjoint counts the output elements."""
        shape = (self.flat.count, len(self.outputs), len(forward.unbounded))
        adjoints = Interval(np.zeros(shape), np.zeros(shape))
        for end in (adjoints.lower, adjoints.upper):
            end[self.outputs, np.arange(len(self.outputs))] = 1
        matters = self._with_errors(forward)
        for layer in reversed(self.flat.layers):
            for numbers, slope in zip(layer.operands, forward.slopes.get(layer, ()), strict=True):
                if slope is ZERO or not matters[numbers].any():
                    continue
                passed = adjoints[layer.own, None] if numbers.ndim == 2 else adjoints[layer.own]
                if slope is not ONE:
                    passed = passed * (slope[..., None, :] if slope.lower.ndim else slope)
                _add_at(adjoints, numbers, passed)
        errors = forward.errors[:, None]
        terms = np.where((errors == 0) | (adjoints.mag == 0), 0, up(adjoints.mag * errors))
        return np.where(terms.any(0), Interval.point(terms).sum(0).upper, 0)

    def _with_errors(self, forward: _Forward) -> np.ndarray:
        """The scalars that have an error, or are computed from one that has."""
        found = np.asarray(forward.errors.any(1))
        for layer in self.flat.layers:
            found[layer.own] |= any(found[numbers].any() for numbers in layer.operands)
        return found


def _largest(program: Program, constants: tuple[Var, ...], profile: Profile) -> float:
    """At least every member's magnitudes of tensors that no input affects."""
    run = analyse(program.returning({str(at): var for at, var in enumerate(constants)}), {}, profile)
    if run.possible_fault:
        raise run.possible_fault
    return max(float(run.ranges[var].extended.mag.max()) for var in constants)


def _add_at(totals: Interval, numbers: np.ndarray, terms: Interval) -> None:
    """totals[numbers] += terms, rounded outward as `Interval.sum` is, where numbers may repeat."""
    order = np.argsort(numbers, axis=None, kind="stable")
    targets, starts, counts = np.unique(numbers.ravel()[order], return_index=True, return_counts=True)
    shape = totals.lower.shape[1:]
    terms = terms.moved(lambda x: np.broadcast_to(x, numbers.shape + shape).reshape(numbers.size, *shape)[order])
    if (most := counts.max(initial=1)) > 1:
        error = summing_error(np.add.reduceat(terms.mag, starts), most)
        terms = terms.moved(lambda x: np.add.reduceat(x, starts)).widened(error)
    total = totals[targets] + terms
    totals.lower[targets], totals.upper[targets] = total.lower, total.upper
