"""Where onnxruntime's products of unsigned and signed bytes may not be exact.

On x86 without VNNI it adds neighbouring products in pairs, in int16, which saturates. The pinned run is exact.
"""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from nnbounds.frontend.folding import FoldingBuilder
from nnbounds.frontend.stored import from_stored, is_stored
from nnbounds.ir.program import Var

REASON = "on x86 without VNNI, onnxruntime adds pairs of uint8 × int8 products in int16, where these can saturate"
_ADVICE = "quantise with reduce_range=True, or with unsigned weights"
_MOST_IN_A_PAIR = 128
"""255 times this fits int16, and 255 times one more does not."""


def _has_large_pair(weights: np.ndarray, *, axis: int | None) -> np.ndarray:
    if axis is None:  # a runtime orders the taps of a filter as it likes
        ordered = np.sort(weights.reshape(len(weights), weights[:1].size), axis=1).astype(np.int16)
        pairs = np.concatenate([ordered[:, :2].sum(1), ordered[:, -2:].sum(1)])
    else:
        rows = np.moveaxis(weights, axis, 0).astype(np.int16)
        pairs = rows[: len(rows) - 1 : 2] + rows[1::2]
    return np.array(np.abs(pairs).max(initial=0) > _MOST_IN_A_PAIR)


def may_saturate(b: FoldingBuilder, weights: Var, axis: int | None) -> bool:
    """With a warning if so. The other operand is of uint8. The sum is along `axis`, or else over a whole filter."""
    if weights.dtype != np.int8 or (is_stored(b, weights) and not from_stored(b, _has_large_pair, weights, axis=axis)):
        return False
    b.warn_once(f"{REASON}: {_ADVICE}")
    return True


def warn_of_fusable_products(b: FoldingBuilder, nodes: Iterable[Any], tensors: Mapping[str, Var]) -> None:
    """onnxruntime's optimiser multiplies dequantised bytes as integers, and makes signed activations unsigned."""
    behind: dict[str, Var] = {}
    for node in nodes:
        if node.source.op_type == "DequantizeLinear" and node.operator and node.inputs:
            if tensors[node.inputs[0]].dtype in (np.int8, np.uint8):
                behind[node.outputs[0]] = tensors[node.inputs[0]]
        elif node.source.op_type in ("MatMul", "Gemm", "Conv") and len(behind.keys() & node.inputs[:2]) == 2:
            b.source, weights = node.source, behind[node.inputs[1]]
            axis = 1 if node.attributes.get("transB") else max(weights.rank - 2, 0)
            may_saturate(b, weights, None if node.source.op_type == "Conv" else axis)
