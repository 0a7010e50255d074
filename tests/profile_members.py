"""Runtimes that belong to a profile and are as hostile as it lets them be. They share no code with the bounds.

Values are held in float64, which stands for "not rounded".
"""

import math
from dataclasses import dataclass, field
from fractions import Fraction
from functools import partial

import numpy as np

from nnbounds.backends.discrete import DISCRETE, is_discrete
from nnbounds.backends.movement import MOVES
from nnbounds.ir.differentiate import differentiate
from nnbounds.ir.evaluate import evaluate
from nnbounds.semantics.formats import FORMATS, OPERAND_FORMATS, is_float
from nnbounds.semantics.profiles import PORTABLE, Profile

FUNCTIONS = {
    **{name: getattr(np, name) for name in ("sqrt", "exp", "log", "tanh", "sin", "cos")},
    "erf": np.vectorize(math.erf, otypes=[float]),
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "pow": np.power,
}
ROUNDED = {"add": np.add, "sub": np.subtract, "mul": np.multiply}
EXACT = {
    "neg": np.negative,
    "abs": np.abs,
    "floor": np.floor,
    "max": np.maximum,
    "min": np.minimum,
    "less": np.less,
    "equal": np.equal,
    "is_nan": np.isnan,
    "select": np.where,
    "reduce_max": lambda x: x.max(-1, keepdims=True),
    "argmax": lambda x: x.argmax(-1, keepdims=True),
}
LITERALS = {"sqrt(2)": math.sqrt(2), "sqrt(2/pi)": math.sqrt(2 / math.pi), "0.044715": 0.044715}
ORDERS = {
    "forward": lambda x: x,
    "reversed": lambda x: x[..., ::-1],
    "descending": lambda x: np.sort(x)[..., ::-1],
    "largest first": lambda x: np.take_along_axis(x, np.argsort(-np.abs(x)), -1),
}


def spacing(x, precision, max_exponent):
    return np.ldexp(1.0, np.maximum(np.frexp(x)[1], 2 - max_exponent) - precision)


def truncated(x, precision, max_exponent):
    step = spacing(x, precision, max_exponent)
    return np.trunc(x / step) * step


@partial(np.vectorize, otypes=[float])
def fused(a, b, c):
    return float(Fraction(a) * Fraction(b) + Fraction(c)) if np.isfinite(a * b + c) else a * b + c


@dataclass
class Member:
    profile: Profile = PORTABLE
    order: str = "forward"
    exact: bool = False
    """Skips every rounding."""
    push: dict = field(default_factory=dict)
    """For some variables, the signs of the errors wanted. Roundings the other way are skipped."""

    def run(self, program, feeds):
        rules = {binding.op: self.step for binding in program.bindings}
        with np.errstate(all="ignore"):
            return evaluate(program, rules, feeds)

    def step(self, binding, *operands):
        op, var = binding.op, binding.var
        if op in MOVES:
            return MOVES[op](binding, *operands)
        if is_discrete(binding):
            return DISCRETE[op](binding, *operands)
        if op in EXACT:
            return np.asarray(EXACT[op](*operands))
        if op in ("input", "constant"):
            return self.flushed(var, np.asarray(operands[0] if operands else binding.params["value"], np.float64))
        if op == "literal":
            return self.rounded(var, np.asarray(LITERALS[binding.params["name"]]))
        if op == "cast":
            return self.cast(binding, operands[0])
        if op in FUNCTIONS:
            return self.function(op, var, FUNCTIONS[op](*operands))
        if op == "div" and self.profile.reciprocal and not self.exact:
            return self.rounded(var, operands[0] * self.nearest(var, 1 / operands[1]))
        if op == "div" or op in ROUNDED:
            return self.rounded(var, ROUNDED.get(op, np.divide)(*operands))
        if op == "fma":
            return self.rounded(var, fused(*operands))
        if op == "matmul":
            a, b = (self.narrowed(var, x) for x in operands)
            products = a[..., :, None, :] * b.swapaxes(-1, -2)[..., None, :, :]
            return self.total(var, self.rounded(var, products, accumulating=True))[..., 0]
        if op == "cumsum":
            return np.concatenate([self.total(var, operands[0][..., : n + 1], False) for n in range(var.sizes[-1])], -1)
        return self.total(var, operands[0])

    def cast(self, binding, x):
        source, target = binding.args[0].dtype, binding.var.dtype
        if not is_float(target):
            return x.astype(target)
        if binding.params.get("clamp"):
            size = np.clip(np.abs(x), FORMATS[target].smallest_subnormal, FORMATS[target].largest)
            x = np.where(np.isfinite(x), np.sign(x) * size, x)
        widens = is_float(source) and FORMATS[target].holds(FORMATS[source])
        return x if widens else self.rounded(binding.var, x.astype(np.float64))

    def flushed(self, var, x):
        flushes = self.profile.flush and not self.exact
        return np.where(np.abs(x) < FORMATS[var.dtype].smallest_normal, 0.0, x) if flushes else x

    def nearest(self, var, x):
        format = FORMATS[var.dtype]
        step = spacing(x, format.precision, format.max_exponent)
        near = np.rint(x / step) * step
        return self.flushed(var, np.where(np.abs(near) > format.largest, near * np.inf, near))

    def rounded(self, var, x, accumulating=False, steered=True):
        if self.exact:
            return x
        format = FORMATS[var.dtype]
        chops = accumulating and self.profile.truncate
        near = truncated(x, format.precision, format.max_exponent) if chops else self.nearest(var, x)
        if var not in self.push or not steered:
            return near
        wanted = self.push[var] if x.ndim == var.rank else self.push[var][..., None]
        return np.where(((near - x) * wanted >= 0) | np.isinf(near), near, x)

    def narrowed(self, var, x):
        narrows = self.profile.operands and not self.exact and var.dtype == np.float32
        format = OPERAND_FORMATS.get(self.profile.operands)
        return truncated(x, format.precision, format.max_exponent) if narrows else x

    def total(self, var, terms, steered=True):
        """Chains as long as the profile allows, joined in pairs."""
        terms = ORDERS[self.order](terms)
        count = terms.shape[-1]
        depth = self.profile.additions(count)
        length = max(n for n in range(1, count + 1) if n - 1 + math.ceil(math.log2(-(-count // n))) <= depth)

        def add(parts):
            result = parts[0]
            for part in parts[1:]:
                result = self.rounded(var, result + part, accumulating=True, steered=steered)
            return result

        parts = [terms[..., at : at + 1] for at in range(count)]
        parts = [add(parts[at : at + length]) for at in range(0, count, length)]
        while len(parts) > 1:
            parts = [add(parts[at : at + 2]) for at in range(0, len(parts), 2)]
        return parts[0]

    def function(self, op, var, value):
        if var not in self.push:
            return self.rounded(var, value)
        format, allowed = FORMATS[var.dtype], self.profile.functions.of(op)
        ulp = np.where(value == 0, 0, spacing(value, format.precision, format.max_exponent))
        error = allowed.ulps * ulp + allowed.units * format.unit_roundoff + allowed.normals * format.smallest_normal
        pushed = value + np.sign(self.push[var]) * error * (1 - 1e-6)
        return np.maximum(pushed, 0) if op in ("exp", "sqrt") else pushed


def real_outputs(program, feeds):
    return Member(exact=True).run(program, feeds)


def gradients(program, feeds, output, seed):
    """Of Σ seed × output, by every float variable that depends on the inputs."""
    wanted = {str(at): b.var for at, b in enumerate(program.bindings) if b.var in program.varying}
    wanted = {name: var for name, var in wanted.items() if is_float(var.dtype)}
    backward = differentiate(program, {"seed": program.outputs[output]}, wanted)
    found = real_outputs(backward, {**feeds, "seed": seed})
    return {var: np.nan_to_num(found[name]) for name, var in wanted.items()}


def hostile_members(profile, program, feeds, output, elements=3):
    """Every order of summation, and members that push chosen elements of the output up and down."""
    yield from (Member(profile, order) for order in ORDERS)
    shape = program.outputs[output].sizes
    for element in np.random.default_rng(0).permutation(math.prod(shape))[:elements]:
        slopes = gradients(program, feeds, output, (np.arange(math.prod(shape)) == element).reshape(shape) * 1.0)
        yield Member(profile, "descending", push=slopes)
        yield Member(profile, "largest first", push={var: -slope for var, slope in slopes.items()})
