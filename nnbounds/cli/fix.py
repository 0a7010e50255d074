"""nnbounds fix"""

import os
from argparse import ArgumentParser, Namespace
from collections.abc import Iterable

from nnbounds.analysis.fix.result import FixResult
from nnbounds.api.fixing import fix
from nnbounds.api.model import load, workspace_of
from nnbounds.cli import arguments, regions
from nnbounds.cli.main import EXIT_STATUS
from nnbounds.cli.terminal import progress_bar, show, show_json, show_lines
from nnbounds.errors import NNBoundsError, UsageError
from nnbounds.files import replacing, require_destination
from nnbounds.report.fixed import engine_lines, lists_written, node_lists
from nnbounds.report.results import summarise

_MOST_LISTED = 1000
"""Characters of node lists that are shown."""


def declare(parser: ArgumentParser) -> None:
    parser.epilog = "Exit status: 0 the model was written; 1 refuted, or 3 unknown, with every node kept; 2 bad usage."
    arguments.add_model(parser)
    arguments.add_inputs(parser, required=False)
    add = parser.add_argument
    add("-o", "--output", required=True, metavar="MIXED.onnx", help="where to write the model")
    add("--format", default="float16", metavar="F", help="float16 (the default), bfloat16 or float32")
    add("--kernels", default="pinned", metavar="K", help="pinned (the default), or a GPU's tensor cores, as in a100")
    arguments.add_tolerance(parser, "keep")
    add("--certificate", metavar="CERT", help="where to write the new model's certificate")

    search = parser.add_argument_group("what the new model must meet")
    add = search.add_argument
    add("--headroom", type=float, metavar="H", help="leave values room to be H times larger (default: 4)")
    add("--accumulate", metavar="F", help="the format in which the runtime sums in converted nodes (default: float32)")
    arguments.add_absorbed(search)
    arguments.add_padding(search)
    regions.add_region(parser)
    arguments.add_resources(parser)


def execute(options: Namespace) -> int:
    model = load(options.model)
    read = (*workspace_of(model).graph.files, options.inputs, options.tokenizer, options.vnnlib)
    if options.certificate is not None:
        require_destination(options.certificate, *read)
        if os.path.realpath(options.certificate) == os.path.realpath(options.output):
            raise UsageError(f"the model and its certificate cannot both be written to {options.output}")
    keywords = arguments.keywords(fix, options, **regions.region_options(options))
    with progress_bar("Trying conversions") as progress:
        result = fix(model, options.inputs, options.output, progress=lambda trials: progress(trials, None), **keywords)
    if result and options.certificate is not None:
        result.certificate.save(options.certificate)
    if options.json:
        show_json(result.to_json())
    else:
        show(summarise(result))
        show_lines(engine_lines(result))
        show_lines(iter(_listed(result, f"{options.output}.nodes.txt", (*read, options.certificate))))
    return EXIT_STATUS[result.status]


def _listed(result: FixResult, path: str, in_use: Iterable[object]) -> list[str]:
    """Long lists go to a file. So do short ones if that file is there, so that it is never of an earlier model."""
    lines = list(node_lists(result))
    if not result or (sum(map(len, lines)) <= _MOST_LISTED and not os.path.isfile(path)):
        return lines
    try:
        require_destination(path, *in_use)
        with replacing(path) as stream:
            stream.write("".join(f"{line}\n" for line in lines[1:]).encode())
    except NNBoundsError as error:
        return [*lines, "", str(error)]
    return lists_written(path) if lines else []
