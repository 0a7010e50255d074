"""The forms that operators had in opsets 7 to 10, where those differ from the later ones."""

import numpy as np

from nnbounds.frontend.folding import FoldingBuilder
from nnbounds.frontend.operators import elementwise, indexing, normalization, padding, slicing
from nnbounds.frontend.operators.activations import single
from nnbounds.frontend.operators.windows import Sizes
from nnbounds.ir import composites
from nnbounds.ir.primitives import require
from nnbounds.ir.program import BOOL, INT64, Var
from nnbounds.semantics.formats import is_float

_LARGEST_FLOAT32 = float(np.finfo(np.float32).max)
_MOMENTUM = single(0.9)


def clip(b: FoldingBuilder, x: Var, *, min: float = -_LARGEST_FLOAT32, max: float = _LARGEST_FLOAT32) -> Var:
    require(is_float(x.dtype), f"expected floats, got {x}")
    return elementwise.clip(b, x, b.number(min, x.dtype), b.number(max, x.dtype))


def pad(b: FoldingBuilder, x: Var, *, pads: Sizes, mode: bytes = b"constant", value: float = 0.0) -> Var:
    return padding.pad(b, x, b.vector(pads), b.number(value, x.dtype), mode=mode)


def slice(b: FoldingBuilder, x: Var, *, starts: Sizes, ends: Sizes, axes: Sizes | None = None) -> Var:
    return slicing.slice(b, x, b.vector(starts), b.vector(ends), None if axes is None else b.vector(axes))


def dropout(b: FoldingBuilder, x: Var, *, ratio: float = 0.5, output_count: int) -> list[Var]:
    """Before opset 10 the mask has the type of `x`."""
    return [x] if output_count == 1 else [x, _open_mask(b, x, x.dtype)]


def dropout_with_booleans(b: FoldingBuilder, x: Var, *, ratio: float = 0.5, output_count: int) -> list[Var]:
    return [x] if output_count == 1 else [x, _open_mask(b, x, BOOL)]


def _open_mask(b: FoldingBuilder, x: Var, dtype: np.dtype) -> Var:
    mask = b.broadcast(b.constant(1, dtype), x.shape)
    b.warn("before opset 12 its mask is unspecified: it is all ones here, and all zeros in onnxruntime", about=mask)
    return mask


def scatter(b: FoldingBuilder, x: Var, indices: Var, updates: Var, *, axis: int = 0) -> Var:
    return indexing.scatter_elements(b, x, indices, updates, axis=axis)


def one_hot(b: FoldingBuilder, indices: Var, depth: Var, values: Var, *, axis: int = -1) -> Var:
    """Before opset 11 a negative index is out of range, so that its row is all off."""
    wanted = b.cast(indices, INT64)
    negative = b.apply("less", wanted, b.size(0, INT64))
    b.warn("a negative index is out of range at this opset, but onnxruntime counts it from the end", where=negative)
    beyond = b.constant(np.iinfo(np.int64).max, INT64)
    return indexing.one_hot(b, b.apply("select", negative, beyond, wanted), depth, values, axis=axis)


def batch_normalization(
    b: FoldingBuilder,
    x: Var,
    *channels: Var,
    epsilon: float = normalization.EPSILON,
    momentum: float = _MOMENTUM,
    spatial: int = 1,
    output_count: int,
) -> Var:
    """Without `spatial`, each place has statistics of its own. Only training reads the momentum."""
    if spatial or output_count > 1:
        return normalization.batch_normalization(b, x, *channels, epsilon=epsilon, output_count=output_count)
    spread = [b.reshape(weight, x.shape[1:]) for weight in channels]
    return b.composite(composites.batch_norm, x, *spread, epsilon=epsilon)
