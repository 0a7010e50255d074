"""Operators that make a tensor from attributes and sizes."""

import math
from fractions import Fraction

import numpy as np
from onnx import TensorProto

from nnbounds.frontend.folding import FoldingBuilder
from nnbounds.frontend.tensors import type_name
from nnbounds.ir import composites
from nnbounds.ir.builder import Builder
from nnbounds.ir.dims import Dim, steps_within
from nnbounds.ir.primitives import IllTyped, require
from nnbounds.ir.program import INT64, Var
from nnbounds.semantics.formats import is_float


def constant(
    b: Builder,
    *,
    value: np.ndarray | None = None,
    value_float: float | None = None,
    value_floats: tuple[float, ...] | None = None,
    value_int: int | None = None,
    value_ints: tuple[int, ...] | None = None,
) -> Var:
    forms = [(value, None), (value_float, np.float32), (value_floats, np.float32)]
    given = [form for form in (*forms, (value_int, np.int64), (value_ints, np.int64)) if form[0] is not None]
    require(len(given) == 1, f"expected one value attribute, got {len(given)}")
    array = np.asarray(*given[0])
    array.flags.writeable = False
    return b.constant(array)


def constant_of_shape(b: FoldingBuilder, shape: Var, *, value: np.ndarray | None = None) -> Var:
    require(value is None or value.size == 1, "the value must have exactly one element")
    element = b.constant(0, np.float32) if value is None else b.constant(value)
    return b.broadcast(b.reshape(element, ()), b.sizes(shape, "the shape"))


def shape(b: FoldingBuilder, x: Var, *, start: int = 0, end: int | None = None) -> Var:
    """ONNX clamps `start` and `end` as Python does."""
    return b.vector(x.shape[start:end])


def range(b: FoldingBuilder, start: Var, limit: Var, delta: Var, *, stash_type: int = TensorProto.FLOAT) -> Var:
    """Entry i is start + i × delta."""
    stashed = is_float(start.dtype) and start.dtype.itemsize == 2  # it has no effect on other types
    require(stash_type == TensorProto.FLOAT or not stashed, f"stash_type {type_name(stash_type)} is not supported")
    if any(x.dtype != start.dtype or x.shape not in ((), (1,)) for x in (start, limit, delta)):
        raise IllTyped(f"expected three scalars of one type, got {start}, {limit} and {delta}")
    if is_float(start.dtype):
        indices = b.bind("iota", size=_float_count(b, start, limit, delta))
        return b.composite(composites.progression, indices, start, delta)
    return composites.progression(b, b.bind("iota", size=_integer_count(b, start, limit, delta)), start, delta)


def _integer_count(b: FoldingBuilder, start: Var, limit: Var, delta: Var) -> Dim:
    span = b.sizes(limit, "the limit")[0] - b.sizes(start, "the start")[0]
    (step,) = b.integers(delta, "the delta")
    require(step != 0, "the delta is 0")
    return steps_within(span if step > 0 else -span, abs(step))


def _float_count(b: FoldingBuilder, *operands: Var) -> int:
    """⌈(limit − start) / delta⌉, as ONNX's shape inference and onnxruntime take it: with a quotient in float64.

    If floats compute the operands, their real values must not give another length.
    """
    stored, real = (
        [Fraction(*value.item().as_integer_ratio()) for value in values]
        for values in zip(*(b.in_both_meanings(x, "a range of floats") for x in operands), strict=True)
    )
    require(stored[2] != 0 and real[2] != 0, "the delta is 0")
    exact, in_reals = (max(math.ceil((limit - start) / delta), 0) for start, limit, delta in (stored, real))
    count = exact if b.first_reading else _rounded_count(b, operands[0].dtype, *map(float, stored))
    require(in_reals in (exact, count), "the length of the range depends on how floats round")
    return count


def _rounded_count(b: FoldingBuilder, dtype: np.dtype, start: float, limit: float, delta: float) -> int:
    span_type = np.float64 if dtype == np.float64 else np.float32
    with np.errstate(all="ignore"):
        quotients = [np.float64(kind(limit) - kind(start)) / delta for kind in (span_type, np.float64)]
    require(bool(np.isfinite(quotients).all()), "the range is too long")
    count, in_reference = (max(math.ceil(quotient), 0) for quotient in quotients)
    if count != in_reference:
        b.warn(f"it has {count} entries by ONNX's shape inference, but {in_reference} if limit − start is not rounded")
    return count


def size(b: Builder, x: Var) -> Var:
    return b.size(math.prod(x.shape), INT64)
