"""A certificate's claims about its own profile."""

from __future__ import annotations

from collections.abc import Iterator

from nnbounds.certificate.document import Certificate
from nnbounds.proof.common.findings import Finding
from nnbounds.semantics.kernels import PINNED
from nnbounds.semantics.profiles import GPU, PORTABLE


def family_problems(certificate: Certificate) -> Iterator[Finding]:
    """The stored settings are what is checked, so they must not pass under another family's name."""
    family, accumulate = certificate.family, certificate.arithmetic.accumulate
    if family is None:
        return
    namesakes = [profile for profile in (PINNED.family, PORTABLE, GPU) if profile.name == family.name]
    if (
        family.name != certificate.profile
        or family.rounds_as_written
        or any(profile != family for profile in namesakes)
    ):
        yield Finding(None, "rejected", "profile", f"the stored settings are not those of {certificate.profile!r}")
    if family.accumulate not in (None, accumulate and accumulate.name):
        yield Finding(None, "rejected", "profile", "the profile and the arithmetic name different accumulators")
