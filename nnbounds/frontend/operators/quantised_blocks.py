"""onnxruntime's operators on weights that are quantised in blocks, and packed into bytes."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from nnbounds.frontend.folding import FoldingBuilder
from nnbounds.frontend.operators.axes import merge_from, part, resolve_axis
from nnbounds.frontend.operators.products import gemm
from nnbounds.frontend.operators.quantisation import dequantised, spread
from nnbounds.frontend.stored import is_stored
from nnbounds.ir.dims import Dim, may_equal, steps_within
from nnbounds.ir.primitives import require
from nnbounds.ir.program import Var
from nnbounds.ir.quantised import UINT8, beyond_profiles
from nnbounds.semantics.formats import is_float, is_integer, is_narrow

_ACCURACY_LEVELS = {2: "float16", 3: "bfloat16", 4: "int8"}
_FUSED_WEIGHTS = (
    "by default onnxruntime may fuse this with its DequantizeLinear and round the activations to int8, which no "
    "bound here covers: set session.qdq_matmulnbits_accuracy_level to 0, or measure its outputs with `compare`"
)


def _unpacked(b: FoldingBuilder, packed: Var, bits: int, length: Dim | None = None) -> Var:
    """The fields of each byte along the last axis, lowest first, or the first `length` of them."""
    require(bits in (2, 4, 8), f"bits is {bits}, and must be 2, 4 or 8")
    require(packed.dtype == UINT8 and packed.rank > 0, f"expected packed bytes, got {packed}")
    if bits < 8:
        fields = (np.arange(256)[:, None] >> np.arange(0, 8, bits)) % 2**bits
        packed = merge_from(b, b.bind("gather", b.constant(fields, UINT8), packed, axis=0, batch=0), packed.rank - 1)
    return packed if length is None else part(b, packed, packed.rank - 1, 0, length)


def _as_rows(b: FoldingBuilder, x: Var, rows: int, each: int, role: str) -> Var:
    require(may_equal(math.prod(x.shape), rows * each), f"expected {rows} × {each} {role}, got {x}")
    return b.reshape(x, (rows, each))


def matmul_nbits(
    b: FoldingBuilder,
    x: Var,
    packed: Var,
    scales: Var,
    zeros: Var | None = None,
    groups: Var | None = None,
    bias: Var | None = None,
    *,
    K: int = 0,
    N: int = 0,
    bits: int = 4,
    block_size: int = 0,
    accuracy_level: int = 0,
    weight_prepacked: int = 0,
) -> Var:
    """The weights are dequantised, and the usual chain follows. `groups` gives each row of weights its block."""
    require(not weight_prepacked, "weights that are packed for one GPU are not supported: save the model without that")
    require(min(K, N, block_size) > 0 and block_size * bits % 8 == 0, "K, N and block_size must be given")
    require(0 <= accuracy_level <= 4, f"there is no accuracy_level {accuracy_level}")
    require(scales.dtype == x.dtype, f"the scales of a product with {x} cannot be {scales}")
    blocks = -(-K // block_size)
    weights = _unpacked(b, _as_rows(b, packed, N, blocks * block_size * bits // 8, "bytes of weights"), bits, K)

    def for_each_weight(parameter: Var) -> Var:
        if groups is None:
            return b.transpose(spread(b, parameter, weights, 1, block_size), (1, 0))
        require(groups.rank == 1, f"expected a list of groups, got {groups}")
        return b.transpose(b.bind("gather", parameter, part(b, groups, 0, 0, K), axis=1, batch=0), (1, 0))

    if zeros is None:
        zeros = b.constant(2 ** (bits - 1), UINT8)
    elif is_float(zeros.dtype):
        zeros = for_each_weight(_as_rows(b, zeros, N, blocks, "zero points"))
    else:
        rows = _as_rows(b, zeros, N, -(-blocks * bits // 8), "bytes of zero points")
        zeros = for_each_weight(_unpacked(b, rows, bits, blocks))
    scales = for_each_weight(_as_rows(b, scales, N, blocks, "scales"))
    result = gemm(b, x, dequantised(b, b.transpose(weights, (1, 0)), scales, zeros, x.dtype), bias)
    if _ACCURACY_LEVELS.get(accuracy_level, x.dtype.name) == x.dtype.name:
        return result
    reason = f"accuracy_level {accuracy_level} lets a runtime compute in {_ACCURACY_LEVELS[accuracy_level]}"
    b.warn_once(f"{reason}, which the pinned run does not: measure the runtime's own outputs with `compare`")
    return beyond_profiles(b, result, reason)


def warn_of_fusable_weights(b: FoldingBuilder, nodes: Iterable[Any], tensors: Mapping[str, Var]) -> None:
    """onnxruntime's optimiser makes a MatMulNBits of a product with dequantised weights, at accuracy level 4.

    Two operands of whole bytes, without blocks, become an integer product instead."""
    weights: set[str] = set()
    in_bytes: set[str] = set()
    for node in nodes:
        if node.source.op_type == "DequantizeLinear" and node.operator and node.inputs:
            x = tensors[node.inputs[0]]
            if x.rank == 2 and is_integer(x.dtype) and x.dtype.itemsize == 1 and is_stored(b, x):
                weights.add(node.outputs[0])
            if x.dtype in (np.int8, np.uint8) and not node.attributes.get("block_size"):
                in_bytes.add(node.outputs[0])
        is_product = node.source.op_type in ("MatMul", "Gemm") and not node.attributes.get("transB")
        if is_product and weights.intersection(node.inputs[1:2]) and not in_bytes.issuperset(node.inputs[:2]):
            b.source = node.source
            b.warn_once(_FUSED_WEIGHTS)


def gather_block_quantized(
    b: FoldingBuilder,
    data: Var,
    indices: Var,
    scales: Var,
    zeros: Var | None = None,
    *,
    bits: int = 4,
    block_size: int = 128,
    gather_axis: int = 0,
    quantize_axis: int = 1,
) -> Var:
    """Only the gathered entries are dequantised, unless the blocks lie along the gathered axis."""
    along, across = resolve_axis(gather_axis, data.rank), resolve_axis(quantize_axis, data.rank)
    is_packed = data.dtype == UINT8
    require(data.dtype.itemsize == 1 and (is_integer(data.dtype) or is_narrow(data.dtype)), f"cannot dequantise {data}")
    require(zeros is None or zeros.dtype == data.dtype, f"the zero points of {data} cannot be {zeros}")
    require(scales.rank == data.rank and (zeros or scales).rank == data.rank, f"the scales do not fit {data}")
    require(
        not is_packed or bits == 8 or along < data.rank - 1, "packed bytes cannot be gathered along their last axis"
    )
    require(block_size > 0 or (not block_size and is_narrow(data.dtype)), f"block_size is {block_size}")
    block_size = block_size or int(data.shape[across])
    if is_narrow(data.dtype):
        blocks = steps_within(data.shape[across], block_size)
        scales = b.broadcast(scales, (*data.shape[:across], blocks, *data.shape[across + 1 :]))
    for parameter in filter(None, (scales, zeros)):
        require(
            along == across or may_equal(parameter.shape[along], data.shape[along]), f"{parameter} does not fit {data}"
        )

    def gathered(x: Var) -> Var:
        return b.bind("gather", x, indices, axis=along, batch=0)

    gathers_first = along != across
    if gathers_first:
        data, scales, zeros = gathered(data), gathered(scales), zeros and gathered(zeros)
        across += (indices.rank - 1) * (across > along)
    if is_packed:
        data, zeros = _unpacked(b, data, bits), zeros and _unpacked(b, zeros, bits, scales.shape[-1])
    if zeros is not None:
        zeros = spread(b, zeros, data, across, block_size)
    elif is_packed:
        zeros = b.constant(2 ** (bits - 1), UINT8)
    result = dequantised(b, data, spread(b, scales, data, across, block_size), zeros, scales.dtype)
    return result if gathers_first else gathered(result)
