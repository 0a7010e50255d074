"""Region certificates on a terminal."""

from __future__ import annotations

from rich.console import Group
from rich.text import Text

from nnbounds.certificate.region import RegionCertificate
from nnbounds.certificate.region_summary import detail, rows
from nnbounds.report.headline import headline
from nnbounds.report.text import labelled


def region_summary(certificate: RegionCertificate) -> Group:
    first_line = headline(certificate.status, certificate.status, detail(certificate))
    return Group(first_line, Text(), labelled(rows(certificate)))
