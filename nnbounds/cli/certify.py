"""nnbounds certify"""

from __future__ import annotations

from argparse import Namespace

from rich.text import Text

from nnbounds import api
from nnbounds.cli.arguments import arithmetic_options
from nnbounds.cli.main import EXIT_STATUS
from nnbounds.cli.terminal import beside, progress_bar, require_destination, show, show_json
from nnbounds.report.summary import summary
from nnbounds.report.text import printable


def execute(options: Namespace) -> int:
    if options.output is not None:
        require_destination(options.output, options.model, options.inputs, options.labels)
    with progress_bar("Certifying") as progress:
        certificate = api.certify(
            options.model,
            options.inputs,
            atol=options.atol,
            rtol=options.rtol,
            labels=options.labels,
            profile=options.profile,
            **arithmetic_options(options),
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
