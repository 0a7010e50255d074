"""Claims and their evidence, as data. Every kind of certificate is imported here, so that `load` knows it."""

from nnbounds.certificate.document import Certificate
from nnbounds.certificate.generation import GenerationCertificate
from nnbounds.certificate.properties import PropertyCertificate
from nnbounds.certificate.region import RegionCertificate

__all__ = ["Certificate", "GenerationCertificate", "PropertyCertificate", "RegionCertificate"]
