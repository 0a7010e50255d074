"""Allowances for matrix products and attention."""

from dataclasses import dataclass
from fractions import Fraction

from nnbounds.ir.allowances.site import Site, addition_unit, compounded
from nnbounds.ir.patterns.products import biases_of
from nnbounds.ir.patterns.tracing import behind, only_carries
from nnbounds.ir.program import Binding, Var
from nnbounds.semantics.formats import Format

_LEAST_BLOCK = 16
"""A flash attention takes at least so many keys at a time."""
_FLASH_EXP_UNITS = 40 + 3 * 16
"""Its exp is off by up to 20 ulp, and rounds its argument −z three times. That is for z up to 16."""
_FLASH_TAIL_UNITS = Fraction(3 * 16, 2**23)
"""For a greater z those roundings move e^−z by under 3 × 16 × e^−16 units."""


@dataclass(frozen=True)
class Split:
    """The parameter `split` of a matrix product: `Profile.parts` of each sum may be rounded to `format` and added."""

    format: Format
    biased: bool
    """Whether its bias may be one more part."""


def split_of(site: Site) -> Split | None:
    binding, half = site.binding, site.node.half
    if binding.op != "matmul" or half is None or half == site.format or site.profile.parts(binding.terms) < 2:
        return None
    return Split(half, any(site.is_own(bias.addition) for bias in biases_of(site.program, binding)))


def joined_addend(site: Site) -> Var | None:
    """For α × (x @ w) + c, where c may start the sums though it is no bias.

    Each of n additions then rounds a partial sum of up to |c| + α Σ|x||w|, and so may those of split sums. What that
    costs for the products is charged twice.
    """
    b, binding, profile = site.b, site.binding, site.profile
    if binding.op != "add":
        return None
    on_the_way = ("mul", "add")
    product, passed = behind(
        site.program, binding.args[0], lambda step: site.is_own(step) and (only_carries(step) or step.op in on_the_way)
    )
    if product.op != "matmul" or not site.is_own(product):
        return None
    if any(bias.addition is binding for bias in biases_of(site.program, product)):
        return None
    size = b.bind("matmul", *(b.bind("abs", x) for x in product.args))
    for step in reversed(passed):
        size = b.copy(step, size, *(x if only_carries(step) else b.bind("abs", x) for x in step.args[1:]))
    size, terms = b.apply("add", size, site.size(binding.args[1])), product.terms + 1
    first_order, lost = (profile.additions(terms) + 1) * addition_unit(profile, site.format), 2 * terms * site.normal
    if (half := site.node.half) and (parts := profile.parts(product.terms)) > 1:
        size = site.fitting(size, half)
        first_order += (parts + 1) * Fraction(half.unit_roundoff)
        lost += 2 * (parts + 1) * Fraction(half.smallest_normal)
    return site.off_by((compounded(first_order), size), (lost, None))


def _root_in(site: Site, operand: Var) -> Var | None:
    """What ONNX's Attention has multiplied this operand of its scores by."""
    scaling = site.inner(operand, "mul")
    return scaling.args[1] if scaling and site.inner(scaling.args[1], "sqrt") else None


def scaled_last(site: Site) -> Var | None:
    """For attention's (q × r) @ (k × r), which may be (q @ k) × r². The sum's roundings are the same but for their
    scale, and one more follows. If a bias may join the sum, that is already allowed one more."""
    binding = site.binding
    if binding.op != "matmul" or not _root_in(site, binding.args[0]) or biases_of(site.program, binding):
        return None
    return site.off_by((site.unit, site.size(site.result)))


def unscaled_scores(site: Site) -> Var | None:
    """And q @ k may overflow. That is put on the attention's result, so that nothing comes before a bias."""
    scores = _scores_behind(site)
    root = scores and _root_in(site, scores.args[0])
    if not (scores and root):
        return None
    b = site.b
    unscaled = b.bind("matmul", *(b.apply("div", b.bind("abs", x), root) for x in scores.args))
    return site.off_by((Fraction(0), b.cast(b.bind("reduce_max", unscaled), site.result.dtype)))


def finite_mask(site: Site) -> Var | None:
    """For an attention that hides keys, perhaps by adding the lowest finite number L of the node's format.

    If no score is over |L| ÷ 2.25 in size, a hidden one is still |L| ÷ 9 under every other, and its weight is 0.
    """
    scores = _scores_behind(site)
    if not scores or not any(step.op == "select" for step in site.node.steps):
        return None
    b = site.b
    largest = b.bind("reduce_max", b.bind("matmul", *(b.bind("abs", x) for x in scores.args)))
    for use in site.program.uses[scores.var]:
        largest = b.apply("mul", largest, b.bind("abs", use.args[1])) if use.op == "mul" else largest
    apart = b.apply("mul", largest, b.constant(2.25, largest.dtype))
    return site.off_by((Fraction(0), b.cast(site.fitting(apart, site.node.half), site.result.dtype)))


def _scores_behind(site: Site) -> Binding | None:
    """If this step is an attention's product of weights and values: the product of its queries and keys."""
    if site.binding.op != "matmul":
        return None
    earlier = site.node.steps[: site.node.steps.index(site.binding)]
    exponentials = [at for at, step in enumerate(earlier) if step.op == "exp"]
    products = [at for at, step in enumerate(earlier) if step.op == "matmul"]
    return earlier[products[-1]] if exponentials and products and products[-1] < exponentials[-1] else None


def flash(site: Site) -> Var | None:
    """For p @ v, which may be (Σ e v) ÷ Σ e, with both sums rescaled after each block of keys.

    Each e is off by a share θ: its own exp, and for each block one more and a product. The arguments of those add up to
    e's own. With its weights so changed and normalised again, the result moves by 2θ × p @ |v|, and the division rounds
    twice. In a half format e may be rounded to it, and exp may be as rough. An e that underflows is multiplied by its
    v. No e is over 1, so Σ e v overflows only if Σ|v| may.
    """
    if not _scores_behind(site):
        return None
    b, (weights, values) = site.b, site.binding.args
    blocks = -(-site.binding.terms // _LEAST_BLOCK)
    rescaling = (2 * Fraction(site.profile.functions.exp.ulps) + 1) * (blocks - 1)
    tail = _FLASH_TAIL_UNITS * site.unit
    share = (2 * (_FLASH_EXP_UNITS + rescaling) + 2) * site.unit + site.binding.terms * tail
    lost = 4 * blocks * site.normal
    if half := site.node.half:
        share, lost = share + 2 * Fraction(half.unit_roundoff), lost + Fraction(half.smallest_subnormal)
    sizes, rank = b.bind("abs", values), values.rank
    swap = (*range(rank - 2), rank - 1, rank - 2)
    column_sums = b.transpose(b.bind("sum", b.transpose(sizes, swap)), swap)
    return site.off_by((compounded(share), b.bind("matmul", weights, sizes)), (lost + tail, column_sums), (lost, None))
