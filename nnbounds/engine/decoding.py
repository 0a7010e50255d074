"""Greedy decoding in floats."""

import math
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from nnbounds.certificate.claims import Claims
from nnbounds.engine.decisions import NO_CLASS, float_argmax
from nnbounds.engine.faults import Fault
from nnbounds.engine.options import Effort
from nnbounds.engine.pinned_run import handed_over, run_watched
from nnbounds.engine.prepared import Workspace
from nnbounds.engine.runtimes.deployed import require_reproduced
from nnbounds.engine.task import Progress
from nnbounds.errors import ModelError
from nnbounds.inputs.decoders import Decoder, Feeds, Step
from nnbounds.inputs.feeds import quoted
from nnbounds.inputs.input_set import Stacked
from nnbounds.ir.program import Program
from nnbounds.semantics.formats import is_float


@dataclass(frozen=True, eq=False)
class Decoded:
    tokens: list[int]
    logits: np.ndarray
    """[position, vocabulary]: what each token was chosen from."""
    dtype: np.dtype
    """The format of the logits, which their array may be wider than."""
    fault: tuple[int, Fault] | None
    """The first, and the position of the token that its step was for."""
    warnings: list[str]


@dataclass(frozen=True, eq=False)
class Decoding:
    """A fault does not end a text, since a runtime would go on too. Logits that hold a NaN have no argmax, and do."""

    workspace: Workspace
    decoder: Decoder
    claims: Claims
    most: int
    stops: Collection[int]
    effort: Effort

    def __call__(self, prompt: Feeds, progress: Progress, done: int, total: int) -> Decoded:
        """Each token adds one to `done`."""
        decoder, claims = self.decoder, self.claims
        step, fault = decoder.whole(prompt, []), None
        tokens: list[int] = []
        rows: list[np.ndarray] = []
        warnings: dict[str, None] = {}
        while True:
            inputs = Stacked.of([step.feeds])
            prepared = self.workspace.prepare(inputs.shapes, claims.arithmetic, kernels=claims.kernels)
            logits = prepared.program.outputs[decoder.logits]
            if not tokens:
                require_logits(decoder, prepared.program, step)
            run = run_watched(prepared, inputs, self.effort)
            require_reproduced(self.workspace, claims.kernels, inputs, self.effort, run.outputs)
            warnings |= dict.fromkeys(run.warnings)
            if fault is None and run.faults[0]:
                fault = len(tokens), run.faults[0]
            row = run.outputs[decoder.logits].reshape(-1, logits.sizes[-1])[step.rows(logits.sizes)]
            token = int(float_argmax(row)[0, 0])
            if token != NO_CLASS:
                tokens.append(token)
                rows.append(row.copy())
                progress(done + len(tokens), total)
            if token == NO_CLASS or token in self.stops or len(tokens) == self.most:
                return Decoded(tokens, np.concatenate([row[:0], *rows]), logits.dtype, fault, list(warnings))
            outputs = {name: x[0, ...] for name, x in handed_over(prepared.program, run.outputs).items()}
            step = decoder.following(prompt, tokens, step, outputs)


def require_logits(decoder: Decoder, program: Program, step: Step) -> None:
    """They have a row for each token fed or for the last, and about an entry for each row of the tokens' embedding."""
    logits, fed = program.outputs[decoder.logits], step.feeds[decoder.tokens].shape[1]
    following = program.descendants([program.inputs[decoder.tokens]] if decoder.tokens in program.inputs else [])
    lookups = (step for step in program.bindings if step.op == "gather" and step.args[1] in following)
    table = next((one.args[0].sizes[one.params["axis"]] for one in lookups if one.args[0] not in program.varying), None)
    forms = [(1, fed), *([(1, 1), (1,)] if step.last == fed - 1 else [])]
    is_wide = "logit" in decoder.logits if table is None else 0.9 * table <= math.prod(logits.sizes[-1:]) <= table * 1.1
    if not (is_float(logits.dtype) and logits.sizes[:-1] in forms and is_wide):
        known = "" if table is None else f" for its {table:,} tokens"
        raise ModelError(
            f"the model gives no logits{known}: of its outputs {quoted(decoder.graph.outputs[:3])}, "
            f"{decoder.logits!r} is {logits}. Export it with its language-model head"
        )
