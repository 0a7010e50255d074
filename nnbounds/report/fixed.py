"""What `fix` changed, and its list of nodes in the forms that other converters take."""

from __future__ import annotations

import shlex
from collections.abc import Iterator

from rich.console import Group
from rich.text import Text

from nnbounds.analysis.fix.result import FixResult
from nnbounds.analysis.fix.summary import rows, verdict
from nnbounds.certificate.region import RegionCertificate
from nnbounds.report.headline import headline
from nnbounds.report.region import region_summary
from nnbounds.report.summary import summary
from nnbounds.report.text import labelled
from nnbounds.wording import counted

_TRTEXEC_FLAGS = {"float16": "--fp16", "bfloat16": "--bf16"}


def fix_summary(result: FixResult) -> Group:
    first = headline(result.status, *verdict(result))
    certificate = result.certificate
    proof = region_summary(certificate) if isinstance(certificate, RegionCertificate) else summary(certificate)
    return Group(first, Text(), labelled(rows(result)), Text(), proof)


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
