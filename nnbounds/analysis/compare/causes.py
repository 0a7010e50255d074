"""The known ways in which runtimes depart from a model, each as changes of its lowered, stacked program."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from nnbounds.ir.builder import Builder
from nnbounds.ir.operand_rounding import Rounding, with_rounded_operands
from nnbounds.ir.patterns import variance_at
from nnbounds.ir.program import Binding, Program, Var
from nnbounds.ir.rewrite import Change, Rewriter, rewritten
from nnbounds.semantics.formats import BFLOAT16, FLOAT16, FLOAT32, FLOAT64, FORMATS, TF32, Format, is_float
from nnbounds.semantics.order import CHAIN, Order

Variants = Iterator[tuple[str, Change]]
"""Each with its description, the likeliest first."""

_MOST_SINGLE_NODES = 8
_MOST_BLOCKS = 256
_ORDERS = {
    "in order": CHAIN,
    "in 8 lanes": Order(lanes=(8, 1), fused=False),
    "in 8 lanes and blocks of 128": Order(128, lanes=(8, 1), fused=False),
    "in order, with rounded products": Order(fused=False),
    "in 2 lanes": Order(lanes=(2,), fused=False),
    "in 4 lanes": Order(lanes=(4, 1), fused=False),
    "in 16 lanes": Order(lanes=(16, 1), fold="halves", fused=False),
    "in 32 lanes": Order(lanes=(32,), fold="halves", fused=False),
    "in pairs": Order(lanes=(1024,), fused=False),
}
_ROUNDINGS: dict[Rounding, str] = {
    "nearest-away": "rounded",
    "toward-zero": "truncated",
    "nearest-even": "rounded with ties to even",
}


@dataclass(frozen=True)
class Cause:
    name: str
    variants: Callable[[Program], Variants]
    alike: bool = False
    """Whether its variants depart by about as much, so that the first shows if the rest are worth a run."""
    scattered: bool = False
    """Whether it rounds each element on its own, so that a likeness at many of them is no chance."""


def reordered(program: Program) -> Program:
    """With every sum in three blocks: a change that is no cause, and shows how much is left to chance."""

    def change(b: Builder, binding: Binding, *operands: Var) -> Var | None:
        if not (binding.primitive.ordered and is_float(binding.var.dtype) and binding.terms > 2):
            return None
        return b.bind(binding.op, *operands, order=Order(binding.terms // 3 + 1, fused=binding.order.fused))

    return rewritten(program, change)


def _is_float32_product(binding: Binding) -> bool:
    return binding.op == "matmul" and binding.var.dtype == FLOAT32.dtype


def _with_operands(format: Format, rounding: Rounding, b: Builder, binding: Binding, *operands: Var) -> Var | None:
    if not _is_float32_product(binding):
        return None
    x, y = operands
    return with_rounded_operands(b, x, y, format, rounding, **binding.params)


def _tf32(program: Program) -> Variants:
    for rounding, words in _ROUNDINGS.items():
        yield f"matrix products read their operands {words} to TF32", partial(_with_operands, TF32, rounding)


def _bfloat16_products(program: Program) -> Variants:
    yield "matrix products read their operands in bfloat16", partial(_with_operands, BFLOAT16, "nearest-even")


def _flush(program: Program) -> Variants:
    def change(operands_too: bool, b: Builder, binding: Binding, *operands: Var) -> Var | None:
        primitive, dtype = binding.primitive, binding.var.dtype
        if not is_float(dtype) or (primitive.exact and not (primitive.source and operands_too)):
            return None
        x = b.copy(binding, *operands)
        tiny = b.apply("less", b.bind("abs", x), b.constant(FORMATS[dtype].smallest_normal, dtype))
        return b.apply("select", tiny, b.apply("mul", x, b.constant(0, dtype)), x)

    yield "subnormal operands and results are flushed to zero", partial(change, True)
    yield "subnormal results are flushed to zero", partial(change, False)


def _half_accumulation(program: Program) -> Variants:
    half = BFLOAT16 if any(var.dtype == BFLOAT16.dtype for var in program.definition) else FLOAT16
    summing = {b.op for b in program.bindings if b.primitive.accumulating and b.var.dtype == FLOAT32.dtype}

    def in_half(order: Order, ops: set[str], b: Builder, binding: Binding, *operands: Var) -> Var | None:
        if binding.op not in ops or binding.var.dtype != FLOAT32.dtype:
            return None
        params = {"order": order} if binding.primitive.ordered else {}
        return b.bind(binding.op, *(b.cast(x, half.dtype) for x in operands), **params)

    def by_blocks(size: int, b: Builder, binding: Binding, *operands: Var) -> Var | None:
        if binding.op not in summing or not binding.primitive.ordered or binding.var.dtype != FLOAT32.dtype:
            return None
        total = b.constant(0, FLOAT32.dtype)
        for start in range(0, binding.terms, size):
            part = {"start": start, "step": 1, "size": min(size, binding.terms - start)}
            block = b.bind(
                binding.op, *(b.bind("slice", x, axis=x.rank - 1 - at, **part) for at, x in enumerate(operands))
            )
            total = b.cast(b.cast(b.apply("add", total, block), half.dtype), FLOAT32.dtype)
        return total if binding.terms else None

    for words, order in _ORDERS.items():
        yield f"sums accumulate in {half.name}, {words}", partial(in_half, order, summing)
        if {"matmul"} < summing:
            yield f"matrix products accumulate in {half.name}, {words}", partial(in_half, order, {"matmul"})
    longest = max((binding.terms for binding in program.bindings if binding.op in summing), default=0)
    for size in (size for size in (16, 8, 4, 32, 1) if longest / _MOST_BLOCKS <= size < longest):
        yield f"sums accumulate in {half.name}, from float32 blocks of {size}", partial(by_blocks, size)


def _skipped_cast(program: Program) -> Variants:
    def in_float32(b: Builder, binding: Binding, *operands: Var) -> Var | None:
        """Inputs and weights keep their format."""
        if binding.var not in program.varying or binding.source.op_type == "Input":
            return None
        if not any(is_float(var.dtype) and var.dtype.itemsize < 4 for var in (binding.var, *binding.args)):
            return None
        wide = [b.cast(x, FLOAT32.dtype) if is_float(x.dtype) and x.dtype.itemsize < 4 else x for x in operands]
        if binding.op == "cast" and is_float(binding.var.dtype):
            return b.cast(wide[0], FLOAT64.dtype if binding.var.dtype == FLOAT64.dtype else FLOAT32.dtype)
        return b.copy(binding, *wide)

    def without(casts: list[Binding], b: Builder, binding: Binding, *operands: Var) -> Var | None:
        """A reader takes the operand in its own format, so a cast back undoes the skipped one."""
        if binding in casts:
            return operands[0]
        if binding.op == "cast" and any(binding.args[0] is cast.var for cast in casts):
            return b.cast(operands[0], binding.var.dtype)
        return None

    undone = [binding for binding in program.bindings if _is_undone_cast(program, binding)]
    yield "the roundings between nodes are skipped, and half floats run in float32", in_float32
    for cast in undone[:_MOST_SINGLE_NODES]:
        yield f"the cast at node {cast.source.node!r} is skipped", partial(without, [cast])
    if len(undone) > 1:
        yield "each cast that another undoes is skipped", partial(without, undone)


def _is_undone_cast(program: Program, binding: Binding) -> bool:
    if binding.op != "cast" or not binding.source.op_type.startswith("Cast") or not is_float(binding.args[0].dtype):
        return False
    narrows = not (is_float(binding.var.dtype) and FORMATS[binding.var.dtype].holds(FORMATS[binding.args[0].dtype]))
    return narrows and any(reader.op == "cast" for reader in program.uses[binding.var])


def _for_erf(words: str, linear: float, cubic: float, program: Program) -> Variants:
    """GELU takes erf of z = x/√2, and each approximation is tanh(linear × z × (1 + cubic × z²))."""

    def change(b: Builder, binding: Binding, *operands: Var) -> Var | None:
        if binding.op != "erf":
            return None
        z = b.cast(operands[0], FLOAT64.dtype if binding.var.dtype == FLOAT64.dtype else FLOAT32.dtype)
        bend = b.apply("fma", b.bind("mul", z, z), b.number(cubic, z.dtype), b.number(1, z.dtype))
        return b.bind("tanh", b.bind("mul", b.apply("mul", z, b.number(linear, z.dtype)), bend))

    yield f"GELU is approximated by {words}, where the model has erf", change


def one_pass(
    program: Program, order: Order | None, nudge: int, b: Rewriter, binding: Binding, *operands: Var
) -> Var | None:
    """mean(x²) − mean(x)². No order is a sum with one rounding. `nudge` moves mean(x²) by unit round-offs."""
    found = variance_at(program, binding)
    if found is None:
        return None
    dtype, terms = binding.var.dtype, found[1].terms
    x = b.cast(b.reshape(b.new[found[0]], found[1].args[0].shape), dtype)

    def mean(y: Var) -> Var:
        total = b.bind("sum", y, order=order) if order else b.bind("sum", b.cast(y, FLOAT64.dtype))
        return b.apply("div", b.cast(total, dtype), b.size(terms, dtype))

    centre, square = mean(x), mean(b.bind("mul", x, x))
    square = b.apply("fma", square, b.number(nudge * FORMATS[dtype].unit_roundoff, dtype), square)
    variance = b.reshape(b.bind("sub", square, b.bind("mul", centre, centre)), binding.var.shape)
    return b.apply("mul", variance, b.apply("div", b.size(terms, dtype), b.cast(operands[1], dtype)))


ONE_PASS = "the variance is taken in one pass, as mean(x²) − mean(x)²"


def _one_pass_variance(program: Program) -> Variants:
    for words, order in {**_ORDERS, "with exact sums": None}.items():
        if order is None or order != Order(fused=False):
            yield f"{ONE_PASS}, {words}", partial(one_pass, program, order, 0)


def _dropped_nan(program: Program) -> Variants:
    def change(b: Builder, binding: Binding, *operands: Var) -> Var | None:
        dtype = binding.var.dtype
        if binding.op == "select" or not binding.primitive.selecting or not is_float(dtype):
            return None
        others = [b.constant(-np.inf, dtype)] if binding.primitive.row_wise else operands[::-1]
        return b.copy(
            binding, *(b.apply("select", b.bind("is_nan", x), y, x) for x, y in zip(operands, others, strict=True))
        )

    yield "a maximum or a minimum, such as Relu's, drops a NaN and gives its other operand", change


def _reversed_comparison(program: Program) -> Variants:
    def change(chosen: Binding, b: Builder, binding: Binding, *operands: Var) -> Var | None:
        return b.copy(binding, *operands[::-1]) if binding is chosen else None

    comparisons = [b for b in program.bindings if b.op == "less" and b.var in program.varying]
    for binding in comparisons[:_MOST_SINGLE_NODES]:
        yield f"the comparison at node {binding.source.node!r} is flipped for every element", partial(change, binding)


CAUSES = (
    Cause("tf32", _tf32, alike=True, scattered=True),
    Cause("skipped-cast", _skipped_cast, scattered=True),
    Cause("tanh-gelu", partial(_for_erf, "tanh", 2 / math.sqrt(math.pi), 2 * 0.044715)),
    Cause("flush", _flush, alike=True),
    Cause("dropped-nan", _dropped_nan),
    Cause("flipped-comparison", _reversed_comparison),
    Cause("sigmoid-gelu", partial(_for_erf, "x × sigmoid(1.702 x)", 0.851 * math.sqrt(2), 0)),
    Cause("bfloat16-products", _bfloat16_products, scattered=True),
    Cause("one-pass-variance", _one_pass_variance, alike=True),
    Cause("half-accumulation", _half_accumulation, alike=True),
)
