"""Certificates on a terminal."""

from __future__ import annotations

from collections.abc import Mapping

from rich.console import Group
from rich.table import Table
from rich.text import Text

from nnbounds.certificate.document import Certificate
from nnbounds.certificate.generalisation import ASSUMPTIONS, Generalisation
from nnbounds.certificate.summary import headline, rows
from nnbounds.report.text import labelled
from nnbounds.wording import printable

_STYLES = {"proved": "bold green", "refuted": "bold red", "unknown": "bold yellow"}


def _status(certificate: Certificate) -> Text:
    return Text(certificate.status.upper(), _STYLES[certificate.status])


def summary(certificate: Certificate) -> Group:
    first_line = Text.assemble(_status(certificate), "  ", printable(headline(certificate)))
    return Group(first_line, Text(), labelled(rows(certificate)))


def side_by_side(certificates: Mapping[str, Certificate]) -> Group:
    """A column for each format."""
    table = Table(box=None, pad_edge=False)
    table.add_column(style="dim", no_wrap=True)
    for name in certificates:
        table.add_column(name, overflow="fold")
    table.add_row("Status", *map(_status, certificates.values()))
    columns = [_column(certificate) for certificate in certificates.values()]
    for label in columns[0]:
        table.add_row(label, *(Text(printable(column[label])) for column in columns))
    profile = dict(rows(next(iter(certificates.values()))))["Profile"]
    return Group(table, Text(), labelled([("Profile", profile)]))


def _column(certificate: Certificate) -> dict[str, str]:
    results, headroom = certificate.inputs, certificate.diagnosis.headroom
    faulty = [result for result in results if result.first_fault is not None]
    column = {
        "Inputs with a fault": f"{len(faulty):,} of {len(results):,}",
        "First fault": f"{faulty[0].verdict} at {faulty[0].first_fault}" if faulty else "-",
        "Least headroom": f"{headroom[0].factor:.3g} times" if headroom else "-",
        "Error at most": "no bound" if certificate.max_error is None else repr(certificate.max_error),
        "Argmax as in the reals": f"{sum(result.argmax_stable is True for result in results):,} of {len(results):,}",
    }
    if accuracy := certificate.accuracy:
        column["Accuracy"] = f"{accuracy.correct:,} of {accuracy.total:,}"
    return column


def unseen_inputs(bounds: Generalisation) -> Table:
    lines = [("Confidence", f"{bounds.confidence:g}, for the accuracy on unseen inputs (Hoeffding)")]
    lines.append(("Held out", f"at least {bounds.held_out:.2%}, if {ASSUMPTIONS['held_out']}"))
    if bounds.training is not None:
        size = f"for a model of {bounds.model_bits:,} bits"
        lines.append(("Training", f"at least {bounds.training:.2%} {size}, if {ASSUMPTIONS['training']}"))
    return labelled(lines)
