"""Allowances for norms: a variance in one pass, a scale and shift that are folded together, and a running window."""

from fractions import Fraction

from nnbounds.ir.allowances.site import Site, addition_unit, compounded
from nnbounds.ir.patterns.tracing import behind, only_carries
from nnbounds.ir.patterns.variance import summed_differences
from nnbounds.ir.program import Binding, Var
from nnbounds.semantics.formats import FORMATS, Format, is_float


def one_pass_if_listed(site: Site) -> Var | None:
    return None if site.profile.variance == "one-pass" else one_pass(site)


def one_pass(site: Site) -> Var | None:
    """For Σ(x − mean)², which may be n × (mean(x²) − mean(x)²), whatever it is then divided by.

    Let M = mean(x²). A computed mean is within g × mean|·| of its exact value, for k additions and 4 more roundings.
    Since mean|x| ≤ √M, the formula is within 3gM of the variance, besides 2 squarings and a subtraction. The sum as
    written is over x less a computed mean, which adds g²M and 2 roundings. If a result may lose a to underflow, that
    comes to under 16a(1 + M). So the sum is off by a share of Σx², taken through the same moves and formats.
    """
    binding, profile = site.binding, site.profile
    subtractions = summed_differences(site.program, binding) if binding.op == "sum" else []
    if not subtractions:
        return None
    squares = _Squares(site)
    total = site.b.bind("sum", squares.of(binding.args[0], squared=False))
    steps = [binding, *squares.steps, *(step for sub in subtractions for step in _mean_of(site, sub))]
    steps += [use for use in site.program.uses[binding.var] if use.op == "cast" and is_float(use.var.dtype)]
    narrowest = min(map(_format, steps), key=lambda format: format.precision)
    unit, normal = Fraction(narrowest.unit_roundoff), Fraction(max(_format(step).smallest_normal for step in steps))
    adding = max(addition_unit(profile, _format(step)) for step in steps if step.op == "sum")
    squaring, lost = unit, normal
    if any(step.op == "pow" for step in steps):
        stated = profile.functions.pow
        squaring = 2 * Fraction(stated.ulps) * unit
        lost = normal * (1 + Fraction(stated.normals) + squaring) + Fraction(stated.units) * unit
    mean = profile.additions(binding.terms) * adding + 4 * unit
    for use in site.program.uses[binding.var]:
        total = site.fitting(total, _format(use)) if use in steps else total
    return site.off_by(
        (compounded(3 * mean + 2 * squaring + 3 * unit + 16 * lost), total), (16 * lost * binding.terms, None)
    )


def _format(step: Binding) -> Format:
    return FORMATS[step.var.dtype]


def _mean_of(site: Site, subtraction: Binding) -> list[Binding]:
    """The steps from a sum to an operand of the subtraction. The formula may square that mean as it was computed."""
    found = []
    for operand in subtraction.args:
        origin, passed = behind(site.program, operand, lambda step: only_carries(step) or step.op in ("div", "mul"))
        if origin.op == "sum":
            found += [step for step in (origin, *passed) if is_float(step.var.dtype)]
    return found


class _Squares:
    """The terms of a variance again, with the larger operand's size in place of each difference."""

    def __init__(self, site: Site) -> None:
        self.site = site
        self.steps: list[Binding] = []
        """Those that were passed."""
        self.made: dict[tuple[Var, bool], Var] = {}

    def of(self, var: Var, squared: bool) -> Var:
        """`squared` says whether the tensor is read by the squaring, or is its result."""
        if (var, squared) not in self.made:
            self.made[var, squared] = self._again(self.site.program.definition[var], squared)
        return self.made[var, squared]

    def _again(self, step: Binding, squared: bool) -> Var:
        b = self.site.b
        self.steps.append(step)
        if only_carries(step):
            return b.copy(step, *(self.of(x, squared) if is_float(x.dtype) else x for x in step.args))
        if step.op in ("mul", "pow") and not squared:
            size = self.of(step.args[0], True)
            return b.broadcast(b.bind("mul", size, size), step.var.shape)
        if step.op == "sub" and squared:
            return b.bind("max", *(b.bind("abs", x) for x in step.args))
        return b.bind("abs", step.var)


def folded(site: Site) -> Var | None:
    """For the last step of (x − mean) ÷ deviation × scale + bias, which may be x × k + (bias − mean × k).

    k takes 2 roundings, its products 1, and the additions 2, all of sizes up to (|x| + |mean|)|k| + |bias|. If k
    underflows, that is multiplied by |x| + |mean|. A reciprocal of the deviation cannot, as it is of a square root.
    """
    b, binding = site.b, site.binding
    if binding.op not in ("add", "mul"):
        return None
    scaling = site.inner(binding.args[0], "mul") if binding.op == "add" else binding
    quotient = scaling and site.inner(scaling.args[0], "div")
    centring = quotient and site.inner(quotient.args[0], "sub")
    if not (scaling and quotient and centring):
        return None
    if binding is scaling and any(
        step.op == "add" and site.origin(step.args[0]) is binding for step in site.node.steps
    ):
        return None
    both = b.apply("add", *map(site.size, centring.args))
    size = b.apply("mul", both, b.apply("div", site.size(scaling.args[1]), site.size(quotient.args[1])))
    if binding is not scaling:
        size = b.apply("add", size, site.size(binding.args[1]))
    return site.off_by((compounded(5 * site.unit), size), (2 * site.normal, both), (5 * site.normal, None))


def running_window(site: Site) -> Var | None:
    """For LRN's bias + α × Σ squares, with a channel on each place of the last axis but one. A running total takes n
    squares, and then two for each channel. Each step rounds a product and a sum of at most twice the largest result."""
    product = site.inner(site.binding.args[0], "mul") if site.binding.op == "add" else None
    if not (product and (window := site.inner(product.args[1], "sum"))):
        return None
    *leading, channels, _ = site.result.sizes
    largest = site.b.bind("reduce_max", site.b.reshape(site.size(site.result), (*leading, 1, channels)))
    roundings = 2 * (window.terms + 2 * channels)
    twice = site.b.bind("add", largest, largest)
    return site.off_by((compounded(roundings * site.unit), twice), (roundings * site.normal, None))
