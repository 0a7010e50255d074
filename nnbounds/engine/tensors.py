"""Values, enclosures and error bounds of whole tensors, for one set of feeds."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from nnbounds.arith.enclosure import Enclosure
from nnbounds.arith.intervals import Interval
from nnbounds.arith.reals import Reals
from nnbounds.engine.options import Effort
from nnbounds.engine.pinned_run import handed_over, run_pinned
from nnbounds.engine.prepared import Prepared
from nnbounds.engine.refine import Judged, RealRun, missing_bits, refine
from nnbounds.engine.roundoff import Roundoff, missing_relative_bits
from nnbounds.inputs.input_set import Stacked
from nnbounds.ir.program import Program
from nnbounds.semantics.formats import FLOAT64, FORMATS

RELATIVE_WIDTH_BITS = 40
_GUARD_BITS = 16

_Counted = Callable[[str, tuple[int, ...], np.ndarray], np.ndarray | bool]
"""As `Shard.counted`."""


def bits_for_bounds(program: Program) -> int:
    """What tight bounds need of the outputs' enclosures, with some to spare."""
    precisions = [FORMATS[var.dtype].precision for var in program.outputs.values() if var.dtype in FORMATS]
    return max(precisions, default=24) + 16 + _GUARD_BITS


def real_ends(
    prepared: Prepared, inputs: Stacked, effort: Effort, width_bits: int, counted: _Counted = lambda *_: True
) -> list[dict[str, Interval]]:
    """For each input, float64 ends for the real outputs, within about 2^-width_bits of the largest magnitude."""

    def judge(run: RealRun, which: np.ndarray) -> Judged[dict[str, Interval]]:
        found, missing = {}, np.full(len(which), -np.inf)
        for name, real in run.outputs.items():
            own = missing_relative_bits(real, FLOAT64, width_bits, counted(name, real.shape[1:], which))
            found[name], missing = Enclosure(real, tight=False), np.maximum(missing, own)
        each = [{name: Interval(x.lower[at], x.upper[at]) for name, x in found.items()} for at in range(len(which))]
        return Judged(each, missing)

    return refine(prepared, inputs, effort, RELATIVE_WIDTH_BITS + _GUARD_BITS, judge)


@dataclass(frozen=True, eq=False)
class Query:
    prepared: Prepared
    feeds: Stacked
    effort: Effort

    def values(self) -> dict[str, np.ndarray]:
        outputs = run_pinned(self.prepared, self.feeds, self.effort)
        return {name: x[0, ...] for name, x in handed_over(self.prepared.program, outputs).items()}

    def enclosures(self, width: float | None) -> dict[str, Enclosure]:
        """One bit is kept in hand, for rounding the ends outward."""

        def judge(run: RealRun, which: np.ndarray) -> Judged[dict[str, Enclosure]]:
            answer, missing = {}, np.array([-np.inf])
            for name, real in run.outputs.items():
                format = FORMATS.get(self.prepared.program.outputs[name].dtype, FLOAT64)
                if width is None:
                    own = missing_relative_bits(real, format, RELATIVE_WIDTH_BITS + 1)
                else:
                    own = missing_bits(real, np.array([math.log2(width) - 1]))
                rationals = run.rationals[name][0, ...] if name in run.rationals else None
                answer[name] = Enclosure(Reals(real.balls[0], real.kinds[0, ...]), bool(own[0] <= 0), rationals)
                missing = np.maximum(missing, own)
            return Judged([answer], missing)

        bits = RELATIVE_WIDTH_BITS if width is None else max(-math.floor(math.log2(width)), 16)
        return refine(self.prepared, self.feeds, self.effort, bits + _GUARD_BITS, judge)[0]

    def roundoffs(self, counted: Mapping[str, np.ndarray | bool]) -> dict[str, Roundoff]:
        """From enclosures that make each bound tight. Every element counts of a tensor that `counted` lacks."""
        program = self.prepared.program
        floats = run_pinned(self.prepared, self.feeds, self.effort)

        def judge(run: RealRun, which: np.ndarray) -> Judged[dict[str, Roundoff]]:
            errors = {
                name: Roundoff(floats[name], run.outputs[name], var.dtype, counted.get(name, True))
                for name, var in program.outputs.items()
            }
            missing = max((error.missing_bits[0] for error in errors.values()), default=-np.inf)
            return Judged([errors], np.array([missing]))

        return refine(self.prepared, self.feeds, self.effort, bits_for_bounds(program), judge)[0]

    def error_bounds(self) -> dict[str, np.ndarray]:
        return {name: error.interval[1][0, ...] for name, error in self.roundoffs({}).items()}
