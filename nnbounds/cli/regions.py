"""The flags that describe a region, and the witness of a region certificate."""

from argparse import ArgumentParser, Namespace, _ActionsContainer
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from nnbounds.certificate.properties import PropertyCertificate
from nnbounds.certificate.region import RegionCertificate
from nnbounds.errors import UsageError
from nnbounds.files import require_destination

WHOSE_VALUES = (
    "whose values: pinned (nnbounds' own run, and the default), every runtime of portable, gpu or a TOML file, "
    "or real for exact arithmetic"
)


def add_region(
    parser: ArgumentParser,
    title: str = "a region (every input in some ranges), in place of INPUTS",
    budget: str = "for tightening the bound, and for finding an input that fails (default: 5)",
) -> None:
    group = parser.add_argument_group(title)
    add_ranges(group, "the size of a dimension, or LO:HI for every size")
    group.add_argument("--vnnlib", metavar="FILE", help="bounds for each element of the inputs that have no --range")
    group.add_argument("--budget", type=float, metavar="SECONDS", help=budget)


def add_ranges(group: _ActionsContainer, dim: str = "the size of a dimension") -> None:
    group.add_argument("--range", action="append", metavar="NAME=LO:HI", help="every value of this input from LO to HI")
    group.add_argument("--dim", action="append", metavar="NAME=SIZE", help=dim)


def region_options(options: Namespace) -> dict[str, Any]:
    """The keywords that need parsing. Each is None if its flag was not given."""
    return {"ranges": _pairs("--range", options.range), "dims": _pairs("--dim", options.dim)}


def _pairs(flag: str, texts: Sequence[str] | None) -> dict[str, tuple[Any, Any]] | None:
    pairs = {}
    for text in texts or ():
        name, _, span = text.rpartition("=")
        ends = span.split(":")
        try:
            if not name or len(ends) > 2:
                raise ValueError
            value = _number(ends[0]), _number(ends[-1])
        except ValueError:
            raise UsageError(f"{flag} takes NAME=LO:HI or NAME=VALUE, not {text!r}") from None
        if name in pairs:
            raise UsageError(f"{flag} is given twice for {name!r}")
        pairs[name] = value
    return pairs or None


def _number(text: str) -> int | float:
    try:
        return int(text)
    except ValueError:
        return float(text)


def save_witness(
    certificate: RegionCertificate | PropertyCertificate, saved_at: str | None, *sources: object
) -> Path | None:
    """Beside the certificate, if that is written to an ordinary file."""
    if certificate.witness is None or saved_at is None:
        return None
    output = Path(saved_at)
    if not output.is_file() or output.parent == Path("/dev"):
        return None
    path = output.with_name(f"{output.name.removesuffix('.json').removesuffix('.cert')}.witness.npz")
    require_destination(path, *sources)
    certificate.witness.save(path)
    return path
