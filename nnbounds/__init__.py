"""Certified round-off bounds, and proofs of no NaN or overflow, for ONNX models."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from nnbounds.environment import standard_environment
from nnbounds.errors import CertificateError, InputError, ModelError, NNBoundsError, UsageError
from nnbounds.presentable import Presentable

if TYPE_CHECKING:
    from nnbounds.analysis.compare.results import Comparison
    from nnbounds.analysis.fix.result import FixResult
    from nnbounds.api.certifying import certify
    from nnbounds.api.checking import check, export, obligations
    from nnbounds.api.comparing import compare
    from nnbounds.api.fixing import fix
    from nnbounds.api.generating import generate
    from nnbounds.api.model import Model, load
    from nnbounds.api.pytorch import compare_torch, from_torch
    from nnbounds.api.verifying import verify
    from nnbounds.arith.enclosure import Enclosure
    from nnbounds.certificate.document import Certificate
    from nnbounds.certificate.generation import GenerationCertificate
    from nnbounds.certificate.properties import PropertyCertificate
    from nnbounds.certificate.region import RegionCertificate
    from nnbounds.frontend.custom import register_operator
    from nnbounds.proof.result import CheckResult

__version__ = "0.1.0"
__all__ = [
    "Certificate",
    "CertificateError",
    "CheckResult",
    "Comparison",
    "Enclosure",
    "FixResult",
    "GenerationCertificate",
    "InputError",
    "Model",
    "ModelError",
    "NNBoundsError",
    "PropertyCertificate",
    "RegionCertificate",
    "UsageError",
    "certify",
    "check",
    "compare",
    "compare_torch",
    "export",
    "fix",
    "from_torch",
    "generate",
    "load",
    "obligations",
    "register_operator",
    "verify",
]
_HOMES = {
    "register_operator": "frontend.custom",
    "Comparison": "analysis.compare.results",
    "compare": "api.comparing",
    "FixResult": "analysis.fix.result",
    "fix": "api.fixing",
    "RegionCertificate": "certificate.region",
    "PropertyCertificate": "certificate.properties",
    "verify": "api.verifying",
    "CheckResult": "proof.result",
    "check": "api.checking",
    "export": "api.checking",
    "obligations": "api.checking",
    "Certificate": "certificate.document",
    "Enclosure": "arith.enclosure",
    "Model": "api.model",
    "certify": "api.certifying",
    "load": "api.model",
    "generate": "api.generating",
    "GenerationCertificate": "certificate.generation",
    "from_torch": "api.pytorch",
    "compare_torch": "api.pytorch",
}


def __getattr__(name: str) -> Any:
    """The interface is imported on first use, so that `nnbounds --help` need not wait for NumPy and ONNX."""
    if name in _HOMES:
        with standard_environment():
            return getattr(import_module(f"nnbounds.{_HOMES[name]}"), name)
    raise AttributeError(f"module 'nnbounds' has no attribute {name!r}")


def _summarised(result: Presentable) -> Any:
    return import_module("nnbounds.report.results").summarise(result)


Presentable._presentation = _summarised


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
