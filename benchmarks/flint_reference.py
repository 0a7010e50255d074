"""The real meaning of an ONNX model in Arb's ball arithmetic, and a check of claimed bounds against it.

This is a second opinion, so it reads the ONNX graph itself and imports nothing from nnbounds. It covers
the operators of MiniLM and of the max-of-two models, and refuses any other. A float tensor keeps its
stored type while it is only moved, and becomes an object array of `arb` when arithmetic first meets it.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import onnx
from flint import arb, arb_mat, ctx
from onnx import helper, numpy_helper

Axes = Sequence[int] | np.ndarray


def _is_discrete(x: np.ndarray) -> bool:
    return x.dtype.kind in "biu"


def _each(function: Callable[[Any], arb], x: np.ndarray) -> np.ndarray:
    return np.fromiter(map(function, x.ravel().tolist()), object, x.size).reshape(x.shape)


def _balls(x: np.ndarray) -> np.ndarray:
    """Stored numbers, exactly."""
    return x if x.dtype == object else _each(arb, x if _is_discrete(x) else x.astype(np.float64))


def _ring(function: np.ufunc, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return function(a, b) if _is_discrete(a) else function(_balls(a), _balls(b))


def _floats(x: np.ndarray) -> np.ndarray:
    if _is_discrete(x):
        raise NotImplementedError("the reference has this operator only for floats")
    return _balls(x)


def _matmul(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    if min(a.ndim, b.ndim) < 2:
        raise NotImplementedError("the reference multiplies only matrices")
    if b.ndim == 2:  # One product for the whole batch, so that the weights are converted once.
        return _product(a.reshape(-1, a.shape[-1]), b).reshape(*a.shape[:-1], b.shape[-1])
    batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    a, b = (np.broadcast_to(x, batch + x.shape[-2:]) for x in (a, b))
    products = [_product(a[index], b[index]) for index in np.ndindex(batch)]
    return np.stack(products).reshape(*batch, a.shape[-2], b.shape[-1])


def _product(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    left, right = (arb_mat(_floats(x).tolist()) for x in (a, b))
    return np.fromiter((left * right).entries(), object).reshape(a.shape[0], b.shape[1])


def _reduce_mean(x: np.ndarray, axes: Axes | None = None, keepdims: int = 1) -> np.ndarray:
    over = tuple(range(x.ndim)) if axes is None or not len(axes) else tuple(axes)
    return _floats(x).sum(over, keepdims=bool(keepdims)) / math.prod(x.shape[axis] for axis in over)


def _softmax(x: np.ndarray, axis: int = -1) -> np.ndarray:
    """Any shift leaves softmax unchanged. The greatest midpoint is exact, and keeps the weights small."""
    x = _floats(x)
    weights = _each(arb.exp, x - _each(arb.mid, x).max(axis, keepdims=True))
    return weights / weights.sum(axis, keepdims=True)


def _flattened_softmax(x: np.ndarray, axis: int = 1) -> np.ndarray:
    """Before opset 13, Softmax works on all the axes from `axis` on."""
    return _softmax(x.reshape(*x.shape[:axis], -1)).reshape(x.shape)


def _layer_normalization(
    x: np.ndarray,
    scale: np.ndarray,
    bias: np.ndarray | None = None,
    axis: int = -1,
    epsilon: float = float(np.float32(1e-5)),
    stash_type: int = 1,
) -> np.ndarray:
    axes = range(axis % x.ndim, x.ndim)
    centred = _floats(x) - _reduce_mean(x, axes)
    deviation = _each(arb.sqrt, _reduce_mean(centred * centred, axes) + arb(epsilon))
    scaled = centred / deviation * _balls(scale)
    return scaled if bias is None else scaled + _balls(bias)


def _cast(x: np.ndarray, to: int) -> np.ndarray:
    dtype = helper.tensor_dtype_to_np_dtype(to)
    if dtype.kind not in "biu":
        return _balls(x)
    if not _is_discrete(x):
        raise NotImplementedError("the reference makes no decisions on floats")
    return x.astype(dtype)


def _where(condition: np.ndarray, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.where(condition, a, b) if _is_discrete(a) else np.where(condition, _balls(a), _balls(b))


def _concat(*parts: np.ndarray, axis: int) -> np.ndarray:
    return np.concatenate([x if _is_discrete(x) else _balls(x) for x in parts], axis)


def _reshape(x: np.ndarray, shape: np.ndarray, allowzero: int = 0) -> np.ndarray:
    return x.reshape([size if size or allowzero else x.shape[axis] for axis, size in enumerate(shape)])


def _slice(x: np.ndarray, starts: Axes, ends: Axes, axes: Axes | None = None, steps: Axes | None = None) -> np.ndarray:
    index = [slice(None)] * x.ndim
    for at, (start, end) in enumerate(zip(starts, ends, strict=True)):
        axis = at if axes is None else axes[at]
        index[axis] = slice(max(start, -x.shape[axis]), end, 1 if steps is None else steps[at])
    return x[tuple(index)]


_OPERATORS: dict[str, Callable[..., Any]] = {
    "Add": partial(_ring, np.add),
    "Sub": partial(_ring, np.subtract),
    "Mul": partial(_ring, np.multiply),
    "Div": lambda a, b: _floats(a) / _floats(b),
    "Pow": lambda a, b: _floats(a) ** _balls(b),
    "Sqrt": lambda x: _each(arb.sqrt, _floats(x)),
    "Erf": lambda x: _each(arb.erf, _floats(x)),
    "MatMul": _matmul,
    "ReduceMean": _reduce_mean,
    "Softmax": _softmax,
    "LayerNormalization": _layer_normalization,
    "Cast": _cast,
    "Where": _where,
    "Constant": lambda value: numpy_helper.to_array(value),
    "Shape": lambda x, start=0, end=None: np.array(x.shape[start:end], np.int64),
    "Gather": lambda x, indices, axis=0: np.take(x, indices, axis),
    "Concat": _concat,
    "Reshape": _reshape,
    "Slice": _slice,
    "Transpose": lambda x, perm=None: x.transpose(perm),
    "Unsqueeze": lambda x, axes: np.expand_dims(x, tuple(axes)),
}


def evaluate(model: onnx.ModelProto, feeds: Mapping[str, np.ndarray], bits: int) -> dict[str, np.ndarray]:
    """Each output as an array of balls that contain its real values, working with `bits` bits."""
    graph = model.graph
    opset = next(entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx"))
    operators = dict(_OPERATORS)
    if opset < 13:
        operators["Softmax"] = _flattened_softmax
    values = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer} | dict(feeds)
    outputs = [output.name for output in graph.output]
    last_reader = {name: at for at, node in enumerate(graph.node) for name in node.input}
    # Arb's own work may raise floating-point flags, which NumPy would report after an object loop.
    with ctx.workprec(bits), np.errstate(all="ignore"):
        for at, node in enumerate(graph.node):
            if node.op_type not in operators or node.domain not in ("", "ai.onnx") or any(node.output[1:]):
                raise NotImplementedError(f"the reference does not cover node {node.name!r} ({node.op_type})")
            operands = [values[name] if name else None for name in node.input]
            attributes = {entry.name: helper.get_attribute_value(entry) for entry in node.attribute}
            values[node.output[0]] = np.asarray(operators[node.op_type](*operands, **attributes))
            for name in node.input:
                if last_reader[name] == at and name not in outputs:
                    values.pop(name, None)
    return {name: _balls(values[name]) for name in outputs}


@dataclass(frozen=True)
class BoundCheck:
    """An element fails a test unless Arb proves it, so balls that are too wide fail too."""

    elements: int
    unsound: int
    """Elements without a proof that |float − real| ≤ bound."""
    loose: int
    """Elements without a proof that the bound is tight."""
    largest_error: float
    """The largest |float − real|, rounded up. Infinite if an error is infinite, undefined or unknown."""

    @property
    def confirmed(self) -> bool:
        return self.unsound == self.loose == 0


def _error_range(real: arb, value: float) -> tuple[arb, arb] | None:
    """Exact ends for |value − real|, or None if it may be undefined. Equal infinities differ by 0."""
    if math.isnan(value) or real.is_nan() or not real.rad().is_finite():
        return None
    if real.is_finite() and math.isfinite(value):
        difference = real - arb(value)
        return difference.abs_lower(), difference.abs_upper()
    error = arb(0) if not real.is_finite() and float(real) == value else arb(math.inf)
    return error, error


def _float_above(x: arb) -> float:
    nearest = float(x)
    return nearest if arb(nearest) >= x else math.nextafter(nearest, math.inf)


def check_bounds(
    real: np.ndarray, floats: np.ndarray, bounds: np.ndarray, unit_roundoff: float, smallest_normal: float
) -> BoundCheck:
    """Try to prove, for each element of one tensor, that its bound is sound and tight:

        |float − real| ≤ bound ≤ 1.01 × |float − real| + 2^-12 × unit_roundoff × largest magnitude

    The largest magnitude is over the finite real entries, and at least `smallest_normal`: leave masked
    positions out of all three arrays. The left side uses the error's upper end, and the right side uses
    lower ends. Arb's comparisons are true only when they hold for every point of both balls.
    """
    if not real.shape == floats.shape == bounds.shape:
        raise ValueError(f"shapes differ: {real.shape}, {floats.shape} and {bounds.shape}")
    values = floats.astype(np.float64).ravel().tolist()
    unsound, loose, largest_error = 0, 0, 0.0
    with ctx.workprec(4096):  # The difference of two float64 values is then exact.
        magnitude = max([arb(smallest_normal), *(x.abs_lower() for x in real.flat if x.is_finite())])
        allowance = arb(unit_roundoff) * magnitude / 2**12
        for ball, value, bound in zip(real.flat, values, _balls(bounds).flat, strict=True):
            error = _error_range(ball, value)
            unsound += not (error and error[1] <= bound)
            loose += not (error and 100 * bound <= 101 * error[0] + 100 * allowance)
            largest_error = max(largest_error, _float_above(error[1]) if error else math.inf)
    return BoundCheck(real.size, unsound, loose, largest_error)
