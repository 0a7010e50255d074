"""nnbounds export"""

import os
from argparse import ArgumentParser, Namespace

from nnbounds.api.checking import export
from nnbounds.cli import arguments
from nnbounds.cli.check import add_certificate
from nnbounds.cli.terminal import progress_bar, show, show_json
from nnbounds.proof.exporting import INDEX
from nnbounds.proof.table import LANGUAGES
from nnbounds.report.checked import export_notes


def declare(parser: ArgumentParser) -> None:
    add_certificate(parser)
    parser.add_argument("--to", required=True, choices=LANGUAGES, help="the language to write")
    parser.add_argument("-o", "--output", required=True, metavar="DIR", help="the folder to write to")


def execute(options: Namespace) -> int:
    with progress_bar("Exporting") as progress:
        keywords = arguments.keywords(export, options, progress=progress)
        index = export(options.certificate, options.output, options.to, **keywords)
    if options.json:
        show_json(index)
    else:
        show(*export_notes(index, os.path.join(options.output, INDEX)))
    return 0
