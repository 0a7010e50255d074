"""The size that each element's error is held against. It guides verdicts and advice, and is no part of a bound.

An element's own magnitude will not do, since sums cancel by chance. Nor will its tensor's largest, which may be a mask
or an outlier. So sizes follow the program: an element of a sum is as large as its own terms, but no larger than the
ordinary elements of that sum. Its neighbours in a tensor can then lower its scale, and never raise it above its terms.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from nnbounds.backends.movement import MOVES
from nnbounds.backends.pinned import PINNED
from nnbounds.engine.parallel.local import stop_if_abandoned
from nnbounds.ir.evaluate import evaluate
from nnbounds.ir.patterns import free_of_data, may_round
from nnbounds.ir.program import Binding, Program, Var
from nnbounds.semantics.formats import FORMATS, is_float

_MEDIANS = 4
"""So many medians are about the largest of a few hundred normal samples."""


def magnitudes(x: np.ndarray) -> np.ndarray:
    """In float64, and 0 for what is not finite."""
    return np.where(np.isfinite(x), np.abs(x.astype(np.float64)), 0.0)


def _ordinary(sizes: np.ndarray, least: float = 0.0) -> np.ndarray:
    """For each element, the size of the ordinary entries along one of its axes, or its own if that is more.

    Axis 0 counts inputs, which stay apart. Entries up to `least` are left out.
    """
    present = np.where(sizes > least, sizes, np.nan)
    result = sizes
    for axis in (axis for axis in range(1, sizes.ndim) if sizes.shape[axis] > 1):
        ordered = np.sort(present, axis)
        last = np.maximum(np.count_nonzero(sizes > least, axis, keepdims=True) - 1, 0)
        median, largest = (np.take_along_axis(ordered, place, axis) for place in (last // 2, last))
        result = np.fmax(result, np.minimum(_MEDIANS * median, largest))
    return result


def element_scales(
    program: Program,
    feeds: Mapping[str, np.ndarray],
    real: Mapping[str, np.ndarray],
    rounded_inputs: Sequence[str] = (),
) -> dict[str, np.ndarray]:
    """For those outputs of a stacked program that `real` has values of. A NaN there leaves an element out."""
    terms = term_sizes(program.returning({name: program.outputs[name] for name in real}), feeds, rounded_inputs)
    scales = {}
    for name, values in real.items():
        own, format = magnitudes(values), FORMATS.get(program.outputs[name].dtype)
        if format is None:
            scales[name] = np.maximum(own, 1)
            continue
        underflow = format.smallest_normal / format.unit_roundoff
        with np.errstate(over="ignore"):
            ordinary = _ordinary(own, format.smallest_normal)
        scales[name] = np.maximum(own, np.minimum(np.maximum(terms[name], underflow), ordinary))
    return scales


def term_sizes(
    program: Program, feeds: Mapping[str, np.ndarray], rounded_inputs: Sequence[str] = (), capped: bool = True
) -> dict[str, np.ndarray]:
    """How large the values were that gave each element of each output, in the pinned run."""
    sizes = _Sizes(program, rounded_inputs, capped)
    with np.errstate(all="ignore"):
        outputs = evaluate(program, PINNED, feeds, sizes)
    return {name: sizes.of(program.outputs[name], x) for name, x in outputs.items()}


class _Sizes:
    """Watches a run, from the last products and sums on."""

    def __init__(self, program: Program, rounded_inputs: Sequence[str], capped: bool) -> None:
        self._program, self._capped = program, capped
        self._sizes: dict[Var, np.ndarray] = {}
        self._followed = set(program.outputs.values())
        for binding in reversed(program.bindings):
            if binding.var in self._followed and not binding.primitive.accumulating:
                self._followed.update(arg for arg in binding.args if is_float(arg.dtype))
        self._followed &= program.varying - free_of_data(program)
        roundings = [binding.var for binding in program.bindings if _rounds_floats(binding)]
        self._inexact = program.descendants([*roundings, *(program.inputs[name] for name in rounded_inputs)])

    def of(self, var: Var, value: np.ndarray) -> np.ndarray:
        return self._sizes[var] if var in self._sizes else magnitudes(value)

    def __call__(self, binding: Binding, operands: Sequence[np.ndarray], result: np.ndarray) -> None:
        stop_if_abandoned()
        var = binding.var
        terms = self._terms(binding, operands, result) if var in self._followed and is_float(var.dtype) else None
        if terms is not None:
            self._sizes[var] = np.fmax(magnitudes(result), terms)
        for arg in binding.args:
            if self._program.uses[arg][-1] is binding and arg not in self._program.outputs.values():
                self._sizes.pop(arg, None)

    def _terms(self, binding: Binding, operands: Sequence[np.ndarray], result: np.ndarray) -> np.ndarray | None:
        """None if each element is as large as itself."""
        op, primitive = binding.op, binding.primitive
        if op == "sum":  # it has no row of its own to compare with, but the step that spreads it has
            return magnitudes(operands[0]).sum(-1, keepdims=True)
        if primitive.accumulating:
            terms = np.matmul(*map(np.abs, operands)) if op == "matmul" else magnitudes(operands[0]).cumsum(-1)
            return self._ordinary_at_most(terms, binding, result)
        if primitive.library and op not in ("sqrt", "pow"):
            return self._ordinary_at_most(np.ones(()), binding, result)
        if self._inexact.isdisjoint(binding.args) or (
            primitive.movement and self._sizes.keys().isdisjoint(binding.args)
        ):
            return None
        sizes = [self.of(arg, x) if is_float(arg.dtype) else x for arg, x in zip(binding.args, operands, strict=True)]
        match op:
            case _ if primitive.movement:
                return MOVES[op](binding, *sizes)
            case "select":
                return np.where(*sizes)
            case "add" | "sub":
                return self._ordinary_at_most(np.maximum(*sizes), binding, result)
            case "fma":
                return self._ordinary_at_most(np.maximum(sizes[0] * sizes[1], sizes[2]), binding, result)
            case "mul":
                return sizes[0] * sizes[1]
            case "div":
                return sizes[0] / np.abs(operands[1])
            case "sqrt" | "pow":
                return self._ordinary_at_most(sizes[0] ** (0.5 if op == "sqrt" else operands[1]), binding, result)
            case _ if primitive.selecting:  # only an operand that is near the result can be taken for it
                near = [np.where(abs(x - result) <= size / 2, size, 0) for x, size in zip(operands, sizes, strict=True)]
                return near[0].max(-1, keepdims=True) if primitive.row_wise else np.maximum(*near)
        return sizes[0] if is_float(binding.args[0].dtype) and not primitive.stepwise else None

    def _ordinary_at_most(self, terms: np.ndarray, binding: Binding, result: np.ndarray) -> np.ndarray:
        if not self._capped:
            return terms
        format, own = FORMATS[binding.var.dtype], magnitudes(result)
        noise = own <= 4 * format.unit_roundoff * terms
        return np.minimum(terms, _ordinary(np.where(noise, 0, own), format.smallest_normal))


def _rounds_floats(binding: Binding) -> bool:
    """Integers are taken to be small, so that their casts are exact."""
    return may_round(binding) and (binding.op != "cast" or is_float(binding.args[0].dtype))


def relative_difference(a: np.ndarray, b: np.ndarray, scale: np.ndarray) -> np.ndarray:
    """(a − b) / scale, kept between −2 and 2. Values that are not both finite differ by 1, unless they are the same."""
    a, b = a.astype(np.float64), b.astype(np.float64)
    with np.errstate(all="ignore"):
        difference = np.where(np.isfinite(a) & np.isfinite(b), np.clip((a - b) / scale, -2, 2), 1.0)
    return np.where((a == b) | (np.isnan(a) & np.isnan(b)), 0.0, difference)
