"""An input's claims, as formulas over the witnesses of its outputs."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from fractions import Fraction
from itertools import product

import numpy as np

from nnbounds.certificate.claims import MASKED_BELOW
from nnbounds.ir.program import Var
from nnbounds.proof.common.deadline import Deadline
from nnbounds.proof.common.subject import Case
from nnbounds.proof.smt import gates
from nnbounds.proof.smt.faults import first_faults, integer_overflow
from nnbounds.proof.smt.layout import rows
from nnbounds.proof.smt.reals import enclosures, real_argmax
from nnbounds.proof.smt.statement import Statement, needed
from nnbounds.proof.smt.tape import Tape
from nnbounds.proof.smt.terms import (
    FINITE,
    Enclosure,
    all_of,
    any_of,
    first_maximum,
    largest,
    literals,
    objects,
    rational,
    real,
    total,
)
from nnbounds.semantics.formats import FLOAT64, FORMATS


@dataclass(frozen=True)
class Claim:
    """If the enclosures are too wide, neither statement holds."""

    holds: Statement
    fails: Statement
    denial: str
    """What `fails` shows, in words."""


def _claim(t: Tape, key: str, holds: str, fails: str, denial: str) -> Claim:
    def stated(title: str, goal: str) -> Statement:
        return Statement(title, key, (goal,), tuple(needed(t.definitions(), [goal])))

    return Claim(stated(f"the claim {key}", holds), stated(f"the claim {key} is false", fails), denial)


def _either_way(t: Tape, key: str, claimed: bool, yes: str, no: str) -> Claim:
    return _claim(t, key, yes if claimed else no, no if claimed else yes, f"{key} is {str(not claimed).lower()}")


def float_claims(case: Case, floats: Mapping[Var, np.ndarray], deadline: Deadline) -> Iterator[Claim]:
    """Those that the float run alone decides."""
    t, result = Tape(deadline), case.result
    faults = first_faults(t, case.programs.float, floats)
    verdict = any_of(formula for kind, _, formula in faults if kind == result.verdict)
    node = any_of(formula for _, name, formula in faults if name == result.first_fault)
    no_fault = f"(not {any_of(formula for _, _, formula in faults)})"
    holds = no_fault if result.verdict == "finite" else verdict
    yield _claim(t, "verdict", holds, f"(not {holds})", f"the verdict of the float run is not {result.verdict}")
    holds = no_fault if result.first_fault is None else node
    yield _claim(t, "first_fault", holds, f"(not {holds})", f"the first fault is not {result.first_fault!r}")
    finite = _outputs_finite(case, floats)
    yield _either_way(t, "outputs_finite", result.outputs_finite, finite, f"(not {finite})")


def _outputs_finite(case: Case, floats: Mapping[Var, np.ndarray]) -> str:
    return all_of(
        f"(finite.{FORMATS[var.dtype].name} {y})"
        for var in case.programs.float.outputs.values()
        if var.dtype in FORMATS
        for y in literals(floats[var], var.dtype).flat
    )


class Outputs:
    """An input's outputs in both meanings. A float is written as its kind and its scaled value."""

    def __init__(self, t: Tape, case: Case, floats: Mapping[Var, np.ndarray], reals: Mapping[Var, np.ndarray]) -> None:
        self._tape, self._case, self._run = t, case, floats
        self._floats: dict[str, np.ndarray] = {}
        self._reals: dict[str, np.ndarray] = {}
        for name, var in case.programs.float.outputs.items():
            if var.dtype in FORMATS:
                format = FORMATS[var.dtype].name
                terms = literals(floats[var], var.dtype).flat
                pairs = [(f"(kind.{format} {y})", f"(value.{format} {t.scale_term} {y})") for y in terms]
            else:
                pairs = [("FINITE", real(int(n) * t.scale)) for n in floats[var].flat]
            self._floats[name] = objects(((t.named("Real", k), t.named("Real", y)) for k, y in pairs), var.sizes)
            exact = case.programs.real.outputs[name]
            self._reals[name] = enclosures(t, exact.dtype, reals[exact])
        self._first = next(iter(case.programs.float.outputs))
        self._choices = floats[case.programs.float.outputs[self._first]]

    def claims(self) -> Iterator[Claim]:
        t, result, tolerance = self._tape, self._case.result, self._case.claims.tolerance
        for name, bound in result.output_errors.items():
            if bound is not None:
                within, beyond, undefined = self._against([name], bound, 0.0)
                denial = f"the error of {name!r} is not at most {bound!r}"
                yield _claim(t, "output_errors", within, any_of([beyond, undefined]), denial)
        if result.within_tolerance is not None and tolerance is None:
            yield _claim(t, "within_tolerance", "false", "true", "there is no tolerance")
        elif result.within_tolerance is not None and tolerance is not None:
            within, beyond, undefined = self._against(list(self._floats), tolerance.atol, tolerance.rtol)
            not_within = any_of([beyond, undefined]) if result.within_tolerance else beyond
            yield _either_way(t, "within_tolerance", result.within_tolerance, within, not_within)
        if result.argmax_stable is not None:
            yield self._stability(result.argmax_stable)
        if result.top_k_stable is not None and self._case.claims.top_k:
            yield self._top(self._case.claims.top_k, result.top_k_stable)
        if result.cosine_met is not None and (least := self._case.claims.min_cosine):
            yield self._cosine("cosine_met", least, result.cosine_met)
        if result.cosine is not None:
            yield self._cosine("cosine", result.cosine, True)
        if result.absorbed is not None:
            yield self._absorption(result.absorbed)
        for name, bound in self._case.tight_errors.items():
            yield _claim(t, "tight", *self._tightness(name, bound), f"the bound on {name!r} is not tight")

    def _groups(self, name: str, by_row: bool) -> list[gates.Elements]:
        """The counted elements of an output, row by row or all together."""
        arrays = (self._floats[name], self._reals[name], self._case.counted(name))
        if not arrays[0].size:
            return []
        length = arrays[0].shape[-1] if by_row and arrays[0].ndim else arrays[0].size
        each = zip(*(x.reshape(-1, length) for x in arrays), strict=True)
        return [[(y, x) for y, x, counted in zip(*row, strict=True) if counted] for row in each]

    def _cosine(self, key: str, least: float, claimed: bool) -> Claim:
        t, outputs = self._tape, self._case.programs.float.outputs
        names = [name for name, var in outputs.items() if var.rank and var.dtype in FORMATS]
        if not names:
            return _claim(t, key, "false", "true", "no output has rows of floats")
        tests = [gates.cosine(t, row, least) for name in names for row in self._groups(name, by_row=True)]
        met, missed = all_of(yes for yes, _ in tests), any_of(no for _, no in tests)
        if claimed:
            return _claim(t, key, met, missed, f"a row has no cosine of {least!r} or more")
        return _claim(t, key, missed, met, f"every row's cosine is at least {least!r}")

    def _absorption(self, claimed: bool) -> Claim:
        t, program, tolerance = self._tape, self._case.programs.float, self._case.claims.tolerance
        clean = f"(and {_outputs_finite(self._case, self._run)} (not {integer_overflow(program, self._run)}))"
        tests = [(clean, f"(not {clean})")]
        for name, var in program.outputs.items():
            groups = self._groups(name, by_row=not tolerance)
            tests += (gates.small_errors(t, group, exactly=var.dtype not in FORMATS) for group in groups)
        if tolerance:
            tests.append(self._against(list(self._floats), tolerance.atol, tolerance.rtol)[:2])
        return _either_way(t, "absorbed", claimed, all_of(yes for yes, _ in tests), any_of(no for _, no in tests))

    def _counted(self, name: str) -> list[tuple[str, Enclosure]]:
        elements = zip(self._floats[name].flat, self._reals[name].flat, self._case.counted(name).flat, strict=True)
        return [(" ".join(y), x) for y, x, counted in elements if counted]

    def _tightness(self, name: str, bound: float | None) -> tuple[str, str]:
        """That bound ≤ 1.01 × the error + 2^-12 × u × M, give or take float64's two smallest steps, and that it is not.

        No bound is tight only where there is none to give: the error is undefined, infinite or beyond float64.
        """
        within, beyond, undefined = self._against([name], 2.0**1023, 0.0)
        if bound is None:
            return any_of([beyond, undefined]), within
        scale, elements = self._tape.scale_term, self._counted(name)
        format = FORMATS.get(self._case.programs.float.outputs[name].dtype, FLOAT64)
        least, most = self._magnitudes([x for _, x in elements])
        excess = f"(* {scale} {rational(Fraction(bound) - 2 * Fraction(FLOAT64.smallest_subnormal))})"

        def allowance(distance: str, magnitude: str) -> str:
            error = largest([f"({distance} {y} {x})" for y, x in elements])
            floored = f"(larger {magnitude} (* {scale} {rational(format.smallest_normal)}))"
            return f"(+ (* 1.01 {error}) (* {rational(2.0**-12 * format.unit_roundoff)} {floored}))"

        loose = f"(and {within} (> {excess} {allowance('farthest', most)}))"
        return f"(<= {excess} {allowance('nearest', least)})", loose

    def _magnitudes(self, reals: list[Enclosure]) -> tuple[str, str]:
        """Bounds on the largest finite size. Masks are left out, unless there is nothing else."""
        t, finite = self._tape, [x for x in reals if x.kind == FINITE]
        mask = t.named("Real", f"(* {t.scale_term} {rational(MASKED_BELOW)})")

        def bound(distance: str, ends: list[int], other_ends: list[int]) -> str:
            only_masks = t.named("Bool", all_of(f"(< {real(end)} {mask})" for end in other_ends))
            counts = (f"(or {only_masks} (>= {real(end)} {mask}))" for end in ends)
            sizes = (f"({distance} FINITE 0.0 {x})" for x in finite)
            return largest([f"(ite {test} {size} 0.0)" for test, size in zip(counts, sizes, strict=True)])

        lows, highs = [x.lo for x in finite], [x.hi for x in finite]
        return bound("nearest", lows, highs), bound("farthest", highs, lows)

    def _against(self, names: list[str], atol: float, rtol: float) -> tuple[str, str, str]:
        """That every error is within the tolerance, that one is beyond it, and that a real value is undefined."""
        t = self._tape
        absolute = t.named("Real", f"(* {t.scale_term} {rational(Fraction(atol))})")
        allowed = f"{absolute} {t.named('Real', rational(rtol))}"
        elements = [element for name in names for element in self._counted(name)]
        return (
            all_of(f"(surely-within {allowed} {y} {x})" for y, x in elements),
            any_of(f"(surely-beyond {allowed} {y} {x})" for y, x in elements),
            _undefined([real(x.kind) for _, x in elements]),
        )

    def _counted_rows(self) -> Iterator[tuple[int, list[int], list[tuple[str, str]], list[Enclosure]]]:
        """Each row's number, its counted classes, and their values in floats and in the reals."""
        arrays = (self._case.counted(self._first), self._floats[self._first], self._reals[self._first])
        for at, (counted, floats, reals) in enumerate(zip(*map(rows, arrays), strict=True)):
            if classes := np.flatnonzero(counted).tolist():
                yield at, classes, [floats[n] for n in classes], [reals[n] for n in classes]

    def _stability(self, claimed: bool) -> Claim:
        if self._choices.ndim == 0 or self._choices.shape[-1] == 0:
            return _claim(self._tape, "argmax_stable", "false", "true", "the first output has no rows")
        choices = self._choices.reshape(-1, self._choices.shape[-1])
        same, different = [], []
        for at, classes, floats, reals in self._counted_rows():
            proposed = int(choices[at, classes].argmax())
            chosen = _float_choice(floats, proposed)
            same.append(all_of([chosen, _certain(reals, proposed)]))
            no_choice = _undefined([kind for kind, _ in floats])
            different.append(any_of([no_choice, all_of([chosen, _excluded(reals, proposed)])]))
        return _either_way(self._tape, "argmax_stable", claimed, all_of(same), any_of(different))

    def _top(self, k: int, claimed: bool) -> Claim:
        """That the k largest floats of each row are strictly above the rest in the reals, or that one is below.

        A row with a NaN or an undefined value has no top k. The ranking is only proposed here: the solver confirms it.
        """
        if self._choices.ndim == 0 or self._choices.shape[-1] <= k:
            return _claim(self._tape, "top_k_stable", "false", "true", f"the first output has at most {k} classes")
        choices = self._choices.reshape(-1, self._choices.shape[-1])
        same, different = [], []
        for at, classes, floats, reals in self._counted_rows():
            ranked = sorted(range(len(classes)), key=choices[at, classes].tolist().__getitem__, reverse=True)
            pairs = list(product(ranked[:k], ranked[k:]))
            chosen = all_of(_outranks(floats, inside, outside) for inside, outside in pairs)
            no_choice = _undefined([kind for kind, _ in floats])
            above = (f"(surely-before {reals[outside]} {reals[inside]})" for inside, outside in pairs)
            below = (f"(surely-before {reals[inside]} {reals[outside]})" for inside, outside in pairs)
            same.append(all_of([f"(not {no_choice})", chosen, _defined(reals), *above]))
            undefined = _undefined([real(x.kind) for x in reals])
            different.append(any_of([no_choice, undefined, all_of([chosen, any_of(below)])]))
        return _either_way(self._tape, "top_k_stable", claimed, all_of(same), any_of(different))

    def counts(self, labels: np.ndarray) -> list[str]:
        """Terms for the fields of a `Tally`, in order."""
        found = []
        for at, classes, floats, reals in self._counted_rows():
            if labels.flat[at] in classes:
                n = classes.index(labels.flat[at])
                found.append((_float_choice(floats, n), _certain(reals, n), f"(not {_excluded(reals, n)})", "true"))
            else:
                found.append(("false", "false", "false", "true"))
        return [total(f"(bit {row[field]})" for row in found) for field in range(4)]


def _undefined(kinds: list[str]) -> str:
    return any_of(f"(= {kind} UNDEFINED)" for kind in dict.fromkeys(kinds))


def _float_choice(row: list[tuple[str, str]], index: int) -> str:
    """A row that has a NaN chooses nothing."""
    greatest = first_maximum([" ".join(y) for y in row], index, "(before {} {})", "(not (before {} {}))")
    return f"(and (not {_undefined([kind for kind, _ in row])}) {greatest})"


def _outranks(row: list[tuple[str, str]], first: int, second: int) -> str:
    """Of equal floats, the earlier ranks higher."""
    one, other = " ".join(row[first]), " ".join(row[second])
    return f"(not (before {one} {other}))" if first < second else f"(before {other} {one})"


def _defined(row: list[Enclosure]) -> str:
    return all_of(f"(< {real(kind)} UNDEFINED)" for kind in {x.kind: None for x in row})


def _certain(row: list[Enclosure], index: int) -> str:
    return all_of([_defined(row), real_argmax(row, index)])


def _excluded(row: list[Enclosure], index: int) -> str:
    earlier = (f"(never-before {other} {row[index]})" for other in row[:index])
    later = (f"(surely-before {row[index]} {other})" for other in row[index + 1 :])
    return any_of([_undefined([real(x.kind) for x in row]), *earlier, *later])
