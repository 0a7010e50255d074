"""Allowances for activations, ranges, the order of operands, and inner steps in a half format."""

from fractions import Fraction

from nnbounds.ir.allowances.site import Site, compounded
from nnbounds.ir.patterns import may_round
from nnbounds.ir.patterns.softmax import is_softmax_exp, shifted, softmax_at
from nnbounds.ir.patterns.tracing import behind, is_self_product, only_carries, uniform_value
from nnbounds.ir.program import Var
from nnbounds.semantics.profiles import ATTENTIONS

LAST_DIVISORS = {"Gelu": 2, "FastGelu": 2, "BiasGelu": 2, "HardSwish": 6}


def _is_last(site: Site) -> bool:
    """Whether the step gives the node's result, but for casts."""
    return site.binding is next((step for step in reversed(site.node.steps) if not only_carries(step)), None)


def divided_last(site: Site) -> Var | None:
    """For y = x × gate, which may be (x × (c × gate)) ÷ c. So c × y may overflow. Dividing by 6 rounds twice, and
    the gate's own sum rounds once. Either result may underflow."""
    if not _is_last(site):
        return None
    divisor = LAST_DIVISORS[site.op_type]
    size = site.b.apply("mul", site.size(site.result), site.b.constant(divisor, site.result.dtype))
    share = Fraction(0) if divisor == 2 else compounded(5 * site.unit / divisor)
    return site.off_by((share, size), (2 * site.normal, None))


def plain_log_sum(site: Site) -> Var | None:
    """For y = log Σ exp over n terms, with no maximum taken out. The sum is exp(y), and may overflow.

    Its error, as a share of it, moves the logarithm by as much, and the logarithm has its own. Underflow takes under 3n
    normals from the sum. While 32n × exp(−y) is finite that is under half of it, and moves y by twice that share.
    """
    if site.node.half is None or not _is_last(site):
        return None
    b, exp, log = site.b, site.profile.functions.exp, site.profile.functions.log
    count = max((step.terms for step in site.node.steps if step.op == "sum"), default=2)
    inverse = b.apply("mul", b.bind("exp", b.bind("neg", site.result)), b.constant(32 * count, site.result.dtype))
    summing = Fraction(2 * exp.ulps + exp.units + log.units + count) * site.unit
    return site.off_by(
        (Fraction(0), b.bind("exp", site.result)),
        (site.normal / 5, inverse),
        (compounded(2 * Fraction(log.ulps) * site.unit), site.size(site.result)),
        (compounded(summing), None),
    )


def stepped_range(site: Site) -> Var | None:
    """For start + i × delta. Up to n additions each round a number between the start and the result.

    None rounds if both are whole numbers that the format holds all the way.
    """
    binding = site.binding
    if binding.op != "add" or not (product := site.inner(binding.args[1], "mul")):
        return None
    count, format = binding.var.sizes[-1], site.format
    start, delta = (uniform_value(site.program, x) for x in (binding.args[0], product.args[1]))
    whole = start is not None and delta is not None and start.is_integer() and delta.is_integer()
    if whole and abs(start or 0) + count * abs(delta or 0) <= 2**format.precision:
        return None
    size = site.b.apply("max", site.size(binding.args[0]), site.size(site.result))
    return site.off_by((compounded(count * site.unit), size), (2 * count * site.normal, None))


def reordered_sum(site: Site) -> Var | None:
    """For the last addition of three or more operands. Each addition rounds at most the sum of their sizes."""
    if site.binding.op != "add":
        return None
    terms, at = [site.binding.args[1]], site.binding
    while earlier := site.inner(at.args[0], "add"):
        terms.append(earlier.args[1])
        at = earlier
    goes_on = any(step.op == "add" and site.origin(step.args[0]) is site.binding for step in site.node.steps)
    if len(terms) < 2 or goes_on:
        return None
    size = site.size(at.args[0])
    for term in terms:
        size = site.b.apply("add", size, site.size(term))
    half = site.node.half if site.op_type in site.profile.half_steps else None
    format = half or site.format
    share, lost = len(terms) * Fraction(format.unit_roundoff), len(terms) * Fraction(format.smallest_normal)
    return site.off_by((compounded(share), site.fitting(size, half)), (2 * lost, None))


def reordered_product(site: Site) -> Var | None:
    """For a product of n factors. Each multiplication rounds. No partial product is over P = Π max(|x|, 1), and what
    one loses to underflow is multiplied by no more than that."""
    binding, b = site.binding, site.b
    if site.op_type != "ReduceProd" or binding.op != "mul" or not _is_last(site):
        return None
    factor = site.program.definition[binding.args[1]]
    row = factor.args[0] if factor.op == "slice" else factor.var
    one, count = b.constant(1, row.dtype), row.sizes[-1]
    largest = b.bind("exp", b.bind("sum", b.bind("log", b.apply("max", b.bind("abs", row), one))))
    half = site.node.half if site.op_type in site.profile.half_steps else None
    format = half or site.format
    share = compounded(count * Fraction(format.unit_roundoff))
    lost = share and (1 + share) * count * Fraction(format.smallest_normal)
    return site.off_by((share, site.size(site.result)), (lost, site.fitting(largest, half)))


def in_half(site: Site) -> Var | None:
    """The step's result goes to the node's format and back. A quotient may also be a product with a rounded reciprocal.

    A Softmax node does that only along another axis than the last, to its exponentials. A norm does not do it to its
    constants or to its variance, and an attention does not inside its softmax. ConvTranspose may also add its overlaps
    in that format.
    """
    binding, half = site.binding, site.node.half
    if half is None or half.holds(site.format):
        return None
    unit, normal = Fraction(half.unit_roundoff), Fraction(half.smallest_normal)
    if site.op_type == "Softmax":
        if not softmax_at(site.program, binding) or not any(step.op == "transpose" for step in site.node.steps):
            return None
        return site.off_by((compounded(2 * unit), site.result), (2 * normal, None))
    if site.op_type == "ConvTranspose" and binding.op == "sum":
        size = site.fitting(site.b.bind("sum", site.size(binding.args[0])), half)
        return site.off_by((compounded(binding.terms * unit), size), (2 * binding.terms * normal, None))
    if not may_round(binding) or _stays_wide(site):
        return None
    if binding.op == "div" and not softmax_at(site.program, binding):
        return site.fitting(site.off_by((compounded(unit), site.size(site.result))), half)
    readers = site.program.uses[binding.var]
    return None if readers and all(use.var.dtype == half.dtype for use in readers) else site.fitting(site.result, half)


def _stays_wide(site: Site) -> bool:
    program, binding = site.program, site.binding
    if site.op_type.endswith("Normalization"):
        on_the_way = ("sum", "div", "add")
        square = behind(program, binding.var, lambda x: site.is_own(x) and (only_carries(x) or x.op in on_the_way))[0]
        return binding.op in ("cast", "sum") or (is_self_product(square) and site.is_own(square))
    if site.op_type in ATTENTIONS:
        summed = binding.op == "sum" and is_softmax_exp(program, program.definition[binding.args[0]])
        guarded = any(use.op == "select" for use in program.uses[binding.var])  # ONNX's rounds it after that
        if summed or guarded or is_softmax_exp(program, binding):
            return True
    return shifted(program, binding) is not None
