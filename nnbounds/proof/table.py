"""The one table that says which checker or exporter takes which kind of claim, and why the others do not.

A tool takes a certificate if every row that applies to it names that tool. The first of those rows says which function
does the work. Functions are named here and imported when first used, since Z3 is slow to import.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pkgutil import resolve_name
from typing import Any, Literal

from nnbounds.errors import UsageError
from nnbounds.semantics.kernels import PINNED

Part = Literal["inputs", "tokens", "nodes", "ranges", "subdivision", "property"]
"""What is checked: the inputs of a set or an enumeration, one by one; generated texts; the steps of some nodes on them;
a region's ranges; its round-off bound; or a property."""


class NotCovered(UsageError):
    """The tool does not take this kind of claim. `check` answers `unknown` with the reason."""


@dataclass(frozen=True)
class Checker:
    """For inputs, `function(cases, deadline)` yields one finding for each case, as soon as it is known, on one core.

    Each job makes one call, perhaps in another process, so work common to its cases is done once in that call. The
    caller checks the claims about the whole set. For a region, `function(subject, deadline, progress)` gives one
    finding. For nodes, see smt/node_checker.py. Any may raise `OutOfTime`, or an `NNBoundsError` if a program that it
    needs is missing.
    """

    name: str
    function: str
    affordable: str | None = None
    """A function of the cases: whether they take about a minute at most. If not, plain `check` passes over it."""
    elements_for_a_job: int = 1
    """It computes about this many tensor elements in the time that a process takes to start."""
    takes_jobs: bool = False
    """Whether the function has the keyword `jobs`: how many cores it may use, if there are more of them than cases."""


@dataclass(frozen=True)
class Row:
    applies: Callable[[Any], object]
    """To a certificate."""
    checkers: Mapping[str, Checker]
    """By the name that is asked for. Plain `check` uses those in `DEFAULT`."""
    exporters: Mapping[str, str]
    """By language. `function(subject, cases)`, or for a region `function(subject)`, yields the obligations in order.
    It does not judge: a false claim gives an obligation that fails."""
    reason: str
    """Why no other tool takes it. `{}` stands for the tool."""


DEFAULT = ("z3", "arb")
"""Each takes the inputs that those before it left unknown."""

_Z3 = Checker("z3", "smt.checker:check", affordable="smt.checker:affordable")
_COQ = Checker("coq", "coq.checker:check", takes_jobs=True)
_ARB = Checker("arb", "arb.checker:check", elements_for_a_job=200_000)
_AFFINE = Checker("affine", "profiles.checker:check", elements_for_a_job=200_000)

_BY_AFFINE = dict.fromkeys(("z3", "arb", "affine"), _AFFINE)
_BY_RANGES = {"z3": Checker("z3", "ranges.checker:check"), "coq": Checker("coq", "coq.regions:check")}

_OF_A_RUN = {"smtlib": "smt.exporter:obligations", "coq": "coq.exporter:obligations"}
_OF_MEMBERS = {"smtlib": "profiles.exporter:obligations"}
_OF_RANGES = {"smtlib": "ranges.checker:obligations", "coq": "coq.regions:obligations"}
_OF_SCALARS = {"gappa": "scalar.exporter:for_gappa", "fpcore": "scalar.exporter:in_fpcore"}

_OTHER_KIND = "{} does not cover this certificate for a set of inputs"

TABLE: dict[Part, tuple[Row, ...]] = {
    "inputs": (
        Row(lambda c: not c.claims.profile, {"z3": _Z3, "coq": _COQ, "arb": _ARB}, _OF_A_RUN, _OTHER_KIND),
        Row(lambda c: c.claims.profile, _BY_AFFINE | {"coq": _COQ}, _OF_A_RUN | _OF_MEMBERS, _OTHER_KIND),
        Row(
            lambda c: c.claims.profile and c.reference, _BY_AFFINE, _OF_MEMBERS, "{} takes a reference only for one run"
        ),
        Row(
            lambda c: (
                c.claims.kernels.runtime and any(result.verdict == "unknown" for result in getattr(c, "inputs", ()))
            ),
            {},
            {},
            "the certificate claims nothing of inputs on which onnxruntime's bits were not reproduced",
        ),
        Row(
            lambda c: c.claims.min_cosine or c.claims.allow_absorbed,
            {"z3": _Z3, "arb": _ARB, "affine": _AFFINE},
            {"smtlib": _OF_A_RUN["smtlib"]},
            "{} does not cover a certificate with a cosine or with absorbed faults",
        ),
        Row(lambda c: c.claims.kernels.tensor_cores, {"arb": _ARB}, {}, "{} has no tensor cores: check with arb"),
        Row(
            lambda c: c.claims.top_k and c.claims.profile,
            {"z3": _Z3, "arb": _ARB, "affine": _AFFINE},
            {"smtlib": _OF_A_RUN["smtlib"]},
            "{} does not cover a profile with a top k",
        ),
        Row(
            lambda c: not c.claims.profile and c.profile != c.claims.float_side.name,
            {},
            {},
            "the certificate stores no settings for its profile",
        ),
    ),
    "tokens": (
        Row(lambda c: True, {"arb": Checker("arb", "arb.generation:check")}, {}, "only arb checks generated text"),
    ),
    "nodes": (
        Row(
            lambda c: True,
            {"z3": Checker("z3", "smt.node_checker:check")},
            {"smtlib": "smt.node_checker:obligations"},
            "only z3 and smtlib take chosen nodes",
        ),
        Row(lambda c: c.claims.profile, {}, {}, "the steps of chosen nodes are those of one run, and not of a profile"),
    ),
    "ranges": (
        Row(lambda c: True, _BY_RANGES, _OF_RANGES | _OF_SCALARS, "only z3 and coq check ranges"),
        Row(lambda c: not c.proofs, _BY_RANGES, _OF_SCALARS, "the certificate has no range proof to export"),
        Row(lambda c: c.claims.profile, _BY_RANGES, _OF_RANGES, "{} describes one way to round, and not a profile"),
        Row(lambda c: c.reference, _BY_RANGES, _OF_RANGES, "{} describes one model, with no reference"),
        Row(lambda c: c.claims.kernels != PINNED, _BY_RANGES, {}, "these kernels have no range proof to export"),
    ),
    "property": (
        Row(
            lambda c: True,
            dict.fromkeys(DEFAULT, Checker("linear", "properties.checker:check")),
            {"smtlib": "properties.exporter:obligations"},
            "{} does not cover a certificate for a property",
        ),
    ),
    "subdivision": (
        Row(
            lambda c: True,
            dict.fromkeys(DEFAULT, Checker("linear", "linear.roundoff:check")),
            {},
            "{} does not cover a round-off bound by subdivision",
        ),
        Row(lambda c: not c.subdivisions, {}, {}, "no checker repeats a bound by subdivision that comes with no tree"),
    ),
}

CHECKERS = tuple(dict.fromkeys(name for rows in TABLE.values() for row in rows for name in row.checkers))
LANGUAGES = tuple(dict.fromkeys(name for rows in TABLE.values() for row in rows for name in row.exporters))


def checkers_for(certificate: Any, part: Part, asked: str | None) -> list[Checker]:
    """The one that is asked for, or those of the default that take the certificate. Raises `NotCovered` if none."""
    rows = [row for row in TABLE[part] if row.applies(certificate)]
    names = [name for name in ((asked,) if asked else DEFAULT) if all(name in row.checkers for row in rows)]
    if not names:
        name = asked or DEFAULT[-1]
        raise NotCovered(next(row.reason for row in rows if name not in row.checkers).format(name))
    return list(dict.fromkeys(rows[0].checkers[name] for name in names))


def exporter_for(certificate: Any, part: Part, language: str) -> Callable[..., Any]:
    if language not in LANGUAGES:
        raise UsageError(f"unknown export format {language!r}: choose from {', '.join(LANGUAGES)}")
    rows = [row for row in TABLE[part] if row.applies(certificate)]
    for row in rows:
        if language not in row.exporters:
            raise NotCovered(row.reason.format(language))
    return imported(rows[0].exporters[language])


def imported(function: str) -> Callable[..., Any]:
    found: Callable[..., Any] = resolve_name(f"nnbounds.proof.{function}")
    return found
