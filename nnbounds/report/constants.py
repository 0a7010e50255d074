"""The constants that a format loses, in words."""

from collections.abc import Iterator, Sequence

from nnbounds.analysis.constants import ConstantLoss
from nnbounds.wording import counted, printable

_SHOWN_CONSTANTS = 12


def constant_lines(losses: Sequence[ConstantLoss]) -> Iterator[str]:
    if not losses:
        yield "# No constant overflows, vanishes or turns subnormal."
        return
    yield f"# {counted(len(losses), 'constant')} with entries that overflow, vanish or turn subnormal:"
    # Every overflow is listed, and every constant that vanishes whole. Most weights have a few tiny entries.
    shown = max(_SHOWN_CONSTANTS, sum(bool(loss.overflow) or loss.vanish == loss.elements for loss in losses))
    for loss in losses[:shown]:
        counts = (("overflow", loss.overflow), ("vanish", loss.vanish), ("turn subnormal", loss.subnormal))
        effects = ", ".join(f"{count:,} {effect}" for effect, count in counts if count)
        sizes = f"{loss.largest:.6g}" if loss.elements == 1 else f"{loss.smallest:.3g} to {loss.largest:.3g}"
        clamped = ", before clamping" if loss.clamped else ""
        where = f"{loss.constant} (size {sizes}), read by {loss.reader}"
        yield printable(f"#   {where}: of {loss.elements:,} in {loss.format}, {effects}{clamped}")
    if len(losses) > shown:
        yield f"#   and {len(losses) - shown:,} more, which --json lists"
