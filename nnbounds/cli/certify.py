"""nnbounds certify"""

import os
from argparse import ArgumentParser, Namespace
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from nnbounds.api.certifying import certify
from nnbounds.api.model import Model, load, workspace_of
from nnbounds.certificate.claims import Claims
from nnbounds.certificate.document import Certificate, UnwrittenReport
from nnbounds.certificate.generalisation import ASSUMPTIONS, require_confidence
from nnbounds.certificate.region import RegionCertificate
from nnbounds.certificate.status import WORST_FIRST
from nnbounds.cli import arguments, regions
from nnbounds.cli.main import EXIT_STATUS, remark
from nnbounds.cli.terminal import progress_bar, show, show_json
from nnbounds.combinations import require_combinable
from nnbounds.engine.parallel.journal import Journal, open_journal
from nnbounds.errors import NNBoundsError, UsageError
from nnbounds.files import require_destination
from nnbounds.memory import NoRoom, limited
from nnbounds.proof.result import CheckResult
from nnbounds.report.certificate import unseen_inputs
from nnbounds.report.results import summarise
from nnbounds.report.terminal import Showable, side_by_side
from nnbounds.semantics.formats import format_named
from nnbounds.semantics.kernels import kernels_named

_LONGEST_NAME = 236


def declare(parser: ArgumentParser) -> None:
    parser.epilog = "Exit status: 0 proved, 1 refuted, 2 bad usage or input, 3 unknown."
    arguments.add_model(parser)
    arguments.add_inputs(parser, required=False)
    gates = parser.add_argument_group("what else must hold, or the exit status is not 0")
    claims = parser.add_argument_group("what the claims are about")
    results = parser.add_argument_group("further results")
    regions.add_region(parser)
    arguments.add_arithmetic(parser)
    arguments.add_tolerance(parser, "fail unless")
    parser.add_argument("--reference", metavar="ORIGINAL.onnx", help="measure errors from this model's exact outputs")
    parser.add_argument("-o", "--output", metavar="CERT", help="where to write the certificate")
    arguments.add_report(parser)

    arguments.add_gates(gates)

    add = claims.add_argument
    family = "every runtime of a family: portable, gpu, gpu-strict or a TOML file (default: pinned, a single run)"
    add("--profile", default="pinned", metavar="P", help=family)
    add("--faults-only", action="store_true", help="claim no NaN or overflow, and no bound: far quicker")
    arguments.add_padding(claims)
    arguments.add_absorbed(claims)

    add = results.add_argument
    add("--explain", action="store_true", help="estimate which nodes and layers the error comes from")
    add("--check", action="store_true", help="then have an independent checker verify the certificate")
    add("--labels", metavar="FILE", help="a class for each input, to certify the accuracy")
    add("--confidence", type=float, metavar="C", help="for the accuracy on unseen inputs (default: 0.95)")

    resources = arguments.add_resources(parser)
    add = resources.add_argument
    add("--fail-fast", action="store_true", help="stop at the first input that is refuted")
    add("--resume", action="store_true", help="go on from the work that an interrupted run left beside CERT")
    arguments.add_limits(resources)
    arguments.add_scheduler(resources)
    arguments.add_backend(resources)


@dataclass(frozen=True)
class _Run:
    """One format, and the files that it writes."""

    format: str | None
    output: str | None
    reports: list[str]

    @property
    def files(self) -> list[str]:
        return self.reports if self.output is None else [self.output, *self.reports]


@dataclass(frozen=True)
class _Outcome:
    certificate: Certificate | RegionCertificate
    status: str
    extra_json: dict[str, Any]
    extra_text: list[Showable]


def execute(options: Namespace) -> int:
    runs = _runs(options)
    if len(runs) > 1:  # the first format must not be certified before a later one is refused
        require_combinable("--format", *Claims(kernels_named(options.kernels)).asked())
    if options.confidence is not None:
        require_confidence(options.confidence)
        if options.labels is None:
            raise UsageError("--confidence needs --labels")
    written = [path for run in runs for path in run.files]
    if len({os.path.realpath(path) for path in written}) < len(written):
        raise UsageError("the certificate and each report need a file of their own")
    for path in written:
        require_destination(
            path, options.model, options.reference, options.inputs, options.labels, options.tokenizer, options.vnnlib
        )
    with limited(options.max_memory):
        model = _loaded(options.model, written)
        reference = options.reference and _loaded(options.reference, written)
    if options.max_memory is not None:
        _remark_on_memory(options)
    outcomes = {run.format or "": _certified(model, reference, run, options) for run in runs}
    status = _worst(outcome.status for outcome in outcomes.values())
    if options.json:
        each = {name: outcome.certificate.to_json() | outcome.extra_json for name, outcome in outcomes.items()}
        show_json({"status": status, "formats": each} if len(runs) > 1 else each.popitem()[1])
        return EXIT_STATUS[status]
    show(*_summaries({name: outcome.certificate for name, outcome in outcomes.items()}))
    for name, outcome in outcomes.items():
        for part in outcome.extra_text:
            show("", *([name] if len(runs) > 1 else []), part)
    if written:
        show("", f"Wrote {', '.join(written)}")
    return EXIT_STATUS[status]


def _summaries(certificates: Mapping[str, Certificate | RegionCertificate]) -> list[Showable]:
    sets = {name: one for name, one in certificates.items() if isinstance(one, Certificate)}
    return [side_by_side(sets)] if len(sets) > 1 else [summarise(one) for one in certificates.values()]


def _runs(options: Namespace) -> list[_Run]:
    """With several formats, each one's name goes into its files' names, before the suffix."""
    if "," not in (options.format or ""):
        return [_Run(options.format, options.output, options.report)]

    def named(path: str, format: str) -> str:
        stem, suffix = os.path.splitext(path)
        return f"{stem}.{format}{suffix}"

    formats = dict.fromkeys(format_named(name).name for name in options.format.split(","))
    return [
        _Run(f, options.output and named(options.output, f), [named(path, f) for path in options.report])
        for f in formats
    ]


def _loaded(path: str, written: list[str]) -> Model:
    model = load(path)
    for output in written:
        require_destination(output, *workspace_of(model).graph.files)
    return model


def _certified(model: Model, reference: Model | None, run: _Run, options: Namespace) -> _Outcome:
    certificate = _saved(model, reference, run, options)
    status: str = certificate.status
    extra_json: dict[str, Any] = {}
    extra_text: list[Showable] = []
    if isinstance(certificate, RegionCertificate):
        if witness := regions.save_witness(certificate, run.output, options.model, options.reference, options.vnnlib):
            extra_text.append(f"Wrote the witness to {witness}")
    elif options.confidence or (certificate.accuracy and certificate.accuracy.total == len(certificate.inputs)):
        bounds = certificate.generalisation(options.confidence or 0.95)
        extra_json["generalisation"] = asdict(bounds) | {"assumptions": ASSUMPTIONS}
        if options.confidence or run.format == options.format:  # beside other formats, only if asked for
            extra_text.append(unseen_inputs(bounds))
    if options.check:
        checked = _checked(certificate, model, reference, options)
        status = _worst([status, checked.status])
        extra_json["check"] = checked.to_json()
        extra_text.append(summarise(checked))
    return _Outcome(certificate, status, extra_json, extra_text)


def _checked(
    certificate: Certificate | RegionCertificate, model: Model, reference: Model | None, options: Namespace
) -> CheckResult:
    """Under a limit on memory there is one job, since that runs in this process, where it is watched."""
    from nnbounds.api.checking import check  # the solvers are slow to import

    jobs = options.jobs if options.max_memory is None else 1
    try:
        with limited(options.max_memory), progress_bar("Checking") as progress:
            return check(
                certificate, model=model, reference=reference, jobs=jobs, scheduler=options.scheduler, progress=progress
            )
    except NoRoom as error:
        total = len(certificate.inputs) if isinstance(certificate, Certificate) else 0
        return CheckResult("unknown", f"the check was stopped: {error}", certificate.status, (), 0, total)


def _remark_on_memory(options: Namespace) -> None:
    """Says where --max-memory promises less than it does for the rest."""
    by_ranges = options.inputs is None or (options.faults_only and options.profile != "pinned")
    unweighed = {"an analysis of ranges": by_ranges, "the check": options.check and not options.scheduler}
    if parts := " and ".join(part for part, is_run in unweighed.items() if is_run):
        remark(f"--max-memory has no estimate for {parts}: that work may pass the limit by one step, and then stops")
    if options.check and options.scheduler:
        remark("--max-memory does not hold the check on the cluster's workers")


def _worst(statuses: Iterable[str]) -> str:
    return min(statuses, key=WORST_FIRST.index)


def _saved(model: Model, reference: Model | None, run: _Run, options: Namespace) -> Certificate | RegionCertificate:
    with _journal(options.inputs and run.output, options.resume) as journal, progress_bar("Certifying") as progress:
        own = {"format": run.format, "reference": reference, "report": run.reports, "resume": journal}
        keywords = arguments.keywords(certify, options, **own, **regions.region_options(options))
        try:
            certificate: Certificate | RegionCertificate = certify(model, options.inputs, progress=progress, **keywords)
        except UnwrittenReport as error:
            if run.output is not None:
                error.certificate.save(run.output)
                error.add_note(f"The certificate is in {run.output}")
            raise
        if run.output is not None:
            certificate.save(run.output)
    return certificate


@contextmanager
def _journal(output: str | None, resume: bool) -> Iterator[Journal | None]:
    """Finished work is kept in CERT.resume until the certificate is written."""
    path = Path(output or "")
    device = (path.exists() and not path.is_file()) or path.parent == Path("/dev")
    if device or len(os.fsencode(path.name)) > _LONGEST_NAME:
        if resume:
            raise UsageError("--resume needs INPUTS and -o CERT, the file that the interrupted run was to write")
        yield None
        return
    with open_journal(path.with_name(f"{path.name}.resume"), restart=not resume) as journal:
        if not resume and not journal.is_empty:
            remark(
                f"starting again, without --resume: the work in {journal.path} will move to {journal.set_aside_as.name}"
            )
        try:
            yield journal
        except (KeyboardInterrupt, NNBoundsError) as error:
            if journal.has_work:
                error.add_note(f"Finished work is kept in {journal.path}: add --resume to go on from it")
            raise
        journal.discard()
