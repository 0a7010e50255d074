"""What `fix` changed, and its list of nodes in the forms that other converters take."""

from __future__ import annotations

import shlex
from collections import Counter
from collections.abc import Iterator

from rich.console import Group
from rich.text import Text

from nnbounds.analysis.fix.result import Conversion, FixResult, Share
from nnbounds.report.summary import summary
from nnbounds.report.text import counted, labelled, printable

_SHOWN = 5
_REASONS = {
    "range": "whose values do not fit",
    "fault": "to prevent a fault",
    "error": "to meet the tolerance",
    "structure": "left as stored, to compute indices or masks",
    "unsupported": "left as stored, for want of the format at this opset",
    "unused": "left as stored, with no part in these outputs",
}
_TRTEXEC_FLAGS = {"float16": "--fp16", "bfloat16": "--bf16"}


def fix_summary(result: FixResult) -> Group:
    if not result or result.conversion is None:
        headline = Text.assemble(("NOT FIXED", "bold red"), "  ", printable(result.reason or ""))
        return Group(headline, Text("Nothing was written.\n"), summary(result.certificate))
    rows = labelled(_rows(result, result.conversion))
    headline = Text.assemble(("FIXED", "bold green"), "  ", printable(f"wrote {result.output}"))
    return Group(headline, Text(), rows, Text(), summary(result.certificate))


def node_lists(result: FixResult) -> Iterator[str]:
    """Lines to copy, which must not be wrapped."""
    if not result or result.conversion is None or result.format not in _TRTEXEC_FLAGS:
        return
    names = result.conversion.node_block_list
    if not names:
        return
    yield ""
    yield "To convert the original with another tool (what that makes is not certified):"
    if result.format == "float16":
        yield ""
        yield "  onnxruntime.transformers.float16.convert_float_to_float16:"
        yield f"    keep_io_types=True, node_block_list={list(names)!r}"
    usable = [name for name in names if _trtexec_reads(name)]
    if usable:
        spec = ",".join(f"{name}:fp32" for name in usable)
        flags = ["--precisionConstraints=obey", f"--layerPrecisions={spec}", f"--layerOutputTypes={spec}"]
        yield ""
        yield "  trtexec:"
        yield f"    {shlex.join([_TRTEXEC_FLAGS[result.format], *flags])}"
    if len(usable) < len(names):
        yield f"  trtexec cannot be given {counted(len(names) - len(usable), 'name')}, for a , ' * or unprintable sign"


def _trtexec_reads(name: str) -> bool:
    """It splits at commas and at the last colon, drops single quotes, and takes * for any text."""
    return name.isprintable() and not set(name) & set(",'*")


def _rows(result: FixResult, conversion: Conversion) -> Iterator[tuple[str, str]]:
    shares = (
        (conversion.nodes, "nodes that have floats"),
        (conversion.weights, "weights"),
        (conversion.multiply_adds, "multiply-adds"),
        (conversion.weight_multiply_adds, "multiply-adds with weight matrices"),
    )
    for place, (share, noun) in enumerate(entry for entry in shares if entry[0].total):
        yield "" if place else f"In {result.format}", f"{_percent(share)} of {share.total:,} {noun}"
    label = "Kept"
    for reason, words in _REASONS.items():
        if nodes := [entry for entry in conversion.kept if entry.reason == reason]:
            kinds = Counter(entry.op_type for entry in nodes).most_common()
            listed = [x.node for x in nodes] if len(nodes) <= _SHOWN else [f"{n} {op_type}" for op_type, n in kinds]
            yield label, f"{counted(len(nodes), 'node')} {words}: {', '.join(listed)}"
            label = ""
    if label:
        yield label, "no node"
    for place, constant in enumerate(conversion.constants[:_SHOWN]):
        yield "" if place else "Constants", f"{constant.old:.6g} is now {constant.new:.6g} in {constant.tensor}"
    if len(conversion.constants) > _SHOWN:
        yield "", f"and {len(conversion.constants) - _SHOWN} more, in the JSON"
    yield "Search", counted(result.trials, "trial")


def _percent(share: Share) -> str:
    """Rounded down, so that 100% means all."""
    return f"{share.converted * 1000 // share.total / 10:g}%"
