"""nnbounds certify"""

from __future__ import annotations

from argparse import ArgumentParser, Namespace

from rich.text import Text

from nnbounds.api.certifying import certify
from nnbounds.cli import arguments
from nnbounds.cli.main import EXIT_STATUS
from nnbounds.cli.terminal import beside, progress_bar, require_destination, show, show_json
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


def execute(options: Namespace) -> int:
    if options.output is not None:
        require_destination(options.output, options.model, options.inputs, options.labels, options.tokenizer)
    with progress_bar("Certifying") as progress:
        certificate = certify(
            options.model,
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
            progress=progress,
        )
    if options.output is not None:
        require_destination(options.output, *beside(options.model, certificate.model.external_data))
        certificate.save(options.output)
    if options.json:
        show_json(certificate.to_json())
    else:
        show(summary(certificate))
        if options.output is not None:
            show(Text(f"\nWrote {printable(options.output)}"))
    return EXIT_STATUS[certificate.status]
