"""Operators that work element by element. Where one takes several primitives, at most one of them rounds."""

from collections.abc import Callable
from functools import reduce

import numpy as np

from nnbounds.frontend.folding import FoldingBuilder
from nnbounds.frontend.operators.casts import through_float64
from nnbounds.ir import composites
from nnbounds.ir.builder import Builder
from nnbounds.ir.patterns.masks import may_be_masked
from nnbounds.ir.primitives import require
from nnbounds.ir.program import BOOL, INT64, Var
from nnbounds.ir.recording import decide
from nnbounds.semantics.formats import FLOAT32, FLOAT64, FORMATS, is_float, is_narrow


def primitive(op: str) -> Callable[..., Var]:
    """The operator that is this primitive, with NumPy's broadcasting."""
    return lambda b, *operands: b.apply(op, *operands)


def variadic(op: str) -> Callable[..., Var]:
    """Max or Min of any number of operands."""
    return lambda b, *operands: reduce(lambda x, y: b.apply(op, x, y), operands)


def identity(b: Builder, x: Var) -> Var:
    return x


def ceil(b: Builder, x: Var) -> Var:
    return b.bind("neg", b.bind("floor", b.bind("neg", x)))


def relu(b: Builder, x: Var) -> Var:
    return b.apply("max", x, b.constant(0, x.dtype))


def pow(b: FoldingBuilder, x: Var, y: Var) -> Var:
    """The exponent may have another type. If the base's type cannot hold it, a wider one is used."""
    require(BOOL not in (x.dtype, y.dtype), f"expected numbers, got {x} and {y}")
    if _converts_exactly(b, y, x.dtype):
        return through_float64(b, b.apply("pow", x, b.cast(y, x.dtype)))
    if is_float(x.dtype) and y.dtype == FLOAT64.dtype and not b.first_reading:  # a composite would narrow `y`
        return composites.wide_power(b, x, y)
    if is_float(x.dtype) or is_float(y.dtype):
        return b.composite(composites.wide_power, x, y)
    return through_float64(b, b.cast(b.apply("pow", b.cast(x, INT64), b.cast(y, INT64)), x.dtype))


def _converts_exactly(b: FoldingBuilder, x: Var, dtype: np.dtype) -> bool:
    if x.dtype == dtype:
        return True
    if is_float(x.dtype) and is_float(dtype) and FORMATS[dtype].holds(FORMATS[x.dtype]):
        return True
    if x.dtype.kind in "iu" and dtype.kind in "iu" and np.can_cast(x.dtype, dtype):
        return True
    if x not in b.known or b.known[x].dtype == object:
        return False
    return decide(_holds, dtype, b.known[x])


def _holds(dtype: np.dtype, value: np.ndarray) -> bool:
    with np.errstate(all="ignore"):  # Python compares integers with floats exactly; NumPy does not
        return bool(value.astype(dtype).tolist() == value.tolist())


def greater(b: Builder, x: Var, y: Var) -> Var:
    return b.apply("less", y, x)


def less_or_equal(b: Builder, x: Var, y: Var) -> Var:
    """Not the negation of Greater: both are false for NaN."""
    return b.bind("or", b.apply("less", x, y), b.apply("equal", x, y))


def greater_or_equal(b: Builder, x: Var, y: Var) -> Var:
    return less_or_equal(b, y, x)


def xor(b: Builder, x: Var, y: Var) -> Var:
    return b.apply("equal", b.bind("not", x), y)


def reciprocal(b: Builder, x: Var) -> Var:
    return b.apply("div", b.constant(1, x.dtype), x)


def sum_of(b: Builder, *terms: Var) -> Var:
    return b.composite(composites.total, *terms)


def mean_of(b: Builder, *terms: Var) -> Var:
    return b.composite(composites.mean_of, *terms)


def clip(b: FoldingBuilder, x: Var, low: Var | None = None, high: Var | None = None) -> Var:
    """A limit that is left out is the type's last finite number. If the limits cross, the upper one wins."""
    result = x
    for op, limit, sign in (("max", low, -1), ("min", high, 1)):
        if limit is None and is_float(x.dtype) and not b.first_reading:
            limit = b.largest(x.dtype, sign)
            if may_be_masked(x, b.definition):
                b.warn(
                    "where an infinity meets a limit that is left out, the spec and onnxruntime give the last finite "
                    "number, but ONNX's reference keeps the infinity",
                    where=b.apply("equal", x, b.constant(sign * np.inf, x.dtype)),
                )
        result = result if limit is None else b.apply(op, result, b.reshape(limit, ()))
    return result


def sign(b: Builder, x: Var) -> Var:
    """Zeros and NaN are kept."""
    zero, one = b.constant(0, x.dtype), b.constant(1, x.dtype)
    rest = b.apply("select", b.apply("less", x, zero), b.bind("neg", one), x)
    return b.apply("select", b.apply("less", zero, x), one, rest)


def _comparable(b: Builder, x: Var) -> Var:
    return b.cast(x, FLOAT32.dtype) if is_narrow(x.dtype) else x


def is_nan(b: Builder, x: Var) -> Var:
    return b.bind("is_nan", _comparable(b, x))


def is_inf(b: Builder, x: Var, *, detect_negative: int = 1, detect_positive: int = 1) -> Var:
    require(is_float(x.dtype), f"expected floats, got {x}")
    x, found = _comparable(b, x), b.broadcast(b.constant(False), x.shape)
    for wanted, infinity in ((detect_negative, -np.inf), (detect_positive, np.inf)):
        if wanted:
            found = b.bind("or", found, b.apply("equal", x, b.constant(infinity, x.dtype)))
    return found


def mod(b: Builder, x: Var, y: Var, *, fmod: int = 0) -> Var:
    """Of integers. The remainder has the sign of `y`, or with `fmod` that of `x`."""
    rest = b.apply("sub", x, b.apply("mul", b.apply("div", x, y), y))
    if fmod:
        return rest
    zero = b.constant(0, x.dtype)
    same_sign = b.apply("equal", b.apply("less", rest, zero), b.apply("less", y, zero))
    return b.apply("select", b.apply("or", same_sign, b.apply("equal", rest, zero)), rest, b.apply("add", rest, y))


def dropout(
    b: FoldingBuilder,
    x: Var,
    ratio: Var | float | None = 0.5,
    training_mode: Var | None = None,
    *,
    seed: int | None = None,
    output_count: int,
) -> list[Var]:
    """The identity, as at inference."""
    if training_mode is not None and b.truth(training_mode, "training_mode"):
        none_dropped = isinstance(ratio, Var) and ratio in b.known and not b.known[ratio].any()
        require(none_dropped, "training mode is not supported: export the model after model.eval()")
    return [x] if output_count == 1 else [x, b.broadcast(b.constant(True), x.shape)]
