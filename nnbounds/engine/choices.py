"""Judging decoded tokens against the real logits. Axis 0 counts positions."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from nnbounds.arith import reals
from nnbounds.arith.directed import rounded_up
from nnbounds.arith.kinds import FINITE, UNDEFINED, UNKNOWN
from nnbounds.arith.reals import Reals
from nnbounds.certificate.generation import MARGIN_SLACK
from nnbounds.engine.decisions import agreement, lead
from nnbounds.engine.decoding import Decoded, require_logits
from nnbounds.engine.options import Effort
from nnbounds.engine.prepared import Workspace
from nnbounds.engine.refine import Judged, RealRun, refine
from nnbounds.engine.roundoff import Roundoff
from nnbounds.engine.tensors import bits_for_bounds
from nnbounds.errors import ModelError
from nnbounds.inputs.decoders import Decoder, Feeds
from nnbounds.inputs.input_set import Stacked
from nnbounds.semantics.formats import Arithmetic

_MARGIN_DIGITS = 4


@dataclass(frozen=True)
class Choice:
    """What is proved of one token."""

    agrees: bool | None
    """Whether it is the first of the largest real logits. None if undecided, or if the reals have no argmax."""
    real_token: int | None
    lead: tuple[float, float]
    """Both ends of its real logit less the largest of the others."""
    max_error: float | None
    undefined: bool

    @property
    def margin(self) -> float | None:
        """−lead, if the ends are near enough. Four digits add 1/2000, which leaves most of `MARGIN_SLACK` to spare."""
        least, most = -self.lead[1], -self.lead[0]
        if least == most == 0:
            return 0.0
        is_known = 2.0**-1000 < least <= most < np.inf and most - least <= least * MARGIN_SLACK / 16
        return float(f"{most:.{_MARGIN_DIGITS}g}") if is_known else None

    @property
    def least_lead(self) -> float:
        """At most the lead of a token that agrees. The slack lets a coarser evaluation confirm it."""
        least = min(self.lead[0], 1e300) * (1 - MARGIN_SLACK / 2)
        return -(rounded_up(-least, _MARGIN_DIGITS) or 0) if least > 2.0**-1000 else 0.0


@dataclass(frozen=True, eq=False)
class Rows:
    """The logits that some tokens were chosen from, in floats and in the reals."""

    errors: Roundoff
    tokens: np.ndarray
    """[position, 1]"""

    @cached_property
    def choices(self) -> list[Choice]:
        real = self.errors.real
        found, (lower, upper) = agreement(real, self.tokens), lead(real, self.tokens)
        undefined, unknown = ((real.kinds == kind).any(-1) for kind in (UNDEFINED, UNKNOWN))
        choices = []
        for at, bound in enumerate(self.errors.stored_bounds()[0]):
            agrees = True if found.certain[at, 0] else None if found.possible[at, 0] else False
            agrees, token = None if undefined[at] or unknown[at] else agrees, None
            if agrees is False:
                index, undecided = reals.argmax(_taken(real, slice(at, at + 1)))
                token = None if undecided.any() else int(index[0, 0])
            choices.append(
                Choice(agrees, token, (float(lower[at, 0]), float(upper[at, 0])), bound, bool(undefined[at]))
            )
        return choices

    @property
    def is_open(self) -> bool:
        """Whether more precision might tell more of the first token that is not proved."""
        first = next((choice for choice in self.choices if not choice.agrees), None)
        return bool(first and not first.undefined and None in (first.agrees, first.real_token, first.margin))

    def largest_change(self, at: int, other: "Rows") -> float:
        """A lower bound on how far the real logits at a position are from the last ones of `other`."""
        own, theirs = _taken(self.errors.real, slice(at, at + 1)), _taken(other.errors.real, slice(-1, None))
        difference = reals.binary("sub", own, theirs, own.balls.limbs + 1)
        lower, upper = difference.balls.bounds().outward()
        apart = np.where(own.kinds == theirs.kinds, 0, np.inf)
        return float(np.where(difference.kinds == FINITE, np.maximum(lower, -upper), apart).max(initial=0))


def _taken(x: Reals, rows: slice) -> Reals:
    """Some rows of a tensor that is seen as [rows, its last axis]."""
    rank, width = len(x.shape), x.shape[-1]
    return reals.moved(lambda a: a.reshape(*a.shape[: a.ndim - rank], -1, width)[..., rows, :], x)


@dataclass(frozen=True, eq=False)
class RealSide:
    """The exact meaning of a model, on one prompt and what was decoded from it."""

    workspace: Workspace
    decoder: Decoder
    prompt: Feeds
    decoded: Decoded
    effort: Effort

    def rows(self, positions: Sequence[int]) -> Rows | None:
        """For consecutive positions, from a pass over all the text before the last. None if that gives only one."""
        decoder, decoded, span = self.decoder, self.decoded, slice(positions[0], positions[-1] + 1)
        step = decoder.whole(self.prompt, decoded.tokens[: positions[-1]])
        inputs = Stacked.of([step.feeds])
        prepared = self.workspace.prepare(inputs.shapes, Arithmetic(), [decoder.logits])
        require_logits(decoder, prepared.program, step)
        shape = prepared.program.outputs[decoder.logits].sizes
        if shape[-1] != decoded.logits.shape[1]:
            raise ModelError(f"the model has {decoded.logits.shape[1]:,} logits, but its reference has {shape[-1]:,}")
        wanted = step.rows(shape, len(positions))
        if wanted is None:
            return None

        def judge(run: RealRun, which: np.ndarray) -> Judged[Rows]:
            errors = Roundoff(decoded.logits[span], _taken(run.outputs[decoder.logits], wanted), decoded.dtype)
            rows = Rows(errors, np.array(decoded.tokens[span])[:, None])
            return Judged([rows], errors.missing_bits.max(keepdims=True), rows.is_open)

        return refine(prepared, inputs, self.effort, bits_for_bounds(prepared.program), judge)[0]
