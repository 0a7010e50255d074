"""NVIDIA's tensor cores, as data. There is no arithmetic here: the docstring of `TensorCore` is the definition."""

from dataclasses import dataclass
from typing import Literal

from nnbounds.semantics.formats import OPERAND_FORMATS, Format

LONGEST_BLOCK, MOST_FRACTION_BITS = 64, 40
"""Within these, a block's sum is under 2^49 of its last places, so float64 holds it exactly."""


@dataclass(frozen=True)
class TensorCore:
    """A dot product of float32 values, a block of terms at a time. The total starts at +0.

    Each operand is first rounded to the nearest value of the format `operands`, and may overflow to infinity. Its
    exponent is ⌊log2 |x|⌋, or the format's least if it is subnormal. Then, for each block in index order:

    1. The terms are the exact products and the total. A product's exponent is the sum of its factors', and the total's
       is taken as a float32's. Let e be the largest exponent of a term that is not zero.
    2. Each term is truncated toward zero to a multiple of 2^(e − `fraction_bits`), and they are added exactly.
    3. The new total is that sum truncated toward zero to float32, with subnormals. It is infinite from 2^128 on,
       and a zero is +0.

    If a term is infinite or NaN, the new total is IEEE's sum of those terms.
    """

    operands: Literal["tf32", "float16", "bfloat16"]
    """It takes the products of the nodes in this format. For TF32 those are the float32 nodes."""
    ties: Literal["away", "even"]
    """Where an operand goes that is halfway between two values of the format."""
    block: int
    fraction_bits: int

    def __post_init__(self) -> None:
        if not (1 <= self.block <= LONGEST_BLOCK and 0 <= self.fraction_bits <= MOST_FRACTION_BITS):
            raise ValueError(f"a tensor core has 1 to {LONGEST_BLOCK} terms, and 0 to {MOST_FRACTION_BITS} bits")

    @property
    def format(self) -> Format:
        return OPERAND_FORMATS[self.operands]


def _since_ampere(half_block: int, fraction_bits: int) -> tuple[TensorCore, ...]:
    """A TF32 operand takes the room of two half ones. CUDA's conversion to it has ties away from zero."""
    return (
        TensorCore("tf32", "away", half_block // 2, fraction_bits),
        TensorCore("float16", "even", half_block, fraction_bits),
        TensorCore("bfloat16", "even", half_block, fraction_bits),
    )


GPUS: dict[str, tuple[TensorCore, ...]] = {
    "v100": (TensorCore("float16", "even", 4, 23),),
    "a100": _since_ampere(8, 24),
    "ada": _since_ampere(8, 24),
    "h100": _since_ampere(16, 25),
    "b200": _since_ampere(16, 25),
}
"""The figures are from Khattak and Mikaitis, "Accurate Models of NVIDIA Tensor Cores", 2025."""
