"""What `fix` changed, and its list of nodes in the forms that other converters take."""

import math
import shlex
from collections import Counter
from collections.abc import Iterator, Sequence

from nnbounds.analysis.fix.result import FixResult, KeptNode, Share
from nnbounds.certificate.claims import HARMLESS_RATIO
from nnbounds.certificate.document import Certificate
from nnbounds.engine.output_sizes import LARGE_SHARE
from nnbounds.report.certificate import AMPLE_HEADROOM
from nnbounds.report.sizes import large_error
from nnbounds.report.summary import Row, Summary, under
from nnbounds.wording import counted, printable

_SHOWN = 5
_AIM = 2 / HARMLESS_RATIO
"""With no tolerance, the search keeps the error under this share of the outputs' size if it can."""
_REASONS = {
    "range": "whose values do not fit",
    "headroom": "for headroom",
    "underflow": "whose values are too small",
    "fault": "to prevent a fault",
    "error": "to lower the error",
    "together": "to keep a norm or softmax whole",
    "structure": "left as stored, to compute indices or masks",
    "unsupported": "left as stored, for want of the format at this opset or in onnxruntime",
    "unused": "left as stored, in branches that no input takes",
}
_TRTEXEC_FLAGS = {"float16": "--fp16", "bfloat16": "--bf16"}


def conversion_summary(result: FixResult, certificate: Summary) -> Summary:
    rows = [*_rows(result)]
    if not result:
        return Summary(result.status, "NOT FIXED", f"nothing was written: {result.reason}", rows, certificate)
    assert result.conversion is not None
    share = math.inf if result.conversion.relative_error is None else result.conversion.relative_error
    wrong, tolerance = large_error(result.certificate.diagnosis.sizes or ()), result.certificate.tolerance
    headline = f"wrote {result.output}"
    if share > LARGE_SHARE or (wrong and not tolerance):
        rows = [("Warning", _error_warning(result, share, wrong)), *rows, *certificate.rows]
        return Summary("unknown", "LARGE ERROR", f"{headline}, but its outputs are far off", rows)
    if not result.conversion.nodes.converted:
        headline += f", but no node could take {result.format}"
    elif share > _AIM and not tolerance:
        headline += f", but its error is {share:.2g} times the outputs' size"
    if share > _AIM and not tolerance:
        rows.insert(0, ("Warning", _error_warning(result, share, None)))
    return Summary(result.status, "FIXED", headline, rows, certificate)


def _error_warning(result: FixResult, share: float, wrong: str | None) -> str:
    size = (
        "the error is infinite" if share == math.inf else wrong or f"the error is {share:.2g} times the outputs' size"
    )
    if result.certificate.tolerance:
        return f"{size}, which the tolerance allows: give a tighter one, or none"
    if share <= _AIM:
        return f"{size}. That is small beside the other inputs' outputs: give --rtol if it matters"
    if not isinstance(result.certificate, Certificate):
        return f"on a sample of the region {size}, whatever is kept. An input that is masked entirely does that"
    return f"{size}, and keeping more nodes does not help. If that is at padded positions, add --ignore-padding"


def _rows(result: FixResult) -> Iterator[Row]:
    conversion = result.conversion
    if not result or conversion is None:
        yield "Search", f"{counted(result.trials, 'trial')}; below is the {'last one' if conversion else 'original'}"
        return
    if (room := conversion.headroom) and room.least < room.asked:
        lack = f"values at {room.node} can be only {room.least:.3g} times larger, not {room.asked:g}"
        yield "Warning", f"{lack}, whatever is kept: other inputs may overflow there"
    shares = (
        (conversion.nodes, "nodes that have floats"),
        (conversion.weights, "weights"),
        (conversion.multiply_adds, "multiply-adds"),
        (conversion.weight_multiply_adds, "multiply-adds with weight matrices"),
    )
    converted = (f"{_percent(share)} of {share.total:,} {noun}" for share, noun in shares if share.total)
    yield from under(f"In {result.format}", converted)
    yield from under("Kept", [*_kept(conversion.kept)] or ["no node"])
    changes = (f"{one.old:.6g} is now {one.new:.6g} in {one.tensor}" for one in conversion.constants[:_SHOWN])
    yield from under("Constants", changes)
    if len(conversion.constants) > _SHOWN:
        yield "", f"and {len(conversion.constants) - _SHOWN} more, in the JSON"
    if room and room.asked <= room.least:
        least = f"{room.least:.3g} times, at {room.node}" if room.least < AMPLE_HEADROOM else "ample"
        yield "Margin", f"a headroom of {room.asked:g} was asked for other inputs, and the least is {least}"
    if conversion.relative_error is not None:
        tried = "the inputs" if isinstance(result.certificate, Certificate) else "samples"
        yield (
            "Accuracy",
            f"on {tried}, the error is up to about {conversion.relative_error:.2g} times the outputs' size",
        )
    yield "Search", counted(result.trials, "trial")
    if result.max_error is None and result.certificate.max_error is not None:
        yield "Note", "the error below leaves out the rounding of weights: a tolerance gives one that covers it"
    if result.format == "bfloat16":
        yield "Note", "onnxruntime's CPU provider lacks most bfloat16 kernels, so the file needs another runtime"


def _kept(kept: Sequence[KeptNode]) -> Iterator[str]:
    for reason, words in _REASONS.items():
        if nodes := [entry for entry in kept if entry.reason == reason]:
            kinds = Counter(entry.op_type for entry in nodes).most_common()
            listed = [x.node for x in nodes] if len(nodes) <= _SHOWN else [f"{n} {op_type}" for op_type, n in kinds]
            yield f"{counted(len(nodes), 'node')} {words}: {', '.join(listed)}"


def _percent(share: Share) -> str:
    """Rounded down, so that 100% means all."""
    return f"{share.converted * 1000 // share.total / 10:g}%"


def engine_lines(result: FixResult) -> Iterator[str]:
    """Here and below, lines to copy, which must not be wrapped."""
    if result and result.format in _TRTEXEC_FLAGS:
        yield ""
        yield "TensorRT 11 takes the types from the file. Before 11, add --stronglyTyped:"
        yield f"  trtexec {shlex.quote(printable(f'--onnx={result.output}'))}"


def lists_written(path: str) -> list[str]:
    return ["", printable(f"To convert the original with another tool, the lists of kept nodes are in {path}")]


def node_lists(result: FixResult) -> Iterator[str]:
    names = result.conversion.node_block_list if result and result.conversion else ()
    if not names or result.format not in _TRTEXEC_FLAGS:
        return
    yield ""
    yield "To convert the original with another tool (what that makes is not certified):"
    if result.format == "float16":
        yield ""
        yield "  In Python, with `model = onnxruntime.transformers.onnx_model.OnnxModel(onnx.load(ORIGINAL))`:"
        yield f"    model.convert_float_to_float16(keep_io_types=True, node_block_list={list(names)!r})"
    usable = [name for name in names if _trtexec_reads(name)]
    if usable:
        spec = ",".join(f"{name}:fp32" for name in usable)
        flags = ["--precisionConstraints=obey", f"--layerPrecisions={spec}", f"--layerOutputTypes={spec}"]
        yield ""
        yield "  trtexec, before TensorRT 11:"
        yield f"    {shlex.join([_TRTEXEC_FLAGS[result.format], *flags])}"
    if len(usable) < len(names):
        yield f"  trtexec cannot be given {counted(len(names) - len(usable), 'name')}, for a , ' * or unprintable sign"


def _trtexec_reads(name: str) -> bool:
    """It splits at commas and at the last colon, drops single quotes, and takes * for any text."""
    return name.isprintable() and not set(name) & set(",'*")
