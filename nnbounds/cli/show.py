"""nnbounds show"""

from argparse import ArgumentParser, Namespace

from nnbounds.certificate.encoding import Document
from nnbounds.cli import arguments
from nnbounds.cli.terminal import show, show_json
from nnbounds.report.claimed import shown_json, shown_summary


def declare(parser: ArgumentParser) -> None:
    arguments.add_certificate(parser)


def execute(options: Namespace) -> int:
    """It judges nothing, so any certificate that can be read gives 0."""
    certificate = Document.load(options.certificate)
    if options.json:
        show_json(shown_json(certificate))
    else:
        show(shown_summary(certificate))
    return 0
