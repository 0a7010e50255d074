"""nnbounds fix"""

import os
from argparse import ArgumentParser, Namespace

from nnbounds.api.fixing import fix
from nnbounds.api.model import load, workspace_of
from nnbounds.cli import arguments, regions
from nnbounds.cli.main import EXIT_STATUS
from nnbounds.cli.terminal import progress_bar, show, show_json, show_lines
from nnbounds.errors import UsageError
from nnbounds.files import require_destination
from nnbounds.report.fixed import node_lists
from nnbounds.report.results import summarise


def declare(parser: ArgumentParser) -> None:
    arguments.add_model(parser)
    arguments.add_inputs(parser, required=False)
    parser.add_argument("-o", "--output", required=True, metavar="MIXED.onnx", help="where to write the model")
    parser.add_argument("--format", default="float16", metavar="F", help="float16 (the default), bfloat16 or float32")
    arguments.add_tolerance(parser, "keep")
    arguments.add_padding(parser)
    regions.add_region(parser)
    parser.add_argument("--certificate", metavar="CERT", help="where to write the new model's certificate")
    arguments.add_jobs(parser)


def execute(options: Namespace) -> int:
    model = load(options.model)
    if options.certificate is not None:
        read = (*workspace_of(model).graph.files, options.inputs, options.tokenizer, options.vnnlib)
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
        show_lines(node_lists(result))
    return EXIT_STATUS[result.status]
