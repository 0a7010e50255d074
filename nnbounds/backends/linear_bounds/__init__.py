"""Backward linear bounds over many boxes at once, for the real meaning or for every member of a profile."""

from nnbounds.backends.linear_bounds.run import LinearBounds, Relaxed
from nnbounds.backends.linear_bounds.substitution import Plane

__all__ = ["LinearBounds", "Plane", "Relaxed"]
