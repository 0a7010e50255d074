"""nnbounds compare"""

from argparse import ArgumentParser, Namespace

from nnbounds.api.comparing import compare
from nnbounds.cli import arguments
from nnbounds.cli.terminal import progress_bar, show_result
from nnbounds.errors import UsageError
from nnbounds.report.compare import comparison_summary


def declare(parser: ArgumentParser) -> None:
    parser.epilog = "Exit status: 0 round-off, 1 not-round-off, 2 bad usage or input, 3 undecided."
    arguments.add_model(parser)
    arguments.add_inputs(parser)
    parser.add_argument(
        "--outputs",
        action="append",
        default=[],
        metavar="FILE",
        help="a runtime's outputs and any other tensors, as npz, .pb or Polygraphy's JSON; repeat for more runtimes",
    )
    parser.add_argument("--with", dest="runtime", choices=("onnxruntime",), help="run it, and collect every tensor")
    parser.add_argument(
        "--profile", default="portable", metavar="P", help="portable, gpu, pinned or a TOML file (default: portable)"
    )
    arguments.add_padding(parser)
    arguments.add_arithmetic(parser)
    arguments.add_jobs(parser)


def execute(options: Namespace) -> int:
    if not options.outputs and not options.runtime:
        raise UsageError("there is nothing to compare: give --outputs FILE or --with onnxruntime")
    with progress_bar("Comparing") as progress:
        keywords = arguments.keywords(compare, options, progress=progress)
        comparison = compare(options.model, options.inputs, *options.outputs, **keywords)
    return show_result(comparison, comparison_summary, options.json)
