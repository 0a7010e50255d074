"""Which of the importer's warnings apply: most always do, and some only to the inputs that meet a condition."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from nnbounds.backends.pinned import PINNED
from nnbounds.inputs.input_set import Stacked
from nnbounds.ir.evaluate import evaluate
from nnbounds.ir.lower import lower
from nnbounds.ir.program import NodeWarning, Program
from nnbounds.ir.recording import decide
from nnbounds.ir.stack import stack
from nnbounds.ir.unrounded import unrounded
from nnbounds.semantics.formats import Arithmetic

_READS_INTEGERS = (
    "it indexes, divides or may wrap, so it reads a quantised tensor as integers: there the real meaning rounds too"
)


@dataclass(frozen=True, eq=False)
class NodeWarnings:
    certain: tuple[str, ...] = ()
    conditions: tuple[Program, ...] = ()
    """Lowered. Each output is a condition on the inputs, and its name is the warning."""

    @staticmethod
    def of(imported: Program, live: Program, arithmetic: Arithmetic) -> NodeWarnings:
        """`live` is the part of the program that will run. The condition of a node outside it is never computed.

        One that no input affects is computed as stored, like structure.
        """
        running = {binding.source for binding in live.bindings}
        certain = [str(warning) for warning in imported.warnings if warning.where is None]
        certain += [str(NodeWarning(source, _READS_INTEGERS)) for source in unrounded(live).rounding_readers]
        wheres = {str(w): w.where for w in imported.warnings if w.where is not None and w.source in running}
        if fixed := {text: var for text, var in wheres.items() if var not in imported.varying}:
            certain += decide(true_somewhere, lower(imported.returning(fixed), Arithmetic()))
        varying = {text: var for text, var in wheres.items() if text not in fixed}
        return NodeWarnings(tuple(certain), (lower(imported.returning(varying), arithmetic),) if varying else ())

    def joined(self, other: NodeWarnings) -> NodeWarnings:
        return NodeWarnings(self.certain + other.certain, self.conditions + other.conditions)

    def possible(self) -> list[str]:
        """For a region, whose inputs cannot all be tried."""
        return [*self.certain, *(text for program in self.conditions for text in program.outputs)]

    def met_by(self, inputs: Stacked) -> list[str]:
        """Those that apply to the pinned run of any of these inputs."""
        return [*self.certain, *(text for program in self.conditions for text in _met(program, inputs))]


def true_somewhere(program: Program) -> list[str]:
    """The outputs that hold a true boolean, of a lowered program with no inputs."""
    return [name for name, met in evaluate(program, PINNED, {}).items() if met.any()]


def _met(conditions: Program, inputs: Stacked) -> Collection[str]:
    with np.errstate(over="ignore", under="ignore"):  # a reference may take wider floats than the model
        feeds = {name: inputs.arrays[name].astype(var.dtype, copy=False) for name, var in conditions.inputs.items()}
    values = evaluate(stack(conditions, inputs.count), PINNED, feeds)
    return [text for text, met in values.items() if met.any()]
