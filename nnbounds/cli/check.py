"""nnbounds check"""

from argparse import ArgumentParser, Namespace
from functools import partial

from nnbounds.api.checking import check
from nnbounds.cli import arguments
from nnbounds.cli.terminal import progress_bar, show_result
from nnbounds.proof.table import CHECKERS
from nnbounds.report.checked import check_summary

_MOVABLE = ("model", "inputs", "labels", "tokenizer", "reference", "outputs")


def add_certificate(parser: ArgumentParser) -> None:
    arguments.add_certificate(parser)
    add = parser.add_argument_group("a part of the certificate").add_argument
    add("--sample", type=int, metavar="N", help="only N of the inputs, which leaves the whole unknown")
    add(
        "--nodes",
        metavar="REGEX",
        help="for z3 and smtlib: only the steps of the nodes whose name, module or operator type matches, "
        "which leaves the whole unknown",
    )
    group = parser.add_argument_group("files that have moved")
    for name in _MOVABLE:
        group.add_argument(f"--{name}", metavar="PATH", help=f"where to find the {name}")


def declare(parser: ArgumentParser) -> None:
    parser.epilog = (
        "Exit status: 0 the certificate is true, even one that refutes; 1 it is rejected; 2 bad usage or input; "
        "3 unknown."
    )
    add_certificate(parser)
    parser.add_argument(
        "--with", dest="checker", choices=CHECKERS, help="the checker (default: z3 where it is affordable, else arb)"
    )
    parser.add_argument("--verbose", action="store_true", help="list what was proved, the axioms, and what is trusted")
    resources = arguments.add_resources(parser)
    resources.add_argument("--timeout", type=float, metavar="SECONDS", help="answer unknown after this long in all")
    arguments.add_scheduler(resources)


def execute(options: Namespace) -> int:
    with progress_bar("Checking") as progress:
        result = check(options.certificate, options.checker, **arguments.keywords(check, options, progress=progress))
    return show_result(result, partial(check_summary, verbose=options.verbose), options.json)
