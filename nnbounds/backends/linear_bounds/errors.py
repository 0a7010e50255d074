"""What a member of a profile may add to each step's exact result, at the prices of local_error.py."""

from collections.abc import Mapping

import numpy as np

from nnbounds.arith.directed import dot, plus, row_sums, running_sums, sum_above, sum_below, times
from nnbounds.arith.intervals import Interval
from nnbounds.backends.linear_bounds.terms import Step
from nnbounds.backends.local_error import Error, LocalError, SharpError
from nnbounds.ir.patterns import Bias, biases_of
from nnbounds.ir.program import Program, Var
from nnbounds.semantics.formats import FORMATS, is_float
from nnbounds.semantics.profiles import Profile


class Biases:
    """The biases that may join a matrix product's sums.

    The whole error of such a sum is put on the product, and the addition then adds its value. If other steps read the
    product, they may see it as it was summed without the bias.
    """

    def __init__(self, program: Program, profile: Profile | None) -> None:
        self.of_product: dict[Var, list[Bias]] = {}
        self.shared: dict[Var, list[Bias]] = {}
        """By their additions, those whose products have other readers."""
        outputs = set(program.outputs.values())
        for binding in program.bindings if profile and not profile.rounds_as_written else ():
            if binding.op == "matmul" and is_float(binding.var.dtype):
                self.of_product[binding.var] = biases_of(program, binding)
                for bias in self.of_product[binding.var]:
                    if not bias.exclusive or any(step.var in outputs for step in bias.path):
                        self.shared.setdefault(bias.addition.var, []).append(bias)

    def joining(self, product: Var, ranges: Mapping[Var, Interval]) -> Interval | None:
        """Holds any bias that meets each element, or None if there is no bias."""
        biases = self.of_product.get(product)
        if not biases:
            return None
        if any(bias.constant not in ranges for bias in biases):
            return Interval.between(-np.inf, np.inf)
        if biases[0].exclusive:
            shape = (1, *biases[0].addition.var.sizes)
            return ranges[biases[0].constant].moved(lambda end: np.broadcast_to(end, shape).reshape(1, *product.sizes))
        return Interval.around(0.0, np.max([ranges[bias.constant].mag.max(initial=0) for bias in biases]))

    def apart(self, addition: Var, errors: Mapping[Var, np.ndarray]) -> np.ndarray | None:
        """How far a sum that is taken afresh with its bias may be from the bias plus what other readers see.

        Each is within the product's error of the exact product, and the second has been through the casts too.
        """
        total = None
        for bias in self.shared.get(addition, ()):
            for step in (bias.path[0], *bias.path):
                if step.var in errors:
                    error = errors[step.var]
                    count = len(error) if error.ndim > step.var.rank else 1
                    own = np.broadcast_to(error, (count, *step.var.sizes)).reshape(count, *bias.path[-1].var.sizes)
                    total = own if total is None else plus(total, own)
        return total


def _at(error: Error | None, size: np.ndarray) -> np.ndarray:
    if error is None:
        return np.full_like(size, np.inf)
    relative, absolute = error.floats()
    return plus(times(size, relative), absolute)


def row_error(step: Step, exact: Interval, profile: Profile, bias: Interval | None) -> np.ndarray:
    """γ Σ|terms|, with the bias as one more. It is infinite where a partial sum may overflow.

    A product may first narrow its operands, and may add the parts of a split sum in a half format.
    """
    binding, model = step.binding, LocalError.of(step.binding, profile)
    if not binding.primitive.accumulating:
        return model.flushing(exact)
    narrowed, count = np.zeros(()), binding.terms
    if not binding.primitive.multiplying:
        size = (row_sums if binding.primitive.ordered else running_sums)(step.operands[0].mag)
    elif model.operand_format:
        (a, b), (off_a, off_b) = (x.mag for x in step.operands), map(model.narrowing, step.operands)
        size, narrowed = dot(plus(a, off_a), plus(b, off_b)), plus(dot(off_a, plus(b, off_b)), dot(a, off_b))
        for off in (off_a, off_b):
            size = np.where(np.isfinite(off).all(tuple(range(1, off.ndim)), keepdims=True), size, np.inf)
    else:
        size = dot(step.operands[0].mag, step.operands[1].mag)
    whole = size if bias is None else plus(size, bias.mag)
    error = _at(model.sum_error(count + (bias is not None)), whole)
    error = np.where(plus(whole, error) <= model.format.largest, error, np.inf)
    if bias is not None and np.isinf(error).any():
        error = np.where(np.isinf(error), model.biased_sum(count, size, size, bias), error)
    if split := binding.params.get("split"):
        parts = plus(whole, error)
        more = _at(model.splitting_error(split, count), parts)
        error = np.where(plus(parts, more) <= split.format.largest, plus(error, more), np.inf)
    return plus(error, narrowed) if model.operand_format else error


def element_error(step: Step, exact: Interval, profile: Profile) -> np.ndarray | None:
    """None for a step that changes nothing."""
    binding = step.binding
    model = LocalError.of(binding, profile)
    if binding.op == "cast":
        source = FORMATS.get(binding.args[0].dtype)
        if source and model.format.holds(source):
            return None
        if "clamp" in binding.params:
            return SharpError.of(binding, profile).conversion(binding, exact)
    return model.step(binding.op, exact, *step.operands)


def float_range(step: Step, exact: Interval, error: np.ndarray, profile: Profile) -> Interval:
    """Holds a member's results. A rounding keeps the sign, and y ± (r |y| + a) never decreases with y if r ≤ 1.

    So each end is charged its own error, which keeps a variance plus its epsilon positive.
    """
    binding, ends = step.binding, exact.widened(error)
    model, primitive = LocalError.of(binding, profile), binding.primitive
    if primitive.exact:
        return model.flushed(exact)
    if primitive.multiplying and primitive.row_wise:
        return ends
    if primitive.row_wise:
        signed = ~(step.operands[0].lower >= 0).all(-1, keepdims=True)
    elif primitive.library:
        signed = np.logical_not(model.function(binding.op).never_negative(*step.operands))
    else:
        signed = exact.lower < 0
    least = np.where(signed, -np.inf, 0.0)
    once = primitive.elementwise and binding.op != "div" and "clamp" not in binding.params
    if once and (each := model.step_error(binding.op)).relative <= 1:
        least = np.maximum(least, sum_below(exact.lower, -_at(each, np.abs(exact.lower))))
        ends = Interval(ends.lower, np.minimum(ends.upper, sum_above(exact.upper, _at(each, np.abs(exact.upper)))))
    ends = Interval(np.maximum(ends.lower, least), ends.upper)
    if once and not primitive.library and (ends.mag > (largest := model.format.largest)).any():
        return ends.within(-largest, largest).where(exact.mag <= largest, ends)  # a mask stays finite
    return ends
