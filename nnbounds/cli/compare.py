"""nnbounds compare"""

import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Mapping

from nnbounds.api.comparing import BUDGET, compare
from nnbounds.cli import arguments
from nnbounds.cli.terminal import progress_bar, show_result
from nnbounds.errors import UsageError
from nnbounds.report.compare import comparison_summary, distance_lines


def declare(parser: ArgumentParser) -> None:
    parser.epilog = (
        "Exit status: 0 round-off, or within the limits given; 1 not-round-off, or beyond them; 2 bad usage or input; "
        "3 undecided."
    )
    arguments.add_model(parser)
    arguments.add_inputs(parser)
    add = parser.add_argument
    add(
        "--outputs",
        action="append",
        default=[],
        metavar="FILE",
        help="a runtime's outputs and any other tensors, as npz, .pb or Polygraphy's JSON; repeat for more runtimes",
    )
    add("--with", dest="runtime", choices=("onnxruntime",), help="run this runtime, and collect every tensor")
    family = "what rounding may explain: portable (the default), gpu, gpu-strict, pinned or a TOML file"
    add("--profile", default="portable", metavar="P", help=family)

    limits = parser.add_argument_group("limits to judge by, in place of the profile")
    arguments.add_tolerance(limits, "fail unless")
    arguments.add_gates(limits)

    measured = parser.add_argument_group("what is measured")
    measured.add_argument("--reference", metavar="MODEL", help="measure errors from this model's exact outputs")
    arguments.add_padding(measured)

    arguments.add_arithmetic(parser)
    add("-o", "--output", metavar="CERT", help="write a certificate of the outputs' distance")
    arguments.add_report(parser)
    arguments.add_resources(parser).add_argument(
        "--budget",
        type=float,
        default=BUDGET,
        metavar="SECONDS",
        help=f"time for the profile, and as much for the search for causes (default: {BUDGET:g})",
    )


def execute(options: Namespace) -> int:
    if not options.outputs and not options.runtime and options.kernels == "pinned":
        raise UsageError("there is nothing to compare: give --outputs FILE or --with onnxruntime")
    watched = sys.stderr.isatty() or not options.json
    with progress_bar("Comparing") as progress:
        keywords = arguments.keywords(
            compare, options, progress=progress, measured=_show_distances if watched else None
        )
        comparison = compare(options.model, options.inputs, *options.outputs, **keywords)
    return show_result(comparison, comparison_summary, options.json)


def _show_distances(errors: Mapping[str, float | None]) -> None:
    """With the progress, so that standard output still begins with the verdict."""
    print(*distance_lines(errors), sep="\n", file=sys.stderr, flush=True)
