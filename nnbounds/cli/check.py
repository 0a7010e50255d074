"""nnbounds check"""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from typing import Any

from nnbounds.api.checking import check
from nnbounds.cli.main import EXIT_STATUS
from nnbounds.cli.terminal import progress_bar, show, show_json
from nnbounds.proof.tools import CHECKERS
from nnbounds.report.checked import check_summary

_MOVABLE = ("model", "inputs", "labels", "tokenizer")


def add_certificate(parser: ArgumentParser) -> None:
    parser.add_argument("certificate", metavar="CERT", help="a certificate that `nnbounds certify -o` wrote")
    parser.add_argument("--json", action="store_true", help="print one JSON object in place of the text")
    parser.add_argument("--sample", type=int, metavar="N", help="only N of the inputs, which leaves the whole unknown")
    group = parser.add_argument_group("files that have moved")
    for name in _MOVABLE:
        group.add_argument(f"--{name}", metavar="PATH", help=f"where to find the {name}")


def certificate_options(options: Namespace) -> dict[str, Any]:
    return {key: getattr(options, key) for key in ("sample", *_MOVABLE)}


def declare(parser: ArgumentParser) -> None:
    add_certificate(parser)
    parser.add_argument(
        "--with", dest="checker", choices=CHECKERS, help="the checker (default: z3 where it is affordable, else arb)"
    )
    parser.add_argument("--jobs", type=int, metavar="N", help="how many cores to use (default: all)")
    parser.add_argument("--reference", metavar="PATH", help="where to find the reference model, if it has moved")
    parser.add_argument("--scheduler", metavar="ADDRESS", help="run on this Dask cluster, which must be trusted")
    parser.add_argument("--timeout", type=float, metavar="SECONDS", help="answer unknown after this long")


def execute(options: Namespace) -> int:
    with progress_bar("Checking") as progress:
        result = check(
            options.certificate,
            options.checker,
            **certificate_options(options),
            reference=options.reference,
            jobs=options.jobs,
            scheduler=options.scheduler,
            timeout=options.timeout,
            progress=progress,
        )
    if options.json:
        show_json(result.to_json())
    else:
        show(check_summary(result))
    return EXIT_STATUS[result.status]
