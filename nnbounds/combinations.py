"""The one table of what does not go together, and why. docs/combinations.md shows it, and a test runs that page.

A thing that is asked for is a command, a flag, or one of the situations named here. Any pair that is not listed works.
Which checker takes which certificate is in proof/table.py.
"""

from dataclasses import dataclass

from nnbounds.errors import UsageError

INPUTS = "a set of inputs"
REGION = "a region in place of inputs"
LARGE_REGION = "a region that is too large to run input by input"
INNER_RANGE = "a range on an inner tensor"
PROFILE = "a profile"
EXACT = "--profile real"
ONNXRUNTIME = "--kernels onnxruntime"
WITH_ONNXRUNTIME = "--with onnxruntime"
QUANTISED_MODEL = "a quantised model"

_TOLERANCE = ("--atol", "--rtol")
_RANKS = ("--top-k", "--require")
_GATES = (*_RANKS, "--min-cosine")
_FORMATS = ("--format", "--accumulate", "--keep-float32", "--constants")
_REGION_FLAGS = ("--range", "--dim", "--vnnlib")
_OF_THE_REALS = (*_TOLERANCE, *_GATES, "--labels", "--reference", "--explain", "--allow-absorbed", "--ignore-padding")
_OF_CERTIFY = (*_OF_THE_REALS, "--faults-only", "--fail-fast", "--report")
_AS_STORED = "onnxruntime runs a model in its stored formats. Convert it first, as fix does"


@dataclass(frozen=True)
class Refusal:
    """None of `these` goes with `beside`."""

    these: tuple[str, ...]
    beside: str
    reason: str
    """Why, and what to use in its place."""


def _without(flags: tuple[str, ...], *taken: str) -> tuple[str, ...]:
    return tuple(flag for flag in flags if flag not in taken)


REFUSALS = (
    Refusal((*_REGION_FLAGS, "--budget"), INPUTS, "it describes a region. Give inputs or a region, not both"),
    Refusal(_OF_THE_REALS, "--faults-only", "it needs the exact values, which --faults-only skips. Leave one out"),
    # Whose arithmetic
    Refusal(("--kernels",), PROFILE, "kernels are one runtime, and a profile is a family of them. Give one of the two"),
    Refusal(
        ("--allow-absorbed",),
        PROFILE,
        "one runtime may absorb an infinity that another turns into a NaN. Name one with --kernels",
    ),
    Refusal(_FORMATS, ONNXRUNTIME, _AS_STORED),
    Refusal(("--format", "--keep-float32"), WITH_ONNXRUNTIME, _AS_STORED),
    Refusal((INNER_RANGE,), ONNXRUNTIME, "onnxruntime runs the whole model. Give ranges to the model's inputs"),
    Refusal((*_FORMATS, "--kernels"), EXACT, "exact arithmetic has no formats or kernels. Leave one out"),
    # Regions
    Refusal(
        ("--labels",), REGION, "labels belong to given inputs. To prove one class for a region, use verify --label"
    ),
    Refusal(("--tokenizer",), REGION, "a region is given in token numbers. Use --range input_ids=LO:HI"),
    Refusal(
        ("--explain", "--allow-absorbed", "--ignore-padding", "--headroom", "--resume"),
        REGION,
        "it works on given inputs. Give some, such as the region's witness",
    ),
    Refusal(
        _GATES,
        LARGE_REGION,
        "bounds over ranges are on each element alone. Use --atol, or verify --margin to prove that a class leads",
    ),
    Refusal(
        ("--reference",),
        LARGE_REGION,
        "bounds over ranges follow one model. Certify the original with --format, or give inputs",
    ),
    Refusal(
        (ONNXRUNTIME,),
        LARGE_REGION,
        "onnxruntime's bits are compared on each input. Use --profile portable on the graph that it runs",
    ),
    Refusal(("--kernels",), LARGE_REGION, "bounds over ranges do not follow single tensor cores. Use --profile gpu"),
    # The other commands
    Refusal(
        ("--faults-only", "--allow-absorbed", "--fail-fast", "--labels", "--explain", *_REGION_FLAGS),
        "compare",
        "compare judges the outputs that it is given, and explains them unasked. For the rest use certify",
    ),
    Refusal(
        (*_OF_CERTIFY, "--tokenizer", "--vnnlib"),
        "verify",
        "verify judges one property of one model, from a VNN-LIB file or from --label and --margin. "
        "For the rest use certify",
    ),
    Refusal(
        (*_without(_OF_CERTIFY, "--reference"), "--profile", *_REGION_FLAGS),
        "generate",
        "generate follows one run from each prompt, and judges its tokens. Certify the finished texts for the rest",
    ),
    Refusal(
        (*_without(_OF_CERTIFY, *_TOLERANCE, "--allow-absorbed", "--ignore-padding"), "--profile"),
        "fix",
        "fix searches by the faults and the error of one run. Certify its result with that option",
    ),
    Refusal(
        (ONNXRUNTIME,),
        "fix",
        "onnxruntime's CPU kernels compute float16 in float32, which hides faults. "
        "Fix without them, and certify the result with them",
    ),
    Refusal((QUANTISED_MODEL,), "fix", "fix converts a float model. Fix the original"),
)


def flags(**keywords: object) -> list[str]:
    """The flags of the keywords that were given."""
    return [
        f"--{name.replace('_', '-')}" for name, value in keywords.items() if value is not None and value is not False
    ]


def require_combinable(*asked: str) -> None:
    for refusal in REFUSALS:
        if refusal.beside in asked and (given := [one for one in refusal.these if one in asked]):
            raise UsageError(f"{given[0]} does not go with {refusal.beside}: {refusal.reason}")
