"""Profiles: families of runtimes, as parameters only. A bound for a profile holds for every member."""

from __future__ import annotations

import math
import os
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, fields, replace
from pathlib import Path
from typing import Any, ClassVar

from nnbounds.errors import UsageError
from nnbounds.files import decoded, read_bytes
from nnbounds.semantics.formats import OPERAND_FORMATS, Arithmetic, format_named

VARIANCES = ("two-pass", "one-pass")
EXP_REACH = 128.0
"""Beyond this size of x, e^x is 0 or infinite in float32, and `exp_growth` grows no more."""

ATTENTIONS = ("Attention", "MultiHeadAttention", "GroupQueryAttention", "QAttention")
_SKIP_NORMS = ("SkipLayerNormalization", "EmbedLayerNormalization")
_CENTRED_NORMS = ("LayerNormalization", "InstanceNormalization", "GroupNormalization", *_SKIP_NORMS)
_HALF_ON_CPUS = (
    *("Gelu", "FastGelu", "QuickGelu", "Swish", "SwiGLU", "HardSwish", "Softsign", "Softmax", "LogSoftmax"),
    *("InstanceNormalization", "ReduceProd", "Einsum", "Range", "Resize", "ConvTranspose"),
)
_HALF_ON_GPUS = (
    *("BiasGelu", "Elu", "Selu", "LeakyRelu", "PRelu", "HardSigmoid", "Softplus", "Mish", "Sum", "Mean"),
    *("RotaryEmbedding", *ATTENTIONS, "SkipSimplifiedLayerNormalization", *_SKIP_NORMS),
)
OPERATOR_LISTS = {
    "folded_norms": ("BatchNormalization", *_CENTRED_NORMS),
    "one_pass_norms": ("MeanVarianceNormalization", *_CENTRED_NORMS),
    "any_order": ("ReduceProd", "Sum", "Mean", "SkipSimplifiedLayerNormalization", *_SKIP_NORMS),
    "half_steps": (*_HALF_ON_CPUS, *_HALF_ON_GPUS),
}
"""The settings that list operators, and the operators that each may list."""


@dataclass(frozen=True)
class FunctionError:
    """|computed − f(x)| ≤ ulps × ulp(f(x)) + units × u + normals × the smallest normal, at the x that was given.

    Here u is the format's unit round-off, and ulp(y) is the spacing of the format at |y|: at most 2u × |y|, or the
    smallest subnormal if that is more.
    """

    ulps: float = 0.5
    units: float = 0.0
    normals: float = 0.0

    def __post_init__(self) -> None:
        for name, least in (("ulps", 0.5), ("units", 0), ("normals", 0)):
            value = getattr(self, name)
            if isinstance(value, bool) or not isinstance(value, int | float) or not least <= value <= 2**53:
                raise UsageError(f"{name} must be a number from {least} to 2^53, not {value!r}")
            object.__setattr__(self, name, float(value))


@dataclass(frozen=True)
class FunctionErrors:
    """Functions need not be monotone or stay in range, except that `exp` and `sqrt` are never negative."""

    sqrt: FunctionError = FunctionError(4)
    pow: FunctionError = FunctionError(4)
    """An even power is never negative."""
    exp: FunctionError = FunctionError(4, normals=2)
    log: FunctionError = FunctionError(8, 4)
    erf: FunctionError = FunctionError(8, 4)
    tanh: FunctionError = FunctionError(8, 4)
    sigmoid: FunctionError = FunctionError(8, 4)
    sin: FunctionError = FunctionError(8, 4)
    cos: FunctionError = FunctionError(8, 4)

    def of(self, primitive: str) -> FunctionError:
        error: FunctionError = getattr(self, primitive)
        return error


@dataclass(frozen=True)
class Profile:
    """The runtimes that evaluate the lowered program as written, with these freedoms.

    A member gives each element one value, which all its readers see. Choosing afresh for each element, it:
    - rounds the exact result of +, −, ×, ÷ or a cast to nearest, in the binding's format or a wider one, or not at all
      (which covers fused multiply-adds). A cast to a wider format is exact, and a stored constant that rounds to
      infinity always does so. With `constants="clamp"`, a cast first takes a constant into the format's range;
    - adds the terms of a sum or a dot product in any tree, rounding each product and addition in the same way. A
      bias may be one more term of a matrix product's sums. That is any tensor that does not depend on the inputs, and
      is added to the product with only casts and reshapes between, whatever the factors and the other readers;
    - moves, selects, compares, negates and takes maxima exactly, and computes the listed structure;
    - treats zeros, infinities and NaN as IEEE 754 does.
    Each field below only adds members. So the pinned run is one, unless `sum_depth` is under its longest sum.

    The defaults are `portable` as it was first released. Every setting after `functions` is off by default, and a
    stored profile that lacks one has it off. ir/allowances/ says exactly what those for fused operators allow.
    """

    name: str = "portable"
    sum_depth: int | None = None
    """No term of a sum passes through more additions than this, or than a balanced tree needs if that is more."""
    accumulate: str | None = None
    """The narrowest format of sums and of the insides of composites, as for `--accumulate`."""
    operands: str | None = None
    """A matrix product may first round or truncate to this format its float32 operands, unless they are half-format
    values that were only widened."""
    truncate: bool = False
    """Sums and matrix products may round in any direction. They may also add k terms at once, truncating each to the
    last place of the largest, which counts as k − 1 additions for each of them."""
    flush: bool = True
    """Any subnormal input, constant or result may be replaced by zero, which all its readers then see. Negations and
    maxima have results. Steps that only move, select or widen values do not."""
    reciprocal: bool = True
    """x ÷ y may be x × (1 ÷ y), where the reciprocal is rounded, and may overflow or flush."""
    online_softmax: bool = False
    """A softmax may subtract a running maximum, and rescale by exp(old − new) whenever that grows.
    It passes over scores of minus infinity. This means each exp(x − max(x)) along the last axis with no step between,
    but for reshapes of the maximum. Softmax and LogSoftmax on any axis, and Attention, are lowered to that."""
    variance: str = "two-pass"
    """With "one-pass", mean((x − mean(x))²) over any axes may also be taken as mean(x²) − mean(x)². This means a
    subtraction, a product or power, and a sum, with only casts and movement between."""
    functions: FunctionErrors = FunctionErrors()
    exp_growth: float = 0.0
    """In float32 and narrower formats, exp may be off by a further exp_growth × min(|x|, 128) × 2^-23 of its value."""
    masked_start: bool = False
    """An online softmax may give NaN for a row that starts with minus infinity, unless it is inside an attention."""
    split_sums: int = 1
    """A matrix product in a node of a half format may cut each sum into up to so many parts, and at most one for every
    eight terms begun, round those to the half format, and add them in it. The node's own bias may be one more part."""
    any_addend: bool = False
    """What a Gemm or Conv node adds to its product may join the sums, even if it depends on the inputs or they are
    scaled."""
    late_scale: bool = False
    """Attention may scale after its product, and GELU and HardSwish may divide last."""
    flash_attention: bool = False
    """An attention node may take its keys in blocks, with a running maximum and a rougher exp, and divide last."""
    finite_masks: bool = False
    """An attention node may hide a key by adding the lowest finite number to its score."""
    plain_log_sums: bool = False
    """Softplus and ReduceLogSumExp in a half format may take log Σ exp with no maximum taken out."""
    stepped_range: bool = False
    """Range may add its step again and again."""
    running_window: bool = False
    """LRN may move its window along the channels by adding one square and subtracting another."""
    folded_norms: tuple[str, ...] = ()
    """These operators may take x × k + (bias − mean × k), for k = scale ÷ deviation."""
    one_pass_norms: tuple[str, ...] = ()
    """These operators may take their variance in one pass, whatever `variance` is."""
    any_order: tuple[str, ...] = ()
    """These operators may add their operands, or multiply their factors, in any order."""
    half_steps: tuple[str, ...] = ()
    """In a node of a half format, these operators may round their inner steps to that format."""
    rounds_as_written: ClassVar[bool] = False
    """Whether every step but a sum, functions included, is correctly rounded in its binding's format, and no bias
    joins a sum. This is no setting: it holds only for the family of some kernels."""

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or not self.name or not self.name.isprintable():
            raise UsageError(f"name must be a line of text, not {self.name!r}")
        if self.sum_depth is not None and (type(self.sum_depth) is not int or not 1 <= self.sum_depth < 2**63):
            raise UsageError(f"sum_depth must be a whole number of at least 1, and under 2^63, not {self.sum_depth!r}")
        if self.accumulate is not None:
            object.__setattr__(self, "accumulate", format_named(self.accumulate).name)
        if self.operands not in (None, *OPERAND_FORMATS):
            raise UsageError(f"operands must be one of {', '.join(OPERAND_FORMATS)}, not {self.operands!r}")
        if self.variance not in VARIANCES:
            raise UsageError(f"variance must be one of {', '.join(VARIANCES)}, not {self.variance!r}")
        for name in (field.name for field in fields(self) if isinstance(field.default, bool)):
            if not isinstance(getattr(self, name), bool):
                raise UsageError(f"{name} must be true or false, not {getattr(self, name)!r}")
        if type(self.split_sums) is not int or not 1 <= self.split_sums < 2**63:
            raise UsageError(f"split_sums must be a whole number of at least 1, not {self.split_sums!r}")
        if type(self.exp_growth) not in (int, float) or not 0 <= self.exp_growth <= 1024:
            raise UsageError(f"exp_growth must be a number from 0 to 1024, not {self.exp_growth!r}")
        for name, choices in OPERATOR_LISTS.items():
            listed = getattr(self, name)
            if not isinstance(listed, list | tuple) or any(operator not in choices for operator in listed):
                raise UsageError(f"{name} must be a list from {', '.join(choices)}, not {listed!r}")
            object.__setattr__(self, name, tuple(operator for operator in choices if operator in listed))

    def additions(self, terms: int) -> int:
        """The most additions that one of so many terms passes through. Adding to zero is exact, and not counted."""
        if terms <= 1:
            return 0
        return min(terms - 1, max(self.sum_depth or terms, math.ceil(math.log2(terms))))

    def parts(self, terms: int) -> int:
        """The most parts that `split_sums` may cut a sum of so many terms into."""
        return min(self.split_sums, -(-terms // 8))

    def fails_at_masked_start(self, op_type: str) -> bool:
        """Whether a softmax in a node of this type may give NaN for a row that starts with minus infinity."""
        return self.online_softmax and self.masked_start and op_type not in ATTENTIONS

    def applied_to(self, arithmetic: Arithmetic) -> Arithmetic:
        """The formats to lower a model with."""
        if self.accumulate is None:
            return arithmetic
        accumulate = format_named(self.accumulate)
        if arithmetic.accumulate not in (None, accumulate) or arithmetic.or_wider:
            raise UsageError(
                f"profile {self.name!r} accumulates in {self.accumulate}, but another format was asked for"
            )
        return replace(arithmetic, accumulate=accumulate)

    def to_json(self) -> dict[str, Any]:
        """Later settings are left out where they are off, so a profile is stored as the release that wrote it did."""
        return {name: value for name, value in self._settings().items() if _OFF.get(name, ...) != getattr(self, name)}

    def _settings(self) -> dict[str, Any]:
        return {name: list(value) if name in OPERATOR_LISTS else value for name, value in asdict(self).items()}

    @staticmethod
    def from_json(data: Any) -> Profile:
        """The inverse of `to_json`."""
        profile = _adjusted(Profile(), data)
        if {name: value for name, value in profile._settings().items() if name in data or name not in _OFF} != data:
            raise UsageError("a stored profile must give every parameter")
        return profile

    def as_first_released(self) -> Profile:
        """With every later setting off."""
        return replace(self, **_OFF)


_NAMES = [field.name for field in fields(Profile)]
_OFF = {name: getattr(Profile, name) for name in _NAMES[_NAMES.index("functions") + 1 :]}

PORTABLE = Profile(
    any_addend=True,
    late_scale=True,
    flash_attention=True,
    finite_masks=True,
    plain_log_sums=True,
    stepped_range=True,
    running_window=True,
    folded_norms=("BatchNormalization", "InstanceNormalization", "GroupNormalization"),
    one_pass_norms=("MeanVarianceNormalization", "GroupNormalization"),
    any_order=("ReduceProd",),
    half_steps=_HALF_ON_CPUS,
)
GPU_STRICT = replace(
    PORTABLE,
    name="gpu-strict",
    truncate=True,
    online_softmax=True,
    exp_growth=1.173,
    one_pass_norms=(*PORTABLE.one_pass_norms, "InstanceNormalization", "EmbedLayerNormalization"),
    any_order=OPERATOR_LISTS["any_order"],
    half_steps=OPERATOR_LISTS["half_steps"],
)
GPU = replace(
    GPU_STRICT,
    name="gpu",
    operands="tf32",
    masked_start=True,
    split_sums=32,
    one_pass_norms=OPERATOR_LISTS["one_pass_norms"],
)

NAMED_PROFILES = {profile.name: profile for profile in (PORTABLE, GPU, GPU_STRICT)}
RELEASED_PROFILES = (Profile(), Profile("gpu", operands="tf32", truncate=True, online_softmax=True))
"""What those names have stood for before. Certificates that were written then keep that meaning."""


def is_misnamed(profile: Profile) -> bool:
    """Whether it has the name of a built-in profile, and settings that the name has never stood for."""
    return profile.name in NAMED_PROFILES and profile not in (*NAMED_PROFILES.values(), *RELEASED_PROFILES)


def read_profile(name: str | os.PathLike[str], taken: Sequence[str]) -> Profile:
    """A TOML file that adjusts its `base`, and gives the result a name that is not `taken`."""
    path = Path(name)
    try:
        settings = tomllib.loads(decoded(path, read_bytes(path, UsageError), UsageError))
    except (ValueError, RecursionError) as error:
        raise UsageError(f"cannot read the profile {str(name)!r}: {error}") from None
    try:
        base = settings.pop("base", PORTABLE.name)
        if base not in list(NAMED_PROFILES):
            raise UsageError(f"base must be one of {', '.join(NAMED_PROFILES)}, not {base!r}")
        if settings.setdefault("name", path.name) in taken:
            raise UsageError(f"the name {settings['name']!r} is taken by a built-in profile")
        return _adjusted(NAMED_PROFILES[base], settings)
    except UsageError as error:
        raise UsageError(f"in the profile {str(name)!r}, {error}") from None


def _adjusted(base: Any, settings: Any, where: str = "a profile") -> Any:
    """A copy of a dataclass of this file with some fields set, and likewise for the tables inside it."""
    if not isinstance(settings, Mapping):
        raise UsageError(f"{where} must be a table, not {settings!r}")
    known = [field.name for field in fields(base)]
    changes = {}
    for key, value in settings.items():
        if key not in known:
            raise UsageError(f"{where} has no setting {key!r}: choose from {', '.join(known)}")
        old = getattr(base, key)
        changes[key] = _adjusted(old, value, key) if isinstance(old, FunctionError | FunctionErrors) else value
    return replace(base, **changes)
