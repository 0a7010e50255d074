"""onnxruntime's CPU provider as data: which of its kernels run, and on which graph. ir/onnxruntime/ has their steps."""

import re
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

from nnbounds.errors import UsageError
from nnbounds.records import Key

Instructions = Literal["avx2", "avx512", "neon"]
Moments = Literal["one-pass", "welford", "two-pass"]
"""How a norm finds a row's mean and variance."""
Clamp = Literal["none", "from 0", "0 to 1"]
"""What is done to the sigmoid's rational function, which strays a little outside 0 to 1."""

ONNXRUNTIME = "onnxruntime"
OLDEST, NEWEST = (1, 21), (1, 32)
"""The versions that have rules. docs/onnxruntime.md says what was run on each."""


@dataclass(frozen=True)
class Variant:
    """The kernels of one version of onnxruntime on one kind of processor."""

    version: str
    """As "1.32". Patch releases have the same kernels."""
    instructions: Instructions
    norm: Moments
    skip_norm: Moments
    """For SkipLayerNormalization."""
    sigmoid: Clamp
    silu: Clamp
    """For the sigmoid in x × sigmoid(x)."""
    fused_polynomials: Annotated[bool, Key.OPTIONAL] = True
    """Whether MLAS's functions multiply and add in one step."""
    late_bias: Annotated[bool, Key.OPTIONAL] = False
    """Whether com.microsoft's Attention rounds its scaled scores before it adds a bias or a mask."""


def variant_of(version: tuple[int, int], instructions: Instructions) -> Variant:
    """An installed version outside those tested is given the nearest one's rules, since its bits are compared."""
    scalar: Moments = "welford" if version >= (1, 27) else "one-pass"
    sigmoid: Clamp = "from 0" if instructions != "neon" else "0 to 1" if version >= (1, 23) else "none"
    return Variant(
        version="{}.{}".format(*version),
        instructions=instructions,
        norm="two-pass" if version >= (1, 30) and instructions != "neon" else scalar,
        skip_norm="welford" if version >= (1, 30) else "one-pass",
        fused_polynomials=instructions != "neon" or version >= (1, 24),
        late_bias=version >= (1, 29),
        sigmoid=sigmoid,
        silu="0 to 1" if version >= (1, 25) and instructions == "avx512" else sigmoid,
    )


def requested(name: str) -> tuple[tuple[int, int] | None, Instructions | None] | None:
    """The version and the processor in a name such as "onnxruntime-1.24-neon", or None for other kernels."""
    if not name.startswith(ONNXRUNTIME):
        return None
    found = re.fullmatch(
        rf"{ONNXRUNTIME}(?:-([0-9]{{1,3}})\.([0-9]{{1,3}})(?:\.[0-9]+)?)?(?:-(avx2|avx512|neon))?", name
    )
    if not found:
        raise UsageError(
            f"unknown kernels {name!r}: a variant is named as in {ONNXRUNTIME}-neon or {ONNXRUNTIME}-1.24-avx2, "
            "for the processors avx2, avx512 and neon"
        )
    instructions: Any = found[3]
    return (int(found[1]), int(found[2])) if found[1] else None, instructions


@dataclass(frozen=True)
class Fusions:
    """The graph that onnxruntime runs. A tensor that it reads and does not define is the model's of that name."""

    by: str
    """The version whose optimiser made them."""
    nodes: tuple[bytes, ...] = field(repr=False)
    """Serialised NodeProtos. Each has the name of a node of the model that it stands for."""
    constants: tuple[bytes, ...] = field(repr=False)
    """Serialised TensorProtos: the small results that the optimiser computed in advance."""
    overridable: tuple[str, ...] = field(default=(), repr=False)
    """The weights that the model also lists as inputs. onnxruntime does not take them as constants."""


@dataclass(frozen=True)
class Runtime:
    variant: Variant
    fusions: Fusions
    compared: bool
    """Whether the installed onnxruntime is this variant, so that every output is compared with its own."""

    @property
    def name(self) -> str:
        return ONNXRUNTIME if self.compared else f"{ONNXRUNTIME}-{self.variant.version}-{self.variant.instructions}"

    @property
    def is_consistent(self) -> bool:
        """Whether the rules are those of the version that they name, which made the graph if it was compared."""
        version, instructions = self.variant.version, self.variant.instructions
        numbers = re.fullmatch(r"([0-9]{1,3})\.([0-9]{1,3})", version)
        if numbers is None or (self.compared and not self.fusions.by.startswith(f"{version}.")):
            return False
        return self.variant == variant_of((int(numbers[1]), int(numbers[2])), instructions)
