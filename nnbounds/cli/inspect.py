"""nnbounds inspect"""

from argparse import ArgumentParser, Namespace
from collections.abc import Mapping
from dataclasses import asdict

from nnbounds.analysis.constants import constant_losses
from nnbounds.arith.native import computing
from nnbounds.certificate.claims import Claims
from nnbounds.cli import arguments
from nnbounds.cli.terminal import show_json, show_lines
from nnbounds.engine.prepared import Workspace
from nnbounds.engine.runtimes.deployed import with_runtime
from nnbounds.errors import UsageError
from nnbounds.frontend.flags import Signature, flags_of
from nnbounds.frontend.fusions import fused_graph
from nnbounds.frontend.graph import Graph, read_model
from nnbounds.frontend.importer import import_program
from nnbounds.inputs.feeds import quoted
from nnbounds.ir.dims import NeedsSizes, Shape, Symbolic
from nnbounds.ir.lower import lower
from nnbounds.report.listing import constant_lines, listing, listing_json
from nnbounds.semantics.formats import Arithmetic
from nnbounds.semantics.kernels import PINNED, kernels_named


def declare(parser: ArgumentParser) -> None:
    arguments.add_model(parser)
    parser.add_argument(
        "--dim",
        action="append",
        default=[],
        metavar="NAME=SIZE",
        help="give a named dimension a size, or a flag a value",
    )
    arguments.add_arithmetic(parser)


def execute(options: Namespace) -> int:
    arithmetic, kernels = arguments.arithmetic(options), kernels_named(options.kernels)
    graph = read_model(options.model)
    shapes, kernels = _shapes(graph, options.dim), with_runtime(Workspace(graph), Claims(kernels, arithmetic)).kernels
    try:
        program = import_program(fused_graph(graph, kernels.runtime.fusions) if kernels.runtime else graph, shapes)
        program = program.returning(program.outputs)
        lowered = lower(program, arithmetic, kernels)
    except NeedsSizes as error:
        raise UsageError(
            f"the program depends on its inputs' sizes ({error}): give them with --dim NAME=SIZE"
        ) from None
    shown = program if (arithmetic, kernels) == (Arithmetic(), PINNED) else lowered
    with computing(1):
        losses = constant_losses(lowered)
    if options.json:
        show_json(listing_json(shown) | {"constants": [asdict(loss) for loss in losses]})
    else:
        show_lines(listing(shown))
        if losses or arithmetic.format:
            show_lines(constant_lines(losses))
    return 0


def _shapes(graph: Graph, assignments: list[str]) -> Mapping[str, Shape]:
    declared = {name: x.shape for name, x in graph.inputs.items() if x.shape is not None}
    named = dict.fromkeys(str(dim) for shape in declared.values() for dim in shape if isinstance(dim, Symbolic))
    sizes = {}
    for assignment in assignments:
        name, _, size = assignment.rpartition("=")
        if not (size.isascii() and size.isdecimal() and len(size) < 19):
            raise UsageError(f"--dim takes NAME=SIZE, not {assignment!r}")
        if name not in named and name not in flags_of(graph):
            raise UsageError(f"the model has no dimension {name!r}: it names {quoted(named)}")
        sizes[name] = int(size)
    shapes: dict = {name: tuple(sizes.get(str(dim), dim) for dim in shape) for name, shape in declared.items()}
    flags = {name: value for name, value in sizes.items() if name in flags_of(graph)}
    return Signature(shapes, flags) if flags else shapes
