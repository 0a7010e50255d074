"""nnbounds probe"""

from argparse import ArgumentParser, Namespace

from nnbounds.analysis.probe.probe import probe
from nnbounds.analysis.probe.runtimes import RUNTIMES
from nnbounds.arith.native import computing
from nnbounds.cli import arguments
from nnbounds.cli.terminal import progress_bar, show_result
from nnbounds.engine.options import Effort
from nnbounds.errors import UsageError
from nnbounds.report.probe import probe_summary
from nnbounds.semantics.float_side import float_side_named
from nnbounds.semantics.formats import BFLOAT16, format_named


def declare(parser: ArgumentParser) -> None:
    parser.epilog = "Exit status: 0 not refuted, 1 refuted, 2 bad usage or input, 3 nothing could be judged."
    parser.add_argument("--with", dest="runtime", choices=tuple(RUNTIMES), required=True, help="the runtime to probe")
    parser.add_argument("--profile", default="portable", metavar="P", help="a name or a TOML file (default: portable)")
    parser.add_argument("--format", default="float32", metavar="F", help="the nodes' format (default: float32)")
    arguments.add_resources(parser)


def execute(options: Namespace) -> int:
    profile, format = float_side_named(options.profile), format_named(options.format)
    if format == BFLOAT16 and options.runtime == "onnxruntime":
        raise UsageError("bfloat16 cannot be probed: onnxruntime does not exchange it with NumPy")
    effort = Effort.using("native", options.jobs)
    with computing(effort.jobs), progress_bar("Probing") as progress:
        result = probe(profile, format, effort, progress, options.runtime)
    return show_result(result, probe_summary, options.json)
