"""What a certificate claims. Field names are the JSON keys: see certificate.schema.json."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from numbers import Real
from typing import Annotated, Any, Literal, get_args

import numpy as np
from msgspec import Meta

from nnbounds.combinations import ONNXRUNTIME, PROFILE, flags
from nnbounds.errors import UsageError
from nnbounds.records import Count, Key, Magnitude, Positive, Record, Sha256
from nnbounds.semantics.float_side import FloatSide, RecordedOutputs, family_of, kernels_of
from nnbounds.semantics.formats import Arithmetic
from nnbounds.semantics.kernels import PINNED, Kernels
from nnbounds.semantics.profiles import Profile
from nnbounds.semantics.runtime import requested

Status = Literal["proved", "refuted", "unknown"]
Verdict = Literal["finite", "overflow", "nan", "unknown"]
RECORDED = "recorded"
"""The `profile` of a certificate for recorded outputs."""
Gate = Literal["argmax", "top-k"]
Cosine = Annotated[float, Meta(gt=0, le=1)]
HARMLESS_RATIO = 32
"""The signal is at least so many times the error that an absorbed fault leaves."""
MASK_LEVEL = -1e4
"""An entry at or below this is taken for a mask, and says nothing of the size of the signal."""
MASKED_BELOW = -1e30
"""Entries under this are left out of the largest magnitude, by which a bound is tight. That only asks for more."""


@dataclass(frozen=True)
class Tolerance:
    """|float − real| ≤ atol + rtol × |real| for each element."""

    atol: Magnitude = 0.0
    rtol: Magnitude = 0.0

    def __post_init__(self) -> None:
        for name in ("atol", "rtol"):
            value = getattr(self, name)
            try:
                number = float(value) if isinstance(value, Real) else math.nan
            except OverflowError:
                number = math.inf
            if not 0 <= number < math.inf:
                raise UsageError(f"{name} must be a finite number that is not negative, not {value!r}")
            object.__setattr__(self, name, number)


@dataclass(frozen=True)
class Padding:
    """The output positions that bounds, the tolerance, the argmax and the accuracy leave out. Faults never are."""

    mask: str
    """An input of shape [batch, length]. It is 0 at the positions left out."""
    axes: Mapping[str, Positive]
    """For each output that has positions, their axis. Its axis 0 is the batch."""

    def counted(self, output: str, mask: np.ndarray, shape: tuple[int, ...]) -> np.ndarray | bool:
        """Which elements of an output of this shape count, as an array that broadcasts to it.

        The mask may have extra leading axes, which are kept. Where it also covers a cache, and so is longer than the
        output, its last entries apply. An output that the mask does not fit counts in full.
        """
        axis = self.axes.get(output, 0)
        if not 0 < axis < len(shape) or mask.ndim < 2 or mask.shape[-2] != shape[0] or mask.shape[-1] < shape[axis]:
            return True
        kept = mask[..., mask.shape[-1] - shape[axis] :] != 0
        return kept.reshape(*mask.shape[:-2], *(size if at in (0, axis) else 1 for at, size in enumerate(shape)))


@dataclass(frozen=True)
class Claims:
    """What is claimed of each input, beyond that it meets no fault. It goes whole to the engine and the checkers.

    A certificate stores each field under the same name, but for the float side: that is its `profile`, with its
    `family` or `kernels`.
    """

    float_side: FloatSide = PINNED
    arithmetic: Arithmetic = field(default_factory=Arithmetic)
    tolerance: Tolerance | None = None
    padding: Padding | None = None
    top_k: int | None = None
    """Decide whether so many largest entries of each row of the first output are those of the reals."""
    faults_only: bool | None = None
    """True if nothing is claimed of the real meaning, so that it need not be computed. It is never False."""
    require: tuple[Gate, ...] | None = None
    """The decisions that must be those of the reals, or the status is not `proved`."""
    min_cosine: float | None = None
    """The least cosine between a row of a float output and the real row."""
    allow_absorbed: bool | None = None
    """True if a fault that is proved harmless to the outputs refutes nothing. It is never False."""

    def __post_init__(self) -> None:
        if self.top_k is not None and not (isinstance(self.top_k, int) and self.top_k >= 1):
            raise UsageError(f"top_k must be a whole number from 1, not {self.top_k!r}")
        for gate in self.require or ():
            if gate not in get_args(Gate):
                raise UsageError(f"cannot require {gate!r}: choose from {', '.join(get_args(Gate))}")
        if "top-k" in (self.require or ()) and not self.top_k:
            raise UsageError("to require the top k, say how many with top_k (--top-k K)")
        if self.min_cosine is not None:
            if isinstance(self.min_cosine, bool) or not (
                isinstance(self.min_cosine, Real) and 0 < self.min_cosine <= 1
            ):
                raise UsageError(f"min_cosine must be above 0 and at most 1, not {self.min_cosine!r}")
            object.__setattr__(self, "min_cosine", float(self.min_cosine))

    @property
    def is_gated(self) -> bool:
        """Whether the status depends on a limit that the outputs must meet."""
        return bool(self.tolerance or self.require or self.min_cosine)

    @property
    def kernels(self) -> Kernels:
        return kernels_of(self.float_side)

    @property
    def family(self) -> Profile:
        return family_of(self.float_side)

    @property
    def profile(self) -> Profile | None:
        """The float side, if the claims are about every member of a profile and not about one run."""
        return self.float_side if isinstance(self.float_side, Profile) else None

    def beyond(self, *names: str) -> list[str]:
        """The claims that are made and not named. Whoever judges only those named must refuse these."""
        known = ("float_side", "arithmetic", *names)
        return [name for name, value in vars(self).items() if name not in known and value is not None]

    def asked(self) -> list[str]:
        """What they ask for, but for formats, by its names in `combinations`."""
        tolerance, kernels = self.tolerance, self.kernels
        given = flags(
            atol=tolerance and bool(tolerance.atol or not tolerance.rtol),
            rtol=tolerance and bool(tolerance.rtol),
            top_k=self.top_k,
            require=self.require,
            min_cosine=self.min_cosine,
            faults_only=self.faults_only,
            allow_absorbed=self.allow_absorbed,
            ignore_padding=self.padding,
            kernels=kernels != PINNED,
        )
        return given + [ONNXRUNTIME] * bool(requested(kernels.name)) + [PROFILE] * bool(self.profile)

    def stored(self) -> dict[str, Any]:
        """The fields of a certificate that hold these claims."""
        named = vars(self) | ({} if self.kernels == PINNED else {"kernels": self.kernels})
        return {"profile": named.pop("float_side").name, "family": self.profile, **named}

    @staticmethod
    def stored_in(certificate: Any) -> "Claims":
        """The inverse of `stored`. A certificate for a region lacks the fields of the claims that it cannot make."""
        names = [own.name for own in fields(Claims) if own.name != "float_side"]
        named = {name: getattr(certificate, name) for name in names if hasattr(certificate, name)}
        if getattr(certificate, "recorded", False):  # the values are in `outputs`, or in the file that it names
            return Claims(RecordedOutputs(RECORDED, {}), **named)
        return Claims(certificate.family or getattr(certificate, "kernels", PINNED), **named)


@dataclass(frozen=True)
class InputResult:
    index: Count
    verdict: Verdict
    first_fault: str | None
    """The node, or the input that is not finite."""
    outputs_finite: bool
    max_error: Magnitude | None
    """At least |float − real| for every element of every output. None if no finite bound was found."""
    output_errors: Mapping[str, Magnitude | None]
    """The same for each output."""
    tight: bool
    argmax_stable: bool | None
    within_tolerance: bool | None
    """None if undecided, or if there is no tolerance."""
    reason: str | None
    """Why there is no bound, or no decision on the tolerance."""
    top_k_stable: Annotated[bool | None, Key.OPTIONAL] = None
    """Whether the k largest entries of each row are the same ones in floats and in the reals, if that was asked."""
    cosine_met: Annotated[bool | None, Key.OPTIONAL] = None
    """Whether every row has the cosine that was asked for."""
    cosine: Annotated[Cosine | None, Key.OPTIONAL] = None
    """At most the cosine of any row, if one was asked for."""
    absorbed: Annotated[bool | None, Key.OPTIONAL] = None
    """Whether this input's faults are harmless, if it has any and such faults are allowed."""


@dataclass(frozen=True)
class Accuracy:
    correct: Count
    """In the float run."""
    correct_real: tuple[Count, Count]
    """In the reals: at least, and at most."""
    total: Count


@dataclass(frozen=True)
class Structure(Record):
    """Integers or booleans that floats feed but no input does. Every meaning uses these values."""

    node: str
    shape: tuple[Count, ...]
    sha256: Sha256
