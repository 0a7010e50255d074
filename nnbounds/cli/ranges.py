"""nnbounds ranges"""

from argparse import ArgumentParser, Namespace

import numpy as np

from nnbounds.api.model import Model, workspace_of
from nnbounds.cli import arguments
from nnbounds.cli.main import EXIT_STATUS
from nnbounds.cli.regions import WHOSE_VALUES, add_region, region_options
from nnbounds.cli.terminal import show, show_json
from nnbounds.files import require_destination
from nnbounds.inputs.numpy_files import write_npz
from nnbounds.report.ranges import range_rows
from nnbounds.semantics.kernels import kernels_named


def declare(parser: ArgumentParser) -> None:
    arguments.add_model(parser)
    add_region(parser, "the region", "for tightening the inner tensors, and again for those asked for (default: 30)")
    parser.add_argument(
        "--tensor", dest="tensors", action="append", metavar="NAME", help="a tensor to give in place of the outputs"
    )
    parser.add_argument("--profile", default="pinned", metavar="P", help=WHOSE_VALUES)
    parser.add_argument("-o", "--output", metavar="OUT.npz", help="write the ends, as NAME/lower and NAME/upper")
    arguments.add_arithmetic(parser)
    arguments.add_resources(parser)


def execute(options: Namespace) -> int:
    model, region = Model(options.model), region_options(options)
    if options.output:
        require_destination(options.output, *workspace_of(model).graph.files, options.vnnlib)
    keywords = arguments.keywords(Model.ranges, options)
    found = model.ranges(region["ranges"], region["dims"], options.tensors, options.profile, **keywords)
    if options.output:
        ends = ("lower", "upper")
        write_npz(options.output, {f"{name}/{end}": getattr(x, end) for name, x in found.items() for end in ends})
    kernels = kernels_named(options.kernels).name
    if options.json:
        tensors = [
            {
                "name": name,
                "shape": list(x.shape),
                "tight": x.tight,
                "lower": _listed(x.lower),
                "upper": _listed(x.upper),
            }
            for name, x in found.items()
        ]
        show_json({"profile": options.profile if kernels == "pinned" else kernels, "tensors": tensors})
    else:
        show(list(range_rows(found, options.profile, kernels, options.output)))
    known = all(x.tight or np.all(x.upper < np.inf) for x in found.values())
    return EXIT_STATUS["proved" if known else "unknown"]


def _listed(ends: np.ndarray) -> object:
    """JSON has no infinity and no NaN, so they are null."""
    return np.where(np.isfinite(ends), ends.astype(object), np.array(None)).tolist()
