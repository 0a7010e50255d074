"""The linear bounds of one box as SMT-LIB, so that a solver can do again all that the substitution did.

Each element that varies is a variable. A step's ends and lines, which follow from its operands' ends by lemmas.py, are
hypotheses for what comes after the step. Each tightened end is a goal, under only the hypotheses before it.
"""

import math
from collections.abc import Sequence

import numpy as np

from nnbounds.ir.program import Binding, Var
from nnbounds.proof.linear.bounds import Relaxed
from nnbounds.proof.linear.ends import Ends, Numbers
from nnbounds.proof.linear.forms import Event, in_full
from nnbounds.proof.linear.relaxations import Line
from nnbounds.proof.ranges.terms import real


class Script:
    """For the box in this row of a run that kept its events."""

    def __init__(self, relaxed: Relaxed, row: int) -> None:
        self.relaxed, self.row = relaxed, row
        self.terms: dict[Var, np.ndarray] = {}
        self.declared: list[str] = []
        self.stages: list[tuple[list[str], list[str]]] = [([], [])]
        """Hypotheses, and then goals. They end where a fault is no longer ruled out."""
        for event in relaxed.forms.events or ():
            if event.lost[row]:
                break
            self._add(event)

    def text(self, title: str, conclusion: str) -> str:
        """Unsatisfiable if every goal holds, and then the conclusion."""
        opened = [f"(=> (and true {_lines(given)})\n(and {_lines(goals)}" for given, goals in self.stages]
        formula = "\n".join([*opened, conclusion]) + "))" * len(opened)
        declarations = (f"(declare-const {name} Real)" for name in self.declared)
        return "\n".join(
            [f"; {title}", "(set-logic QF_LRA)", *declarations, f"(assert (not {formula}))", "(check-sat)\n"]
        )

    def elements(self, var: Var) -> np.ndarray:
        """A constant is its value, or else a variable between its ends."""
        if var not in self.terms:
            ends = self.relaxed.ends[var]
            if ends.lower is ends.upper:
                self.terms[var] = np.asarray(_REAL(self._own(ends.lower, var.sizes)), object)
            else:
                self._declare(var)
                self.stages[0][0].extend(self._between(var, ends))
        return self.terms[var]

    def _own(self, x: Numbers, shape: Sequence[int]) -> np.ndarray:
        full = in_full(x, shape)
        return np.asarray(full[self.row % len(full)])

    def _declare(self, var: Var) -> None:
        names = [f"t{len(self.terms)}_{at}" for at in range(math.prod(var.sizes))]
        self.declared += names
        self.terms[var] = np.array(names, object).reshape(var.sizes)

    def _between(self, var: Var, ends: Ends, where: np.ndarray | bool = True) -> list[str]:
        columns = np.broadcast_arrays(
            self._own(ends.lower, var.sizes), self.terms[var], self._own(ends.upper, var.sizes), where
        )
        return [f"(<= {real(a)} {x} {real(b)})" for a, x, b, own in zip(*(x.flat for x in columns), strict=True) if own]

    def _add(self, event: Event) -> None:
        var, binding = event.var, self.relaxed.program.definition[event.var]
        if event.tightened is not None:
            self.stages[-1][1].extend(self._between(var, event.ends, self._own(event.tightened, var.sizes)))
            return
        if self.stages[-1][1]:
            self.stages.append(([], []))
        given = self.stages[-1][0]
        if var not in self.terms and event.is_move:
            self.terms[var] = self._moved(binding)
            return
        if var not in self.terms:
            self._declare(var)
        given += self._between(var, event.ends)
        if event.lines:
            lower, upper = (self._line(binding, line) for line in event.lines)
        elif event.middles:
            lower = upper = self._product(binding, *event.middles)
        else:
            return
        for x, least, most, error in zip(
            self.terms[var].flat, lower, upper, self._own(event.error, var.sizes).flat, strict=True
        ):
            given.append(f"(<= (- {least} {real(error)}) {x} (+ {most} {real(error)}))")

    def _moved(self, binding: Binding) -> np.ndarray:
        parts = [self.elements(arg).ravel() for arg in binding.args[: 1 if binding.op == "gather" else None]]
        return np.concatenate(parts)[self.relaxed.bounds.places.get(binding.var, slice(None))].reshape(
            binding.var.sizes
        )

    def _line(self, binding: Binding, line: Line) -> list[str]:
        shape, terms = binding.var.sizes, []
        for arg, slope in zip(binding.args, line.slopes, strict=True):
            spanned = arg.sizes if binding.primitive.row_wise else shape
            own = np.asarray(_TIMES(self._own(slope, spanned), self.elements(arg)), object)
            terms.append(np.broadcast_to(own, spanned).reshape(math.prod(shape), -1))
        offsets = self._own(line.offset, shape).flat
        return [f"(+ 0.0 {real(offset)}{''.join(row)})" for offset, row in zip(offsets, np.hstack(terms), strict=True)]

    def _product(self, binding: Binding, p: np.ndarray, q: np.ndarray) -> list[str]:
        """a @ q + p @ b − p @ q, where a middle of rank 0 is left out."""
        (a, b), shape = binding.args, binding.var.sizes
        left, right = self._own(p, a.sizes)[..., None, :], self._own(q, b.sizes).swapaxes(-1, -2)[..., None, :, :]
        terms = []
        if q.ndim:
            terms.append(_TIMES(right, self.elements(a)[..., None, :]))
        if p.ndim:
            terms.append(_TIMES(left, self.elements(b).swapaxes(-1, -2)[..., None, :, :]))
        if p.ndim and q.ndim:
            terms.append(_TIMES(-left, _REAL(right)))
        rows = np.hstack([np.broadcast_to(x, (*shape, binding.terms)).reshape(math.prod(shape), -1) for x in terms])
        return [f"(+ 0.0 0.0{''.join(row)})" for row in rows]


def _lines(facts: Sequence[str]) -> str:
    return "\n".join(["true", *facts])


_REAL = np.frompyfunc(real, 1, 1)
_TIMES = np.frompyfunc(lambda factor, term: f" (* {real(factor)} {term})" if factor else "", 2, 1)
