"""Certified round-off bounds, and proofs of no NaN or overflow, for ONNX models."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

from nnbounds.errors import CertificateError, InputError, ModelError, NNBoundsError, UsageError

if TYPE_CHECKING:
    from nnbounds.api import Certificate, Enclosure, Model, certify, load

__version__ = "0.1.0"
__all__ = [
    "Certificate",
    "CertificateError",
    "Enclosure",
    "InputError",
    "Model",
    "ModelError",
    "NNBoundsError",
    "UsageError",
    "certify",
    "load",
]


def __getattr__(name: str) -> Any:
    """The interface is imported on first use, so that `nnbounds --help` need not wait for NumPy and ONNX."""
    if name in __all__:
        return getattr(import_module("nnbounds.api"), name)
    raise AttributeError(f"module 'nnbounds' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
