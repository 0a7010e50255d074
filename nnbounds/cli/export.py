"""nnbounds export"""

from __future__ import annotations

import os
from argparse import ArgumentParser, Namespace

from rich.text import Text

from nnbounds.api.checking import REGION_LANGUAGES, export
from nnbounds.cli.check import add_certificate, certificate_options
from nnbounds.cli.terminal import progress_bar, show, show_json
from nnbounds.proof.exporting import INDEX
from nnbounds.proof.tools import EXPORTERS
from nnbounds.wording import counted, printable


def declare(parser: ArgumentParser) -> None:
    add_certificate(parser)
    parser.add_argument("--to", required=True, choices=[*EXPORTERS, *REGION_LANGUAGES], help="the language to write")
    parser.add_argument("-o", "--output", required=True, metavar="DIR", help="the folder to write to")


def execute(options: Namespace) -> int:
    with progress_bar("Exporting") as progress:
        index = export(
            options.certificate, options.output, options.to, **certificate_options(options), progress=progress
        )
    if options.json:
        show_json(index)
        return 0
    files = counted(len(index["obligations"]), "file")
    scope = f"{index['exported']:,} of {counted(index['total'], 'input')}" if "total" in index else "the region"
    listing = printable(os.path.join(options.output, INDEX))
    show(Text(f"Wrote {files} for {scope}, unchecked. {listing} lists them."))
    return 0
