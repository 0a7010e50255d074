"""nnbounds certify"""

from __future__ import annotations

import os
from argparse import ArgumentParser, Namespace
from pathlib import Path

from rich.text import Text

from nnbounds.api.certifying import certify
from nnbounds.api.model import Model, load, workspace_of
from nnbounds.certificate.document import Certificate
from nnbounds.cli import arguments
from nnbounds.cli.main import EXIT_STATUS
from nnbounds.cli.terminal import beside, progress_bar, require_destination, show, show_json
from nnbounds.errors import UsageError
from nnbounds.parallel.journal import discard
from nnbounds.proof.result import CheckResult
from nnbounds.report.checked import check_summary
from nnbounds.report.summary import summary
from nnbounds.report.text import printable


def declare(parser: ArgumentParser) -> None:
    arguments.add_model(parser)
    arguments.add_inputs(parser)
    parser.add_argument("-o", "--output", metavar="CERT", help="where to write the certificate")
    parser.add_argument("--atol", type=float, metavar="A", help="claim |float - real| <= A + R |real| for each element")
    parser.add_argument("--rtol", type=float, metavar="R", help="see --atol; either is 0 if only the other is given")
    parser.add_argument("--labels", metavar="FILE", help="a class for each input, to certify the accuracy")
    parser.add_argument(
        "--ignore-padding", action="store_true", help="leave out the output positions where attention_mask is 0"
    )
    parser.add_argument(
        "--profile",
        default="pinned",
        metavar="P",
        help="the runtimes that the claims are about (default: pinned)",
    )
    arguments.add_arithmetic(parser)
    arguments.add_effort(parser)
    parser.add_argument("--max-bits", type=int, default=4096, metavar="N", help="the precision limit (default: 4096)")
    parser.add_argument(
        "--reference", metavar="ORIGINAL.onnx", help="measure errors from the real meaning of this model"
    )
    parser.add_argument("--scheduler", metavar="ADDRESS", help="run on this Dask cluster, which must be trusted")
    parser.add_argument(
        "--resume", action="store_true", help="go on from the work that an interrupted run left beside CERT"
    )
    parser.add_argument("--check", action="store_true", help="then have an independent checker verify the certificate")


def execute(options: Namespace) -> int:
    if options.output is not None:
        require_destination(
            options.output, options.model, options.reference, options.inputs, options.labels, options.tokenizer
        )
    model, reference = _loaded(options.model, options), options.reference and _loaded(options.reference, options)
    journal = _journal(options)
    with progress_bar("Certifying") as progress:
        certificate = certify(
            model,
            options.inputs,
            atol=options.atol,
            rtol=options.rtol,
            labels=options.labels,
            tokenizer=options.tokenizer,
            ignore_padding=options.ignore_padding,
            profile=options.profile,
            **arguments.arithmetic_options(options),
            backend=options.backend,
            jobs=options.jobs,
            max_bits=options.max_bits,
            reference=reference,
            scheduler=options.scheduler,
            resume=journal,
            progress=progress,
        )
    if options.output is not None:
        certificate.save(options.output)
    if journal:
        discard(journal)
    checked = _checked(certificate, model, options) if options.check else None
    if options.json:
        show_json(certificate.to_json() | ({} if checked is None else {"check": checked.to_json()}))
    else:
        show(summary(certificate))
        if checked is not None:
            show(Text(), check_summary(checked))
        if options.output is not None:
            show(Text(f"\nWrote {printable(options.output)}"))
    statuses = {certificate.status, certificate.status if checked is None else checked.status}
    return EXIT_STATUS[next(status for status in ("refuted", "unknown", "proved") if status in statuses)]


def _checked(certificate: Certificate, model: Model, options: Namespace) -> CheckResult:
    from nnbounds.api.checking import check  # the solvers are slow to import

    with progress_bar("Checking") as progress:
        return check(certificate, model=model, jobs=options.jobs, progress=progress)


def _loaded(path: str, options: Namespace) -> Model:
    model = load(path)
    if options.output is not None:
        require_destination(options.output, *beside(path, workspace_of(model).graph.external_sha256))
    return model


def _journal(options: Namespace) -> Path | None:
    """Finished work is kept in CERT.resume until the certificate is written."""
    output = None if options.output is None else Path(options.output)
    if (
        output is None
        or (output.exists() and not output.is_file())
        or output.parent == Path("/dev")
        or len(os.fsencode(output.name)) > 240
    ):
        if options.resume:
            raise UsageError("--resume needs -o CERT, the file that the interrupted run was to write")
        return None
    journal = output.with_name(f"{output.name}.resume")
    if not options.resume:
        discard(journal)
    return journal
