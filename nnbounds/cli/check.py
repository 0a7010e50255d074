"""nnbounds check"""

from argparse import ArgumentParser, Namespace

from nnbounds.api.checking import check
from nnbounds.cli import arguments
from nnbounds.cli.terminal import progress_bar, show_result
from nnbounds.proof.table import CHECKERS
from nnbounds.report.checked import check_summary

_MOVABLE = ("model", "inputs", "labels", "tokenizer", "reference")


def add_certificate(parser: ArgumentParser) -> None:
    parser.add_argument("certificate", metavar="CERT", help="a certificate that `nnbounds certify -o` wrote")
    arguments.add_json(parser)
    parser.add_argument("--sample", type=int, metavar="N", help="only N of the inputs, which leaves the whole unknown")
    group = parser.add_argument_group("files that have moved")
    for name in _MOVABLE:
        group.add_argument(f"--{name}", metavar="PATH", help=f"where to find the {name}")


def declare(parser: ArgumentParser) -> None:
    add_certificate(parser)
    parser.add_argument(
        "--with", dest="checker", choices=CHECKERS, help="the checker (default: z3 where it is affordable, else arb)"
    )
    arguments.add_jobs(parser)
    arguments.add_scheduler(parser)
    parser.add_argument("--timeout", type=float, metavar="SECONDS", help="answer unknown after this long")


def execute(options: Namespace) -> int:
    with progress_bar("Checking") as progress:
        result = check(options.certificate, options.checker, **arguments.keywords(check, options, progress=progress))
    return show_result(result, check_summary, options.json)
