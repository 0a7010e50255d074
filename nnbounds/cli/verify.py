"""nnbounds verify"""

import os
from argparse import ArgumentParser, Namespace

from nnbounds.api.model import load, workspace_of
from nnbounds.api.verifying import BUDGET, verify
from nnbounds.cli import arguments, regions
from nnbounds.cli.main import EXIT_STATUS
from nnbounds.cli.terminal import progress_bar, show, show_json
from nnbounds.errors import UsageError
from nnbounds.files import require_destination
from nnbounds.report.checked import check_summary
from nnbounds.report.properties import property_summary


def declare(parser: ArgumentParser) -> None:
    parser.epilog = "Exit status: 0 the property holds, 1 an input violates it, 2 bad usage or input, 3 unknown."
    arguments.add_model(parser)
    add = parser.add_argument
    add("property", metavar="PROPERTY", nargs="?", help="a VNN-LIB file, 1.0 or 2.0, gzipped or not")
    add("--profile", default="pinned", metavar="P", help=regions.WHOSE_VALUES)
    add("--budget", type=float, metavar="SECONDS", help=f"for splitting and searching (default: {BUDGET:g})")
    add = parser.add_argument_group("a class or a margin, in place of PROPERTY").add_argument
    add("--around", metavar="INPUTS", help="each of these inputs keeps its class within --epsilon")
    add("--epsilon", type=float, metavar="E", help="how far each float of those inputs may move")
    add("--label", type=int, metavar="C", help="this class is above every other")
    add("--margin", type=float, metavar="M", help="the class is above every other by at least M")
    regions.add_ranges(
        parser.add_argument_group("ranges, for the inputs that nothing else bounds, or to clip --around")
    )
    add = parser.add_argument_group("results").add_argument
    add("-o", "--output", metavar="CERT", help="where to write the certificate")
    add("--result", metavar="FILE", help="write sat with the witness, unsat, timeout or unknown, as VNN-COMP asks")
    add("--check", action="store_true", help="then have an independent checker verify the certificate")
    arguments.add_arithmetic(parser)
    arguments.add_resources(parser)


def execute(options: Namespace) -> int:
    model = load(options.model)
    sources = *workspace_of(model).graph.files, options.property, options.around, options.profile
    written = [path for path in (options.output, options.result) if path is not None]
    if len({os.path.realpath(path) for path in written}) < len(written):
        raise UsageError("the certificate and the result need a file each")
    for path in written:
        require_destination(path, *sources)
    with progress_bar("Verifying") as progress:
        keywords = arguments.keywords(verify, options, progress=progress, **regions.region_options(options))
        certificate = verify(model, options.property, **keywords)
    if options.output is not None:
        certificate.save(options.output)
    witness = regions.save_witness(certificate, options.output, *sources, options.result)
    checked = None
    if options.check and certificate.status != "unknown":
        from nnbounds.api.checking import check  # the solvers are slow to import

        with progress_bar("Checking") as progress:
            checked = check(certificate, model=model, jobs=options.jobs, progress=progress)
    if options.json:
        show_json(certificate.to_json() | ({} if checked is None else {"check": checked.to_json()}))
    else:
        show(property_summary(certificate))
        if checked is not None:
            show("", check_summary(checked))
        if files := [*written, *([str(witness)] if witness else [])]:
            show("", f"Wrote {', '.join(files)}")
    return EXIT_STATUS[certificate.status if checked is None or checked else "unknown"]
