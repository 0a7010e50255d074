"""A profile's error bounds for whole tensors, on one set of feeds."""

from __future__ import annotations

import numpy as np

from nnbounds.engine.profiles.fallback import profile_bounds
from nnbounds.engine.tensors import Query
from nnbounds.semantics.profiles import Profile


def profile_error_bounds(query: Query, profile: Profile) -> dict[str, np.ndarray]:
    """At least |float − real| for every member and element, or inf."""
    found = profile_bounds(query.prepared, query.feeds, profile, query.effort)
    return {name: np.array(error[0, ...]) for name, error in found.bounds.errors.items()}
