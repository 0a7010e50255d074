"""Elementwise steps and reductions in fixed point. kernels/fixed_arithmetic.hpp has the inequalities."""

import math
from functools import partial

from nnbounds import _kernels
from nnbounds.arith.fixed.tensor import Fixed, OutOfReach, computed, last_place, top_place
from nnbounds.arith.native import common_shape

LONGEST_ROW = 2**24


def _binary(op: str, a: Fixed, b: Fixed, last: int, top: int) -> Fixed:
    shape = common_shape(a.shape, b.shape)
    kernel = partial(_kernels.fixed_binary, op, a.with_rank(len(shape)).parts, b.with_rank(len(shape)).parts)
    return computed(shape, last, max(top, last), kernel)


def aligned(op: str, a: Fixed, b: Fixed) -> Fixed:
    """add, sub, max or min. Exact operands give an exact result."""
    doubt, last = max(a.doubt, b.doubt), min(a.last, b.last)
    last = max(last, last_place(doubt)) if doubt > -math.inf else last
    return _binary(op, a, b, last, max(a.top, b.top, top_place(max(a.size, b.size) + 1)))


def mul(a: Fixed, b: Fixed, bits: int) -> Fixed:
    size, doubt = a.size + b.size, max(a.size + b.doubt, b.size + a.doubt, a.doubt + b.doubt)
    last = max(a.last + b.last, last_place(doubt if doubt > -math.inf else size - bits))
    return _binary("mul", a, b, last, max(a.top + b.top, top_place(size + 0.01)))


def reduce(op: str, x: Fixed) -> Fixed:
    """add or max along the last axis, which is left with size 1."""
    *rows, length = x.shape
    if not 0 < length <= LONGEST_ROW:
        raise OutOfReach
    top = max(x.top, top_place(x.size + (math.log2(length) if op == "add" else 0)))
    result = computed(rows, x.last, top, partial(_kernels.fixed_fold, op, x.parts))
    return result.moved(lambda planes: planes[..., None])
