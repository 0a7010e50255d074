"""The float side of a claim: one arithmetic, a family of them, or what a runtime really gave."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from nnbounds.errors import UsageError
from nnbounds.semantics.kernels import PINNED, Kernels
from nnbounds.semantics.profiles import NAMED_PROFILES, Profile, read_profile


@dataclass(frozen=True, eq=False)
class RecordedOutputs:
    """What one run of a runtime gave. Nothing is assumed about how, so nothing follows about its inner faults."""

    name: str
    tensors: Mapping[str, np.ndarray] = field(repr=False)
    """Outputs, and any other tensors, by name. Axis 0 counts inputs."""
    misprint: Mapping[str, np.ndarray] = field(default_factory=dict, repr=False)
    """For tensors read from text, how far the runtime's values may be from these."""


FloatSide = Kernels | Profile | RecordedOutputs

_BUILT_IN: dict[str, Kernels | Profile] = {PINNED.name: PINNED, **NAMED_PROFILES}


def float_side_named(name: str | os.PathLike[str] | Kernels | Profile) -> Kernels | Profile:
    """What `--profile` names: "pinned", a built-in profile, or the path of a TOML file."""
    if isinstance(name, Kernels | Profile):
        return name
    if not isinstance(name, str | os.PathLike):
        raise UsageError(f"a profile is a name or the path of a TOML file, not {name!r}")
    if name in _BUILT_IN:
        return _BUILT_IN[str(name)]
    if not os.path.exists(name):
        raise UsageError(f"unknown profile {str(name)!r}: choose from {', '.join(_BUILT_IN)}, or a TOML file")
    return read_profile(name, taken=tuple(_BUILT_IN))


def kernels_of(side: FloatSide) -> Kernels:
    """The kernels to lower a model with. A profile's freedoms are departures from the pinned lowering."""
    return side if isinstance(side, Kernels) else PINNED


def family_of(side: FloatSide) -> Profile:
    """The smallest profile that holds every run of the float side."""
    if isinstance(side, RecordedOutputs):
        raise UsageError(f"{side.name} is a record of outputs, which says nothing of the steps that gave them")
    family = side.family if isinstance(side, Kernels) else side
    if family is None:
        raise UsageError(f"the kernels {side.name!r} are followed input by input, and no profile stands for them")
    return family


def family_of_steps(side: FloatSide) -> Profile:
    """The same, for bounds on the program that the side's own kernels lower a model to.

    onnxruntime's program is made of correctly rounded steps, and of sums in orders of its own. The pinned kernels'
    family holds every such run of the program that it is applied to, since it lets each sum take any tree.
    """
    return family_of(PINNED if kernels_of(side).runtime else side)
