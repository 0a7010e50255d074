"""The window functions of signal processing."""

from collections.abc import Callable
from fractions import Fraction

import numpy as np
from onnx import TensorProto

from nnbounds.frontend.folding import FoldingBuilder
from nnbounds.frontend.operators.activations import single
from nnbounds.frontend.tensors import DTYPES, type_name
from nnbounds.ir.builder import Builder
from nnbounds.ir.composites import scaled, total
from nnbounds.ir.primitives import require
from nnbounds.ir.program import Var
from nnbounds.ir.resampling import fraction
from nnbounds.semantics.formats import FLOAT64, is_float

_HAMMING_ALPHA, _HAMMING_BETA = single(0.54), single(0.46)


def cosine_sum(b: Builder, places: Var, *, period: int, weights: tuple[Fraction, ...], dtype: np.dtype) -> Var:
    """Σ weights[k] cos(2π k n / period), in float64. With s = √(2/π), 2π is 4 / s²."""
    wide = FLOAT64.dtype
    root = b.bind("literal", name="sqrt(2/pi)", dtype=wide)
    step = b.bind("div", b.constant(4, wide), scaled(b, b.bind("mul", root, root), period))
    angles = b.apply("mul", b.cast(places, wide), step)
    waves = (b.bind("cos", scaled(b, angles, k)) for k in range(len(weights)))
    terms = (b.apply("mul", fraction(b, weight, wide), wave) for weight, wave in zip(weights, waves, strict=True))
    return b.cast(total(b, *terms), dtype)


def _window(*weights: Fraction) -> Callable[..., Var]:
    def operator(b: FoldingBuilder, size: Var, *, output_datatype: int = TensorProto.FLOAT, periodic: int = 1) -> Var:
        is_known = output_datatype in DTYPES and is_float(DTYPES[output_datatype])
        require(is_known, f"a window of {type_name(output_datatype)} is not supported: make one of floats, and cast it")
        (count,) = b.integers(b.reshape(size, ()), "the size")
        period = count if periodic else count - 1
        require(period > 0, f"a window of {count} has no period")
        places = b.bind("iota", size=count)
        return b.composite(cosine_sum, places, period=period, weights=weights, dtype=DTYPES[output_datatype])

    return operator


hann_window = _window(Fraction(1, 2), Fraction(-1, 2))
blackman_window = _window(Fraction(21, 50), Fraction(-1, 2), Fraction(2, 25))
old_hamming_window = _window(Fraction(25, 46), Fraction(-21, 46))


def hamming_window(
    b: FoldingBuilder,
    size: Var,
    *,
    alpha: float = _HAMMING_ALPHA,
    beta: float = _HAMMING_BETA,
    output_datatype: int = TensorProto.FLOAT,
    periodic: int = 1,
) -> Var:
    require(bool(np.isfinite([alpha, beta]).all()), "alpha and beta must be finite")
    return _window(Fraction(alpha), -Fraction(beta))(b, size, output_datatype=output_datatype, periodic=periodic)
