"""The facts behind the claims about a softmax or a norm. The lemmas on losses, floors and roots justify them."""

from collections.abc import Iterator, Mapping

from nnbounds.ir.patterns import Normalised, Path, SoftmaxSum
from nnbounds.ir.program import Binding, Var
from nnbounds.proof.ranges import terms
from nnbounds.proof.ranges.known import Known
from nnbounds.proof.ranges.terms import Loss, Unsupported, joined, real, step_loss, sum_loss
from nnbounds.semantics.formats import FORMATS
from nnbounds.semantics.profiles import Profile


def path_losses(path: Path, profile: Profile) -> list[Loss]:
    """A division counts twice, for a reciprocal."""
    steps = [*path, *(step for step in path if step.binding.op == "div")]
    return [step_loss(step.binding, profile) for step in steps]


def drift(exp: Binding, count: int, profile: Profile) -> str:
    """What `count` rescalings by a running maximum can do to a weight of at most 1."""
    loss, unit = step_loss(exp, profile), real(FORMATS[exp.var.dtype].unit_roundoff)
    return f"(* {real(count if profile.online_softmax else 0)} (+ {loss.relative} {loss.absolute} (* 4.0 {unit})))"


def least_total(binding: Binding, pattern: SoftmaxSum, profile: Profile) -> str:
    """Each row has a term exp(−d) ≥ 1 − d, where d is 0 but for flushing. No term is negative."""
    count, format = binding.terms, FORMATS[pattern.exp.var.dtype]
    steps = [step_loss(pattern.exp, profile), *path_losses(pattern.casts, profile), sum_loss(binding, count, profile)]
    loss = joined(steps)
    lost = loss.relative, loss.absolute, drift(pattern.exp, count, profile), real(terms.flush_level(format, profile))
    return f"(most 0.0 (- 1.0 {terms.added(lost)}))"


class Radius:
    def __init__(self, pattern: Normalised, known: Mapping[Var, Known], profile: Profile) -> None:
        self.pattern, self.known, self.profile = pattern, known, profile

    def _ends(self, var: Var) -> tuple[str, str]:
        return real(float(self.known[var].lower.min())), real(float(self.known[var].upper.max()))

    def facts(self, radius: float) -> Iterator[str]:
        """Each row of the result has a norm of at most `radius`."""
        pattern, profile = self.pattern, self.profile
        if profile.online_softmax and not pattern.root:
            raise Unsupported("the weights of an online softmax have no known total")
        yield from self._operands()
        count = pattern.sum.terms
        floor, ceiling = self._ends(pattern.denominator)
        last = path_losses(pattern.quotient, profile)
        growth = terms.multiplied(f"(+ 1.0 {x.relative} (* {x.absolute} {ceiling}))" for x in last)
        underflow = f"(* {real(count)} {joined(last).absolute} (most 1.0 (/ 1.0 {floor})))"
        ratio = f"(- (/ {real(radius)} {growth}) {underflow})"
        each, summing = joined(path_losses(pattern.terms, profile)), sum_loss(pattern.sum, count, profile)
        summed = joined([Loss(each.relative, f"(* {real(count)} {each.absolute})"), summing])
        after = path_losses(pattern.divisor, profile)
        if pattern.root is None:
            x = pattern.terms[-1].binding.args[0] if pattern.terms else pattern.sum.args[0]
            yield f"(>= {self._ends(x)[0]} 0.0)"
            yield _with_excess("A", joined([summed, *after]), floor, f"(>= {ratio} A)")
            return
        divisors = [step.other for step in pattern.radicand if step.binding.op == "div" and step.other]
        least, most = self._ends(divisors[0]) if divisors else ("1.0", "1.0")
        before = joined(
            [Loss(summed.relative, f"(/ {summed.absolute} {least})"), *path_losses(pattern.radicand, profile)]
        )
        root = f"(let ((t (/ {ratio} A))) (and (>= t 0.0) (>= (* t t) (* {most} B))))"
        inner = _with_excess("B", before, self._ends(pattern.root.args[0])[0], root)
        yield _with_excess("A", joined([step_loss(pattern.root, profile), *after]), floor, inner)

    def _operands(self) -> Iterator[str]:
        """The values beside the path are what the pattern takes them for."""
        pattern = self.pattern
        demands = {
            "pow": "(= {0} {1} 2.0)",
            "add": "(>= {0} 0.0)",
            "max": "true",
            "div": "(and (>= {0} 1.0) (<= (* {1} {2}) 1.0))",
        }
        for step in (*pattern.terms, *pattern.radicand, *pattern.divisor):
            if step.other:
                if self.known[step.other].special:
                    raise Unsupported("a norm reads a constant that is not finite")
                normal = real(FORMATS[step.binding.var.dtype].smallest_normal)
                yield demands[step.binding.op].format(*self._ends(step.other), normal)
        yield from (f"(= {' '.join(self._ends(step.other))} 1.0)" for step in pattern.quotient if step.other)


def _with_excess(name: str, loss: Loss, floor: str, fact: str) -> str:
    excess = f"(excess {loss.relative} {loss.absolute} {floor})"
    return f"(and (> {floor} 0.0) (< {loss.relative} 1.0) (let (({name} {excess})) {fact}))"
